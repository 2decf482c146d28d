"""What follows a task's last attempt: another, a pause, the parent agent, or a person."""

import json
import shlex
import time
from dataclasses import replace
from itertools import takewhile

from dwp.record.contract import Task
from dwp.record.state import Delegation, PlanState
from dwp.record.tally import epoch
from dwp.supervisor import accounts, attempts
from dwp.supervisor.attempts import Fate
from dwp.supervisor.scene import Hold, Scene, Standing

MAX_FAULTS_IN_A_ROW = 10
# Causes that launching again at once would meet again, until somebody or something repairs them.
SETBACKS = frozenset({"crash", "launcher", "unprepared"})


def by_a_delegate(task: Task, state: PlanState, scene: Scene) -> Standing:
    last = attempts.latest(state, task.id)
    if refusal := _fresh_mark(task, state, scene, Fate.REFUSED):
        return parents(task, f"its launch was refused: {refusal}", scene.dwpd("run"))
    if last is None or last.end is None or Fate.RELEASED in last.marks:
        return Standing(task, "ready", step="launch")
    if not attempts.launched_by(last, scene.identity):
        return persons(task, f"{last.id}, not dwpd's, is {last.state}", by_hand(task, state, scene))
    if common := _whoever_ran(task, state, scene, last):
        return common
    kept = _where_kept(state, scene, last)
    if rejected := last.marks.get(Fate.REJECTED):
        since = max(rejected.seq, state.approval_seq)
        decisions = (each for each in reversed(state.adaptations_of(task.id)) if each["seq"] > since)
        decision, reason = next(decisions, None), f"{last.id} was rejected: {rejected.detail}"
        if decision and decision["decision"] == "refused":
            return parents(task, f"{reason}; {decision['reason']}; {kept}", by_hand(task, state, scene))
        return Standing(task, "ready", reason, step="launch" if decision else "retry")
    return parents(task, f"{_ending(last)}; {kept}", scene.dwpd("retry", f"--task {task.id}"))


def by_the_parent_agent(task: Task, state: PlanState, scene: Scene) -> Standing:
    """It has a first try, and as many more as the contract allows a gate."""
    last, ready = (
        attempts.latest(state, task.id),
        Standing(task, "ready", "it is the parent agent's", step="parent"),
    )
    if refusal := _fresh_mark(task, state, scene, Fate.DECLINED):
        return persons(task, f"the parent agent cannot be run: {refusal}", scene.dwpd("run"))
    if last is None or not last.by_parent or Fate.RELEASED in last.marks:
        return ready
    if common := _whoever_ran(task, state, scene, last):
        return replace(common, step="parent") if common.state == "ready" else common

    def counts(run: Delegation) -> bool:
        return run.by_parent and {Fate.RELEASED, Fate.LANDED}.isdisjoint(run.marks)

    tries = list(takewhile(counts, reversed(state.runs_of(task.id))))
    if sum(run.state != "cancelled" for run in tries) <= state.contract.scheduling.max_retries_per_gate:
        return ready
    rejected = last.marks.get(Fate.REJECTED)
    why = f"{last.id} was rejected: {rejected.detail}" if rejected else _ending(last)
    reason = f"the parent agent has had its tries: {why}; {_where_kept(state, scene, last)}"
    return persons(task, reason, scene.dwpd("retry", f"--task {task.id}"))


def _whoever_ran(task: Task, state: PlanState, scene: Scene, last: Delegation) -> Standing | None:
    """The cases that are not about the quality of the work."""
    retry, cause = scene.dwpd("retry", f"--task {task.id}"), attempts.cause_of(last)
    if landed := last.marks.get(Fate.LANDED) or last.marks.get(Fate.SUPERSEDED):
        if state.approval_seq > landed.seq:
            return Standing(task, "ready", "an amendment changed its criteria", step="launch")
        return persons(
            task, "its work landed, but its evidence no longer counts", by_hand(task, state, scene)
        )
    if Fate.CANCELLED in last.marks or cause in ("operator", "pane"):
        return persons(task, f"{last.id} was cancelled; {_where_kept(state, scene, last)}", retry)
    if last.state != "cancelled" and cause != "crash":
        return None
    # A fault of the account, host or keeper is not the task's, so no attempt is charged.
    if held := backing_off(state, scene, last, retry if cause == "crash" else scene.dwpd("run")):
        return Standing(
            task, "needs_parent", held.reason, held.next, until=held.until, parents_work=cause == "crash"
        )
    return Standing(task, "ready", _ending(last), step="launch")


def backing_off(state: PlanState, scene: Scene, last: Delegation, command: str) -> Hold | None:
    """The pause after a run's fault. It is counted from the journal, so it grows across restarts."""

    def is_fault(run: Delegation) -> bool:
        cause = attempts.cause_of(run)
        if Fate.RELEASED in run.marks or cause in ("limit", *accounts.PARKING_CAUSES):
            return False
        return cause == "crash" or (run.state == "cancelled" and run.latest["seq"] > scene.resumed_seq)

    strikes = len(list(takewhile(is_fault, reversed(state.runs_of(last.task)))))
    if attempts.cause_of(last) in attempts.PASSING_FAULTS:
        strikes -= MAX_FAULTS_IN_A_ROW - 1
    until = (epoch(last.latest["ts"]) or 0) + accounts.backoff(scene.settings.backoff_s, max(strikes, 1))
    if strikes < 1 or until <= scene.now:
        return None
    when = time.strftime("%b %d %H:%M:%S", time.localtime(until))
    return Hold(f"{_ending(last)}; a daemon tries again at {when}", command, until=until)


def _fresh_mark(task: Task, state: PlanState, scene: Scene, fate: Fate) -> str | None:
    last, mark = attempts.latest(state, task.id), state.marks_of(task.id).get(fate)
    return (
        mark.detail
        if mark and mark.seq > max(scene.forgiven_seq, last.launch["seq"] if last else 0)
        else None
    )


def _ending(run: Delegation) -> str:
    return f"{run.id} {run.state}: {run.latest.get('note') or 'no reason was recorded'}"


def _where_kept(state: PlanState, scene: Scene, run: Delegation) -> str:
    if attempts.is_stray(run, scene.identity):
        return f"its work is on {attempts.host_of(run)}"
    if attempts.cause_of(run) == "capture":
        return "its branch may lack some of its work"
    return f"`git merge --squash {attempts.branch_of(state, run.id)}` brings its work in"


def by_hand(task: Task, state: PlanState, scene: Scene) -> str:
    """The next ledger command for a parent who does the task itself."""
    unmet = [intent for intent in task.gate_intent if not state.satisfying(task.id, intent.criterion)]
    if not state.start(task.id) or not unmet:
        return scene.ledger(f"start --task {task.id}")
    subject = f"--task {task.id} --criterion {unmet[0].criterion}"
    if unmet[0] in attempts.observable(state.contract, task):
        return scene.ledger(f"gate {subject} --json {shlex.quote(json.dumps(unmet[0].check))}")
    return scene.ledger(f"signoff {subject} --evidence-path FILE --authority YOU")


def persons(task: Task, reason: str, command: str) -> Standing:
    return Standing(task, "needs_parent", reason, command)


def parents(task: Task, reason: str, command: str) -> Standing:
    return Standing(task, "needs_parent", reason, command, parents_work=True)
