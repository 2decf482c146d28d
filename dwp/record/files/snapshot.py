"""`state.json`: a projection of the contract and the history. No decision is ever taken from it."""

from collections.abc import Sequence

from dwp.record.files.journal import Archive
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject
from dwp.record.state import PlanState


def snapshot(state: PlanState, archives: Sequence[Archive] = ()) -> JsonObject:
    contract = state.contract
    document: JsonObject = {
        "schema": contract.generation.snapshot_url,
        "plan": contract.plan,
        "contract_id": contract.id,
        "contract_revision": contract.revision,
        "generated_by": contract.generation.ledger_identity,
        "updated_at": state.updated_at,
        "positions": {name: {"seq": seq} for name, seq in state.positions.items() if name != "view_render"},
        "resources": {
            "limits": contract.document["resource_envelope"]["limits"],
            "latest_samples": {
                limit: _pick(sample, "seq", "trust", "value")
                for limit, sample in state.latest_samples.items()
            },
        },
        "checkpoint": state.checkpoint,
        "blocker": _blocker(state),
        "tasks": [_task(state, task) for task in contract.tasks],
    }
    if archives:
        document["archives"] = [each._asdict() for each in sorted(archives, key=lambda each: each.file)]
    return document


def _blocker(state: PlanState) -> JsonObject | None:
    if state.blocker is None:
        return None
    return _pick(state.blocker, "class", "needs", "reason", "resolver", "task") | {
        "since": state.blocked_since
    }


def _task(state: PlanState, task: Task) -> JsonObject:
    return {
        "id": task.id,
        "title": task.title,
        "status": state.status(task.id),
        "started_seq": state.start_seq(task.id) or None,
        "criteria": [_criterion(state, task.id, intent.criterion) for intent in task.gate_intent],
    }


def _criterion(state: PlanState, task: str, criterion: str) -> JsonObject:
    if run := state.satisfying(task, criterion):
        return {
            "criterion": criterion,
            "satisfied": True,
            "evidence_path": run.get("evidence_path"),
            "trust": run["trust"],
            "via_seq": run["seq"],
        }
    return {
        "criterion": criterion,
        "satisfied": False,
        "stale_seqs": [stale["seq"] for stale in state.stale_runs(task, criterion)],
        "started_seq": state.start_seq(task) or None,
    }


def _pick(event: JsonObject, *keys: str) -> JsonObject:
    return {key: event[key] for key in keys if key in event}
