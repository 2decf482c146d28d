"""Reading the files of a git directory, where a missing file means the same as an empty one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def read_or_empty(file: Path) -> bytes:
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return file.read_bytes()
    return b""


def loose_ref(git_dir: Path, ref: str) -> str:
    """What the ref's own file says. If that is nothing, git may still have the ref in another form."""
    return os.fsdecode(read_or_empty(git_dir / ref)).removesuffix("\n")


def may_have_ref(git_dir: Path, ref: str) -> bool:
    """False only if there is surely no such ref, and none below that name."""
    if os.path.lexists(git_dir / ref) or (git_dir / "reftable").exists():
        return True
    # Last, because git packs a ref before it removes the ref's file.
    return os.fsencode(f" {ref}") in read_or_empty(git_dir / "packed-refs")
