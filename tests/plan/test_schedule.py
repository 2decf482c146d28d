"""The scheduler's decisions, on states folded from hand-made events."""

import pytest

from dwp.plan import schedule
from dwp.plan.limits import Meters
from tests.plan.states import APPROVAL, RETRIED, RETRY, gate, limit, said, start, state_of

INVARIANT = {"invariants": [{"id": "INV-x", "statement": "x"}]}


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
        ([APPROVAL, start("a")], {}, "T-a", "task-in-progress"),
        ([APPROVAL, {"type": "blocker", "task": "T-a", "action": "raised"}], {}, "T-a", "task-blocked"),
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
    state = state_of(APPROVAL, *events, said("why"), resource_envelope={"limits": [limit(10, "USD")]})
    proposal = {"trigger_observation": state.last_seq} | proposal
    refusal = schedule.authorize_adaptation(state, RETRY | proposal, meters=Meters({"meter_spend"}))
    assert (refusal and refusal.rule) == rule


def test_a_selection_counts_as_a_dispatch_and_only_a_retry_as_a_retry():
    state = state_of(APPROVAL, resource_envelope={"limits": [limit(0, "dispatches")]})
    assert schedule.authorize_dispatch(state) is None
    assert schedule.authorize_dispatch(state, launch=True).rule == "envelope-exceeded"
    assert schedule.authorize_selection(state, "T-a").rule == "envelope-exceeded"

    state = state_of(APPROVAL, said("why"), resource_envelope={"limits": [limit(0, "retries")]})
    assert schedule.authorize_adaptation(state, RETRY | {"kind": "split", "trigger_observation": 2}) is None
    assert schedule.authorize_adaptation(state, RETRY).rule == "envelope-exceeded"


@pytest.mark.parametrize(
    ("key", "grant", "ability", "allowed", "otherwise"),
    [
        ("model", "model_routing", "model_routing", "switching_authorized", "fixed_model"),
        ("parallel", "agent_delegation", "subagents", "parallel_authorized", "sequential_only"),
    ],
)
def test_routing_needs_both_the_grant_and_the_ability(key, grant, ability, allowed, otherwise):
    def posture(grants, abilities):
        permissions = {"granted": ["gate_command_exec", *grants], "not_granted": ["network_access"]}
        found = schedule.routing(state_of(permissions=permissions).contract, abilities)[key]
        return found["posture"], found["missing"]

    no_grant, no_ability = f"contract grant {grant}", f"host capability {ability}"
    assert posture([grant], [ability]) == (allowed, [])
    assert posture([], [ability]) == (otherwise, [no_grant])
    assert posture([grant], []) == (otherwise, [no_ability])
    assert posture([], []) == (otherwise, [no_grant, no_ability])
