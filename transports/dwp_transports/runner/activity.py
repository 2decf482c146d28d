"""When a run last showed a sign of life: output, CPU time or a changed file.

Healthy work may lack any two of them, so only the lack of all three means a stall.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .frames import Json
from .processes import cpu_seconds
from .rundir import MARKER, RunDir
from .transcript import Log

SAMPLE_EVERY_S = 2.0
RUNS_SAMPLED_PER_S = 25
# Of one core. A shell that polls twenty times a second uses a few hundredths.
BUSY_SHARE = 0.1
FILES_PER_SAMPLE = 10_000
_FORGET_AFTER_S = 600


class Watch:
    """Watches the processes that have `marker_name=marker_value`, their descendants, and a folder."""

    def __init__(self, marker_name: str, marker_value: str, folder: Path) -> None:
        self._marker = f"{marker_name}={marker_value}"
        self._active_at = time.time()
        self._sampled_at = -math.inf
        self._signs = _Signs(folder)

    def note_output(self) -> None:
        self._active_at = time.time()

    def quiet_for_s(self) -> float:
        """Seconds since the last sign of life, or since the watch was made. Blocks."""
        if time.monotonic() - self._sampled_at >= SAMPLE_EVERY_S:
            self._sampled_at = time.monotonic()
            cpu_s = cpu_seconds([self._marker])[self._marker]
            self._active_at = max(self._active_at, self._signs.latest(cpu_s, FILES_PER_SAMPLE))
        return max(time.time() - self._active_at, 0)


class _Signs:
    """The costly signs of one piece of work, from one sample to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unvisited: deque[str] = deque()
        self._baseline: tuple[float, float] | None = None

    def latest(self, cpu_s: float, files: int) -> float:
        """The time of the latest sign that this sample shows, or 0. It looks at about `files` files."""
        now = time.monotonic()
        before, self._baseline = self._baseline, (now, cpu_s)
        if before and cpu_s - before[1] > BUSY_SHARE * (now - before[0]):
            return time.time()
        return min(self._latest_change(files), time.time())

    def _latest_change(self, files: int) -> float:
        """Go on from where the last walk stopped, so that a large tree is covered in time."""
        latest = 0.0
        if not self._unvisited:
            self._unvisited.append(str(self._folder))
        while self._unvisited and files > 0:
            folder = self._unvisited.popleft()
            files -= 1
            with suppress(OSError), os.scandir(folder) as entries:
                # Unlike an mtime, a ctime cannot be set by an archive that is being unpacked.
                latest = max(latest, Path(folder).stat().st_ctime)
                for entry in islice(entries, FILES_PER_SAMPLE):
                    files -= 1
                    if entry.is_dir(follow_symlinks=False):
                        self._unvisited.append(entry.path)
                    else:
                        latest = max(latest, entry.stat(follow_symlinks=False).st_ctime)
        return latest


class _Sampler:
    """Samples all of a host's quiet runs at once, for the price of one scan of its processes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[str, tuple[RunDir, _Signs]] = {}
        self._asked_at: dict[str, float] = {}
        self._sampled_at = -math.inf

    def attend(self, run: RunDir, request: Json) -> None:
        marker = f"{MARKER}={request['marker']}"
        with self._lock:
            if marker not in self._runs:
                self._runs[marker] = run, _Signs(Path(request["worktree"]))
            now = self._asked_at[marker] = time.monotonic()
            if now - self._sampled_at >= max(SAMPLE_EVERY_S, len(self._runs) / RUNS_SAMPLED_PER_S):
                self._sample(now)
                self._sampled_at = time.monotonic()

    def _sample(self, now: float) -> None:
        for marker, (run, _) in list(self._runs.items()):
            if run.written_at("outcome") or now - self._asked_at[marker] > _FORGET_AFTER_S:
                del self._runs[marker], self._asked_at[marker]
        for marker, cpu_s in cpu_seconds(self._runs).items():
            run, signs = self._runs[marker]
            known = _last_recorded(run)
            quiet = time.time() - known >= SAMPLE_EVERY_S
            latest = signs.latest(cpu_s, FILES_PER_SAMPLE // len(self._runs) + 1 if quiet else 0)
            if latest > known:
                # On disk, so that the next runner knows it too.
                with suppress(OSError):
                    run.note_activity()
                    os.utime(run.path / "active", (latest, latest))


_sampler = _Sampler()


def last_activity(run: RunDir, request: Json) -> float:
    """Cheap enough to call for every run, several times a second."""
    started_at = float(request["started_at"])
    if time.time() - max(started_at, _last_recorded(run)) >= SAMPLE_EVERY_S and not run.written_at("outcome"):
        _sampler.attend(run, request)
    return max(started_at, _last_recorded(run))


def _last_recorded(run: RunDir) -> float:
    # Claude Code prints nothing until it ends, but its usage grows.
    return max(Log(run.path, 0).last_written(), run.written_at("usage"), run.active_at())
