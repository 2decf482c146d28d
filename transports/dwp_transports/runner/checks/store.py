"""The checks that a host holds, and the worktrees that they hand on to each other.

An owner is one branch of one controller's repository. Its name starts the ids of its checks, after the
underscore, and the names of its worktrees. A worktree is free while `NAME.free` lies beside it.
"""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..run.directory import RequestRefused, RunDir
from ..util.git import Git, GitError
from ..util.locks import folder_lock
from ..worktree import git_directory, git_worktree

_FREE = ".free"
_UNCHANGED = " unchanged"
_BAR_S = 3600


class Claimed(NamedTuple):
    path: Path
    built: str | None
    """The commit from which its ignored files were built."""
    is_unchanged: bool
    """Whether its tracked files were seen to be those of that commit, after its last command."""


def claim_worktree(run: RunDir, owner: str) -> Claimed:
    """A worktree for this check alone, which may not exist yet."""
    folder = _worktrees(run.path.parents[1])
    with folder_lock(folder):
        path, note = folder / f"{owner}-{os.urandom(4).hex()}", ""
        if free := list(folder.glob(f"{owner}-*{_FREE}")):
            latest = max(free, key=lambda each: each.stat().st_mtime_ns)
            path, note = latest.with_suffix(""), latest.read_text("ascii")
            latest.unlink()
        run.write("worktree", {"path": str(path)})
    return Claimed(path, note.removesuffix(_UNCHANGED) or None, note.endswith(_UNCHANGED))


def offer_worktree(path: Path, built: str | None, *, is_unchanged: bool = False) -> None:
    note = built + _UNCHANGED if built and is_unchanged else built or ""
    with suppress(OSError), folder_lock(path.parent):
        path.with_suffix(_FREE).write_text(note, "ascii")


def discard_worktrees(root: Path, owner: str = "") -> None:
    """Remove those that no check is using."""
    folder = _worktrees(root)
    with folder_lock(folder):
        running = (run for run in _checks(root, owner) if not run.written_at("outcome"))
        used = {(run.read("worktree") or {}).get("path") for run in running}
        unused = {each.with_suffix("") for each in folder.glob(f"{owner}*")} - {Path(p) for p in used if p}
        for path in unused:
            path.with_suffix(_FREE).unlink(missing_ok=True)
    for path in unused:
        _remove_worktree(path)


def free_worktrees(root: Path) -> list[tuple[float, Path]]:
    """Each after the time at which it became free."""
    folder = _worktrees(root)
    with folder_lock(folder):
        return [(each.stat().st_mtime, each.with_suffix("")) for each in folder.glob(f"*{_FREE}")]


def owner_of(worktree: Path) -> str:
    return worktree.name.rpartition("-")[0]


def discard_if_free(path: Path) -> None:
    with suppress(FileNotFoundError):  # A check has claimed it.
        with folder_lock(path.parent):
            path.with_suffix(_FREE).unlink()
        _remove_worktree(path)


def _remove_worktree(path: Path) -> None:
    with suppress(GitError, OSError):
        lender = git_directory.lender_of(git_directory.of(path))
        if lender and lender.exists():
            git_worktree.remove(Git(lender, {"GIT_DIR": "."}), path)
        else:
            git_worktree.delete(path)
            git_worktree.delete(git_directory.of(path))


def held(root: Path, owner: str) -> list[RunDir]:
    """The checks that have started and that nobody has released."""
    found = []
    for run in _checks(root, owner):
        with suppress(RequestRefused, OSError):
            if run.request().get("check"):
                found.append(run)
            elif time.time() - run.written_at("outcome") > _BAR_S:
                remove(run)  # It only barred its id against a late start.
    return found


def remove(run: RunDir) -> None:
    # Renamed first, so that nobody ever finds half of it.
    aside = run.path.parents[1] / "staging" / os.urandom(16).hex()
    with suppress(FileNotFoundError):
        run.path.rename(aside)
    shutil.rmtree(aside, ignore_errors=True)


def _checks(root: Path, owner: str) -> list[RunDir]:
    return [RunDir(path) for path in sorted(root.glob(f"checks/_{owner}*"))]


def _worktrees(root: Path) -> Path:
    return root / "check-worktrees"
