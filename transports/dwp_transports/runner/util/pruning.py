"""Writing objects to a repository whose owner may run `git gc --prune=now` at any moment.

That command deletes whatever no ref held when it began, even if one does by the time that it ends.
"""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_POLL_S = 0.05
_TRIES = 5


def wait_for_gc(common_dir: Path) -> object:
    """Wait until no such gc is running. Returns a value that differs after the next gc."""
    while _is_pruning(common_dir):
        time.sleep(_POLL_S)
    with suppress(OSError):
        packed = (common_dir / "packed-refs").stat()  # Every gc writes it anew.
        return packed.st_ino, packed.st_mtime_ns
    return None


def write_despite_gc(common_dir: Path, write: Callable[[], T]) -> T:
    """`write` adds objects and then a ref to them. It is repeated if a gc came in between."""
    for _ in range(_TRIES):
        before = wait_for_gc(common_dir)
        try:
            result = write()
        except Exception:  # A gc also deletes temporary folders, so the failure may be of any kind.
            if wait_for_gc(common_dir) == before:
                raise
        else:
            if wait_for_gc(common_dir) == before:
                return result
    return write()


def _is_pruning(common_dir: Path) -> bool:
    """An ordinary gc spares new objects and may take minutes, so it is not waited for."""
    with suppress(OSError):
        pid = (common_dir / "gc.pid").read_bytes().partition(b" ")[0]
        if pid.isdigit():
            asked = subprocess.run(
                ["ps", "-o", "args=", "-p", pid.decode()], capture_output=True, check=False
            )
            return not {b"--prune=now", b"--prune=all"}.isdisjoint(asked.stdout.split())
    return False
