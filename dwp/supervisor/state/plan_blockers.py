"""What stops a whole plan, whichever of its tasks are ready."""

import json
import shlex

from dwp.plan import consent
from dwp.plan.closure import Closure, closure
from dwp.plan.limits import admission, holds, in_the_way, report
from dwp.record.evidence.control_pairs import scripts_of
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.statements import InvariantResult
from dwp.record.vocabulary import NO_TASK, Cause, Role
from dwp.supervisor.state import invariants, pulls
from dwp.supervisor.state.holds import broken_branch
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, Step
from dwp.supervisor.state.machine import Follow, rule_of
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry.pauses import cooldown_in_the_way, pause_after
from dwp.wording import listed

JUDGING_TRIES = 3
_DRAFT = "draft.json"


def launch_blocker(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    if inputs.order_blocker:
        return inputs.order_blocker
    blocker = contract_blocker(state, inputs)
    if blocker and blocker.step != "judge":
        return blocker
    return _budget_exhausted(state, inputs) or broken_branch(state, inputs) or blocker


def contract_blocker(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """What the contract demands before any work: approval, consent, and invariants that hold."""
    if elsewhere := state.why_not_led_by(inputs.identity):
        return PlanBlocker(elsewhere, None)
    if not state.approved:
        return PlanBlocker(
            "no approval cites the live contract",
            inputs.command(Next.MATERIALIZE, contract=inputs.folder / "contract.json"),
        )
    if checkpoints := consent.awaited_by_the_plan(state):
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
                log = shlex.quote(str(inputs.folder / verdict.event["evidence_path"]))
                return PlanBlocker(
                    f"{reason}; see {log}, and put that right first",
                    inputs.command(Next.RUN),
                )
            return PlanBlocker(f"{reason}; first put that right", judge)
    return None


def _unjudged(invariant: str, state: PlanState, inputs: StatusInputs, *, by_hand: str) -> PlanBlocker:
    yours = f"{invariant} has no command, so the parent must judge it on {inputs.branch}"
    if not inputs.settings.parent:
        return PlanBlocker(f"{yours}; first see that it holds", by_hand)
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
    held = holds(state)
    if held and not any(row.run_out for row in report(state, inputs.meters)):
        recover = inputs.command(Next.RECOVER, limit=held[-1].limit_id)
        return PlanBlocker(refusal.reason, recover, waits_for="limit")
    reason, amend = refusal.reason, inputs.command(Next.RAISE, limit=in_the_way(state, inputs.meters))
    if held:
        return PlanBlocker(reason, amend, waits_for="limit")
    # The journal says it once, until something has been launched or amended.
    latest = state.positions
    said = latest.get("refusal", 0) > max(latest.get("selection", 0), state.approval_seq)
    return PlanBlocker(reason, amend, None if said else "refuse", waits_for="limit")


def unfinished(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """What still stands between a plan whose tasks are all complete and its end."""
    if blocker := contract_blocker(state, inputs):
        return blocker
    if invariants.commands_due(state, inputs.settings.invariants, inputs.tree, inputs.refusals_cleared_seq):
        return PlanBlocker(
            f"the invariants have not been checked on the tip of {inputs.branch}", inputs.command(Next.RUN)
        )
    if still_open := [entry for entry in closure(state) if not entry.satisfied]:
        reasons = [f"{entry.criterion.id} is {entry.mechanism}" for entry in still_open]
        return _unclosed(still_open[0], listed(reasons), state, inputs)
    if state.review and state.review.verdict.blocks:
        reason = f"the last review blocks the plan: {state.review.verdict}"
        return PlanBlocker(
            f"{reason}; first put that right, and review it again", inputs.command(Next.REVIEW)
        )
    return pulls.plan_blocker(state)


def never_closed(state: PlanState, inputs: StatusInputs) -> list[PlanBlocker]:
    """The criteria that would still be open once every task was complete."""
    return [
        _unclosed(
            entry, f"no task can close {entry.criterion.id}, since none has it as a gate", state, inputs
        )
        for entry in closure(state)
        if entry.task is None and not entry.satisfied
    ]


def _unclosed(entry: Closure, reason: str, state: PlanState, inputs: StatusInputs) -> PlanBlocker:
    """A control pair closes a criterion if one can be run. Otherwise only an amendment can."""
    criterion = entry.criterion.id
    if entry.task and entry.criterion.controlled and not entry.blocked:
        intents = state.contract.task_by_id[entry.task].gate_intent
        check = next(each.check for each in intents if each.criterion == criterion)
        own = inputs.settings.tasks.get(entry.task)
        if files := (own and own.artifacts) or list(scripts_of(check)):
            artifacts = [word for file in files for word in ("--artifact", file)]
            return PlanBlocker(
                f"{reason}; its check must fail without the work, and pass with it",
                inputs.command(
                    Next.CONTROL, task=entry.task, criterion=criterion, check=check, artifacts=artifacts
                ),
            )
        reason += f", and no control can run until the setting tasks.{entry.task}.artifacts names its tests"
    return PlanBlocker(
        f"{reason}; to revise {criterion}, {_draft_first(state, inputs)}, and edit that",
        inputs.command(Next.AMEND_CONTRACT, draft=inputs.folder / _DRAFT, why=f"revise {criterion}"),
    )


def _draft_first(state: PlanState, inputs: StatusInputs) -> str:
    live = "contract.json" if state.contract.revision == 1 else "the latest revision in contracts/"
    return f"first copy {live} to {_DRAFT} in {inputs.folder}"
