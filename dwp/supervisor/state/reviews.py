"""Who has yet to review work that has passed its checks. Such work waits outside the merge train."""

from dataclasses import replace

from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.inputs import Choice, StatusInputs, TaskStatus, needs_person
from dwp.supervisor.state.machine import AttemptState, may_yet_land, state_of
from dwp.supervisor.state.next_commands import Next


def change_of(run: Run) -> str:
    """The id of its change. A run that changes nothing goes by its own id."""
    mark = run.marks.get(Mark.CHANGE)
    return mark.detail if mark else run.id


def is_reviewed(state: PlanState, task: Task) -> bool:
    """Whether its checks alone do not let its work land."""
    return len(attempts.observable(state.contract, task)) < len(task.gate_intent)


def lacks_a_review(state: PlanState, run: Run) -> bool:
    return bool(attempts.unsigned(state, run))


def is_waiting(state: PlanState, run: Run) -> bool:
    """Whether its present change has passed its checks, and cannot land before a review."""
    awaiting = run.marks.get(Mark.AWAITING)
    if awaiting is None or awaiting.seq < _change_seq(run) or not may_yet_land(run):
        return False
    return run.task in state.contract.task_by_id and lacks_a_review(state, run)


def may_be_approved(state: PlanState, run: Run) -> bool:
    return state_of(run) is AttemptState.UNCHANGED or is_waiting(state, run)


def status_of(task: Task, run: Run, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    """For a run that `is_waiting`."""
    if not state.options.reviewers(task.id):
        unsigned = attempts.unsigned(state, run)
        cited = {"criterion": unsigned[0], "evidence": paths.reviewed_diff(run)}
        reason = f"{run.id} passed its gates, and needs a person's sign-off on {', '.join(unsigned)}"
        return needs_person(task, reason, inputs.command(Next.SIGN_OFF, task=task.id, **cited))
    change = change_of(run)
    choices = [
        Choice(inputs.command(Next.READ_CHANGE, task=task.id), "read it, and approve it or send it back"),
        Choice(inputs.command(Next.APPROVE_CHANGE, task=task.id, change=change), "let it land"),
    ]
    reason = f"its change {change} passed its checks, and waits for your review"
    return replace(needs_person(task, reason, choices[0].command), choices=choices, waits_for="review")


def _change_seq(run: Run) -> int:
    mark = run.marks.get(Mark.CHANGE)
    return mark.seq if mark else 0
