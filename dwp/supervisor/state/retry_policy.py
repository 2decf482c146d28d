"""What follows a task's last attempt: another, a pause, the parent agent, or a person."""

import json
import shlex
import time
from dataclasses import replace
from itertools import takewhile

from dwp.record.format.contract import Task
from dwp.record.state import PlanState, Run
from dwp.record.tally import epoch
from dwp.supervisor.capacity import accounts
from dwp.supervisor.state import attempts
from dwp.supervisor.state.attempts import Fate
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, TaskStatus

MAX_FAULTS_IN_A_ROW = 10
# Causes that launching again at once would meet again, until somebody or something repairs them.
SETBACKS = frozenset({"crash", "launcher", "unprepared"})


def by_a_delegate(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    last = attempts.latest(state, task.id)
    if refusal := _fresh_mark(task, state, inputs, Fate.REFUSED):
        return needs_parent(task, f"its launch was refused: {refusal}", inputs.dwpd("run"))
    if last is None or last.end is None or Fate.RELEASED in last.marks:
        return TaskStatus(task, "ready", step="launch")
    if not attempts.launched_by(last, inputs.identity):
        return needs_person(task, f"{last.id}, not dwpd's, is {last.state}", by_hand(task, state, inputs))
    if common := _whoever_ran(task, state, inputs, last):
        return common
    kept = _where_kept(state, inputs, last)
    if rejected := last.marks.get(Fate.REJECTED):
        since = max(rejected.seq, state.approval_seq)
        decisions = (each for each in reversed(state.adaptations_of(task.id)) if each["seq"] > since)
        decision, reason = next(decisions, None), f"{last.id} was rejected: {rejected.detail}"
        if decision and decision["decision"] == "refused":
            return needs_parent(task, f"{reason}; {decision['reason']}; {kept}", by_hand(task, state, inputs))
        return TaskStatus(task, "ready", reason, step="launch" if decision else "retry")
    return needs_parent(task, f"{_ending(last)}; {kept}", inputs.dwpd("retry", f"--task {task.id}"))


def by_the_parent_agent(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    """It has a first try, and as many more as the contract allows a gate."""
    last, ready = (
        attempts.latest(state, task.id),
        TaskStatus(task, "ready", "it is the parent agent's", step="parent"),
    )
    if refusal := _fresh_mark(task, state, inputs, Fate.DECLINED):
        return needs_person(task, f"the parent agent cannot be run: {refusal}", inputs.dwpd("run"))
    if last is None or not last.by_parent or Fate.RELEASED in last.marks:
        return ready
    if common := _whoever_ran(task, state, inputs, last):
        return replace(common, step="parent") if common.state == "ready" else common

    def counts(run: Run) -> bool:
        return run.by_parent and {Fate.RELEASED, Fate.LANDED}.isdisjoint(run.marks)

    tries = list(takewhile(counts, reversed(state.runs_of(task.id))))
    if sum(run.state != "cancelled" for run in tries) <= state.contract.scheduling.max_retries_per_gate:
        return ready
    rejected = last.marks.get(Fate.REJECTED)
    why = f"{last.id} was rejected: {rejected.detail}" if rejected else _ending(last)
    reason = f"the parent agent has had its tries: {why}; {_where_kept(state, inputs, last)}"
    return needs_person(task, reason, inputs.dwpd("retry", f"--task {task.id}"))


def _whoever_ran(task: Task, state: PlanState, inputs: StatusInputs, last: Run) -> TaskStatus | None:
    """The cases that are not about the quality of the work."""
    retry, cause = inputs.dwpd("retry", f"--task {task.id}"), attempts.cause_of(last)
    if landed := last.marks.get(Fate.LANDED) or last.marks.get(Fate.SUPERSEDED):
        if state.approval_seq > landed.seq:
            return TaskStatus(task, "ready", "an amendment changed its criteria", step="launch")
        return needs_person(
            task, "its work landed, but its evidence no longer counts", by_hand(task, state, inputs)
        )
    if Fate.CANCELLED in last.marks or cause in ("operator", "pane"):
        return needs_person(task, f"{last.id} was cancelled; {_where_kept(state, inputs, last)}", retry)
    if last.state != "cancelled" and cause != "crash":
        return None
    # A fault of the account, host or keeper is not the task's, so no attempt is charged.
    if held := backing_off(state, inputs, last, retry if cause == "crash" else inputs.dwpd("run")):
        return TaskStatus(
            task, "needs_parent", held.reason, held.next, until=held.until, parents_work=cause == "crash"
        )
    return TaskStatus(task, "ready", _ending(last), step="launch")


def backing_off(state: PlanState, inputs: StatusInputs, last: Run, command: str) -> PlanBlocker | None:
    """The pause after a run's fault. It is counted from the journal, so it grows across restarts."""

    def is_fault(run: Run) -> bool:
        cause = attempts.cause_of(run)
        if Fate.RELEASED in run.marks or cause in ("limit", *accounts.PARKING_CAUSES):
            return False
        return cause == "crash" or (run.state == "cancelled" and run.latest["seq"] > inputs.resumed_seq)

    strikes = len(list(takewhile(is_fault, reversed(state.runs_of(last.task)))))
    if attempts.cause_of(last) in attempts.PASSING_FAULTS:
        strikes -= MAX_FAULTS_IN_A_ROW - 1
    until = (epoch(last.latest["ts"]) or 0) + accounts.backoff(inputs.settings.backoff_s, max(strikes, 1))
    if strikes < 1 or until <= inputs.now:
        return None
    when = time.strftime("%b %d %H:%M:%S", time.localtime(until))
    return PlanBlocker(f"{_ending(last)}; a daemon tries again at {when}", command, until=until)


def _fresh_mark(task: Task, state: PlanState, inputs: StatusInputs, fate: Fate) -> str | None:
    last, mark = attempts.latest(state, task.id), state.marks_of(task.id).get(fate)
    return (
        mark.detail
        if mark and mark.seq > max(inputs.refusals_cleared_seq, last.launch["seq"] if last else 0)
        else None
    )


def _ending(run: Run) -> str:
    return f"{run.id} {run.state}: {run.latest.get('note') or 'no reason was recorded'}"


def _where_kept(state: PlanState, inputs: StatusInputs, run: Run) -> str:
    if attempts.has_unconfirmed_end(run, inputs.identity):
        return f"its work is on {attempts.host_of(run)}"
    if attempts.cause_of(run) == "capture":
        return "its branch may lack some of its work"
    return f"`git merge --squash {attempts.branch_of(state, run.id)}` brings its work in"


def by_hand(task: Task, state: PlanState, inputs: StatusInputs) -> str:
    """The next ledger command for a parent who does the task itself."""
    unmet = [intent for intent in task.gate_intent if not state.satisfying(task.id, intent.criterion)]
    if not state.start(task.id) or not unmet:
        return inputs.ledger(f"start --task {task.id}")
    subject = f"--task {task.id} --criterion {unmet[0].criterion}"
    if unmet[0] in attempts.observable(state.contract, task):
        return inputs.ledger(f"gate {subject} --json {shlex.quote(json.dumps(unmet[0].check))}")
    return inputs.ledger(f"signoff {subject} --evidence-path FILE --authority YOU")


def needs_person(task: Task, reason: str, command: str) -> TaskStatus:
    return TaskStatus(task, "needs_parent", reason, command)


def needs_parent(task: Task, reason: str, command: str) -> TaskStatus:
    return TaskStatus(task, "needs_parent", reason, command, parents_work=True)
