"""Agents' worktrees between one run and the next.

Ignored files hold absolute paths, so a worktree has the same real path in every run, and `worktrees/RUN` is
a link to it. Between runs it is neither at that path nor known to git: its files and its git directory lie
together in one folder, which appears and is claimed by a rename. A crash leaves half a spare only in
`staging/`, where nothing is ever taken from.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..util.commands import ProbeFailed, probe
from ..util.git import Git, GitError
from . import git_worktree

MOST_PER_REPOSITORY = 8
IDLE_S = 600


class Spare(NamedTuple):
    """One that a run has claimed."""

    folder: Path
    path: Path
    released_at: float

    def install(self, repo: Git, commit: str) -> Path:
        """Put it back at its path, on `commit`. Returns its git directory."""
        common_dir = repo.common_dir()
        git_dir, arriving = common_dir / "worktrees" / self.path.name, common_dir / "dwp-arriving-worktree"
        try:
            (self.folder / "files").rename(self.path)
            with git_worktree.registry_lock(common_dir):
                git_worktree.delete(arriving)
                shutil.move(self.folder / "git", arriving)  # A copy, if the repository is on another disk.
                # Git may have dropped the former HEAD, and a ref to nothing would trip the person's commands.
                (arriving / "HEAD").write_text(f"{commit}\n", "ascii")
                git_dir.parent.mkdir(exist_ok=True)
                arriving.rename(git_dir)
        finally:
            git_worktree.delete(self.folder)
        git_worktree.reuse(repo.within(self.path), git_dir, commit, is_staged=True)
        return git_dir


def new_path(root: Path) -> Path:
    return root / "worktrees" / f"_{os.urandom(6).hex()}"  # No run's id starts like this.


def claim(root: Path, repo: Git) -> Spare | None:
    """The spare that was used last, whose caches are the warmest."""
    dated = [(_released_at(each), each) for each in _spares_folder(root, repo.common_dir()).glob("*")]
    for released_at, spare in sorted(dated, reverse=True):
        if time.time() - released_at < IDLE_S:
            with suppress(OSError):  # Another run was quicker.
                folder = spare.rename(_scratch(root))
                return Spare(folder, root / "worktrees" / spare.name, _released_at(folder))
    return None


def offer(root: Path, worktree: Git, git_dir: Path, drop_claim: Callable[[], None]) -> None:
    """Make a spare of a worktree whose work is safe, if it is fit and there is room.

    `drop_claim` must durably end the last run's claim to the path: no other run can get it before that.
    If it is not called, what is left of the worktree is the caller's to remove.
    """
    common_dir, draft = git_dir.parents[1], _scratch(root)
    spares_folder = _spares_folder(root, common_dir)
    try:
        if _is_full(spares_folder) or _is_occupied(worktree.cwd):
            return
        git_worktree.clear(worktree, git_dir)
        draft.mkdir()
        with git_worktree.registry_lock(common_dir):
            shutil.move(git_worktree.unregister(git_dir, worktree.cwd), draft / "git")
        worktree.cwd.rename(draft / "files")
        drop_claim()
        spares_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with git_worktree.registry_lock(spares_folder):
            if not _is_full(spares_folder):
                draft.rename(spares_folder / worktree.cwd.name)
        _start_discarding_idle(root)
    except (GitError, OSError, ProbeFailed, ValueError):
        return
    finally:
        git_worktree.delete(draft)


def discard(root: Path, *, idle_s: float = 0) -> None:
    """Remove the spares that no run has used for `idle_s`."""
    for spare in list(root.glob("spares/*/*")):
        if time.time() - _released_at(spare) >= idle_s:
            with suppress(OSError):
                git_worktree.delete(spare.rename(_scratch(root)))


@cache
def _start_discarding_idle(root: Path) -> None:
    """From the first call on, discard idle spares."""

    def watch() -> None:
        while True:
            time.sleep(IDLE_S / 4)
            discard(root, idle_s=IDLE_S)

    threading.Thread(target=watch, daemon=True).start()


def _spares_folder(root: Path, common_dir: Path) -> Path:
    return root / "spares" / hashlib.sha256(bytes(common_dir)).hexdigest()[:16]


def _scratch(root: Path) -> Path:
    return root / "staging" / os.urandom(16).hex()


def _is_full(spares_folder: Path) -> bool:
    return len(list(spares_folder.glob("*"))) >= MOST_PER_REPOSITORY


def _released_at(spare: Path) -> float:
    with suppress(OSError):
        return spare.stat().st_mtime
    return 0


def _is_occupied(path: Path) -> bool:
    """Whether a process works in it: one that a service started for the agent, say, or a person's shell."""
    return any(f"{folder}/".startswith(f"{path}/") for folder in _working_folders())


def _working_folders() -> list[str]:
    if sys.platform == "linux":
        folders = []
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - paths cost more than the scan
            with suppress(OSError):
                folders.append(os.readlink(f"/proc/{pid}/cwd"))  # noqa: PTH115
        return folders
    listing = probe(["/usr/sbin/lsof", "-w", "-d", "cwd", "-Fn"], timeout_s=30, cap=64 << 20)
    if listing.exit_code or listing.truncated:
        raise ProbeFailed("lsof did not list every process")
    return [os.fsdecode(line[1:]) for line in listing.stdout.splitlines() if line.startswith(b"n")]
