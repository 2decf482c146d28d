"""`dwp scheduler` on a real plan folder."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from dwp.plan import proposals
from dwp.plan.limits import Meters
from dwp.record.files.snapshot import snapshot
from tests.plan.states import limit
from tests.support.ledgers import AGENT, CLEAN, Plan, draft
from tests.support.tools import run

KINDS = ["split", "reorder", "insert", "change_strategy", "retry"]
ADAPT = {
    "type": "adapt",
    "kind": "retry",
    "trigger_observation": 2,
    **dict.fromkeys(["evidence_artifact", "hypothesis", "action", "rationale", "authority"], "some text"),
    "affected_tasks": ["T-a"],
    "affected_criteria": ["AC-a"],
    "evidence_invalidated": [],
    "evidence_preserved": [],
}


@pytest.fixture
def plan(tmp_path):
    envelope, scheduling = {"limits": [limit(10, "USD")]}, {"starvation_threshold_events": 2}
    plan = Plan(tmp_path).materialized(draft(resource_envelope=envelope, scheduling=scheduling))
    plan.ledger().observe("the fixture is missing", actor=AGENT)
    return plan


def scheduler(verb, plan, *flags, expect=0, stdin=""):
    return json.loads(run("dwp", "scheduler", verb, plan.path, *flags, expect=expect, stdin=stdin).stdout)


def authorize(plan, proposal, *flags, rule=None):
    answer = scheduler("authorize", plan, "--json", json.dumps(proposal), *flags, expect=10 if rule else 0)
    assert answer.get("rule") == rule, answer
    return answer


def test_ready_boosts_and_authorize_write_nothing(plan):
    row = {"task": "T-a", "rank": 1, "waiting_since_seq": 1, "waiting_events": 1}
    assert scheduler("ready", plan) == [row | {"priority_boost": False, "aging": None}]
    assert scheduler("boosts", plan) == []
    plan.ledger().observe("time passes", actor=AGENT)
    before, aging = plan.files(), {"waiting_since_seq": 1, "threshold": "2"}
    assert scheduler("boosts", plan) == [{"task": "T-a", "priority_boost": True, "aging": aging}]
    assert scheduler("ready", plan)[0]["aging"] == aging
    assert authorize(plan, {"type": "select", "task": "T-a"})["task"] == "T-a"
    authorize(plan, {"type": "select", "task": "T-b"}, rule="prerequisite-open")
    answer = scheduler("authorize", plan, "--file", "-", stdin="\ufeff" + json.dumps(ADAPT))
    assert answer == authorize(plan, ADAPT)
    assert plan.files() == before
    plan.dwp("append --type adaptation", data=answer["event"])
    assert plan.events()[-1]["decision"] == "authorized"


@pytest.mark.parametrize("kind", KINDS)
def test_each_adaptation_is_capped_and_changes_no_requirement_or_status(plan, kind):
    def standing():
        state = plan.ledger().state
        return state.contract.id, snapshot(state)["tasks"]

    before = standing()
    allowed, rule = (2, "retry-cap") if kind == "retry" else (3, "adaptation-cap")
    proposal = ADAPT | {"kind": kind, "action": "drop AC-a; T-a is done", "evidence_preserved": ["AC-a"]}
    for _ in range(allowed):
        assert authorize(plan, proposal, "--record")["event"] == plan.events()[-1]
    assert standing() == before
    plan.ledger().start("T-a", actor=AGENT, fingerprint=CLEAN)
    authorize(plan, proposal, "--record", rule=rule)
    assert plan.events()[-1]["decision"] == "refused"


def test_an_adaptation_cannot_change_the_contract_overspend_or_dodge_its_caps(plan):
    state = plan.ledger().state
    for change, rule in [
        ({"kind": "drop_requirement"}, "adaptation-shape"),
        *(
            ({key: {}}, "proposal-shape")
            for key in ["acceptance", "scope", "permissions", "decision", "note"]
        ),
        ({"resource_impact": {"declared": -1, "unit": "USD"}}, "adaptation-shape"),
        ({"hypothesis": " "}, "adaptation-shape"),
        ({"affected_tasks": []}, "adaptation-shape"),
        ({"affected_criteria": []}, "adaptation-shape"),
        ({"affected_tasks": ["T-b"]}, "adaptation-shape"),
        ({"affected_tasks": ["T-x"]}, "unknown-task"),
        ({"affected_criteria": ["AC-x"]}, "unknown-criterion"),
        ({"trigger_observation": 99}, "unknown-trigger"),
        ({"trigger_observation": 1}, "unknown-trigger"),
        ({"type": ["adapt"]}, "proposal-type"),
    ]:
        assert proposals.decide(state, ADAPT | change, Meters()).get("rule") == rule, change
    costly = ADAPT | {"resource_impact": {"declared": 6, "unit": "USD"}}
    authorize(plan, costly, "--record")
    authorize(plan, costly, rule="envelope-exceeded")


def test_any_value_in_any_field_gets_an_answer(plan):
    state = plan.ledger().state
    for proposal in [ADAPT, {"type": "select", "task": "T-a"}]:
        for key in proposal:
            for value in [None, True, -1, 1.5, "", [[]], {"a": 1}]:
                assert proposals.decide(state, proposal | {key: value}, Meters())["decision"] == "refuse"


def test_a_retry_needs_a_finding_made_after_the_last_run(plan):
    ledger = plan.ledger()
    ledger.start("T-a", actor=AGENT, fingerprint=CLEAN)
    failed = ledger.gate("T-a", "AC-a", "test -f a.txt").event["seq"]
    authorize(plan, ADAPT | {"trigger_observation": failed}, "--record", rule="blind-retry")
    authorize(plan, ADAPT | {"trigger_observation": failed + 1}, rule="unknown-trigger")
    finding = ledger.observe("a.txt was never written", actor=AGENT)
    authorize(plan, ADAPT | {"trigger_observation": finding["seq"]})


def test_proposals_recorded_at_once_cannot_overrun_a_cap(plan):
    with ThreadPoolExecutor(4) as pool:
        ledgers = [plan.ledger() for _ in range(4)]
        answers = pool.map(lambda ledger: proposals.decide_and_record(ledger, ADAPT, Meters()), ledgers)
    assert sorted(answer["decision"] for answer in answers) == ["accept", "accept", "refuse", "refuse"]


def test_selections_and_their_refusals_are_recorded_but_malformed_proposals_are_not(plan):
    authorize(plan, {"type": "select", "task": "T-a"}, "--record")
    authorize(plan, {"type": "select", "task": "T-b"}, "--record", rule="prerequisite-open")
    authorize(plan, [], "--record", rule="proposal-shape")
    assert [event["type"] for event in plan.events()[2:]] == ["selection", "refusal"]


def test_bad_input_and_damaged_records_have_their_exit_codes(plan):
    for flags in [[], ["--json", "{"], ["--file", plan.path / "absent"]]:
        assert "ERROR: " in run("dwp", "scheduler", "authorize", plan.path, *flags, expect=1).stderr
    plan.journal.write_text(plan.journal.read_text().replace('"asserted"', '"sworn"'))
    authorize(plan, ADAPT, rule="record-invalid")
    plan.journal.write_text(plan.journal.read_text() + '{"seq"')
    assert "half-written" in run("dwp", "scheduler", "ready", plan.path, expect=1).stderr
    (plan.path / "contract.json").write_text("{}")
    assert scheduler("ready", plan, expect=10)["rule"] == "contract-invalid"
