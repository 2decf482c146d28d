"""Who has a task next, by what `RULES` says of its last attempt: a delegate, the parent or a person."""

from dataclasses import replace
from itertools import takewhile

from dwp.plan import consent
from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, RejectionKind, Role
from dwp.supervisor.state import attempts, corrections, paths
from dwp.supervisor.state.admission import why_not_delegable, worker_role
from dwp.supervisor.state.inputs import Choice, StatusInputs, TaskStatus, needs_parent, needs_person
from dwp.supervisor.state.machine import AttemptState, Fault, Follow, rule_of, state_of
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry import choices, retries
from dwp.supervisor.state.retry.conflicts import MAX_CONFLICTS, lost_races
from dwp.supervisor.state.retry.pauses import how_it_ended, pause_after

_HAS_A_MESSAGE = "a message waits for its agent"
_IN_VAIN = "a retry made no difference"


def next_attempt(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    """For a task that is not complete, has nothing under way, and waits for no prerequisite."""
    if reason := consent.why_held(state, task.id):
        return needs_person(task, reason, inputs.command(Next.CONSENT))
    last = attempts.latest(state, task.id)
    own = why_not_delegable(task, state, inputs.settings)
    is_ours = last is not None and last.launched_by == inputs.identity
    if last and is_ours and (own is None or own.parent_agent_may) and not corrections.unsent(state, task.id):
        if retries.is_due_a_recheck(state, task, last):
            return TaskStatus(task, "landing", "it was amended, so its work is checked again", step="recheck")
        # The parent agent has the same bounds, so it could only be refused the same files.
        is_final = last.role is Role.PARENT or last.rejection is RejectionKind.OUT_OF_BOUNDS
        if is_final and state_of(last) is AttemptState.REJECTED and retries.was_in_vain(state, last):
            return _stopped(task, last, state, inputs, _IN_VAIN)
    if own:
        waits = needs_parent if own.parent_agent_may else needs_person
        status = waits(task, *by_hand(task, own.reason, state, inputs))
        if not own.parent_agent_may:
            return status
    else:
        status = replace(_for_a_delegate(task, last, state, inputs), role=worker_role(task, state))
    # A task that the parent agent has begun stays with it.
    if inputs.settings.parent and (status.parent_agent_may or (last and last.role is Role.PARENT)):
        return _for_the_parent_agent(task, last, state, inputs)
    return status


def _for_a_delegate(task: Task, last: Run | None, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    if refusal := _recent_refusal(task, last, state, inputs, Mark.REFUSED):
        return needs_parent(task, f"its launch was refused: {refusal}", inputs.command(Next.RUN))
    if corrections.unsent(state, task.id):
        return TaskStatus(task, "ready", _HAS_A_MESSAGE, step="launch")
    if last is None or state_of(last) is AttemptState.RELEASED:
        return TaskStatus(task, "ready", step="launch")
    if last.launched_by != inputs.identity:
        return needs_person(task, *by_hand(task, f"{last.id}, not dwpd's, is {last.state}", state, inputs))
    match rule_of(last).follow:
        case Follow.RETRY:
            return _after_a_rejection(task, last, state, inputs)
        case Follow.JUDGE:
            return replace(_changed_nothing(task, last, inputs), parent_agent_may=True)
        case Follow.ASK_PARENT:
            return replace(_stopped(task, last, state, inputs), parent_agent_may=True)
    return _when_the_work_is_not_at_fault(task, last, state, inputs, Role.DELEGATE)


def _after_a_rejection(task: Task, last: Run, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    """The standard's scheduler must authorise each retry, and the journal keeps its decision."""
    since = max(last.marks[Mark.REJECTED].seq, state.approval_seq)
    decision = next((each for each in reversed(state.adaptations_of(task.id)) if each["seq"] > since), None)
    if retries.was_in_vain(state, last):
        return replace(_stopped(task, last, state, inputs, _IN_VAIN), parent_agent_may=True)
    if decision and decision["decision"] == "refused":
        why = decision["reason"] if retries.has_one_left(state, task.id) else "it has no retries left"
        return replace(_stopped(task, last, state, inputs, why), parent_agent_may=True)
    return TaskStatus(task, "ready", _what_went_wrong(last), step="launch" if decision else "retry")


def _for_the_parent_agent(task: Task, last: Run | None, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    """It has a first try, and as many more as the contract allows a gate."""
    ready = TaskStatus(task, "ready", "it is the parent agent's", step="launch", role=Role.PARENT)
    if refusal := _recent_refusal(task, last, state, inputs, Mark.DECLINED):
        return needs_person(task, f"the parent agent cannot be run: {refusal}", inputs.command(Next.RUN))
    if corrections.unsent(state, task.id):
        return replace(ready, reason=_HAS_A_MESSAGE)
    if last is None or last.role is not Role.PARENT or state_of(last) is AttemptState.RELEASED:
        return ready
    if rule_of(last).follow is Follow.JUDGE:
        return _changed_nothing(task, last, inputs)
    if rule_of(last).follow not in (Follow.RETRY, Follow.ASK_PARENT):
        return _when_the_work_is_not_at_fault(task, last, state, inputs, Role.PARENT)

    amended = retries.amended_seq(state, task.id)

    def is_in_this_series(run: Run) -> bool:
        is_closed = state_of(run) in (AttemptState.RELEASED, AttemptState.LANDED)
        return run.role is Role.PARENT and not is_closed and run.launch["seq"] > amended

    series = takewhile(is_in_this_series, reversed(attempts.of_task(state, task.id)))
    tries = sum(
        run.state != "cancelled"
        and Mark.SAID not in run.marks
        and run.rejection not in (RejectionKind.CONFLICT, RejectionKind.FEEDBACK)
        for run in series
    )
    if tries <= state.contract.scheduling.max_retries_per_gate:
        return ready
    return _stopped(task, last, state, inputs, "the parent agent has had its tries")


def _when_the_work_is_not_at_fault(
    task: Task, last: Run, state: PlanState, inputs: StatusInputs, role: Role
) -> TaskStatus:
    rule = rule_of(last)
    if rule.follow is Follow.NOTHING:
        landed = last.marks.get(Mark.LANDED) or last.marks[Mark.SUPERSEDED]
        if state.approval_seq > landed.seq:
            return TaskStatus(task, "ready", "an amendment changed its criteria", step="launch", role=role)
        reason = "its work landed, but its evidence no longer counts"
        return needs_person(task, *by_hand(task, reason, state, inputs))
    if rule.follow is Follow.RESOLVE:
        return _after_a_conflict(task, last, state, inputs, role)
    if rule.follow is Follow.ASK_PERSON:
        return _stopped(task, last, state, inputs)
    agents_fault = rule.fault is Fault.AGENT
    if pause := pause_after(
        state, inputs, last, _retry(task, inputs) if agents_fault else inputs.command(Next.RUN)
    ):
        return TaskStatus(
            task, "needs_parent", pause.reason, pause.next, until=pause.until, parent_agent_may=agents_fault
        )
    return TaskStatus(task, "ready", _what_went_wrong(last), step="launch", role=role)


def _after_a_conflict(
    task: Task, last: Run, state: PlanState, inputs: StatusInputs, role: Role
) -> TaskStatus:
    conflict, count = last.marks[Mark.REJECTED].detail, len(lost_races(state, task.id))
    if count < MAX_CONFLICTS:
        return TaskStatus(task, "ready", conflict, step="launch", role=role)
    reason = f"{conflict}, and has had {count} conflicts; try again once {inputs.branch} is quiet there"
    options = [
        Choice(_retry(task, inputs), "have an agent try again"),
        *choices.take_work(last, state, inputs),
    ]
    return replace(needs_person(task, reason, options[0].command), choices=options)


def _recent_refusal(
    task: Task, last: Run | None, state: PlanState, inputs: StatusInputs, mark: Mark
) -> str | None:
    refusal = state.marks_of(task.id).get(mark)
    since = max(inputs.refusals_cleared_seq, last.launch["seq"] if last else 0)
    return refusal.detail if refusal and refusal.seq > since else None


def _changed_nothing(task: Task, run: Run, inputs: StatusInputs) -> TaskStatus:
    words = run.marks[Mark.UNCHANGED].detail
    said = f'and said: "{words}"' if words else "and said nothing."
    reason = f"its agent changed nothing, {said} Approve it if that is right, or try `{_retry(task, inputs)}`"
    options = [
        Choice(inputs.command(Next.APPROVE, task=task.id), "accept that no change is needed"),
        choices.say(task.id, inputs, "answer its agent"),
    ]
    return replace(needs_person(task, reason, options[0].command), choices=options)


def _what_went_wrong(run: Run) -> str:
    rejected = run.marks.get(Mark.REJECTED)
    return f"{run.id} was rejected: {rejected.detail}" if rejected else how_it_ended(run)


def _stopped(task: Task, run: Run, state: PlanState, inputs: StatusInputs, why: str = "") -> TaskStatus:
    """No agent is run by itself after `run`. Say what happened, and what a person can do."""
    rejected = run.marks.get(Mark.REJECTED)
    if rejected:
        facts, options = (
            [f"its work was rejected: {rejected.detail}", why],
            choices.after_a_rejection(run, state, inputs),
        )
        if run.rejection is RejectionKind.HOOK and "commit-msg" in rejected.detail:
            facts.append("give the task a commit_message that the hook accepts")
    else:
        ended = f"{run.id} was cancelled" if rule_of(run).follow is Follow.ASK_PERSON else how_it_ended(run)
        facts = [ended, why, choices.why_no_work(run, inputs) or ""]
        options = choices.after_an_early_end(run, state, inputs)
    if len(options) < 2 and (rejected or not options):
        effect, command = by_hand(task, "finish it yourself", state, inputs)
        options.append(Choice(command, effect))
    if rejected:
        options.append(choices.say(task.id, inputs))
    status = needs_person(task, "; ".join(filter(None, facts)), options[0].command)
    return replace(status, choices=options, log=paths.rejection_file(run.id) if rejected else None)


def _retry(task: Task, inputs: StatusInputs) -> str:
    return inputs.command(Next.RETRY, task=task.id)


def by_hand(task: Task, reason: str, state: PlanState, inputs: StatusInputs) -> tuple[str, str]:
    """For a person who does the task: the reason, with what they must do first, and the next command."""
    if state.status(task.id) == "blocked":
        return f"{reason}; first clear what blocks it", inputs.command(Next.UNBLOCK, task=task.id)
    first = "first do the work, and commit it"
    if attempts.is_the_review(state, task):
        first = "first review all that the plan has changed"
    elif attempts.needs_its_beginning(state, task):
        first += ", and add --since with the commit that you began from"
    return f"{reason}; {first}", inputs.command(Next.DONE, task=task.id)
