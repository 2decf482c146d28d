"""What a v5 plan becomes: its tasks, its contract and its history. Nothing here writes."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from dwp.plan.migrate.source import Gate, Source, Task
from dwp.record.evidence.gates import DEFAULT_TIMEOUT_S
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import MAX_TITLE_LENGTH, Capability, Contract, parse_contract
from dwp.record.format.encoding import JsonObject
from dwp.record.format.generations import GENERATIONS

PREVIEW_PATH = "migration_v5/PREVIEW.json"

_MAX_SLUG_LENGTH = 24
_MAX_CHECK_LENGTH = 200
_CHECKS = {
    "pending": "A gate of this task passes.",
    "imported": "The gates that v5 recorded passed and their evidence is on file, or a gate passes again.",
    "re_evidence": "A gate of this task passes; what v5 recorded does not prove it.",
}


@dataclass(frozen=True)
class Mapping:
    folder: PlanFolder
    source: Source
    tasks: list[Task]
    rows: list[JsonObject]  # One for each of `tasks`, as the preview shows it.

    def contract(self, authority: str) -> Contract:
        source, plan = self.source, self.folder.name
        document = {
            "schema": GENERATIONS[6].contract_url,
            "spec_version": "6.0.0",
            "revision": 1,
            "plan": plan,
            "title": (source.manifest.title or plan)[:MAX_TITLE_LENGTH],
            "created_at": source.state.updated_at,
            "outcome": {
                "statement": f"Finish the tasks of the v5 plan {plan}.",
                "success_definition": "Each task's criterion is closed on evidence that it accepts.",
                "out_of_scope": ["Work that the v5 plan does not list."],
            },
            "acceptance": {"criteria": [_criterion(row) for row in self.rows]},
            "invariants": [],
            "dependencies": [],
            "scope": {
                "allowed_paths": [f".dwp/plans/{plan}/"],
                "allowed_command_classes": ["true"],
                "forbidden_operations": ["publication", "force-push", "history-deletion"],
            },
            "authorization": {
                "mechanism": "pre_authorization",
                "authority": authority,
                "timestamp": source.state.updated_at,
                "boundaries": f"Carry over the v5 records {source.digest[:12]}. More needs an amendment.",
                "consent_checkpoints": [],
            },
            "permissions": {"granted": [], "not_granted": list(get_args(Capability))},
            "resource_envelope": {
                "limits": [
                    {"id": "v5_unmetered", "limit": 0, "unit": "unspecified", "enforcement": "advisory"}
                ]
            },
            "tasks": [self._contract_task(index) for index in range(len(self.tasks))],
        }
        return parse_contract(document, source=f"the contract made from {plan}")

    def preview(self) -> JsonObject:
        return {
            "type": "dwp-migration-preview",
            "plan": self.folder.name,
            "source_digest": self.source.digest,
            "contract_id": self.contract("(set at migrate)").id,
            "task_mapping": self.rows,
            "imported_criteria": [row["criterion"] for row in self.rows if row["class"] == "imported"],
            "re_evidence_criteria": [row["criterion"] for row in self.rows if row["class"] == "re_evidence"],
            "recorded_assumptions": [
                f"v5 kept no gate's folder or timeout: the repository and {DEFAULT_TIMEOUT_S:g} s stand in.",
                "v5 kept no starting revision, so migrated starts have no fingerprint.",
            ],
        }

    def history(self) -> Iterator[tuple[str, JsonObject]]:
        """The type and fields of each event that follows the approval."""
        plan, digest = self.folder.name, self.source.digest[:12]
        for row in self.rows:
            if row["status"] == "pending" or (row["status"] == "skipped" and not row["gates"]):
                continue
            yield "task_start", {"task": row["v6_id"]}
            for gate in row["gates"]:
                note = (
                    f"migrated: v5 {plan} task {row['v5_id']} gate {gate['index']} (source digest {digest})"
                )
                yield "gate_run", self._gate_run(row, gate, note)
        statement = f"migrated from v5 plan {plan}: {len(self.rows)} tasks, source digest {digest}"
        yield "observation", {"statement": statement, "trust": "imported", "evidence_path": PREVIEW_PATH}

    def _gate_run(self, row: JsonObject, gate: JsonObject, note: str) -> JsonObject:
        # An event has no `passes`, so a gate that v5 says failed must not go in with exit 0.
        exit_code = gate["exit_code"] or int(not gate["passes"])
        fields = {
            "task": row["v6_id"],
            "criterion": row["criterion"],
            "command": gate["command"],
            "exit_code": exit_code,
            "timeout_seconds": DEFAULT_TIMEOUT_S,
            "cwd": str(self.folder.repo_root),
            "trust": gate["import_as"],
            "note": note if exit_code == gate["exit_code"] else f"{note}; exit code taken from `passes`",
        }
        return fields | ({"evidence_path": gate["evidence"]} if gate["import_as"] == "imported" else {})

    def _contract_task(self, index: int) -> JsonObject:
        task, row = self.tasks[index], self.rows[index]
        check = task.gates[0].command.strip() if task.gates else "v5 recorded no gate; name one by amendment"
        return {
            "id": row["v6_id"],
            "title": task.title,
            "prerequisites": [self.rows[index - 1]["v6_id"]] if index else [],
            "touched_surface": [task.surface],
            "gate_intent": [{"criterion": row["criterion"], "check": check[:_MAX_CHECK_LENGTH]}],
        }


def map_plan(folder: PlanFolder, source: Source) -> Mapping:
    tasks = sorted(source.state.tasks, key=lambda task: task.id)
    return Mapping(folder, source, tasks, [_row(folder, source, task) for task in tasks])


def _row(folder: PlanFolder, source: Source, task: Task) -> JsonObject:
    faults = [_fault(folder, gate) for gate in task.gates]
    reasons = [f"gate {index} {fault}" for index, fault in enumerate(faults, start=1) if fault]
    if task.status not in ("pending", "completed"):
        blocked = source.state.blocked
        why = f": {blocked.reason}" if blocked and blocked.task == task.id else ""
        reasons.insert(0, f"v5 has it {task.status.replace('_', ' ')}{why}")
    elif task.status == "completed" and not task.gates:
        reasons.append("v5 has it completed with no gate")
    kind = "pending" if task.status == "pending" else "re_evidence" if reasons else "imported"
    name = f"{task.id:02}-{_slug(task.title)}"
    return {
        "v5_id": task.id,
        "v6_id": f"T-{name}",
        "criterion": f"AC-t{name}",
        "title": task.title,
        "status": task.status,
        "class": kind,
        "accepted_evidence": ["imported", "observed"] if kind == "imported" else ["observed"],
        "reasons": reasons,
        "gates": [
            gate.model_dump() | {"index": index, "import_as": _trust(folder, gate)}
            for index, gate in enumerate(task.gates, start=1)
        ],
    }


def _criterion(row: JsonObject) -> JsonObject:
    return {
        "id": row["criterion"],
        "statement": row["title"],
        "observable_check": _CHECKS[row["class"]],
        "accepted_evidence": row["accepted_evidence"],
    }


def _resolves(folder: PlanFolder, gate: Gate) -> bool:
    return folder.cited_file(gate.evidence or "") is not None


def _trust(folder: PlanFolder, gate: Gate) -> str:
    return "imported" if _resolves(folder, gate) and gate.exit_code is not None else "asserted"


def _fault(folder: PlanFolder, gate: Gate) -> str | None:
    if not _resolves(folder, gate):
        return "cites no evidence file that exists"
    if not gate.passes:
        return "did not pass"
    if gate.exit_code is None:
        return "has no exit code"
    return f"exited with {gate.exit_code}" if gate.exit_code else None


def _slug(title: str) -> str:
    letters = "".join(
        char for char in unicodedata.normalize("NFKD", title) if not unicodedata.combining(char)
    )
    return re.sub("[^a-z0-9]+", "-", letters.lower()).strip("-")[:_MAX_SLUG_LENGTH].strip("-") or "task"
