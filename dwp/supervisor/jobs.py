"""The concurrent work of one lane: at most one job for each key, and no job's failure stops another."""

import time
from collections.abc import Awaitable, Callable
from enum import StrEnum, auto
from typing import NamedTuple

from anyio import CancelScope
from anyio.abc import TaskGroup
from structlog.typing import FilteringBoundLogger

from dwp.errors import DwpError
from dwp_transports.runner.util.git import GitError

REST_S = 2.0

Job = Callable[[], Awaitable[bool | None]]
"""Returns False if it could do nothing for now."""


class JobKind(StrEnum):
    DISPATCH = auto()
    REFUSE = auto()
    WATCH = auto()
    STOP = auto()
    WRITE_OFF = auto()
    POLL = auto()
    LEAD = auto()
    CHECKPOINT = auto()
    BUDGET = auto()
    LAND = auto()
    PULL = auto()
    UNDO = auto()
    CONFIRM = auto()
    AMENDED = auto()
    INVARIANTS = auto()
    PLAN_CHECK = auto()
    PROGRESS = auto()
    CHILD = auto()

    def of(self, subject: str = "") -> "JobKey":
        return JobKey(self, subject)


class JobKey(NamedTuple):
    kind: JobKind
    subject: str  # a run, a task or a host


class Jobs:
    def __init__(self, group: TaskGroup, log: FilteringBoundLogger, on_end: Callable[[], None]) -> None:
        self.running: dict[JobKey, CancelScope] = {}
        self.problems: dict[JobKey, str] = {}
        self._group = group
        self._log = log
        self._on_end = on_end
        self._resting_until: dict[JobKey, float] = {}
        self._wanted: set[JobKey] = set()

    def ensure(self, key: JobKey, job: Job) -> None:
        """Start `job`, unless one with this key runs, or has just failed or found nothing to do."""
        self._wanted.add(key)
        if key not in self.running and time.monotonic() >= self._resting_until.get(key, 0):
            self._resting_until.pop(key, None)
            self.running[key] = CancelScope()
            self._group.start_soon(self._run, key, job)

    def cancel(self, key: JobKey) -> None:
        if key in self.running:
            self.running[key].cancel()

    def forget_unwanted(self) -> None:
        """Drop the problems of jobs that nobody has asked for since the last call."""
        self.problems = {key: problem for key, problem in self.problems.items() if key in self._wanted}
        self._wanted = set()

    def retry_now(self) -> None:
        """Something has changed that resting jobs may have been waiting for."""
        self._resting_until = {key: at for key, at in self._resting_until.items() if key in self.problems}

    async def _run(self, key: JobKey, job: Job) -> None:
        progressed = True
        try:
            with self.running[key]:
                progressed = await job() is not False
            self.problems.pop(key, None)
        except Exception as error:
            progressed = False
            if self.problems.get(key) != (problem := describe(error)):
                self._log.error(
                    "job_failed", job=" ".join(key).strip(), problem=problem, exc_info=not is_expected(error)
                )
            self.problems[key] = problem
        finally:
            del self.running[key]
        if not progressed:
            self._resting_until[key] = time.monotonic() + REST_S
        elif key.kind is not JobKind.PROGRESS:  # Nothing waits for the progress files.
            self.retry_now()
        self._on_end()


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    return str(error) if is_expected(error) else f"a fault in dwpd: {error!r}"


def is_expected(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_expected, error.exceptions))
    return isinstance(error, DwpError | GitError | OSError)
