"""Unlocking and deleting dwpd's own refs in a repository that a person is using.

`git update-ref -d` locks all packed refs. If it is killed it leaves that lock, which then fails the person's
commands and cannot be told from theirs. So dwpd takes the lock itself, and signs it.
"""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path

from .durable import write_atomic
from .git import Git
from .git_files import read_or_empty
from .locks import folder_lock

SIGNATURE = b"dwpd is deleting a ref of its own. If it was killed, it removes this file the next time.\n"
_PATIENCE_S = 2
_POLL_S = 0.005


def unlock(common_dir: Path, ref: str) -> None:
    """Call it before git writes the ref. Only dwpd writes that, so a lock on it is a killed git's."""
    with suppress(FileNotFoundError, NotADirectoryError):
        (common_dir / f"{ref}.lock").unlink()


def delete(common_dir: Path, ref: str) -> None:
    """A packed ref stays if somebody else keeps the packed refs locked. Blocks."""
    if (common_dir / "reftable").exists():
        Git(common_dir, {"GIT_DIR": "."}, ("core.hooksPath=/dev/null",)).attempt("update-ref", "-d", ref)
        return
    for name in f"{ref}.lock", ref, f"logs/{ref}":
        with suppress(FileNotFoundError, NotADirectoryError):
            (common_dir / name).unlink()
        if ref.startswith("refs/heads/dwp/"):  # Each plan has a folder of branches, which goes with the last.
            with suppress(OSError):
                (common_dir / name).parent.rmdir()
    packed = (common_dir / "packed-refs").resolve()
    lock = packed.with_name(f"{packed.name}.lock")
    entry = re.compile(rb"^\w+ " + re.escape(os.fsencode(ref)) + rb"\n(\^\w+\n)?", re.MULTILINE)
    # A `git gc` that holds the lock at this moment may have read our ref already.
    if not lock.exists() and not entry.search(read_or_empty(packed)):
        return
    with folder_lock(common_dir / "refs"):  # With this, a signed lock can only be a dead process's.
        if not _take(lock):
            return
        try:
            rest, found = entry.subn(b"", read_or_empty(packed))
            if found:
                mode = stat.S_IMODE(packed.stat().st_mode)
                write_atomic(packed, rest, mode=mode)
                packed.chmod(mode)  # A shared repository's is wider than the umask.
        finally:
            lock.unlink(missing_ok=True)


def _take(lock: Path) -> bool:
    deadline = time.monotonic() + _PATIENCE_S
    while read_or_empty(lock) != SIGNATURE:
        if not os.path.lexists(lock):
            write_atomic(lock, SIGNATURE, mode=0o666, replace=False)
        elif time.monotonic() > deadline:
            return False
        else:
            time.sleep(_POLL_S)
    return True
