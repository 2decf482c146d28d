"""Builders of valid contract documents."""

from dwp.record.format.generations import GENERATIONS
from dwp.record.rules.contract_rules import command_class

GRANTS = [
    "agent_delegation",
    "gate_command_exec",
    "git_operations",
    "fs_write_repo_scope",
    "host_adapter_metering",
]


def task(id, *, surface, check, after=(), parallel_safe=True):
    """A task whose `check` proves `AC-<its id less the T->`. With `check=None` it has no gate.

    `surface` and `after` take one string or several. `parallel_safe=None` leaves the field out, as v6 must.
    """
    return {
        "id": id,
        "title": f"Do {id.removeprefix('T-')}",
        "prerequisites": _several(after),
        "touched_surface": _several(surface),
        "gate_intent": [{"criterion": f"AC-{id.removeprefix('T-')}", "check": check}] if check else [],
        **({} if parallel_safe is None else {"parallel_safe": parallel_safe}),
    }


def criterion(id, check, accepts=("observed",)):
    return {
        "id": id,
        "statement": f"The work for {id} is right.",
        "observable_check": check,
        "accepted_evidence": list(accepts),
    }


def contract(name, tasks, **overrides):
    """A v7 draft that may write anywhere in its repository. `overrides` replace top-level fields."""
    checks = {intent["criterion"]: intent["check"] for task in tasks for intent in task["gate_intent"]}
    criteria = [criterion(id, check) for id, check in checks.items()]
    return {
        "schema": GENERATIONS[7].contract_url,
        "spec_version": "7.0.0",
        "plan": name,
        "revision": 1,
        "created_at": "2026-01-01T00:00:00Z",
        "outcome": {
            "statement": "Every task is done.",
            "success_definition": "Every gate passes.",
            "out_of_scope": [],
        },
        "acceptance": {"criteria": criteria or [criterion("AC-reviewed", "A person reads it", ["asserted"])]},
        "invariants": [],
        "scope": {
            "allowed_paths": ["."],
            "allowed_command_classes": sorted({command_class(check) for check in checks.values()})
            or ["true"],
            "forbidden_operations": ["push"],
        },
        "authorization": {
            "mechanism": "plan_authorship",
            "authority": "developer",
            "boundaries": "This repository only.",
            "timestamp": "2026-01-01T00:00:00Z",
            "consent_checkpoints": [],
        },
        "permissions": {"granted": list(GRANTS), "not_granted": ["network_access"]},
        "dependencies": [],
        "resource_envelope": {
            "limits": [{"id": "wall_clock_hours", "limit": 8, "unit": "hours", "enforcement": "advisory"}]
        },
        "tasks": list(tasks),
        **overrides,
    }


def _several(value):
    return [value] if isinstance(value, str) else list(value)
