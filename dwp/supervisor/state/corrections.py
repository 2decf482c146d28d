"""Where a task's messages and its undo stand."""

from dwp.record import statements
from dwp.record.format.contract import Task
from dwp.record.runs import Marked, Message, Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.state import attempts


def unsent(state: PlanState, task: str) -> list[Message]:
    """The messages that call for a run. Cancelling, undoing or taking the task over ends that call."""
    if not (messages := state.messages_of(task)):
        return []
    since = [state.undone_seq(task), attempts.done_by_hand_seq(state, task)]
    if last := attempts.latest(state, task):
        cancelled = last.marks.get(Mark.CANCELLED)
        since += [
            run.launch["seq"] for run in attempts.of_task(state, task) if not _is_passed_over(run, last)
        ]
        since.append(cancelled.seq if cancelled else 0)
    if (start := state.start(task)) and not statements.is_dwpd(start["actor"]):
        since.append(start["seq"])
    return [each for each in messages if each.seq > max(since)]


def _is_passed_over(run: Run, last: Run) -> bool:
    """Whether dropped work from before it was taken up in its place, so that its messages are unanswered."""
    is_settled = Mark.LANDED in run.marks or Mark.CANCELLED in run.marks
    return run.launch["seq"] > last.launch["seq"] and not is_settled


def open_undo(state: PlanState, task: str) -> Marked | None:
    """A person's request to undo the task, until it has been carried out or has failed."""
    marks = state.marks_of(task)
    asked, failed = marks.get(Mark.UNDO), marks.get(Mark.STAYS)
    return asked if asked and asked.seq > max(state.undone_seq(task), failed.seq if failed else 0) else None


def rests_after_undo(state: PlanState, task: Task) -> bool:
    """Whether it was undone, and nobody has asked for anything since."""
    if not (undone := state.undone_seq(task.id)) or unsent(state, task.id):
        return False
    last = attempts.latest(state, task.id)
    words = (last.marks.get(each) for each in (Mark.RELEASED, Mark.RECHECK, Mark.APPROVED)) if last else ()
    return last is not None and max([last.launch["seq"], *(each.seq for each in words if each)]) < undone
