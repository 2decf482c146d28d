"""Where an agent's review of a run's present change stands. Only a valid `pass` lets the change go on."""

from enum import Enum, auto

from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Cause, Mark, RejectionKind, ReviewVerdict, Role
from dwp.supervisor.state.machine import Fault, Follow, rule_of
from dwp.supervisor.state.retry import retries

MAX_ROUNDS = 2  # How often findings go back to the author before a person decides.
MAX_TRIES = 2  # How many reviewers of one change may end without a verdict.


class Stage(Enum):
    SETTLED = auto()  # It passed, a person has overruled it, or none is needed.
    DUE = auto()
    RUNNING = auto()
    FINDINGS = auto()  # They are to go back to the author.
    STUCK = auto()  # A person must decide.


def stage_of(state: PlanState, run: Run) -> Stage:
    if "agent" not in state.options.reviewers(run.task):
        return Stage.SETTLED
    change, approved = run.marks.get(Mark.CHANGE), run.marks.get(Mark.APPROVED)
    # A run that changes nothing has its own id as that of its change.
    if change and (change.detail == run.id or (approved and approved.seq > change.seq)):
        return Stage.SETTLED
    reviewers = reviewers_of(state, run)
    if reviewers and not reviewers[-1].end:
        return Stage.RUNNING
    match reviewers[-1].verdict if reviewers else None:
        case ReviewVerdict.PASS:
            return Stage.SETTLED
        case ReviewVerdict.CHANGES:
            return Stage.FINDINGS if _has_a_round_left(state, run) else Stage.STUCK
    was_cancelled = any(rule_of(each).follow is Follow.ASK_PERSON for each in reviewers)
    is_hopeless = was_cancelled or sum(map(_was_a_try, reviewers)) >= MAX_TRIES or _refusal(state, run)
    return Stage.STUCK if is_hopeless else Stage.DUE


def reviewers_of(state: PlanState, run: Run) -> list[Run]:
    """Of a task's latest attempt. A reviewer is only ever launched for the change that waits at the time."""
    if Mark.CHANGE not in run.marks:
        return []
    since = _since(run)
    launched = (each for each in state.runs_of(run.task) if each.launch["seq"] > since)
    return [each for each in launched if each.role is Role.REVIEWER]


def why_stuck(state: PlanState, run: Run) -> str:
    if refusal := _refusal(state, run):
        return f"no agent could be launched to review it: {refusal}"
    last = reviewers_of(state, run)[-1]
    if last.verdict:
        return f"its reviewer {last.id} asks for changes, and its author has had its rounds"
    return f"its reviewer {last.id} gave no verdict" + (last.end_note and f" ({last.end_note})")


def _since(run: Run) -> int:
    """A recheck asks for a fresh review."""
    return max((run.marks[each].seq for each in (Mark.CHANGE, Mark.RECHECK) if each in run.marks), default=0)


def _refusal(state: PlanState, run: Run) -> str | None:
    mark = state.marks_of(run.task).get(Mark.UNREVIEWED)
    return mark.detail if mark and mark.seq > _since(run) else None


def _was_a_try(reviewer: Run) -> bool:
    return rule_of(reviewer).fault is not Fault.ACCOUNT and reviewer.cause is not Cause.LIMIT


def _has_a_round_left(state: PlanState, run: Run) -> bool:
    """A person's message or amendment starts the count again."""
    messages = (each.seq for each in state.messages_of(run.task))
    since = max([retries.amended_seq(state, run.task), state.start_seq(run.task), *messages])
    sent_back = (each for each in state.runs_of(run.task) if each.rejection is RejectionKind.REVIEW)
    rounds = sum(each.marks[Mark.REJECTED].seq > since for each in sent_back)
    return rounds < MAX_ROUNDS and (run.role.is_parent_agent or retries.has_one_left(state, run.task))
