"""Worktrees that nobody needs any more. Deleting one is slow, so the end of a run does not wait for it."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from .git_worktree import delete

_FOLDER = "trash"


def put(root: Path, path: Path) -> None:
    """Take `path` away, if it exists. What cannot be moved, as on a full disk, is deleted at once."""
    try:
        (root / _FOLDER).mkdir(mode=0o700, exist_ok=True)
        path.rename(root / _FOLDER / os.urandom(16).hex())
    except OSError:
        delete(path)


def empty(root: Path) -> None:
    """Blocks. Several processes may do this at once."""
    if not (paths := list((root / _FOLDER).glob("*"))):
        return
    # A process of its own can have a low priority without holding up the runner's threads.
    # At the very lowest, it could fall behind for good on a host that is always busy.
    with suppress(OSError):
        argv = ["nice", "-n", "10", "rm", "-rf", *map(str, paths)]
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    for path in paths:
        with suppress(OSError):
            delete(path)  # `rm` leaves the folders that nobody may write to.
