import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp_transports.runner.herdr.messages import MARKER, MAX_BYTES, ask, classify, new_id, refusal
from tests.support.tools import sample

ID = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
ASKER = "local:w1:p2"
ASK = f"protocol=1 from={ASKER} reply=yes depth=0 id={ID}"
REPLY = f"protocol=1 reply-to={ID} from={ASKER} depth=1"


def asked(body):
    return ask(body, asker=ASKER, id=ID)


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("answer-local-ask", 13),
        ("answer-multiline-ask", 13),
        ("never-reply", 7),
        ("never-depth1-ask", 8),
        ("never-protocol-2", 5),
        ("never-midline-stamp", 4),
        ("none-mentions-name", 1),
        ("notice-local", 14),
    ],
)
def test_published_messages_get_their_published_verdicts(name, rule):
    message = classify(sample(f"herdr-peers/{name}.txt").read_text(), {})
    assert (message.decision, message.rule) == (name.split("-")[0], rule)


def test_an_ask_is_byte_for_byte_the_published_form():
    text = sample("herdr-peers/answer-multiline-ask.txt").read_text()
    message = classify(text, {})
    assert ask(message.body + "\n\n", asker=message.sender, id=re.search(r"id=(\w+)", text)[1]) + "\n" == text


@pytest.mark.parametrize(
    ("stamp", "rule"),
    [
        (" ".join(reversed(ASK.split())), 13),
        (ASK.replace("yes", "no"), 14),
        (ASK.replace("yes", "maybe"), 9),
        (ASK.replace("depth=0", "depth=2").replace("yes", "maybe"), 8),
        (ASK.replace("depth=0", "depth=00"), 6),
        (ASK.replace("protocol=1", "protocol=2") + " extra=1", 5),
        (ASK.replace("protocol=1", "protocol=2") + " stray", 6),
        (ASK.replace("protocol=1", ""), 6),
        (ASK + " depth=0", 6),
        (ASK + f" reply-to={ID}", 6),
        (REPLY.replace("depth=1", "depth=0"), 7),
        (REPLY.replace(f"from={ASKER}", ""), 7),
        (REPLY.replace("depth=1", "depth=\u0661"), 6),
        (REPLY.replace(ID, ID.lower()), 6),
        (REPLY.replace(ID, "8" + ID[1:]), 6),
        (REPLY.replace(ASKER, "w1:p2"), 6),
        (f"{REPLY}\n{MARKER} {REPLY}", 4),
        (REPLY + "\r", 2),
        (REPLY + "\n" + "é" * MAX_BYTES, 3),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_the_first_rule_that_matches_decides(stamp, rule):
    message = classify(f"text\n\n{MARKER} {stamp}\nA clause.", {})
    assert message.rule == rule
    assert message.reply_to == (ID if rule == 7 else None)


def test_a_reply_is_what_stands_above_its_stamp():
    message = classify(f"one\n\n\ttwo \u2028 日本語\n\n \t{MARKER} {REPLY}\nprotocol=9 below", {})
    assert (message.decision, message.sender) == ("never", ASKER)
    assert message.body == "one\n\n\ttwo \u2028 日本語"
    assert classify(f"one\n{MARKER}\t{REPLY}", {}).rule == 4


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (" \n", "blank"),
        ("a\r\nb", "U+000D"),
        ("\x1b[201~", "U+001B"),
        ("\ufeffa", "U+FEFF"),
        ("\udcff", "U+DCFF"),
        (f"see {MARKER} here", "marker"),
        ("the key is dummy-value", "MY_TOKEN"),
        ("AKIA" + "A" * 16, "AWS"),
    ],
    ids=ascii,
)
def test_a_refusal_says_why_for_a_body_and_for_its_ask(body, why):
    for text in (body, asked(body)):
        reason = refusal(text, {"MY_TOKEN": "dummy-value"})
        assert why in reason
        assert "dummy-value" not in reason


def test_an_ask_may_not_quote_a_message():
    assert "marker" in refusal(asked(asked("hi")), {})


def test_the_size_limit_counts_the_bytes_of_the_whole_message():
    body = "é" * ((MAX_BYTES - 230) // 2)
    assert refusal(asked(body), {}) is None
    assert "16,385 bytes" in refusal(asked(body + "x"), {})


@given(st.text(st.sampled_from("a -\n\té[]=\u2028"), min_size=1).filter(str.strip))
def test_an_ask_keeps_its_body_and_never_looks_like_an_option(body):
    text = asked(body)
    assert refusal(text, {}) is None
    assert classify(text, {}).body == (" " if body[0] == "-" else "") + body.rstrip("\n")


def test_ids_are_distinct_ulids_that_begin_with_the_time(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1_469_922_850_259_000_000)
    ids = {new_id() for _ in range(100)}
    assert len(ids) == 100
    assert {id[:10] for id in ids} == {ID[:10]}
    assert {classify(ask("hi", asker=ASKER, id=id), {}).decision for id in ids} == {"answer"}
