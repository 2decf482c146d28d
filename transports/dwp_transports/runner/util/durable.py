"""Writing files so that they survive a crash."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def write_atomic(
    path: Path, data: bytes, *, mode: int = 0o600, replace: bool = True, sync_name: bool = True
) -> None:
    """Write `path` so that a crash leaves the old content or the new, and the new is durable on return.

    The umask applies to `mode`. Without `replace`, a file that is there already stays as it is.
    Without `sync_name`, a power cut may bring back the old content until the folder is next synced.
    """
    draft = path.with_name(f".tmp-{os.urandom(8).hex()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
            draft.unlink()
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if sync_name:
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable."""
    _sync(path)


def sync_files(paths: Iterable[Path]) -> None:
    """Make durable those that exist, which another program wrote, and their names."""
    files = [path for path in paths if not path.is_symlink()]
    for path in (*files, *{file.parent for file in files}):
        with suppress(FileNotFoundError, NotADirectoryError):
            _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A named pipe would block.
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
