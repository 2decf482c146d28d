"""When each of a host's runs last showed a sign of life, by which the controller finds a stall."""

from __future__ import annotations

import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..util.activity import FILES_PER_SAMPLE, SAMPLE_EVERY_S, ActivitySampler
from ..util.json_lines import Json
from ..util.processes import cpu_seconds
from .directory import MARKER, RunDir
from .log import last_written

RUNS_SAMPLED_PER_S = 25
_FORGET_AFTER_S = 600


class _Sampler:
    """Samples all of a host's quiet runs at once, for the price of one scan of its processes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[str, tuple[RunDir, ActivitySampler]] = {}
        self._asked_at: dict[str, float] = {}
        self._sampled_at = -math.inf

    def include(self, run: RunDir, request: Json) -> None:
        marker = f"{MARKER}={request['marker']}"
        with self._lock:
            if marker not in self._runs:
                self._runs[marker] = run, ActivitySampler(Path(request["worktree"]))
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
    latest = max(float(request["started_at"]), _last_recorded(run))
    if time.time() - latest < SAMPLE_EVERY_S or run.written_at("outcome"):
        return latest
    _sampler.include(run, request)
    return max(latest, run.active_at())


def _last_recorded(run: RunDir) -> float:
    # An agent may print nothing until it ends, while its usage grows.
    return max(last_written(run.path), run.written_at("usage"), run.active_at())
