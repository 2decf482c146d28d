"""Who has yet to review work that has passed its checks. Such work waits outside the merge train."""

from dataclasses import replace

from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.inputs import Choice, StatusInputs, TaskStatus, needs_person
from dwp.supervisor.state.machine import AttemptState, may_yet_land, state_of
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry import choices
from dwp.supervisor.state.review import agent_reviews
from dwp.supervisor.state.review.agent_reviews import Stage


def change_of(run: Run) -> str:
    """The id of its change. A run that changes nothing goes by its own id."""
    mark = run.marks.get(Mark.CHANGE)
    return mark.detail if mark else run.id


def is_reviewed(state: PlanState, task: Task) -> bool:
    """Whether its checks alone do not let its work land."""
    return bool(state.options.reviewers(task.id)) or len(attempts.observable(state.contract, task)) < len(
        task.gate_intent
    )


def lacks_a_review(state: PlanState, run: Run) -> bool:
    return bool(attempts.unsigned(state, run)) or agent_reviews.stage_of(state, run) is not Stage.SETTLED


def is_waiting(state: PlanState, run: Run) -> bool:
    """Whether its present change has passed its checks, and cannot land before a review."""
    awaiting = run.marks.get(Mark.AWAITING)
    if awaiting is None or awaiting.seq < _change_seq(run) or not may_yet_land(run):
        return False
    return run.task in state.contract.task_by_id and lacks_a_review(state, run)


def may_be_approved(state: PlanState, run: Run) -> bool:
    """A reviewing agent goes first, and a person may overrule it once it gets no further."""
    if state_of(run) is AttemptState.UNCHANGED:
        return True
    return is_waiting(state, run) and agent_reviews.stage_of(state, run) in (Stage.SETTLED, Stage.STUCK)


def waiting_at(state: PlanState, task: str, stage: Stage) -> Run | None:
    """The task's work, if it waits and an agent's review of it is at this stage."""
    run = attempts.latest(state, task)
    return run if run and is_waiting(state, run) and agent_reviews.stage_of(state, run) is stage else None


def is_needless(state: PlanState, reviewer: Run) -> bool:
    """Whether the change that a running reviewer was launched for has stopped waiting for it."""
    run = waiting_at(state, reviewer.task, Stage.RUNNING)
    return run is None or agent_reviews.reviewers_of(state, run)[-1].id != reviewer.id


def status_of(task: Task, run: Run, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    """For a run that `is_waiting`."""
    match stage := agent_reviews.stage_of(state, run):
        case Stage.DUE:
            reason = f"{run.id} passed its checks, and waits for a reviewing agent"
            return TaskStatus(task, "ready", reason, step="launch", role=Role.REVIEWER)
        case Stage.RUNNING:
            reviewer = agent_reviews.reviewers_of(state, run)[-1]
            return TaskStatus(task, "running", f"{reviewer.id} on {reviewer.host} reviews {run.id}")
        case Stage.FINDINGS:
            return TaskStatus(task, "landing", f"the review of {run.id} asks for changes", step="land")
    if not state.options.reviewers(task.id):
        unsigned = attempts.unsigned(state, run)
        cited = {"criterion": unsigned[0], "evidence": paths.reviewed_diff(run)}
        reason = f"{run.id} passed its gates, and needs a person's sign-off on {', '.join(unsigned)}"
        return needs_person(task, reason, inputs.command(Next.SIGN_OFF, task=task.id, **cited))
    change = change_of(run)
    options = [
        Choice(inputs.command(Next.READ_CHANGE, task=task.id), "read it, and approve it or send it back"),
        Choice(inputs.command(Next.APPROVE_CHANGE, task=task.id, change=change), "let it land"),
        choices.say(task.id, inputs),
    ]
    reason = f"its change {change} passed its checks, and waits for your review"
    if stage is Stage.STUCK:
        reason += f", since {agent_reviews.why_stuck(state, run)}"
        options.append(Choice(inputs.command(Next.RECHECK, task=task.id), "have an agent review it again"))
    return replace(needs_person(task, reason, options[0].command), choices=options, waits_for="review")


def _change_seq(run: Run) -> int:
    mark = run.marks.get(Mark.CHANGE)
    return mark.seq if mark else 0
