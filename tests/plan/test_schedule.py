"""The scheduler's decisions, on states folded from hand-made events."""

import pytest

from dwp.plan import schedule
from dwp.record.contract import parse_contract
from dwp.record.state import PlanState
from tests.support import contracts
from tests.support.project import task

TASKS = [task("a", surface="src/"), task("b", after=["a"]), task("c", surface="src/c.py"), task("d")]
APPROVAL = {"type": "approval"}
RETRY = {"kind": "retry", "affected_tasks": ["T-a"], "affected_criteria": ["AC-a"], "trigger_observation": 9}
RETRIED = {"type": "adaptation", "decision": "authorized", **RETRY}
INVARIANT = {"invariants": [{"id": "INV-x", "statement": "x"}]}
SPEND = {"id": "spend_usd", "limit": 10, "unit": "USD", "enforcement": "enforced", "metering_source": "m"}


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


def test_ready_tasks_come_longest_waiting_first_and_are_boosted_past_the_threshold():
    state = state_of(APPROVAL, start("a"), gate("a"), scheduling={"starvation_threshold_events": 2})
    found = [(each.task.id, each.waiting_events, each.boosted) for each in schedule.ready(state)]
    assert found == [("T-c", 2, True), ("T-d", 2, True), ("T-b", 0, False)]
    assert schedule.ready(state)[0].selection(state)["aging"] == {"waiting_since_seq": 1, "threshold": "2"}


@pytest.mark.parametrize(
    ("events", "overrides", "selected", "rule"),
    [
        ([], {}, "T-a", "approval-missing"),
        ([APPROVAL], {}, "T-a", None),
        ([APPROVAL], {}, "T-x", "unknown-task"),
        ([APPROVAL], {}, "T-b", "prerequisite-open"),
        ([APPROVAL, start("a"), gate("a")], {}, "T-a", "task-complete"),
        ([APPROVAL, start("a")], {}, "T-c", "surface-serialization"),
        ([APPROVAL], INVARIANT, "T-a", "invariant-unevaluated"),
        ([APPROVAL, said("INV-x: fail: no")], INVARIANT, "T-a", "invariant-failed"),
        ([APPROVAL, said("INV-x: pass"), start("d")], INVARIANT, "T-a", "invariant-stale"),
        ([APPROVAL, start("d"), said("INV-x: pass")], INVARIANT, "T-a", None),
    ],
)
def test_selection(events, overrides, selected, rule):
    refusal = schedule.authorize_selection(state_of(*events, **overrides), selected)
    assert (refusal and refusal.rule) == rule


@pytest.mark.parametrize(
    ("events", "proposal", "rule"),
    [
        ([RETRIED, RETRIED | {"decision": "refused"}], {}, None),
        ([RETRIED] * 2, {}, "retry-cap"),
        ([RETRIED] * 2, {"kind": "split"}, None),
        ([RETRIED | {"kind": "split"}] * 3, {}, "adaptation-cap"),
        ([start("a"), gate("a", 1)], {"trigger_observation": 3}, "blind-retry"),
        ([], {"resource_impact": {"declared": 10, "unit": "USD"}}, None),
        ([], {"resource_impact": {"declared": 11, "unit": "USD"}}, "envelope-exceeded"),
    ],
)
def test_adaptation(events, proposal, rule):
    state = state_of(APPROVAL, *events, resource_envelope={"limits": [SPEND]})
    refusal = schedule.authorize_adaptation(state, RETRY | proposal)
    assert (refusal and refusal.rule) == rule
