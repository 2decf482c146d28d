"""Agents' worktrees between one run and the next.

Ignored files hold absolute paths, so a worktree has the same real path in every run, and `worktrees/RUN` is
a link to it. Between runs it is not at that path: its files and what is left of its git directory lie
together in one folder, which appears and is claimed by a rename. A crash leaves half a spare only in
`staging/`, where nothing is ever taken from.
"""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..util.commands import ProbeFailed, probe
from ..util.git import Git, GitError
from ..util.locks import folder_lock
from . import git_directory, git_worktree, trash

MOST_PER_REPOSITORY = 8
IDLE_S = 600


class Spare(NamedTuple):
    """One that a run has claimed."""

    folder: Path
    path: Path
    released_at: float

    def install(self, repo: Git, commit: str) -> None:
        """Put it back at its path, on `commit`."""
        try:
            (self.folder / "git").rename(git_directory.of(self.path))
            (self.folder / "files").rename(self.path)
        finally:
            git_worktree.delete(self.folder)
        git_worktree.reuse(repo, self.path, commit, is_cleared=True)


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


def offer(root: Path, repo: Git, path: Path, drop_claim: Callable[[], None]) -> None:
    """Make a spare of a worktree whose work is safe, if it is fit and there is room.

    `drop_claim` must durably end the last run's claim to the path: no other run can get it before that.
    If it is not called, what is left of the worktree is the caller's to remove.
    """
    git_dir, draft = git_directory.of(path), _scratch(root)
    spares_folder = _spares_folder(root, repo.common_dir())
    try:
        if _is_full(spares_folder) or _is_occupied(path):
            return
        git_worktree.clear(repo, path)
        draft.mkdir()
        git_dir.rename(draft / "git")
        path.rename(draft / "files")
        drop_claim()
        spares_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with folder_lock(spares_folder):
            if not _is_full(spares_folder):
                draft.rename(spares_folder / path.name)
    except (GitError, OSError, ProbeFailed, ValueError):
        return
    finally:
        trash.put(root, draft)


def held(root: Path) -> list[tuple[float, Path]]:
    """The spares of every repository, each after the time of its release."""
    return [(_released_at(spare), spare) for spare in root.glob("spares/*/*")]


def discard(root: Path, *, idle_s: float = 0) -> None:
    """Remove the spares that no run has used for `idle_s`."""
    for released_at, spare in held(root):
        if time.time() - released_at >= idle_s:
            discard_one(root, spare)


def discard_one(root: Path, spare: Path) -> None:
    with suppress(OSError):  # A run may have claimed it.
        git_worktree.delete(spare.rename(_scratch(root)))


def _spares_folder(root: Path, common_dir: Path) -> Path:
    """The number is the layout's. Spares of the first were linked worktrees."""
    return root / "spares" / f"2-{hashlib.sha256(bytes(common_dir)).hexdigest()[:16]}"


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
