"""What stops a whole plan, whichever of its tasks are ready."""

import shlex

from dwp.plan.closure import closure
from dwp.plan.limits import admission, holds, report
from dwp.plan.origin import is_from_a_task_file
from dwp.record.state import PlanState
from dwp.supervisor import accounts, attempts, consent, invariants, parent
from dwp.supervisor.attempts import Fate
from dwp.supervisor.next_attempt import SETBACKS, backing_off
from dwp.supervisor.scene import Hold, Scene, Step
from dwp.supervisor.store import Park

SETBACKS_IN_A_ROW = 3


def launch_hold(state: PlanState, scene: Scene) -> Hold | None:
    held = hold(state, scene)
    if held and held.step != "judge":
        return held
    return _spent(state, scene) or held or _faltering(state, scene)


def hold(state: PlanState, scene: Scene) -> Hold | None:
    if not state.approved:
        draft = shlex.quote(str(scene.folder / "contract.json"))
        return Hold("no approval cites the live contract", scene.ledger(f"materialize --contract {draft}"))
    if checkpoints := consent.awaited(state):
        return Hold(f"the contract needs your go-ahead: {'; '.join(checkpoints)}", scene.dwpd("consent"))
    for invariant in state.contract.invariants:
        command = scene.settings.invariants.get(invariant.id)
        verdict = invariants.verdict_on(state, invariant.id, command, scene.tree)
        passes = shlex.quote(f'{{"statement": "{invariant.id}: pass"}}')
        judge = scene.ledger(f"append --type observation --trust asserted --json {passes}")
        if verdict is None and command is None:
            return _unjudged(invariant.id, state, scene, by_hand=judge)
        if verdict and not verdict.passed:
            by_command = command and invariants.is_stamped(verdict)
            reason = f"an invariant does not hold on {scene.branch}: {verdict.event['statement']}"
            if by_command:
                return Hold(f"{reason}; see {verdict.event['evidence_path']}", scene.dwpd("run"))
            return Hold(reason, judge)
    return None


def _unjudged(invariant: str, state: PlanState, scene: Scene, *, by_hand: str) -> Hold:
    yours = f"{invariant} has no command, so the parent must judge it on {scene.branch}"
    if not scene.settings.parent:
        return Hold(yours, by_hand)
    if parent.gives_up(tries := parent.tries_in_vain(state, scene)):
        ending = tries[-1].latest.get("note") or "it gave no verdict"
        return Hold(f"{yours}; of the parent agent's {tries[-1].id}: {ending}", by_hand)
    waits = f"the parent agent has yet to judge {invariant}"
    if park := park_in_the_way(state, scene, parent.NO_TASK, by_parent=True):
        step: Step | None = None if park.cause == "login" else "judge"
        return Hold(f"{waits}: {accounts.describe(park)}", scene.dwpd("run"), step, park.until)
    runs = state.runs_of(parent.NO_TASK)
    if runs and runs[-1].end and (pause := backing_off(state, scene, runs[-1], scene.dwpd("run"))):
        return pause
    return Hold(waits, scene.dwpd("run"), "judge")


def park_in_the_way(state: PlanState, scene: Scene, task: str, *, by_parent: bool) -> Park | None:
    settings = scene.settings
    usable = settings.agent_for(parent=by_parent).accounts(any_kind=state.contract.grants("model_routing"))
    pinned = settings.of_task(task).host
    return accounts.soonest_free(scene.parks, usable, [pinned] if pinned else list(settings.hosts), scene.now)


def _spent(state: PlanState, scene: Scene) -> Hold | None:
    refusal = admission(state, scene.meters, launch=True)
    if refusal is None:
        return None
    reason, amend = refusal.reason, scene.ledger("amend --contract DRAFT --authority YOU --note WHY")
    if from_a_file := is_from_a_task_file(state.contract):
        reason, amend = f"{reason}; raise [budget] in its task file", scene.dwpd("create --amend")
    if held := holds(state):
        recover = f"dwp resources --plan {shlex.quote(str(scene.folder))} recover --limit {held[-1].limit_id}"
        if not any(row.run_out for row in report(state, scene.meters)):
            return Hold(refusal.reason, recover)
        return Hold(reason, amend if from_a_file else f"{amend} && {recover}")
    # Said once in the journal, until something has been launched or amended.
    latest = state.positions
    said = latest.get("refusal", 0) > max(latest.get("selection", 0), state.approval_seq)
    return Hold(reason, amend, None if said else "refuse")


def _faltering(state: PlanState, scene: Scene) -> Hold | None:
    """When one agent after another dies at once, the rest of the queue is not thrown after them."""
    recent = state.ended_runs[-SETBACKS_IN_A_ROW:]
    if len(recent) < SETBACKS_IN_A_ROW or recent[0].latest["seq"] <= scene.resumed_seq:
        return None
    if all(attempts.cause_of(run) in SETBACKS and Fate.RELEASED not in run.marks for run in recent):
        return backing_off(state, scene, recent[-1], scene.dwpd("run"))
    return None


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
