"""When a run that changed nothing may complete its task. Checks that pass anyway prove no work."""

from dataclasses import dataclass

from dwp.record.format.contract import Task
from dwp.record.format.surfaces import overlap
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, Role

MAX_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class Unchanged:
    """The agent changed nothing, and somebody must say whether that is right."""

    last_words: str


def is_allowed(state: PlanState, task: Task, run: Run) -> bool:
    return (
        state.options.of_task(task.id).may_change_nothing
        or Mark.APPROVED in run.marks
        or (Mark.BROUGHT in run.marks and run.role is Role.PARENT)
        or not _may_change_a_file(state, task)
    )


def _may_change_a_file(state: PlanState, task: Task) -> bool:
    entries = [each for each in task.touched_surface if each.removeprefix("./").partition("/")[0] != ".dwp"]
    return overlap(entries, state.contract.scope.allowed_paths) is not None


def last_words(answer: str) -> str:
    """The end of an answer, where a question or a conclusion usually is."""
    words = " ".join(answer.split())
    return words if len(words) <= MAX_QUOTED_CHARACTERS else "…" + words[-MAX_QUOTED_CHARACTERS:]
