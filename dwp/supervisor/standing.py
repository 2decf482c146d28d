"""Where each task stands, why, and what moves it on: a pure function of the records.

The supervisor keeps no progress of its own. It acts on these standings and records what it did, so
a restarted daemon and `dwpd status` both arrive at the same ones.
"""

import graphlib
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from dwp.plan import schedule
from dwp.plan.closure import closure
from dwp.plan.limits import Meters, admission, holds, report
from dwp.record.contract import Task
from dwp.record.contract_rules import command_class
from dwp.record.control_pairs import start_fingerprint_of, why_no_old_side
from dwp.record.state import Delegation, PlanState
from dwp.record.surfaces import covers
from dwp.supervisor import attempts, invariants
from dwp.supervisor.attempts import Fate
from dwp.supervisor.settings import Settings

GRANTS = ("git_operations", "fs_write_repo_scope", "gate_command_exec")
MAX_FAULTS_IN_A_ROW = 10

State = Literal["completed", "running", "landing", "ready", "waiting", "needs_parent"]
Step = Literal["launch", "retry", "land", "confirm", "refuse"]


@dataclass(frozen=True)
class Scene:
    """Everything beside the journal that a standing depends on."""

    folder: Path
    branch: str
    settings: Settings
    identity: str
    meters: Meters
    tree: str = ""  # of the branch's tip
    outside_branch: Sequence[str] = ()  # files changed in the person's checkout
    # Refusals and faults up to here came before the plan was last handed to dwpd, so are tried again.
    forgiven_seq: int = 0

    def ledger(self, words: str) -> str:
        return f"dwp ledger --plan {shlex.quote(str(self.folder))} {words}"

    def dwpd(self, verb: str, words: str = "") -> str:
        return f"dwpd {verb} {self.folder.name} {words}".strip()


@dataclass(frozen=True)
class Standing:
    task: Task
    state: State
    reason: str = ""
    next: str | None = None  # the command that moves it on
    step: Step | None = None  # what the supervisor does about it

    @property
    def is_done(self) -> bool:
        return self.state == "completed" and self.step is None


@dataclass(frozen=True)
class Hold:
    """Something about the whole plan that a person must see to."""

    reason: str
    next: str
    step: Step | None = None


def survey(state: PlanState, scene: Scene) -> dict[str, Standing]:
    """Every task's standing, in contract order."""
    tasks = state.contract.task_by_id
    held = hold(state, scene) or _spent(state, scene)
    found: dict[str, Standing] = {}
    graph = {task.id: task.prerequisites for task in tasks.values()}
    for task in map(tasks.__getitem__, graphlib.TopologicalSorter(graph).static_order()):
        unmet = [other for other in task.prerequisites if not found[other].is_done]
        standing = (
            _under_way(task, state, scene)
            or _finished(task, state, scene)
            or (Standing(task, "waiting", f"after {', '.join(unmet)}") if unmet else None)
            or parents_own(task, state, scene)
            or _next_attempt(task, state, scene)
        )
        if held and standing.state == "ready":
            standing = Standing(task, "needs_parent", held.reason, held.next, held.step)
        found[task.id] = standing

    in_flight = attempts.in_flight(state, scene.identity)
    started = [task for task in tasks.values() if state.status(task.id) == "in_progress"]
    for standing in found.values():
        # Started tasks yield only to those in flight, or two of them would wait for each other.
        others = in_flight if state.start(standing.task.id) else started
        if standing.state == "ready" and (clash := schedule.serialization(standing.task, others)):
            found[standing.task.id] = Standing(standing.task, "waiting", clash.reason)
    return {task: found[task] for task in tasks}


def hold(state: PlanState, scene: Scene) -> Hold | None:
    if not state.approved:
        draft = shlex.quote(str(scene.folder / "contract.json"))
        return Hold("no approval cites the live contract", scene.ledger(f"materialize --contract {draft}"))
    for invariant in state.contract.invariants:
        command = scene.settings.invariants.get(invariant.id)
        verdict = invariants.verdict_on(state, invariant.id, command, scene.tree)
        passes = shlex.quote(f'{{"statement": "{invariant.id}: pass"}}')
        judge = scene.ledger(f"append --type observation --trust asserted --json {passes}")
        if verdict is None and command is None:
            return Hold(
                f"{invariant.id} has no command, so the parent must judge it on {scene.branch}", judge
            )
        if verdict and not verdict.passed:
            by_command = command and invariants.is_stamped(verdict)
            reason = f"an invariant does not hold on {scene.branch}: {verdict.event['statement']}"
            if by_command:
                return Hold(f"{reason}; see {verdict.event['evidence_path']}", scene.dwpd("run"))
            return Hold(reason, judge)
    return None


def _spent(state: PlanState, scene: Scene) -> Hold | None:
    refusal = admission(state, scene.meters, launch=True)
    if refusal is None:
        return None
    amend = scene.ledger("amend --contract DRAFT --authority YOU --note WHY")
    if held := holds(state):
        recover = f"dwp resources --plan {shlex.quote(str(scene.folder))} recover --limit {held[-1].limit_id}"
        still_spent = any(row.run_out for row in report(state, scene.meters))
        return Hold(refusal.reason, f"{amend} && {recover}" if still_spent else recover)
    # Said once in the journal, until something has been launched or amended.
    latest = state.positions
    said = latest.get("refusal", 0) > max(latest.get("selection", 0), state.approval_seq)
    return Hold(refusal.reason, amend, None if said else "refuse")


def is_complete(state: PlanState, scene: Scene, standings: Mapping[str, Standing]) -> bool:
    return all(standing.is_done for standing in standings.values()) and not unfinished(state, scene)


def unfinished(state: PlanState, scene: Scene) -> Hold | None:
    """What still stands between a plan whose tasks are all complete and its end."""
    if held := hold(state, scene):
        return held
    if invariants.unjudged(state, scene.settings.invariants, scene.tree, scene.forgiven_seq):
        return Hold(f"the invariants have not been checked on the tip of {scene.branch}", scene.dwpd("run"))
    outcomes = f"dwp outcomes --plan {shlex.quote(str(scene.folder))}"
    if still_open := [entry for entry in closure(state) if not entry.satisfied]:
        reasons = [f"{entry.criterion.id} is {entry.mechanism}" for entry in still_open]
        return Hold(attempts.listed(reasons), f"{outcomes} closure")
    if state.review and state.review["statement"].startswith("REVIEW: critical"):
        return Hold(f"the last review blocks the plan: {state.review['statement']}", f"{outcomes} review")
    return None


def _under_way(task: Task, state: PlanState, scene: Scene) -> Standing | None:
    last = attempts.latest(state, task.id)
    if last is None:
        return None
    if not attempts.launched_by(last, scene.identity):
        if last.end:
            return None
        payload = shlex.quote(f'{{"delegation_id": "{last.id}"}}')
        reason = f"{last.id} is open, and was launched by {last.launch['actor']['identity']}"
        return _parent(task, reason, scene.ledger(f"delegate cancel --task {task.id} --json {payload}"))
    if not last.end:
        return Standing(task, "running", f"{last.id} on {attempts.host_of(last)}")
    if not attempts.awaits_landing(last):
        return None
    if Fate.AWAITING in last.marks and (unsigned := attempts.unsigned(state, last)):
        cited = f"--criterion {unsigned[0]} --evidence-path {attempts.candidate_diff(last.id)}"
        reason = f"{last.id} passed its gates, and needs a person's sign-off on {', '.join(unsigned)}"
        return _parent(task, reason, scene.ledger(f"signoff --task {task.id} {cited} --authority YOU"))
    if blocked := last.marks.get(Fate.BLOCKED):
        reason = f"{last.id} passed its gates but cannot land: {blocked.detail}"
        return Standing(task, "needs_parent", reason, scene.dwpd("run"), "land")
    return Standing(task, "landing", f"gating {last.id}", step="land")


def _finished(task: Task, state: PlanState, scene: Scene) -> Standing | None:
    if state.status(task.id) != "completed":
        return None
    if attempts.is_on_branch(state, task.id):
        return Standing(task, "completed")
    if loose := [path for path in scene.outside_branch if covers(task.touched_surface, path)]:
        reason = f"its gates passed, but {scene.branch} lacks its changes to {attempts.listed(loose)}"
        return _parent(task, reason, shlex.join(["git", "add", "--", *loose]) + " && git commit")
    missing = state.marks_of(task.id).get(Fate.MISSING)
    if missing and missing.detail == scene.tree and missing.seq > scene.forgiven_seq:
        reason = f"its gates passed, but {scene.branch} has no change to its files and fails them"
        return _parent(task, f"{reason}: commit the work there", scene.dwpd("run"))
    return Standing(task, "completed", step="confirm")


def parents_own(task: Task, state: PlanState, scene: Scene) -> Standing | None:
    """Work that no delegate may have, whatever has happened so far."""
    contract = state.contract
    if state.blocker and state.blocker["task"] == task.id:
        return _parent(task, f"blocked: {state.blocker['needs']}", scene.ledger(f"unblock --task {task.id}"))
    if not task.gate_intent:
        reason = "it has no gate: do it, commit, and then record its start"
    elif not task.parallel_safe:
        reason = "it is not parallel_safe, so it is the parent's to do"
    elif withheld := [grant for grant in GRANTS if not contract.grants(grant)]:
        reason = f"the contract does not grant {', '.join(withheld)}"
    elif barred := [
        intent.check
        for intent in attempts.observable(contract, task)
        if command_class(intent.check) not in contract.scope.allowed_command_classes
    ]:
        reason = f"its check is outside the contract's allowed_command_classes: {barred[0]}"
    elif no_control := _why_no_control(task, state):
        reason = f"its control cannot be run, since {no_control}; start it again on a clean checkout"
        return _parent(task, reason, scene.ledger(f"start --task {task.id}"))
    else:
        return None
    return _parent(task, reason, by_hand(task, state, scene))


def _why_no_control(task: Task, state: PlanState) -> str | None:
    start = state.start(task.id)
    if start and any(state.contract.criterion_by_id[each.criterion].controlled for each in task.gate_intent):
        return why_no_old_side(start_fingerprint_of(start))
    return None


def _next_attempt(task: Task, state: PlanState, scene: Scene) -> Standing:
    last = attempts.latest(state, task.id)
    refused = state.marks_of(task.id).get(Fate.REFUSED)
    if refused and refused.seq > max(scene.forgiven_seq, last.launch["seq"] if last else 0):
        return _parent(task, f"its launch was refused: {refused.detail}", scene.dwpd("run"))
    if last is None or last.end is None or Fate.RELEASED in last.marks:
        return Standing(task, "ready", step="launch")
    if not attempts.launched_by(last, scene.identity):
        return _parent(task, f"{last.id}, not dwpd's, is {last.state}", by_hand(task, state, scene))
    if landed := last.marks.get(Fate.LANDED) or last.marks.get(Fate.SUPERSEDED):
        if state.approval_seq > landed.seq:
            return Standing(task, "ready", "an amendment changed its criteria", step="launch")
        return _parent(
            task, "its work landed, but its evidence no longer counts", by_hand(task, state, scene)
        )

    kept = f"`git merge --squash {attempts.branch_of(state, last.id)}` brings its work in"
    if attempts.is_stray(last, scene.identity):
        kept = f"its work is on {attempts.host_of(last)}"
    retry = scene.dwpd("retry", f"--task {task.id}")
    if Fate.CANCELLED in last.marks or attempts.cause_of(last) == "operator":
        return _parent(task, f"{last.id} was cancelled; {kept}", retry)
    if rejected := last.marks.get(Fate.REJECTED):
        since = max(rejected.seq, state.approval_seq)
        decision = next(
            (each for each in reversed(state.adaptations_of(task.id)) if each["seq"] > since), None
        )
        reason = f"{last.id} was rejected: {rejected.detail}"
        if decision and decision["decision"] == "refused":
            return _parent(task, f"{reason}; {decision['reason']}; {kept}", by_hand(task, state, scene))
        return Standing(task, "ready", reason, step="launch" if decision else "retry")
    reason = f"{last.id} {last.state}: {last.end.get('note', 'no reason was recorded')}"
    if last.state == "failed":
        return _parent(task, f"{reason}; {kept}", retry)
    if attempts.cause_of(last) == "limit":
        return Standing(task, "ready", reason, step="launch")
    return _after_fault(task, state, scene, last, reason)


def _after_fault(task: Task, state: PlanState, scene: Scene, last: Delegation, reason: str) -> Standing:
    """A fault of the account, host or keeper is not the task's, so it is launched again if that can help."""

    def recent_fault(delegation: Delegation) -> bool:
        end = delegation.end
        fault = end is not None and end["state"] == "cancelled" and attempts.cause_of(delegation) != "limit"
        return fault and delegation.latest["seq"] > scene.forgiven_seq

    faults = len(list(takewhile(recent_fault, reversed(state.runs_of(task.id)))))
    if faults >= (MAX_FAULTS_IN_A_ROW if attempts.cause_of(last) in attempts.PASSING_FAULTS else 1):
        return _parent(task, reason, scene.dwpd("run"))
    return Standing(task, "ready", reason, step="launch")


def by_hand(task: Task, state: PlanState, scene: Scene) -> str:
    """The next ledger command for a parent who does the task itself."""
    unmet = [intent for intent in task.gate_intent if not state.satisfying(task.id, intent.criterion)]
    if not state.start(task.id) or not unmet:
        return scene.ledger(f"start --task {task.id}")
    subject = f"--task {task.id} --criterion {unmet[0].criterion}"
    if unmet[0] in attempts.observable(state.contract, task):
        return scene.ledger(f"gate {subject} --json {shlex.quote(json.dumps(unmet[0].check))}")
    return scene.ledger(f"signoff {subject} --evidence-path FILE --authority YOU")


def _parent(task: Task, reason: str, command: str) -> Standing:
    return Standing(task, "needs_parent", reason, command)
