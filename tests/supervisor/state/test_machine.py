"""What follows each way in which an attempt can go, read from a journal as it is stored."""

from typing import get_args

import pytest

from dwp.plan.limits import Meters
from dwp.record.format.contract import parse_contract
from dwp.record.state import PlanState
from dwp.record.tally import epoch
from dwp.record.vocabulary import Cause, RejectionKind
from dwp.supervisor.settings import Settings
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.machine import RULES, AttemptState, state_of
from dwp.supervisor.state.task_status import TaskStatuses
from dwp_transports.headless import verdict
from tests.support import contracts
from tests.support.project import task

US = "dwpd:ours"
TIME = "2026-01-01T00:00:00Z"

RETRY, GO_ON, LAND = ("ready", "retry"), ("ready", "launch"), ("landing", "land")
ASKS = ("needs_parent", None)
PAUSES = ("needs_parent", "pause")

# The run's end and its marks; then the attempt's state, and its task's state and next step.
CASES = [
    (None, [], "RUNNING", ("running", None)),
    (None, ["cancelled"], "RUNNING", ("running", None)),
    ("completed", [], "CHECKING", LAND),
    ("completed", ["used"], "CHECKING", LAND),
    ("completed", ["awaiting"], "AWAITING_SIGNOFF", LAND),
    ("completed", ["blocked"], "BLOCKED", ("needs_parent", "land")),
    ("completed", ["held/tree a try 1 until 9999999999.0"], "HELD", PAUSES),
    ("completed", ["held/tree a try 1 until 1.0"], "HELD", LAND),
    ("completed", ["held", "recheck"], "CHECKING", LAND),
    ("completed", ["blocked", "rejected"], "REJECTED", RETRY),
    ("completed", ["rejected"], "REJECTED", RETRY),
    *(
        (
            "completed",
            [f"rejected/kind: {kind}"],
            "REJECTED",
            {"conflict": GO_ON, "feedback": GO_ON, "unmerged": ASKS}.get(kind, RETRY),
        )
        for kind in RejectionKind
    ),
    ("completed", ["rejected", "released"], "RELEASED", GO_ON),
    (None, ["said"], "RUNNING", ("running", None)),
    ("completed", ["rejected", "said"], "SENT_BACK", GO_ON),
    ("completed", ["landed"], "LANDED", ASKS),
    ("completed", ["landed", "released"], "RELEASED", GO_ON),
    ("completed", ["unchanged"], "UNCHANGED", ASKS),
    ("completed", ["unchanged", "approved"], "CHECKING", LAND),
    ("failed/agent: x", ["approved"], "FAILED", ASKS),
    ("completed", ["rejected", "recheck"], "CHECKING", LAND),
    ("completed", ["landed", "recheck"], "CHECKING", LAND),
    ("failed/agent: x", ["recheck"], "CHECKING", LAND),
    ("failed/agent: x", ["recheck", "rejected"], "REJECTED", RETRY),
    ("completed", ["fetched", "recheck"], "FAILED", ASKS),
    ("completed", ["superseded"], "SUPERSEDED", ASKS),
    ("completed", ["cancelled"], "CANCELLED", ASKS),
    ("completed", ["fetched"], "FAILED", ASKS),
    ("failed/who knows", [], "FAILED", ASKS),
    *((f"failed/{cause}: x", [], "FAILED", ASKS) for cause in ("agent", "timeout", "wrote", "capture")),
    ("failed/crash: x", [], "FAILED", PAUSES),
    ("cancelled/who knows", [], "INTERRUPTED", PAUSES),
    *(
        (f"cancelled/{cause}: x", [], "INTERRUPTED", follows)
        for follows, causes in {
            PAUSES: "launcher unprepared amended closed",
            GO_ON: "keeper never_started abandoned herdr worker usage_limit login limit message handover",
            ASKS: "operator pane",
        }.items()
        for cause in causes.split()
    ),
]


def journal_of(end, marks):
    contract = parse_contract(contracts.contract("PLAN_001_the_work", [task("a")]), source="the test")
    run = {"type": "delegation", "task": "T-a", "delegation_id": "a-1", "target": "local"}
    events = [
        {"type": "approval", "contract_id": contract.id},
        {"type": "task_start", "task": "T-a"},
        run | {"state": "launched"},
    ]
    if end:
        ended, _, note = end.partition("/")
        events.append(run | {"state": ended, "note": note})
    for word, _, note in (mark.partition("/") for mark in marks):
        events.append({"type": "observation", "statement": f"DELEGATION: a-1: {word}: why", "note": note})
    common = {"ts": TIME, "actor": {"kind": "helper", "identity": US}}
    return PlanState(contract, (event | common | {"seq": seq} for seq, event in enumerate(events, 1)))


@pytest.mark.parametrize(("end", "marks", "attempt", "follows"), CASES)
def test_what_follows_an_attempt(tmp_path, end, marks, attempt, follows):
    state = journal_of(end, marks)
    status = TaskStatuses(state, StatusInputs(tmp_path, "main", Settings(), US, Meters(), epoch(TIME)))["T-a"]

    assert state_of(state.runs["a-1"]).name == attempt
    assert (status.state, "pause" if status.until else status.step) == follows
    assert bool(status.next) == (status.state == "needs_parent")


def test_the_table_has_a_row_for_every_outcome_and_the_cases_try_each_cause():
    outcomes = [*AttemptState, *Cause, *RejectionKind]
    outcomes.remove(AttemptState.REJECTED)
    assert len(RULES) == len(outcomes)
    assert set(RULES) == set(outcomes)
    assert {journal_of(end, marks).runs["a-1"].cause for end, marks, *_ in CASES} == {*Cause, None}
    assert set(get_args(verdict.Cause)) - {"", "stopped"} <= set(Cause)
