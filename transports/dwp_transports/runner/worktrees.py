"""Adding worktrees to a repository that others use too, and removing them."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .git import Git, GitError, GitTimeout

_RETRY_DELAYS_S = (0.05, 0.2, 0.8)


def add(repo: Git, path: Path, commit: str) -> Path:
    """Check `commit` out, detached, in a new worktree. Returns that worktree's own git directory."""
    # A person's own `git worktree` commands do not take our lock, and can still trip ours.
    for delay_s in _RETRY_DELAYS_S:
        try:
            _register(repo, path, commit)
            break
        except GitTimeout:
            raise
        except GitError:
            time.sleep(delay_s)
    else:
        _register(repo, path, commit)
    worktree = repo.within(path)
    worktree("reset", "--hard", "--quiet")
    return Path(worktree("rev-parse", "--absolute-git-dir"))


def remove(repo: Git, path: Path) -> None:
    """Remove a worktree in any state: whole, half made, half removed or gone.

    `git worktree remove` refuses most of those, and `prune` would take other people's entries too.
    """
    delete(path)
    common_dir = repo.common_dir()
    discarded = common_dir / "dwp-discarded-worktree"
    with registry_lock(common_dir):
        delete(discarded)
        for entry in common_dir.glob("worktrees/*"):
            if _registers(entry, path):
                # Renamed first, since any git command that lists worktrees dies on half an entry.
                entry.rename(discarded)
                delete(discarded)


def _register(repo: Git, path: Path, commit: str) -> None:
    with registry_lock(repo.common_dir()) as lock:
        repo("worktree", "add", "--quiet", "--no-checkout", "--detach", "--", str(path), commit, hold=[lock])


@contextmanager
def registry_lock(common_dir: Path) -> Iterator[int]:
    """Git does not lock its list of worktrees. Locking the folder itself leaves no file in it."""
    folder = os.open(common_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(folder)


def _registers(entry: Path, path: Path) -> bool:
    with suppress(OSError):
        if target := os.fsdecode((entry / "gitdir").read_bytes()).rstrip("\n"):
            return (entry / target).resolve() == path.resolve() / ".git"
    # Git was killed before it wrote down whose entry this is.
    return entry.name == path.name


def delete(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        # Some build tools leave folders that nobody may write to.
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
