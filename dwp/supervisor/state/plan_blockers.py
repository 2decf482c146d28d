"""What stops a whole plan, whichever of its tasks are ready."""

import json

from dwp.plan import consent
from dwp.plan.closure import closure
from dwp.plan.limits import admission, holds, report
from dwp.plan.origin import is_from_a_task_file
from dwp.record.notes import InvariantResult
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import NO_TASK, Cause, Role
from dwp.supervisor.state import invariants
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, Step
from dwp.supervisor.state.machine import Follow, rule_of
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.pauses import cooldown_in_the_way, pause_after
from dwp.wording import listed

JUDGING_TRIES = 3


def launch_blocker(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    blocker = _contract_blocker(state, inputs)
    if blocker and blocker.step != "judge":
        return blocker
    return _budget_exhausted(state, inputs) or blocker


def _contract_blocker(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """What the contract demands before any work: approval, consent, and invariants that hold."""
    if not state.approved:
        return PlanBlocker(
            "no approval cites the live contract",
            inputs.command(Next.MATERIALIZE, contract=inputs.folder / "contract.json"),
        )
    if checkpoints := consent.awaited(state):
        return PlanBlocker(
            f"the contract needs your go-ahead: {'; '.join(checkpoints)}", inputs.command(Next.CONSENT)
        )
    for invariant in state.contract.invariants:
        command = inputs.settings.invariants.get(invariant.id)
        verdict = invariants.verdict_on(state, invariant.id, command, inputs.tree)
        passes = json.dumps({"statement": str(InvariantResult(invariant.id, passed=True))})
        judge = inputs.command(Next.JUDGE_INVARIANT, verdict=passes)
        if verdict is None and command is None:
            return _unjudged(invariant.id, state, inputs, by_hand=judge)
        if verdict and not verdict.passed:
            by_command = command and invariants.is_stamped(verdict)
            reason = f"an invariant does not hold on {inputs.branch}: {verdict.event['statement']}"
            if by_command:
                return PlanBlocker(
                    f"{reason}; see {verdict.event['evidence_path']}", inputs.command(Next.RUN)
                )
            return PlanBlocker(reason, judge)
    return None


def _unjudged(invariant: str, state: PlanState, inputs: StatusInputs, *, by_hand: str) -> PlanBlocker:
    yours = f"{invariant} has no command, so the parent must judge it on {inputs.branch}"
    if not inputs.settings.parent:
        return PlanBlocker(yours, by_hand)
    runs, tries = state.runs_of(NO_TASK), _tries_in_vain(state, inputs)
    if len(tries) >= JUDGING_TRIES or any(run.cause is Cause.OPERATOR for run in tries):
        ending = tries[-1].end_note or "it gave no verdict"
        return PlanBlocker(f"{yours}; of the parent agent's {tries[-1].id}: {ending}", by_hand)
    waits = f"the parent agent has yet to judge {invariant}"
    if cooldown := cooldown_in_the_way(state, inputs, NO_TASK, Role.JUDGE):
        step: Step | None = None if cooldown.needs_a_person else "judge"
        return PlanBlocker(f"{waits}: {cooldown}", inputs.command(Next.RUN), step, cooldown.until)
    if runs and runs[-1].end and (pause := pause_after(state, inputs, runs[-1], inputs.command(Next.RUN))):
        return pause
    return PlanBlocker(waits, inputs.command(Next.RUN), "judge")


def _tries_in_vain(state: PlanState, inputs: StatusInputs) -> list[Run]:
    """The judges that gave no verdict on this tree, through no fault of their account or host."""

    def counts(run: Run) -> bool:
        is_recent = run.end is not None and run.end["seq"] > inputs.resumed_seq
        return is_recent and rule_of(run).follow is not Follow.GO_ON

    return [run for run in state.runs_of(NO_TASK) if run.launch.get("tree") == inputs.tree and counts(run)]


def _budget_exhausted(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    refusal = admission(state, inputs.meters, launch=True)
    if refusal is None:
        return None
    reason, amend = refusal.reason, inputs.command(Next.AMEND_CONTRACT)
    if from_a_file := is_from_a_task_file(state.contract):
        reason, amend = f"{reason}; raise [budget] in its task file", inputs.command(Next.AMEND_TASK_FILE)
    if held := holds(state):
        recover = inputs.command(Next.RECOVER, limit=held[-1].limit_id)
        if not any(row.run_out for row in report(state, inputs.meters)):
            return PlanBlocker(refusal.reason, recover, waits_for="limit")
        return PlanBlocker(reason, amend if from_a_file else f"{amend} && {recover}", waits_for="limit")
    # The journal says it once, until something has been launched or amended.
    latest = state.positions
    said = latest.get("refusal", 0) > max(latest.get("selection", 0), state.approval_seq)
    return PlanBlocker(reason, amend, None if said else "refuse", waits_for="limit")


def unfinished(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """What still stands between a plan whose tasks are all complete and its end."""
    if blocker := _contract_blocker(state, inputs):
        return blocker
    if invariants.commands_due(state, inputs.settings.invariants, inputs.tree, inputs.refusals_cleared_seq):
        return PlanBlocker(
            f"the invariants have not been checked on the tip of {inputs.branch}", inputs.command(Next.RUN)
        )
    if still_open := [entry for entry in closure(state) if not entry.satisfied]:
        reasons = [f"{entry.criterion.id} is {entry.mechanism}" for entry in still_open]
        return PlanBlocker(listed(reasons), inputs.command(Next.CLOSURE))
    if state.review and state.review.verdict.blocks:
        return PlanBlocker(
            f"the last review blocks the plan: {state.review.verdict}", inputs.command(Next.REVIEW)
        )
    return None
