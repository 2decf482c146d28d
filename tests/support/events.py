"""One valid event of every type, for a plan with the task `T-a` and its criterion `AC-a`."""

from dwp.record.format.generations import GENERATIONS

PLAN = "PLAN_001_add_search"
HASH = "ab" * 32
OBSERVED = {"trust": "observed", "evidence_path": "gates/T-a/003-true.log"}
LISTS = {"affected_tasks": ["T-a"], "evidence_invalidated": ["AC-a"], "evidence_preserved": []}


def _texts(*names):
    return dict.fromkeys(names, "some text")


PAYLOADS = {
    "approval": {"authority": "developer", "mechanism": "plan_authorship", "plan_digest": HASH},
    "task_start": {"task": "T-a", "fingerprint": {"revision": "none", "dirty": ""}},
    "gate_run": {
        **OBSERVED,
        "task": "T-a",
        "criterion": "AC-a",
        "command": "true",
        "cwd": "/repo",
        "timeout_seconds": 600,
        "exit_code": -9,
    },
    "observation": {"trust": "asserted", "statement": "INV-clean: pass"},
    "resource_sample": {**OBSERVED, "source": "meter", "limit_id": "spend_usd", "value": 0.5, "unit": "USD"},
    "control_pair": {
        **OBSERVED,
        "criterion": "AC-a",
        "check_artifacts": ["test_a.py"],
        "starting_fingerprint": {"revision": "abc", "dirty": ""},
        "old_leg": {"available": True, "outcome": "FAIL", "log": "old.log"},
        "new_leg": {"outcome": "PASS", "log": "new.log"},
        "verdict": "discriminating",
    },
    "adaptation": {
        **LISTS,
        **_texts("evidence_artifact", "hypothesis", "action", "rationale", "authority"),
        "kind": "retry",
        "trigger_observation": 4,
        "affected_criteria": ["AC-a"],
        "decision": "authorized",
    },
    "amendment": {
        **LISTS,
        **_texts("original_criterion", "revised_criterion", "observed_finding"),
        **_texts("disposition", "reason", "authority"),
    },
    "intervention": {"category": "new_authority", **_texts("description", "question")},
    "selection": {"task": "T-a", "priority_boost": False},
    "refusal": {"stage": "gate", **_texts("subject", "reason")},
    "view_render": {"view": "board", "snapshot_digest": HASH, "digests": {"board": HASH}},
    "reconciliation": _texts("trigger", "editor", "authority"),
    "journal_repair": {"byte_offset": 0, "cause": "torn line"},
    "delegation": {
        "task": "T-a",
        "delegation_id": "d-1",
        "transport": "headless",
        "via": "agentkit",
        "state": "launched",
        "worktree": None,
        "prompt_digest": f"sha256:{HASH}",
    },
    "blocker": {"task": "T-a", "action": "raised", "class": "C3", **_texts("reason", "needs")},
}


def event(type, /, generation=8, **changes):
    """`changes` replace fields; `...` removes one."""
    whole = {
        "schema": GENERATIONS[generation].journal_url,
        "type": type,
        "seq": 1,
        "ts": "2026-01-01T00:00:00Z",
        "plan": PLAN,
        "contract_id": HASH,
        "actor": {"kind": "helper", "identity": "test"},
        **PAYLOADS[type],
        **changes,
    }
    return {key: value for key, value in whole.items() if value is not ...}
