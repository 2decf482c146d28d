"""States folded from hand-made events."""

from dwp.record.format.contract import parse_contract
from dwp.record.state import PlanState
from tests.support import contracts
from tests.support.project import task

TASKS = [task("a", surface="src/"), task("b", after=["a"]), task("c", surface="src/c.py"), task("d")]
APPROVAL = {"type": "approval"}
RETRY = {"kind": "retry", "affected_tasks": ["T-a"], "affected_criteria": ["AC-a"], "trigger_observation": 9}
RETRIED = {"type": "adaptation", "decision": "authorized", **RETRY}


def state_of(*events, **overrides):
    contract = parse_contract(contracts.contract("PLAN_the_work", TASKS, **overrides), source="test")
    envelope = {"ts": "2026-01-01T00:00:00Z", "contract_id": contract.id, "actor": {"identity": "test"}}
    return PlanState(contract, [{"seq": seq, **envelope, **event} for seq, event in enumerate(events, 1)])


def start(name):
    return {"type": "task_start", "task": f"T-{name}"}


def gate(name, code=0):
    return {
        "type": "gate_run",
        "task": f"T-{name}",
        "criterion": f"AC-{name}",
        "exit_code": code,
        "trust": "observed",
    }


def said(statement):
    return {"type": "observation", "statement": statement}


def limit(amount, unit, **more):
    enforced = {"enforcement": "enforced", "metering_source": "a meter"}
    return {"id": "budget", "limit": amount, "unit": unit, **enforced, **more}
