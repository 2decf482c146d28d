"""A run's directory, which is the truth about that run.

A directory is made under `staging/` and renamed into `runs/`, either by a keeper that already holds its
lock or with a final outcome inside. Only one rename to a name can succeed, so an id starts at most once,
and a free lock with no outcome always means a lost keeper.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..util.durable import sync_folder, write_atomic
from ..util.json_lines import Json

FORMAT = 1
MARKER = "DWP_RUN"
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_CHECK_ID = re.compile(r"_[0-9a-f]{16}-[0-9a-f]{32}-[0-9a-f]{8}")
_HEARD = "heard"
_STALE_AFTER_S = 24 * 3600


class RequestRefused(Exception):
    """A request cannot be met, for the reason given."""


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, root: Path, run_id: str) -> RunDir:
        if _CHECK_ID.fullmatch(run_id):
            return cls(root / "checks" / run_id)
        if not _ID.fullmatch(run_id):
            raise RequestRefused(f"{run_id[:80]!r} is not a run id: use up to 200 letters, digits and ._-")
        return cls(root / "runs" / run_id)

    @property
    def is_check(self) -> bool:
        return self.path.parent.name == "checks"

    @property
    def prompt(self) -> Path:
        return self.path / "prompt"

    @property
    def full_brief(self) -> Path:
        return self.path / "full_brief"

    @property
    def bundle(self) -> Path:
        return self.path / "parcel"

    @property
    def wake_fifo(self) -> Path:
        return self.path / "bell"

    def stage(self, request: Json, prompt: bytes = b"", bundle: bytes = b"") -> RunDir:
        """A directory that `publish` can make into this one."""
        token = os.urandom(16).hex()
        staged = RunDir(self.path.parents[1] / "staging" / token)
        staged.path.mkdir(mode=0o700)
        staged.prompt.write_bytes(prompt)
        if bundle:
            staged.bundle.write_bytes(bundle)
        os.mkfifo(staged.wake_fifo)
        stamp = {"format": FORMAT, "id": self.path.name, "marker": token, "started_at": time.time()}
        staged.write("request", {**request, **stamp})
        return staged

    def publish(self) -> RunDir | None:
        """Move this staged directory into place. None if its id is taken."""
        target = RunDir.of(self.path.parents[1], self.request()["id"])
        try:
            self.path.rename(target.path)
        except OSError as error:
            shutil.rmtree(self.path)
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                return None
            raise
        sync_folder(target.path.parent)
        return target

    def request(self) -> Json:
        request = self.read("request")
        if request is None:
            raise RequestRefused(f"there is no run {self.path.name}")
        if request.get("format") != FORMAT:
            raise RequestRefused(
                f"{self.path} has format {request.get('format')}, not {FORMAT}; upgrade dwpd"
            )
        return request

    def share(self, request: Json) -> Json:
        latest = self.read("share")
        return dict(request.get("share", {})) if latest is None else latest

    def written_at(self, name: str) -> float:
        return _modified_at(f"{self.path}/{name}.json")

    def read(self, name: str) -> Json | None:
        file = f"{self.path}/{name}.json"  # Making a `Path` would take longer than reading the file.
        try:
            with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
                document: Json = json.loads(stream.read())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise RequestRefused(f"{file} is damaged: {error}") from error
        return document

    def write(self, name: str, document: Json, *, replace: bool = True, sync_name: bool = True) -> None:
        """Store a document whole and durably. Without `replace`, the first one written stays.

        Without `sync_name` it is durable only with the next. A check's documents need only be whole, because
        a check that a power cut leaves without its outcome is run again.
        """
        file, content = self.path / f"{name}.json", json.dumps(document).encode()
        write_atomic(file, content, replace=replace, sync_name=sync_name and not self.is_check)

    @contextmanager
    def lock(self, *, wait: bool, name: str = "lock") -> Iterator[bool]:
        """Hold the lock that says a keeper lives. Yields False if it is taken and `wait` is not set."""
        with (self.path / name).open("ab") as file:
            held = False
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
            yield held

    def note_activity(self) -> None:
        with suppress(OSError):  # A full disk costs the sign, not the run.
            (self.path / "active").touch()

    def active_at(self) -> float:
        return _modified_at(f"{self.path}/active")

    def controller_heard_at(self) -> float:
        return _modified_at(f"{self.path.parents[1]}/{_HEARD}")

    def wake_keeper(self) -> None:
        """Wake the keeper, if there is one. Unlike a signal to a stored pid, this can reach nobody else."""
        with suppress(OSError):
            fifo = os.open(self.wake_fifo, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(fifo, b"!")
            finally:
                os.close(fifo)

    def count_stopped_together(self) -> int:
        """How many runs the order that stopped this one named, or 0 if there is none."""
        with suppress(OSError):
            return (self.path / "stop.json").stat().st_nlink
        return 0


def order_stop(runs: Sequence[RunDir], reason: str) -> None:
    """Stop runs durably. A run's first reason stays, and one run's fault is raised after the rest are done.

    All get a link to one file that is on disk already, so no keeper is woken late for another's fsync.
    """
    ordered: list[RunDir] = []
    fault = order = None
    for run in runs:
        try:
            if order:
                with suppress(FileExistsError):
                    os.link(order, run.path / "stop.json")
            elif not run.written_at("stop"):
                run.write("stop", {"reason": reason}, replace=False)
                order = run.path / "stop.json"
            ordered.append(run)
        except OSError as error:
            fault = error
    for run in ordered:
        run.wake_keeper()
    for run in ordered:
        sync_folder(run.path)
    if fault:
        raise fault


def make_root(root: Path) -> None:
    """Lay out a host's directory, and drop what was staged long ago by a runner that died."""
    for name in "checks", "check-worktrees", "herdr", "panes", "repositories", "runs", "staging", "worktrees":
        (root / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    for staged in (root / "staging").iterdir():
        with suppress(OSError):
            if time.time() - staged.stat().st_mtime > _STALE_AFTER_S:
                shutil.rmtree(staged)


def note_controller(root: Path) -> None:
    """Tell every keeper of a host that the controller is there, without waking any."""
    with suppress(OSError):  # If this fails, shares hold, which is the safe side.
        (root / _HEARD).touch()


def _modified_at(file: str) -> float:
    with suppress(OSError):
        return os.stat(file).st_mtime  # noqa: PTH116
    return 0
