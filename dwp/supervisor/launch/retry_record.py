"""A retry is an adaptation in the standard's terms, so its scheduler decides on it."""

from dwp.plan import schedule
from dwp.plan.limits import Meters
from dwp.plan.refusal import Refusal
from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.state import paths
from dwp.supervisor.state.retry import retries


def record_retry(transaction: Transaction, task: Task, last: Run, meters: Meters) -> Refusal | None:
    """Propose another attempt after a rejection or a failure, and record the decision."""
    ledger, rejected = transaction.ledger, last.marks.get(Mark.REJECTED)
    proposal = {
        "kind": "retry",
        "trigger_observation": rejected.seq if rejected else last.latest["seq"],
        "evidence_artifact": paths.results_of(last.id),
        "hypothesis": "a delegate that is told of the failure can put the work right",
        "action": f"delegate again, starting from the work of {last.id}",
        "rationale": rejected.detail if rejected else last.end_note or last.state,
        "authority": "the contract's scheduling caps",
        "affected_tasks": [task.id],
        "affected_criteria": sorted({intent.criterion for intent in task.gate_intent}),
        "evidence_invalidated": [],
        "evidence_preserved": [],
    }
    refusal = schedule.authorize_adaptation(ledger.state, proposal, meters=meters)
    if refusal and refusal.rule == "blind-retry":
        # Another task has run a criterion that they share, which says nothing about this failure.
        statement = f"{last.id} is still not right: {proposal['rationale']}"
        proposal["trigger_observation"] = ledger.observe(statement, actor=transaction.actor)["seq"]
        refusal = schedule.authorize_adaptation(ledger.state, proposal, meters=meters)
    is_capped = refusal is not None and refusal.rule in ("retry-cap", "adaptation-cap")
    if (
        is_capped
        and retries.amended_seq(ledger.state, task.id)
        and retries.has_one_left(ledger.state, task.id)
    ):
        # The caps count the whole history, so no adaptation may be recorded. The amendment is the authority.
        transaction.mark(last.id, Mark.RETRIED, "as the amendment of its task allows")
        return None
    decision = {"decision": "refused", "reason": refusal.reason} if refusal else {"decision": "authorized"}
    ledger.append("adaptation", proposal | decision, actor=transaction.actor)
    return refusal
