"""Counters, modes and admission, on states folded from hand-made events."""

from datetime import UTC, datetime

import pytest

from dwp.plan import limits
from dwp.plan.limits import Meters
from dwp.record.format.contract import Limit
from dwp.record.tally import is_dwpds
from tests.plan.states import RETRIED, gate, limit, said, start, state_of

NONE = Meters()
SPEND = Meters({"meter_spend"})
EPOCH = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
USD = limit(100, "USD", reserve=10)
DWPD = {"actor": {"identity": "dwpd:box"}}
EXHAUSTED, RECOVERED = said("LIMIT: exhausted budget: dry"), said("LIMIT: recovered budget")
RELEASED, COMMITTED = said("RESERVATION: seq-1: released"), said("RESERVATION: seq-1: committed: used")


def under(declared, *events):
    return state_of(*events, resource_envelope={"limits": [declared]})


def row_of(declared, *events, meters=SPEND):
    return limits.report(under(declared, *events), meters)[0]


def sample(value, trust="observed"):
    return {"type": "resource_sample", "limit_id": "budget", "value": value, "trust": trust}


def impact(amount, unit="USD"):
    return {"declared": amount, "unit": unit}


def reserved(amount, unit="USD", **more):
    return RETRIED | {"kind": "split", "resource_impact": impact(amount, unit), **more}


def selected(name):
    return {"type": "selection", "task": f"T-{name}"}


def delegated(name, state="launched"):
    return {"type": "delegation", "task": f"T-{name}", "delegation_id": name, "state": state}


def at(time):
    return said("tick") | {"ts": f"2026-01-01T{time}"}


@pytest.mark.parametrize(
    ("expected", "units"),
    [
        ("money", ["USD", "$", "token cost"]),
        ("tokens", ["tokens", "Output Tokens"]),
        ("time", ["hours", "h", "minutes", "wall_clock", "runtime", "elapsed days"]),
        ("retries", ["retries", "gate attempts", "retry times"]),
        ("dispatches", ["dispatches", "http calls", "invocation(s)"]),
        (None, ["widget(s)", "cpu seconds", "requests per day", "hosts"]),
    ],
)
def test_the_unit_chooses_the_counter(expected, units):
    assert {limits.family(Limit.model_validate(limit(1, unit))) for unit in units} == {expected}


@pytest.mark.parametrize(
    ("unit", "spent"),
    [("hours", 6), ("h", 6), ("wall clock", 6), ("minutes", 360), ("wall_seconds", 21_600), ("days", 0.25)],
)
def test_time_is_counted_in_the_limits_own_unit(unit, spent):
    assert row_of(limit(1, unit), at("00:00:00Z"), at("06:00:00Z")).spent == spent


@pytest.mark.parametrize(
    ("times", "now", "seconds"),
    [
        ([], EPOCH, 0),
        (["00:00:00Z"], None, 0),
        (["00:00:00Z", "00:00:10Z"], EPOCH + 25, 25),
        (["00:00:00Z", "00:00:10Z"], EPOCH - 25, 10),
        (["00:00:10Z", "00:00:00z"], None, 10),
        (["00:00:00Z", "02:00:01.5+02:00"], None, 1.5),
        (["00:00:00Z", "99:00:00Z"], None, 0),
    ],
)
def test_the_wall_clock_runs_to_now_or_else_to_the_last_event(times, now, seconds):
    assert row_of(limit(1, "seconds"), *map(at, times), meters=Meters(now=now)).spent == seconds


@pytest.mark.parametrize(
    ("unit", "events", "spent"),
    [
        ("dispatches", [selected("a"), delegated("a"), delegated("a", "failed")], 1),
        ("dispatches", [selected("a"), delegated("a"), delegated("a")], 2),
        ("dispatches", [selected("a"), selected("a"), delegated("a"), delegated("d")], 3),
        ("retries", [gate("a"), gate("a"), gate("a", 1)], 0),
        ("retries", [gate("a", 1), gate("d")], 0),
        ("retries", [gate("a", 1), gate("a", 1), gate("a"), gate("a")], 2),
    ],
)
def test_counts(unit, events, spent):
    assert row_of(limit(9, unit), *events).spent == spent


@pytest.mark.parametrize(
    ("declared", "events", "meters", "mode", "spent"),
    [
        (USD | {"enforcement": "advisory"}, [sample(200)], SPEND, "advisory (declared advisory)", 200),
        (limit(1, "widgets"), [], SPEND, "advisory (counter family unknown for unit 'widgets')", None),
        (limit(1, "tokens"), [], SPEND, "advisory (host cannot meter: no meter_tokens capability)", None),
        (USD, [sample(200)], NONE, "advisory (host cannot meter: no meter_spend capability)", 200),
        (USD, [sample(5, "asserted") | DWPD], NONE, "advisory (host cannot meter", None),
        (USD, [sample(5, "asserted")], SPEND, "enforced-pending-only", None),
        (USD, [sample(5), sample(7), sample(1, "imported")], SPEND, "enforced (observed meter sample)", 7),
        (USD, [sample(5) | DWPD], NONE, "enforced (observed meter sample)", 5),
        (USD, [sample(5)], Meters(live={"budget": 6}), "enforced (observed meter sample)", 6),
        (limit(1, "calls"), [], NONE, "enforced (journal-computed counter)", 0),
    ],
)
def test_a_limit_is_enforced_only_with_a_meter(declared, events, meters, mode, spent):
    row = row_of(declared, *events, meters=meters)
    assert row.mode.startswith(mode)
    assert (row.enforced, row.spent) == (mode.startswith("enforced"), spent)
    assert row.as_json()["spent"] == (spent if row.enforced else None)
    assert (row.over_ceiling, row.run_out) == (False, False)


def test_dwpds_samples_are_told_from_those_of_other_meters():
    state = under(USD, sample(3), sample(8) | DWPD, sample(9, "asserted"))
    assert (limits.observed(state, "budget"), limits.spent_elsewhere(state, "budget")) == (8, 3)
    assert (limits.observed(state, "other"), limits.spent_elsewhere(state, "other")) == (None, 0)
    assert [is_dwpds(each) for each in state.events] == [False, True, False]


@pytest.mark.parametrize(
    ("events", "pending"),
    [
        ([reserved(5), reserved(2), sample(1)], 7),
        ([reserved(5, decision="refused"), reserved(5, "usd")], 0),
        ([reserved(5), reserved(2), RELEASED], 2),
        ([reserved(5), sample(1), COMMITTED, sample(6, "asserted")], 5),
        ([reserved(5), COMMITTED, sample(6)], 0),
        ([reserved(5), RELEASED, COMMITTED], 5),
        ([reserved(5), start("a"), gate("a")], 0),
        ([reserved(5), COMMITTED, start("a"), gate("a")], 5),
        ([reserved(5, affected_tasks=["T-a", "T-d"]), start("a"), gate("a")], 5),
        ([reserved(5, affected_tasks=[])], 5),
        ([reserved(5, affected_tasks=["T-removed"]), start("removed")], 0),
        (
            [
                reserved("5"),
                {"type": "adaptation", "kind": "retry", "decision": "authorized", "affected_tasks": []},
            ],
            0,
        ),
    ],
)
def test_pending(events, pending):
    assert row_of(USD, *events).pending == pending


def test_a_committed_reservation_is_not_added_to_a_count_that_has_it_already():
    assert row_of(limit(9, "hours"), reserved(2, "hours")).pending == 2
    assert row_of(limit(9, "hours"), reserved(2, "hours"), COMMITTED).pending == 0


@pytest.mark.parametrize(
    ("declared", "events", "asked", "rule"),
    [
        (USD, [sample(85)], {"impact": impact(5)}, None),
        (USD, [sample(85)], {"impact": impact(6)}, "envelope-exceeded"),
        (USD, [sample(85)], {"impact": impact(6, "tokens")}, None),
        (USD, [], {"impact": impact(91)}, "envelope-exceeded"),
        (USD, [reserved(6), sample(85)], {}, "envelope-exceeded"),
        (USD, [reserved(6), sample(85), RELEASED], {}, None),
        (limit(0.3, "USD"), [sample(0.1)], {"impact": impact(0.2)}, None),
        (limit(10, "USD"), [sample(10)], {}, None),
        (limit(10, "USD"), [sample(10)], {"launch": True}, "envelope-exceeded"),
        (USD, [EXHAUSTED], {}, "limit-held"),
        (USD, [EXHAUSTED, RECOVERED], {}, None),
        (USD, [EXHAUSTED, RECOVERED, EXHAUSTED], {}, "limit-held"),
        (USD, [sample(100), EXHAUSTED, RECOVERED], {}, "envelope-exceeded"),
        (USD | {"enforcement": "advisory"}, [sample(200), EXHAUSTED], {"launch": True}, None),
        (limit(1, "widgets"), [EXHAUSTED], {}, "limit-held"),
        (limit(3, "dispatches"), [selected("a")] * 2, {"launch": True}, None),
        (limit(3, "dispatches"), [selected("a")] * 3, {"launch": True}, "envelope-exceeded"),
        (limit(3, "dispatches"), [selected("a")] * 3, {"retry": True}, None),
        (limit(1, "retries"), [gate("a", 1)], {"retry": True}, None),
        (limit(1, "retries"), [gate("a", 1), RETRIED], {"launch": True}, None),
        (limit(1, "retries"), [gate("a", 1), RETRIED, gate("d")], {"retry": True}, "envelope-exceeded"),
        (limit(2, "retries"), [gate("a", 1), RETRIED, gate("a", 1)], {"retry": True}, None),
        (limit(1, "retries"), [gate("a", 1), RETRIED, gate("a", 1)], {"retry": True}, "envelope-exceeded"),
    ],
)
def test_admission(declared, events, asked, rule):
    refusal = limits.admission(under(declared, *events), SPEND, **asked)
    assert (refusal and refusal.rule) == rule


def test_only_what_a_run_consumes_runs_out():
    assert row_of(USD, sample(100)).run_out
    assert not row_of(USD, sample(95)).run_out
    assert not row_of(limit(1, "dispatches"), selected("a"), selected("a")).run_out


def test_holds_come_most_recent_first_and_only_for_declared_limits():
    later = [said("LIMIT: exhausted second: two\nlines"), said("LIMIT: exhausted undeclared")]
    state = state_of(EXHAUSTED, *later, resource_envelope={"limits": [USD, USD | {"id": "second"}]})
    assert limits.holds(state) == [("second", "two\nlines", 2), ("budget", "dry", 1)]
