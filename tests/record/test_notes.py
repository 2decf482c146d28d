"""The journal's strings are stored, so each is pinned here as the release wrote it."""

import pytest

from dwp.record import notes
from dwp.record.vocabulary import Cause


def observed(statement, kind="helper", identity="dwpd:1"):
    return {"type": "observation", "statement": statement, "actor": {"kind": kind, "identity": identity}}


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        ("INV-a: pass", notes.InvariantResult("INV-a", True)),
        ("INV-a: fail", notes.InvariantResult("INV-a", False)),
        ("INV-a: fail: its command exited 1", notes.InvariantResult("INV-a", False, "its command exited 1")),
        ("DELEGATION: a-1: rejected: x: y", notes.Marking("DELEGATION", "a-1", "rejected", "x: y")),
        ("PARENT: a-1: landed: abc", notes.Marking("PARENT", "a-1", "landed", "abc")),
        ("TASK: T-a: committed", notes.Marking("TASK", "T-a", "committed")),
        ('PARENT: a-1: launched: {"task":"T-a"}', notes.ParentLaunch("a-1", {"task": "T-a"})),
        ("PARENT: a-1: failed: agent: no", notes.ParentEnd("a-1", "failed", "agent: no")),
        ("CONSENT: drop the table", notes.Consent("drop the table")),
        ("REVIEW: critical: a leak", notes.Review("critical", "a leak")),
        ("LIMIT: exhausted tokens: 9 of 9", notes.LimitChange("tokens", "exhausted", "9 of 9")),
        ("RESERVATION: seq-4: released", notes.Settlement("seq-4", "released")),
    ],
)
def test_a_statement_is_written_and_read_as_it_is_stored(text, statement):
    assert str(statement) == text
    assert notes.read_statement(observed(text, "human" if "CONSENT" in text else "helper")) == statement


@pytest.mark.parametrize(
    "text",
    [
        "INV-a: passed",
        "REVIEW: fine",
        "PARENT: a-1: launched: []",
        "PARENT: a-1: launched: {",
        'PARENT: a-1: launched: {"task":1}',
        "PARENT: a-1: launched: " + "[" * 100_000,
        "CONSENT: from an agent",
    ],
    ids=lambda text: text[:40],
)
def test_text_that_only_looks_like_a_statement_is_none(text):
    assert notes.read_statement(observed(text, kind="agent")) is None


def test_the_notes_of_a_run_and_its_evidence():
    assert notes.read_cause("usage_limit: try at 5: 00") is Cause.USAGE_LIMIT
    assert notes.read_cause("its host has lost its files") is None
    assert notes.read_host(notes.target("pool/w1", pane="p:2")) == "pool/w1"
    assert notes.read_gated_run({"note": "commit c tree t from a-1"}) == "a-1"
    assert notes.read_gated_run({"note": "candidate from a-1"}) == "a-1"
    carried = {"note": "tree abc judged by command ba7816bf8f01, carried forward from seq 3"}
    assert notes.read_stamp(carried) == notes.Stamp.of("abc", "abc")
    assert notes.read_stamp({"note": "tree surgery"}) is None
