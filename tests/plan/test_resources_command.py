"""`dwp resources` on a real plan folder."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from dwp.cli.dwp import main
from dwp.errors import DwpError
from dwp.plan import limit_records
from dwp.record.format.events import Actor
from tests.plan.states import limit
from tests.support.events import PAYLOADS
from tests.support.ledgers import AGENT, CLEAN, HEADLESS, LAUNCH, Plan, draft

LIMITS = [
    limit(100, "USD", id="spend_usd", reserve=10),
    limit(8, "hours", id="clock"),
    limit(1, "widgets", id="widgets"),
]
METERED = ("--caps", '{"meter_spend": true}')


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path).materialized(draft(resource_envelope={"limits": LIMITS}))


@pytest.fixture
def resources(plan, monkeypatch, capsys):
    def call(words, *more, expect=0):
        monkeypatch.setattr("sys.argv", ["dwp", "resources", "--plan", str(plan.path), *words.split(), *more])
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert end.value.code == expect, printed
        return printed.out + printed.err

    return call


def reserve(plan, amount):
    adaptation = PAYLOADS["adaptation"] | {"resource_impact": {"declared": amount, "unit": "USD"}}
    adaptation["trigger_observation"] = 1
    return f"seq-{plan.ledger().append('adaptation', adaptation, actor=AGENT)['seq']}"


def test_report_enforces_what_can_be_metered_and_follows_settlements(plan, resources):
    sample = {"source": "meter", "limit_id": "spend_usd", "value": 85, "unit": "USD"}
    adapter = Actor("host_adapter", "billing")
    plan.ledger().append(
        "resource_sample", sample, actor=adapter, trust="observed", evidence_path="README.md"
    )
    plan.ledger().append("resource_sample", sample | {"value": 1}, actor=AGENT, trust="asserted")
    key, before = reserve(plan, 6), plan.files()

    bare = json.loads(resources("report"))
    assert "no meter_spend capability" in bare["limits"][0]["effective_mode"]
    assert (bare["refusal"], bare["unsupported_counters"]) == (None, ["widgets"])
    assert not any(bare["host_capabilities"].values())

    metered = json.loads(resources("report", *METERED))
    assert metered["limits"][0] == {
        "limit_id": "spend_usd",
        "unit": "USD",
        "declared_enforcement": "enforced",
        "effective_mode": "enforced (observed meter sample)",
        "counter_source": "host",
        "limit": 100,
        "reserve": 10,
        "dispatch_ceiling": 90,
        "spent": 85,
        "spent_source": "host meter",
        "asserted_latest": 1,
        "pending": 6,
        "over_ceiling": True,
        "host_capability": "meter_spend",
    }
    assert metered["refusal"] == {
        "rule": "limit-exhausted",
        "detail": "spend_usd: 85 spent and 6 pending exceed 90 USD (100 less a reserve of 10)",
    }
    assert "unknown ability" in resources("report --caps", '{"meter_all": true}', expect=1)
    assert plan.files() == before

    resources(f"settle --key {key} --disposition released")
    assert json.loads(resources("report", *METERED))["refusal"] is None


def test_the_reports_clock_runs_on_only_while_a_delegation_is_open(plan, resources, monkeypatch):
    def clock_is_over():
        with monkeypatch.context() as later:
            later.setattr("time.time", lambda: 1e11)
            return json.loads(resources("report"))["limits"][1]["over_ceiling"]

    ledger = plan.ledger()
    ledger.start("T-a", actor=AGENT, fingerprint=CLEAN)
    assert not clock_is_over()
    ledger.launch("T-a", LAUNCH | {"delegation_id": "d-1", "worktree": "w"}, actor=AGENT, transports=HEADLESS)
    assert clock_is_over()
    ledger.cancel("T-a", "d-1", actor=AGENT)
    assert not clock_is_over()


def test_every_exhaustion_holds_until_its_recovery_and_completes_nothing(plan, resources):
    for seq in (2, 4):
        assert resources("hold") == "OK: no resource hold\n"
        for _repeat in range(2):
            said = resources("exhaust --limit spend_usd --detail", "out of\r\ncrédit")
            assert said == f"OK: exhaustion recorded at seq {seq}\n"
        assert resources("hold", expect=1) == f"HOLD: limit spend_usd (via seq {seq}) out of crédit\n"
        for _repeat in range(2):
            assert resources("recover --limit spend_usd") == f"OK: recovery recorded at seq {seq + 1}\n"
    statements = [event["statement"] for event in plan.events()[1:]]
    assert statements == ["LIMIT: exhausted spend_usd: out of crédit", "LIMIT: recovered spend_usd"] * 2
    assert not plan.ledger().state.evidence_complete("T-a")


def test_a_reservation_settles_once(plan, resources):
    settle = f"settle --key {reserve(plan, 5)} --disposition"
    for _repeat in range(2):
        assert resources(f"{settle} committed --detail used") == "OK: settlement recorded at seq 3\n"
    assert "was committed at seq 3" in resources(f"{settle} released", expect=1)
    assert [event["statement"] for event in plan.events()[2:]] == ["RESERVATION: seq-2: committed: used"]


def test_of_two_writers_that_settle_differently_one_is_refused(plan):
    key, ledgers = reserve(plan, 5), {"released": plan.ledger(), "committed": plan.ledger()}
    with ThreadPoolExecutor() as pool:
        racing = [pool.submit(limit_records.settle, ledger, key, word) for word, ledger in ledgers.items()]
    assert sum(isinstance(each.exception(), DwpError) for each in racing) == 1
    assert len(plan.events()) == 3


def test_bad_requests_name_the_cause_and_write_nothing(plan, resources, monkeypatch):
    reserve(plan, 5)
    before = plan.files()
    for words, status, cause in [
        (["exhaust --limit nothing"], 1, "give one of spend_usd, clock, widgets"),
        (["recover --limit nothing"], 1, "declares no limit 'nothing'"),
        (["settle --key seq-2 --disposition spent"], 1, "`released` or `committed`"),
        (["settle --key seq-1 --disposition released"], 1, "unsettled: seq-2"),
        (["settle --disposition released --key", "seq 2"], 1, "is no reservation"),
        (["exhaust"], 2, "--limit"),
        (["settle --key seq-2"], 2, "--disposition"),
        (["spend"], 2, "spend"),
    ]:
        assert cause in resources(*words, expect=status)
    monkeypatch.setenv("DWP_DELEGATION", "d-1")
    assert "a delegate writes no plan records" in resources("recover --limit clock", expect=1)
    assert plan.files() == before


def test_routing_shows_what_is_missing_and_where_abilities_come_from(resources):
    assert json.loads(
        resources("routing --host-only --caps", '{"subagents": true, "model_routing": true}')
    ) == {
        "model": {
            "posture": "fixed_model",
            "missing": ["contract grant model_routing"],
            "never_an_efficacy_claim": True,
        },
        "parallel": {"posture": "parallel_authorized", "missing": []},
        "ability_sources": {"model_routing": ["host"], "subagents": ["host"]},
    }
