"""The statements are stored, so each is pinned here as the release wrote it."""

import pytest

from dwp.record.statements import (
    Consent,
    InvariantResult,
    LimitChange,
    Marking,
    ParentEnd,
    ParentLaunch,
    Review,
    Settlement,
    read_statement,
)


def observed(statement, kind="helper", identity="dwpd:1"):
    return {"type": "observation", "statement": statement, "actor": {"kind": kind, "identity": identity}}


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        ("INV-a: pass", InvariantResult("INV-a", True)),
        ("INV-a: fail", InvariantResult("INV-a", False)),
        (
            "INV-a: fail: its command exited 1",
            InvariantResult("INV-a", False, "its command exited 1"),
        ),
        ("DELEGATION: a-1: rejected: x: y", Marking("DELEGATION", "a-1", "rejected", "x: y")),
        ("PARENT: a-1: landed: abc", Marking("PARENT", "a-1", "landed", "abc")),
        ("TASK: T-a: committed", Marking("TASK", "T-a", "committed")),
        ('PARENT: a-1: launched: {"task":"T-a"}', ParentLaunch("a-1", {"task": "T-a"})),
        ("PARENT: a-1: failed: agent: no", ParentEnd("a-1", "failed", "agent: no")),
        ("CONSENT: drop the table", Consent("drop the table")),
        ("REVIEW: critical: a leak", Review("critical", "a leak")),
        ("LIMIT: exhausted tokens: 9 of 9", LimitChange("tokens", "exhausted", "9 of 9")),
        ("RESERVATION: seq-4: released", Settlement("seq-4", "released")),
    ],
)
def test_a_statement_is_written_and_read_as_it_is_stored(text, statement):
    assert str(statement) == text
    assert read_statement(observed(text, "human" if "CONSENT" in text else "helper")) == statement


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
    assert read_statement(observed(text, kind="agent")) is None
