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
from .git_files import loose_ref, may_have_ref, read_or_empty
from .locks import folder_lock

SIGNATURE = b"dwpd is deleting a ref of its own. If it was killed, it removes this file the next time.\n"
_PATIENCE_S = 2
_POLL_S = 0.005


def unlock(common_dir: Path, ref: str) -> None:
    """Call it before git writes the ref. Blocks.

    A person's git locks it only for a moment, as `git gc` does. So a lock that stays is a killed git's.
    """
    lock = common_dir / f"{ref}.lock"
    with suppress(FileNotFoundError, NotADirectoryError):
        while abs(time.time() - lock.stat().st_mtime) < _PATIENCE_S:
            time.sleep(_POLL_S)
        lock.unlink()


def delete(common_dir: Path, ref: str) -> None:
    """A packed ref stays as it is if somebody else keeps the packed refs locked. Blocks."""
    if not _delete_from_reftable(common_dir, ref):
        unlock(common_dir, ref)
        _delete_from_files(common_dir, ref)


def delete_branch(common_dir: Path, branch: str, tip: str) -> None:
    """As `delete`, but only if it is still at `tip`, since a person may commit to a run's branch."""
    ref = f"refs/heads/{branch}"
    if _delete_from_reftable(common_dir, ref, tip):
        return
    unlock(common_dir, ref)
    if not may_have_ref(common_dir, ref):
        return
    (lock := common_dir / f"{ref}.lock").parent.mkdir(parents=True, exist_ok=True)
    lock.touch(exist_ok=False)
    try:
        if (loose_ref(common_dir, ref) or _packed_tip(common_dir, ref)) == tip:
            _delete_from_files(common_dir, ref)
    finally:
        lock.unlink(missing_ok=True)
    if branch.startswith("dwp/"):  # Each plan has a folder of branches, which goes with the last.
        for name in ref, f"logs/{ref}":
            with suppress(OSError):
                (common_dir / name).parent.rmdir()


def _delete_from_reftable(common_dir: Path, ref: str, *tip: str) -> bool:
    """False if the repository keeps its refs in files."""
    if is_reftable := (common_dir / "reftable").exists():
        git = Git(common_dir, {"GIT_DIR": "."}, ("core.hooksPath=/dev/null",))
        git.attempt("update-ref", "--no-deref", "-d", ref, *tip)
    return is_reftable


def _delete_from_files(common_dir: Path, ref: str) -> None:
    packed = (common_dir / "packed-refs").resolve()
    # The packed entry goes first, or the ref could be left at that older commit.
    if _packed_tip(common_dir, ref) and not _unpack(common_dir, packed, ref):
        return
    for name in ref, f"logs/{ref}":
        with suppress(FileNotFoundError, NotADirectoryError):
            (common_dir / name).unlink()
    # A `git gc` that has begun meanwhile may have read our ref already.
    if Path(f"{packed}.lock").exists() or _packed_tip(common_dir, ref):
        _unpack(common_dir, packed, ref)


def _entry_of(ref: str) -> re.Pattern[bytes]:
    return re.compile(rb"^(\w+) " + re.escape(os.fsencode(ref)) + rb"\n(\^\w+\n)?", re.MULTILINE)


def _packed_tip(common_dir: Path, ref: str) -> str | None:
    packed = read_or_empty(common_dir / "packed-refs")
    found = os.fsencode(ref) in packed and _entry_of(ref).search(packed)  # A new pattern is slow to compile.
    return found[1].decode() if found else None


def _unpack(common_dir: Path, packed: Path, ref: str) -> bool:
    """Take a ref out of the packed refs. False if somebody else keeps those locked."""
    with folder_lock(common_dir / "refs"):  # With this, a signed lock can only be a dead process's.
        if not _take(lock := Path(f"{packed}.lock")):
            return False
        try:
            rest, found = _entry_of(ref).subn(b"", read_or_empty(packed))
            if found:
                mode = stat.S_IMODE(packed.stat().st_mode)
                write_atomic(packed, rest, mode=mode)
                packed.chmod(mode)  # A shared repository's is wider than the umask.
        finally:
            lock.unlink(missing_ok=True)
    return True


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
