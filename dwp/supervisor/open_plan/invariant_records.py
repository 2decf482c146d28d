"""Recording the verdicts on a plan's invariants, each stamped with the tree that it is about."""

from collections.abc import Mapping

from dwp.plan.schedule import invariant_state
from dwp.record.evidence.gates import GateRun
from dwp.record.notes import Stamp
from dwp.record.statements import InvariantResult
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.state.invariants import Passes


def record(transaction: Transaction, invariant: str, run: GateRun, tree: str) -> None:
    result = InvariantResult(
        invariant, run.passed, "" if run.passed else f"its command exited {run.exit_code}"
    )
    note = str(Stamp.of(tree, str(run.command)))
    transaction.ledger.observe(result, actor=transaction.actor, note=note, log=(invariant, run.log_text()))


def carry_forward(transaction: Transaction, passes: Passes, configured: Mapping[str, str], tree: str) -> None:
    """Record again the verdicts on `tree` that a task's start has made stale."""
    for name, verdict in passes.items():
        if invariant_state(transaction.state, name) == "stale":
            note = Stamp.of(tree, configured.get(name)).carried_from(verdict.seq)
            transaction.ledger.observe(InvariantResult(name, passed=True), actor=transaction.actor, note=note)
