"""Reading the files of a git directory, where a missing file means the same as an empty one."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path


def read_or_empty(file: Path) -> bytes:
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return file.read_bytes()
    return b""
