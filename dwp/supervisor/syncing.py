"""Putting git's files on disk, which git does not do for loose objects and refs. All of it blocks."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dwp.supervisor.git import Repository

REFS = "core.fsync=reference"


def sync_files(paths: Iterable[Path]) -> None:
    """Sync those that exist, and their folders."""
    files = [path for path in paths if not path.is_symlink()]
    for path in *files, *{file.parent for file in files}:
        with suppress(FileNotFoundError, NotADirectoryError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def sync_ref(repo: Repository, ref: str) -> None:
    sync_files([repo.common_dir / ref])


def sync_objects(repo: Repository, commit: str, *, beyond: str) -> None:
    """Git has synced those that are in a pack."""
    names = repo.git("rev-list", "--objects", "--no-object-names", commit, "--not", beyond).split()
    objects = repo.common_dir / "objects"
    sync_files([*(objects / name[:2] / name[2:] for name in names), objects])
