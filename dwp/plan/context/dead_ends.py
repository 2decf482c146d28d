"""What has been tried and did not work. Stored events may lack the fields that no decision rests on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dwp.record.evidence import evidence_cache
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.task_rules import criteria_of
from dwp.record.state import PlanState


def dead_ends(state: PlanState, folder: Path) -> list[JsonObject]:
    """Those of the whole plan, oldest first."""
    return _in_order(
        _failed_gates(state.of_type("gate_run"), evidence_cache.fingerprints(folder)),
        _refusals(state.of_type("refusal")),
        _refused_adaptations(state.of_type("adaptation")),
        _idle_controls(state.of_type("control_pair"), state.contract.id),
    )


def task_dead_ends(state: PlanState, task: Task) -> list[JsonObject]:
    """The failed tries at one task's work, from the state's indexes alone: no failed gate is retired."""
    criteria = criteria_of(task)
    return _in_order(
        *(_failed_gates(state.gate_runs(task.id, each), {}) for each in criteria),
        _refused_adaptations(state.adaptations_of(task.id)),
        *(_idle_controls(state.control_pairs(each), state.contract.id) for each in criteria),
    )


def describe(entry: JsonObject) -> str:
    match entry["kind"]:
        case "failed_gate":
            what = f"`{entry['command']}` exited {entry['exit_code']} for {entry['criterion']}"
        case "non_discriminating_control":
            what = f"the check of {entry['criterion']} did not fail before the work and pass after it"
        case _:
            what = f"{entry['subject']} was refused: {entry['reason']}"
    return f"seq {entry['seq']}: {what}" + (f" ({entry['aged_out']})" if "aged_out" in entry else "")


def _in_order(*groups: Iterable[JsonObject]) -> list[JsonObject]:
    return sorted((entry for group in groups for entry in group), key=lambda entry: entry["seq"])


def _entry(kind: str, event: JsonObject, *copied: str, **fields: object) -> JsonObject:
    return {"kind": kind, **{name: event.get(name) for name in ("seq", "ts", *copied)}, **fields}


def _failed_gates(runs: Sequence[JsonObject], fingerprints: Mapping[int, str]) -> Iterator[JsonObject]:
    """Only a later observed pass on the same inputs proves a failure gone."""
    passed_later = set()
    for run in reversed(runs):
        fingerprint = fingerprints.get(run["seq"])
        inputs = run["task"], run["criterion"], fingerprint
        if run["exit_code"] == 0:
            if fingerprint and run["trust"] == "observed":
                passed_later.add(inputs)
        elif inputs not in passed_later:
            copied = "task", "criterion", "command", "exit_code"
            yield _entry(
                "failed_gate", run, *copied, cause=run.get("evidence_path"), run_fingerprint=fingerprint
            )


def _refusals(events: Sequence[JsonObject]) -> Iterator[JsonObject]:
    copied = "subject", "stage", "reason"
    latest = {tuple(str(event.get(name)) for name in copied): event for event in events}
    for event in latest.values():
        yield _entry("refusal", event, *copied, cause=f"journal seq {event['seq']}")


def _refused_adaptations(events: Sequence[JsonObject]) -> Iterator[JsonObject]:
    for event in events:
        if event["decision"] == "refused":
            subject, cause = f"{event['kind']} adaptation", f"journal seq {event['seq']}"
            yield _entry("refused_adaptation", event, "reason", subject=subject, cause=cause)


def _idle_controls(pairs: Sequence[JsonObject], live_id: str) -> Iterator[JsonObject]:
    for pair in pairs:
        if pair["verdict"] == "non_discriminating":
            fields = {"cause": pair.get("evidence_path"), "recorded_contract_id": pair["contract_id"]}
            if pair["contract_id"] != live_id:
                fields["aged_out"] = "superseded contract revision"
            yield _entry("non_discriminating_control", pair, "criterion", "verdict", **fields)
