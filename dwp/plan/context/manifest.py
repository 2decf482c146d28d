"""A task's context manifest: derived from the records and the surface, with no lock and no clock."""

from collections.abc import Collection, Mapping

from dwp.errors import DwpError
from dwp.plan.context.dead_ends import dead_ends
from dwp.plan.context.next_step import closures_by_id, next_action
from dwp.plan.context.surface import inputs_fingerprint, is_file_in, surface_files
from dwp.plan.schedule import invariant_state
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Invariant, Task
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.task_rules import criteria_of, declared_task
from dwp.record.state import PlanState

SCHEMA = "dwpd/context-manifest/v1"
NEVER_TRIMMED = ("authorization", "repository_rules", "acceptance")
SECTIONS = (
    *NEVER_TRIMMED,
    *("identity", "touched_surface", "evidence", "next_action", "dead_ends", "freshness", "history_triggers"),
)


def manifest(
    folder: PlanFolder, state: PlanState, task_id: str, sections: Collection[str] = SECTIONS
) -> JsonObject:
    """Of the `sections`, only `history_triggers` is dropped by leaving it out."""
    _check_sections(sections)
    contract, task = state.contract, declared_task(state.contract, task_id)
    closures, evidence = closures_by_id(state), _evidence(folder, state, task)
    files = surface_files(folder.repo_root, task)
    plan = str(folder.path.relative_to(folder.repo_root))
    return {
        "schema": SCHEMA,
        "derived_by": "dwp context",
        "plan": contract.plan,
        "contract_id": contract.id,
        "contract_revision": contract.revision,
        "task": task.id,
        "as_of": {"last_seq": state.last_seq, "event_ts": state.updated_at},
        "authorization": authorization(state),
        "repository_rules": repository_rules(state),
        "acceptance": [closures[each["criterion"]].as_json() | each for each in acceptance(state, task)],
        "touched_surface": _surface(files, proven=bool(evidence)),
        "evidence": evidence,
        "next_action": next_action(state, task.id, plan=plan, closures=closures).as_json(),
        "dead_ends": dead_ends(state, folder.path),
        "freshness": {
            "inputs_fingerprint": inputs_fingerprint(contract, files),
            "rule": "a summary without this fingerprint is stale: derive the manifest again",
        },
        **({"history_triggers": _history_triggers(state, task)} if "history_triggers" in sections else {}),
    }


def authorization(state: PlanState) -> JsonObject:
    contract = state.contract
    return {
        "approvals": [
            {name: event.get(name) for name in ("authority", "mechanism", "ts", "seq")}
            for event in state.of_type("approval")
            if event["contract_id"] == contract.id
        ],
        "contract_authorization": contract.document["authorization"],
        "permissions": contract.document["permissions"],
    }


def repository_rules(state: PlanState) -> JsonObject:
    contract = state.contract
    return {
        "scope": contract.document["scope"],
        "dependencies": contract.document["dependencies"],
        "invariants": [_invariant(state, each) for each in contract.invariants],
    }


def acceptance(state: PlanState, task: Task) -> list[JsonObject]:
    """Every criterion that the task names, word for word, also those that an earlier task names too."""
    checks: dict[str, list[str]] = {}
    for intent in task.gate_intent:
        checks.setdefault(intent.criterion, []).append(intent.check)
    return [
        {
            "criterion": criterion.id,
            "statement": criterion.statement,
            "observable_check": criterion.observable_check,
            "checks": checks.get(criterion.id, []),
        }
        for criterion in (state.contract.criterion_by_id[each] for each in criteria_of(task))
    ]


def _check_sections(sections: Collection[str]) -> None:
    if unknown := [name for name in sections if name not in SECTIONS]:
        raise DwpError(f"{unknown[0]!r} is no section", remedy=f"choose from {', '.join(SECTIONS)}")
    if lacking := [name for name in NEVER_TRIMMED if name not in sections]:
        raise DwpError(f"a manifest never leaves out {', '.join(lacking)}", remedy="add that to --sections")


def _invariant(state: PlanState, invariant: Invariant) -> JsonObject:
    verdict, evaluation = invariant_state(state, invariant.id), state.evaluations.get(invariant.id)
    entry: JsonObject = {"id": invariant.id, "statement": invariant.statement, "state": verdict}
    entry["seq"] = evaluation.seq if evaluation else None
    if evaluation and verdict != "stale":
        entry["detail"] = evaluation.event["statement"]
    return entry


def _surface(files: Mapping[str, str | None], *, proven: bool) -> JsonObject:
    reasons = []
    if None in files.values():
        reasons.append("part of the surface is no file inside the repository")
    if not proven:
        reasons.append("no criterion of the task has evidence yet")
    return {"files": files, "widen_discovery": bool(reasons), "widen_reasons": reasons}


def _evidence(folder: PlanFolder, state: PlanState, task: Task) -> list[JsonObject]:
    def resolves(pointer: object) -> bool:
        bases = folder.path, folder.repo_root
        return isinstance(pointer, str) and any(is_file_in(base, pointer) for base in bases)

    return [
        {name: run.get(name) for name in ("criterion", "seq", "trust", "evidence_path")}
        | {"pointer_resolves": resolves(run.get("evidence_path"))}
        for criterion in criteria_of(task)
        if (run := state.satisfying(task.id, criterion))
    ]


def _history_triggers(state: PlanState, task: Task) -> list[JsonObject]:
    loads = {"none": "nothing beyond this manifest"}
    if handoff := state.contract.scheduling.handoff.model_dump(exclude_none=True):
        conditions = "; ".join(f"{key}={value}" for key, value in sorted(handoff.items()))
        loads[f"handoff ({conditions})"] = "the task's events, once such a handoff has happened"
    affected = (amendment.get("affected_tasks") for amendment in state.of_type("amendment"))
    if any(isinstance(tasks, list) and task.id in tasks for tasks in affected):
        loads["an amendment affects this task"] = "the amendment, and the evidence that it invalidated"
    return [{"trigger": trigger, "loads": what} for trigger, what in loads.items()]
