"""What stops a whole plan, whichever of its tasks are ready."""

import shlex

from dwp.plan.closure import closure
from dwp.plan.limits import admission, holds, report
from dwp.plan.origin import is_from_a_task_file
from dwp.record.state import PlanState
from dwp.supervisor.capacity import accounts
from dwp.supervisor.state import attempts, consent, invariants, parent
from dwp.supervisor.state.attempts import Fate
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, Step
from dwp.supervisor.state.retry_policy import SETBACKS, backing_off
from dwp.supervisor.store import Cooldown

SETBACKS_IN_A_ROW = 3


def launch_blocker(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    held = hold(state, inputs)
    if held and held.step != "judge":
        return held
    return _budget_exhausted(state, inputs) or held or _crash_loop(state, inputs)


def hold(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    if not state.approved:
        draft = shlex.quote(str(inputs.folder / "contract.json"))
        return PlanBlocker(
            "no approval cites the live contract", inputs.ledger(f"materialize --contract {draft}")
        )
    if checkpoints := consent.awaited(state):
        return PlanBlocker(
            f"the contract needs your go-ahead: {'; '.join(checkpoints)}", inputs.dwpd("consent")
        )
    for invariant in state.contract.invariants:
        command = inputs.settings.invariants.get(invariant.id)
        verdict = invariants.verdict_on(state, invariant.id, command, inputs.tree)
        passes = shlex.quote(f'{{"statement": "{invariant.id}: pass"}}')
        judge = inputs.ledger(f"append --type observation --trust asserted --json {passes}")
        if verdict is None and command is None:
            return _unjudged(invariant.id, state, inputs, by_hand=judge)
        if verdict and not verdict.passed:
            by_command = command and invariants.is_stamped(verdict)
            reason = f"an invariant does not hold on {inputs.branch}: {verdict.event['statement']}"
            if by_command:
                return PlanBlocker(f"{reason}; see {verdict.event['evidence_path']}", inputs.dwpd("run"))
            return PlanBlocker(reason, judge)
    return None


def _unjudged(invariant: str, state: PlanState, inputs: StatusInputs, *, by_hand: str) -> PlanBlocker:
    yours = f"{invariant} has no command, so the parent must judge it on {inputs.branch}"
    if not inputs.settings.parent:
        return PlanBlocker(yours, by_hand)
    if parent.gives_up(tries := parent.tries_in_vain(state, inputs)):
        ending = tries[-1].latest.get("note") or "it gave no verdict"
        return PlanBlocker(f"{yours}; of the parent agent's {tries[-1].id}: {ending}", by_hand)
    waits = f"the parent agent has yet to judge {invariant}"
    if park := park_in_the_way(state, inputs, parent.NO_TASK, by_parent=True):
        step: Step | None = None if park.cause == "login" else "judge"
        return PlanBlocker(f"{waits}: {accounts.describe(park)}", inputs.dwpd("run"), step, park.until)
    runs = state.runs_of(parent.NO_TASK)
    if runs and runs[-1].end and (pause := backing_off(state, inputs, runs[-1], inputs.dwpd("run"))):
        return pause
    return PlanBlocker(waits, inputs.dwpd("run"), "judge")


def park_in_the_way(state: PlanState, inputs: StatusInputs, task: str, *, by_parent: bool) -> Cooldown | None:
    settings = inputs.settings
    usable = settings.agent_for(parent=by_parent).accounts(any_kind=state.contract.grants("model_routing"))
    pinned = settings.of_task(task).host
    return accounts.soonest_free(
        inputs.parks, usable, [pinned] if pinned else list(settings.hosts), inputs.now
    )


def _budget_exhausted(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    refusal = admission(state, inputs.meters, launch=True)
    if refusal is None:
        return None
    reason, amend = refusal.reason, inputs.ledger("amend --contract DRAFT --authority YOU --note WHY")
    if from_a_file := is_from_a_task_file(state.contract):
        reason, amend = f"{reason}; raise [budget] in its task file", inputs.dwpd("create --amend")
    if held := holds(state):
        recover = (
            f"dwp resources --plan {shlex.quote(str(inputs.folder))} recover --limit {held[-1].limit_id}"
        )
        if not any(row.run_out for row in report(state, inputs.meters)):
            return PlanBlocker(refusal.reason, recover, waits_for="limit")
        return PlanBlocker(reason, amend if from_a_file else f"{amend} && {recover}", waits_for="limit")
    # Said once in the journal, until something has been launched or amended.
    latest = state.positions
    said = latest.get("refusal", 0) > max(latest.get("selection", 0), state.approval_seq)
    return PlanBlocker(reason, amend, None if said else "refuse", waits_for="limit")


def _crash_loop(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """When one agent after another dies at once, the rest of the queue is not thrown after them."""
    recent = state.ended_runs[-SETBACKS_IN_A_ROW:]
    if len(recent) < SETBACKS_IN_A_ROW or recent[0].latest["seq"] <= inputs.resumed_seq:
        return None
    if all(attempts.cause_of(run) in SETBACKS and Fate.RELEASED not in run.marks for run in recent):
        return backing_off(state, inputs, recent[-1], inputs.dwpd("run"))
    return None


def unfinished(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """What still stands between a plan whose tasks are all complete and its end."""
    if held := hold(state, inputs):
        return held
    if invariants.unjudged(state, inputs.settings.invariants, inputs.tree, inputs.refusals_cleared_seq):
        return PlanBlocker(
            f"the invariants have not been checked on the tip of {inputs.branch}", inputs.dwpd("run")
        )
    outcomes = f"dwp outcomes --plan {shlex.quote(str(inputs.folder))}"
    if still_open := [entry for entry in closure(state) if not entry.satisfied]:
        reasons = [f"{entry.criterion.id} is {entry.mechanism}" for entry in still_open]
        return PlanBlocker(attempts.listed(reasons), f"{outcomes} closure")
    if state.review and state.review["statement"].startswith("REVIEW: critical"):
        return PlanBlocker(
            f"the last review blocks the plan: {state.review['statement']}", f"{outcomes} review"
        )
    return None
