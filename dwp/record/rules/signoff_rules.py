"""What a person may sign off, and the `gate_run` that records it."""

from dwp.record import notes
from dwp.record.errors import RecordError
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.task_rules import criteria_of, require_start
from dwp.record.state import PlanState

# Receipts, the pack's too, know a sign-off by this text.
SIGNOFF_COMMAND = "signoff (asserted, not executed)"


def signoff_fields(state: PlanState, criterion: str, task: str | None, evidence_path: str) -> JsonObject:
    """`task` defaults to the first that names the criterion."""
    task = _signed_task(state.contract, criterion, task)
    require_start(state, task)
    return {
        "task": task,
        "criterion": criterion,
        "command": SIGNOFF_COMMAND,
        "cwd": ".",
        "timeout_seconds": 1,
        "exit_code": 0,
        "trust": "asserted",
        "evidence_path": evidence_path,
    }


def signed_digest(event: JsonObject) -> str | None:
    """The start of the judged file's digest, if the event is a sign-off whose note has one."""
    return notes.read_signed_digest(event) if event.get("command") == SIGNOFF_COMMAND else None


def _signed_task(contract: Contract, criterion: str, task: str | None) -> str:
    if criterion not in contract.criterion_by_id:
        raise RecordError(f"{criterion} is not a criterion of {contract.plan}", remedy="check its id")
    if "asserted" not in contract.criterion_by_id[criterion].accepted_evidence:
        raise RecordError(
            f"{criterion} does not accept asserted evidence, so a sign-off cannot close it",
            remedy="run its check with `dwp ledger gate`",
        )
    tasks = [each.id for each in contract.tasks if criterion in criteria_of(each)]
    if not tasks:
        raise RecordError(f"no task's gate_intent names {criterion}", remedy="add it to one by amendment")
    if task is not None and task not in tasks:
        raise RecordError(
            f"the gate_intent of {task} does not name {criterion}", remedy=f"give --task {tasks[0]}"
        )
    return task or tasks[0]
