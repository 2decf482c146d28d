"""What a task's conflicts so far mean for it, and for the tasks that it would race again.

Whoever waits here waits for work that is in flight, so no two tasks can wait for each other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.format.surfaces import overlap
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.state import attempts
from dwp.supervisor.state.machine import AttemptState, Follow, rule_of, state_of

PRECEDENCE_AFTER = 2
# With two retries, this stays within the default budget of ten launches a task.
MAX_CONFLICTS = 6


def lost_races(state: PlanState, task: str) -> list[Run]:
    """The task's runs that ended in a conflict, latest first, since it last landed or was released."""

    def is_in_this_series(run: Run) -> bool:
        return state_of(run) not in (AttemptState.RELEASED, AttemptState.LANDED)

    runs = state.runs_of(task)
    if not any(Mark.REJECTED in run.marks for run in runs):  # This is asked of every task in flight.
        return []
    series = takewhile(is_in_this_series, reversed(runs))
    return [run for run in series if rule_of(run).follow is Follow.RESOLVE]


def files_of(conflict: Run) -> list[str]:
    return notes.read_conflict(conflict.marks[Mark.REJECTED].detail)


@dataclass(frozen=True)
class Contender:
    """A task, with how often it has conflicted and in which files."""

    task: Task
    lost: int
    files: list[str]

    @classmethod
    def of(cls, state: PlanState, task: Task) -> "Contender":
        lost = lost_races(state, task.id)
        return cls(task, len(lost), sorted({file for run in lost for file in files_of(run)}))

    @property
    def has_precedence(self) -> bool:
        return self.lost >= PRECEDENCE_AFTER

    def excludes(self, other: "Contender") -> bool:
        """Precedence covers the files that it lost, and after one more loss all that it may change."""
        reserved = self.files if self.lost == PRECEDENCE_AFTER else self.task.touched_surface
        return self.has_precedence and overlap(reserved, other.task.touched_surface) is not None


@dataclass
class Race:
    """The work in flight that may land at any moment, and the tasks with precedence that wait for it."""

    running: list[Contender] = field(default_factory=list)
    next_in_line: list[Contender] = field(default_factory=list)

    def why_wait(self, one: Contender) -> str | None:
        if reason := next(self._rivals(one), None):
            return reason
        for first in () if one.has_precedence else self.next_in_line:
            if first.excludes(one) and any(self._rivals(first)):
                return _goes_first(first)
        return None

    def _rivals(self, one: Contender) -> Iterator[str]:
        for other in self.running:
            if shared := overlap(one.files, other.files):
                yield f"{other.task.id} is resolving its own conflict in {shared[1]} first"
            elif other.excludes(one):
                yield _goes_first(other)
            elif one.excludes(other):
                yield f"it has had {one.lost} conflicts, so it goes next once {other.task.id} has ended"


def _goes_first(first: Contender) -> str:
    return f"{first.task.id} has had {first.lost} conflicts, so it goes first"


def waiting_with_precedence(state: PlanState) -> list[Contender]:
    tasks = (state.contract.task_by_id[task] for task in state.tasks_where(_waits_with_precedence))
    return [Contender.of(state, task) for task in tasks]


def _waits_with_precedence(state: PlanState, task: str) -> bool:
    lost = lost_races(state, task) if task in state.contract.task_by_id else []
    if not PRECEDENCE_AFTER <= len(lost) < MAX_CONFLICTS or lost[0] is not attempts.latest(state, task):
        return False
    refused = state.marks_of(task).get(Mark.REFUSED)
    return state.status(task) == "in_progress" and not (refused and refused.seq > lost[0].launch["seq"])
