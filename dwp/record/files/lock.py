"""The plan's writer lock, shared with the reference pack: the directory `.ledger.lock`.

The pack deletes a lock that has no `owner.json` yet. So ours is built aside and renamed into place whole,
and it leaves the same way. The rename must not replace: a plain one would take over the empty directory
that the pack has just made.
"""

import ctypes
import errno
import fcntl
import json
import os
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dwp.record.errors import LockHeld, RecordError
from dwp.record.format.encoding import JsonObject, timestamp

DEFAULT_WAIT_S = 30.0
STALE_AFTER_S = 900
OWNERLESS_GRACE_S = 2.0
_LONGEST_PAUSE_S = 0.02
_NOTICEABLE_S = 1.0
_START_TIME_SLACK_S = 2.0
_LIBC = ctypes.CDLL(None, use_errno=True)
_tokens_in_use: set[str] = set()  # by this process


def _refuse_delegates() -> None:
    """Only the parent writes a plan's records."""
    if delegation := os.environ.get("DWP_DELEGATION"):
        raise RecordError(
            f"a delegate writes no plan records (DWP_DELEGATION is {delegation})",
            remedy="report your result, and the parent will record it",
        )


@dataclass(frozen=True)
class Holder:
    """One sighting of the lock. `owner` is empty if `owner.json` is missing or unreadable."""

    inode: int
    modified: float
    owner: JsonObject

    def abandoned(self, *, now: float) -> bool:
        taken, pid = self.owner.get("epoch_ts"), self.owner.get("pid")
        if not isinstance(taken, int | float):
            return abs(now - self.modified) > OWNERLESS_GRACE_S
        if taken < now - STALE_AFTER_S:
            return True
        # A pid means nothing on another machine that shares the folder.
        here = self.owner.get("host") in (None, os.uname().nodename)
        return here and isinstance(pid, int) and not (_alive(pid) and self._was_taken_by(pid, taken))

    def _was_taken_by(self, pid: int, taken: float) -> bool:
        """Whether the process that has this pid now is the one that took the lock, and still holds it."""
        if pid == os.getpid() and "token" in self.owner:
            # A copy of the folder, such as a stash, can bring back a lock that we have released.
            return str(self.owner["token"]) in _tokens_in_use
        if (recorded := self.owner.get("process_start")) and (start := _process_start(pid)):
            return bool(recorded == start)
        import psutil  # It is slow to import, and only a lock of the pack's needs it on Linux.

        try:
            return psutil.Process(pid).create_time() <= taken + _START_TIME_SLACK_S
        except psutil.Error:
            return True

    def __str__(self) -> str:
        who, since = self.owner.get("identity", "unnamed"), self.owner.get("ts", "a moment ago")
        return f"{who!s:.200} since {since!s:.40}"


class PlanLock:
    """Re-entrant within a thread; excludes other threads, other processes and the reference pack."""

    def __init__(self, plan: Path) -> None:
        self._path = plan / ".ledger.lock"
        self._threads = threading.RLock()
        self._token: str | None = None

    @contextmanager
    def held(self, wait_s: float = DEFAULT_WAIT_S) -> Iterator[bool]:
        """Hold the lock. Yields True if this call took it, False if the thread already had it."""
        _refuse_delegates()
        deadline = time.monotonic() + wait_s
        if not self._threads.acquire(timeout=min(wait_s, threading.TIMEOUT_MAX)):
            raise self._busy()
        try:
            if self._token:
                yield False
                return
            with _new_token() as token:
                self._acquire(token, deadline)
                self._token = token
                try:
                    yield True
                finally:
                    self._release()
        finally:
            self._threads.release()

    def force_open(self) -> None:
        """Remove the lock, whoever holds it."""
        _refuse_delegates()
        self._remove()

    def lasting_holder(self) -> str | None:
        """Who else has held the lock for longer than an append takes."""
        holder, now = None, time.time()
        with suppress(OSError):
            holder = self._holder()
        if (
            holder is None
            or self._token
            or now - holder.modified < _NOTICEABLE_S
            or holder.abandoned(now=now)
        ):
            return None
        return f"{holder} ({self._path})"

    def _acquire(self, token: str, deadline: float) -> None:
        pause = 0.001
        while not self._attempt(token):
            if time.monotonic() >= deadline:
                raise self._busy()
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_S)

    def _attempt(self, token: str) -> bool:
        # Contenders take turns: two that both judged a lock dead would each remove the other's new one.
        with _turn(self._path.parent) as ours:
            if not ours:
                return False
            if holder := self._holder():
                # Look twice: its process may be gone only because it released the lock and ended.
                if not holder.abandoned(now=time.time()) or self._holder() != holder:
                    return False
                self._remove()
            return self._place(token)

    def _place(self, token: str) -> bool:
        owner = {
            "epoch_ts": time.time(),
            "host": os.uname().nodename,
            "identity": f"dwp-ledger/6.0 pid:{os.getpid()}",
            "pid": os.getpid(),
            "process_start": _own_start(os.getpid()),
            "token": token,
            "ts": timestamp(),
        }
        staged = self._path.with_name(f".tmp-lock-{token}")
        staged.mkdir()
        is_renamed = False
        try:
            (staged / "owner.json").write_text(json.dumps(owner))
            if not (is_renamed := _rename_unless_taken(staged, self._path)):
                self._path.mkdir()
                (staged / "owner.json").rename(self._path / "owner.json")
        except (FileExistsError, FileNotFoundError):
            return False
        finally:
            if not is_renamed:
                _delete(staged)
        return True

    def _release(self) -> None:
        token, self._token = self._token, None
        holder = self._holder()
        if holder and holder.owner.get("token") == token:
            self._remove()

    def _remove(self) -> None:
        aside = self._path.with_name(f".tmp-lock-{secrets.token_hex(8)}")
        with suppress(FileNotFoundError):
            self._path.rename(aside)
        _delete(aside)

    def _holder(self) -> Holder | None:
        try:
            status = self._path.lstat()
        except FileNotFoundError:
            return None
        try:
            owner = json.loads((self._path / "owner.json").read_bytes())
        except (OSError, ValueError):
            owner = {}
        return Holder(status.st_ino, status.st_mtime, owner if isinstance(owner, dict) else {})

    def _busy(self) -> LockHeld:
        return LockHeld(
            f"another writer holds the plan lock: {self._holder() or Holder(0, 0, {})} ({self._path})",
            remedy="try again when it has finished, or pass --force to `dwp ledger` if it is gone",
        )


@contextmanager
def _new_token() -> Iterator[str]:
    token = secrets.token_hex(8)
    _tokens_in_use.add(token)
    try:
        yield token
    finally:
        _tokens_in_use.discard(token)


@contextmanager
def _turn(folder: Path) -> Iterator[bool]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        except OSError as error:
            ours = not isinstance(error, BlockingIOError)  # NFS cannot lock a directory: go on without.
        yield ours
    finally:
        os.close(descriptor)


def _delete(lock: Path) -> None:
    try:
        (lock / "owner.json").unlink()
        lock.rmdir()
    except OSError:  # It is not as we make them.
        shutil.rmtree(lock, ignore_errors=True)


def _rename_unless_taken(source: Path, target: Path) -> bool:
    """Raises FileExistsError if `target` exists. False if this file system has no such rename."""
    if sys.platform == "darwin":
        rename_excl = 4
        failed = _LIBC.renamex_np(bytes(source), bytes(target), rename_excl)
    elif hasattr(_LIBC, "renameat2"):
        at_cwd, no_replace = -100, 1
        failed = _LIBC.renameat2(at_cwd, bytes(source), at_cwd, bytes(target), no_replace)
    else:
        return False
    code = ctypes.get_errno()
    if failed and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(target))
    return not failed


def _process_start(pid: int) -> str | None:
    """The boot and the tick at which a process began, which no change of the clock moves. Linux only."""
    with suppress(OSError, IndexError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{boot}/{ticks.decode()}"
    return None


_own_start = cache(_process_start)


def _alive(pid: int) -> bool:
    if pid <= 0:
        return False
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
