"""Landed work that the plan's branch no longer has, and the tasks that must wait for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from dwp.record.evidence.dropped_landings import Dropped
from dwp.record.format.contract import Contract, in_dependency_order
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.state import attempts


@dataclass(frozen=True)
class MissingWork:
    dropped: Mapping[str, Dropped] = field(default_factory=dict)
    """By task, its oldest landing that has left the branch."""
    held: Mapping[str, str] = field(default_factory=dict)
    """By task, the first prerequisite, however remote, whose work is missing. It neither starts nor lands."""


def is_reopened(state: PlanState, task: str) -> bool:
    """Whether a person has asked for its dropped work again or has undone it, and it is not yet back."""
    marks = state.marks_of(task)
    left_at = max((marks[each].seq for each in (Mark.DROPPED, Mark.UNDONE) if each in marks), default=0)
    if not left_at or task not in state.contract.task_by_id or attempts.is_on_branch(state, task):
        return False
    # Work that came back stays on the branch while a follow-up has the task open.
    return not any(run.landed_commit and run.marks[Mark.LANDED].seq > left_at for run in state.runs_of(task))


def held_by(contract: Contract, missing: Collection[str]) -> dict[str, str]:
    held: dict[str, str] = {}
    for task in in_dependency_order(contract.tasks) if missing else ():
        for other in task.prerequisites:
            if other in held or other in missing:
                held.setdefault(task.id, held.get(other, other))
    return held


def why_held(prerequisite: str, branch: str = "the branch") -> str:
    return f"it needs {prerequisite}, whose work is no longer on {branch}"
