"""Verdicts on a plan's invariants, and the tree that each one is about.

The journal has no field for that tree, so dwpd stamps it at the start of the observation's note.
"""

from collections.abc import Mapping

from dwp.plan.schedule import invariant_state
from dwp.record.evidence.gates import GateRun
from dwp.record.format.encoding import sha256_hex
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.state import Evaluation, PlanState
from dwp.supervisor.state.attempts import Fate


def stamp(command: str | None, tree: str) -> str:
    judge = f"command {sha256_hex(command.encode())[:12]}" if command else "the parent"
    return f"tree {tree} judged by {judge}"


def is_stamped(evaluation: Evaluation) -> bool:
    return str(evaluation.event.get("note", "")).startswith("tree ")


def verdict_on(state: PlanState, invariant: str, command: str | None, tree: str) -> Evaluation | None:
    """The evaluation that still speaks for `tree`, if there is one."""
    latest = state.evaluations.get(invariant)
    if latest is None:
        return None
    if is_stamped(latest):
        return latest if latest.event["note"].startswith(stamp(command, tree)) else None
    # Somebody else's word. It never stands in for a command, unless it is bad news.
    current = invariant_state(state, invariant) != "stale" and latest.seq > state.latest_mark_seq(Fate.LANDED)
    return latest if current and not (command and latest.passed) else None


def commands(state: PlanState, configured: Mapping[str, str]) -> dict[str, str]:
    return {each.id: configured[each.id] for each in state.contract.invariants if each.id in configured}


def unjudged(
    state: PlanState, configured: Mapping[str, str], tree: str, refusals_cleared_seq: int
) -> dict[str, str]:
    """The commands that have yet to run on `tree`. An old failure may have had a cause outside the tree."""

    def judged(name: str, command: str) -> bool:
        verdict = verdict_on(state, name, command, tree)
        return verdict is not None and (
            verdict.passed or verdict.seq > refusals_cleared_seq or not is_stamped(verdict)
        )

    return {
        name: command for name, command in commands(state, configured).items() if not judged(name, command)
    }


def record(ledger: Ledger, actor: Actor, invariant: str, run: GateRun, tree: str) -> None:
    verdict = "pass" if run.passed else f"fail: its command exited {run.exit_code}"
    note = stamp(str(run.command), tree)
    ledger.observe(f"{invariant}: {verdict}", actor=actor, note=note, log=(invariant, run.log_text()))


def passes_on(state: PlanState, configured: Mapping[str, str], tree: str) -> dict[str, Evaluation] | None:
    """Every invariant's passing verdict on `tree`, or None if any has none."""
    names = [invariant.id for invariant in state.contract.invariants]
    verdicts = {name: verdict_on(state, name, configured.get(name), tree) for name in names}
    passes = {name: verdict for name, verdict in verdicts.items() if verdict and verdict.passed}
    return passes if len(passes) == len(names) else None


def carry_forward(
    ledger: Ledger, actor: Actor, passes: Mapping[str, Evaluation], configured: Mapping[str, str], tree: str
) -> None:
    """Record again the verdicts on `tree` that a task's start has made stale."""
    for name, verdict in passes.items():
        if invariant_state(ledger.state, name) == "stale":
            note = f"{stamp(configured.get(name), tree)}, carried forward from seq {verdict.seq}"
            ledger.observe(f"{name}: pass", actor=actor, note=note)
