import json
from dataclasses import replace
from datetime import datetime

import pytest

from dwp_transports.headless.verdict import Verdict, classify
from dwp_transports.runner.agents import launcher
from dwp_transports.runner.agents.registry import CLIS
from dwp_transports.runs import Outcome, Usage
from tests.support import fake_ak
from tests.support.agents.record import CASES, command_line, late_on
from tests.support.agents.recordings import Recording, recorded_names

DONE = ("completed", "", "")
TRANSCRIPTS = {
    "claude-success": DONE,
    "claude-ask-denied": DONE,
    "claude-usage-limit": ("cancelled", "usage_limit", "resets 11:59pm"),
    "claude-usage-limit-weekly": ("cancelled", "usage_limit", "weekly limit"),
    "claude-429": ("cancelled", "usage_limit", "429"),
    "claude-401": ("cancelled", "login", "401"),
    "claude-not-logged-in": ("cancelled", "login", "Not logged in"),
    "claude-root-refused": ("failed", "agent", "status 1"),
    "claude-over-budget": ("failed", "agent", "limit on money"),  # Only its keeper knows whose limit it is.
    "claude-sigterm": ("failed", "agent", "status 143"),
    "codex-success": DONE,
    "codex-reconnect-then-success": DONE,
    "codex-read-only": DONE,
    "codex-workspace-write": DONE,
    "codex-usage-limit": ("cancelled", "usage_limit", "try again at 11:59 PM"),
    "codex-usage-limit-weekly": ("cancelled", "usage_limit", "11:59 PM"),
    "codex-quota": ("cancelled", "usage_limit", "Quota exceeded"),
    "codex-429": ("cancelled", "usage_limit", "429"),
    "codex-429-retry-after": ("cancelled", "usage_limit", "429"),
    "codex-401": ("cancelled", "login", "401"),
    "codex-sigterm": ("failed", "agent", "status 1"),
    "opencode-success": DONE,
    "opencode-denied": DONE,
    "opencode-429": ("cancelled", "usage_limit", "scripted error"),
    "opencode-401": ("cancelled", "login", "invalid key"),
    "opencode-sigterm": ("failed", "agent", "signal 15"),
}


def exited(status, *events, **envelope):
    envelope = {"interface": 1, "exit": status, "cli_exit": status, "result_text": "", **envelope}
    return Outcome(ending="exited", exit_code=status, envelope=json.dumps(envelope), final_events=events)


def turn_failed(message):
    return {"type": "turn.failed", "error": {"message": message}}


def but(outcome, **changes):
    return outcome.model_copy(update=changes)


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_a_real_transcript_gets_the_same_verdict_through_either_launcher(name):
    case = Recording.load(name)
    kind, verdicts = case.argv[0], set()
    printed = map(json.loads, case.stdout.splitlines())
    events = [event for event in printed if event["type"] in CLIS[kind].closing_types]
    for answer, errored, *_ in (
        launcher.read_answer(CLIS[kind], case.stdout),
        fake_ak.summarise(kind, case.stdout),
    ):
        outcome = exited(int(errored or case.exit != 0), *events, cli_exit=case.exit, result_text=answer)
        verdicts.add(classify(but(outcome, ended_at=case.ended_at, utc_offset_s=0), read_only=False))
    if name in ("claude-sigterm", "claude-over-budget"):  # With no answer, `ak` gives all that was printed.
        verdicts = {replace(each, answer="") for each in verdicts}
    [verdict] = verdicts
    state, cause, detail = TRANSCRIPTS[name]
    assert (verdict.state, verdict.cause) == (state, cause)
    assert detail in verdict.detail
    if name.endswith("success"):
        assert verdict.answer == "Done: added hello.txt"
    if "usage-limit" in name:
        assert verdict.resets_at == late_on(3 if name.endswith("weekly") else 0, after=case.ended_at)


def test_each_case_has_a_verdict_and_was_recorded_with_the_adapters_command_line():
    assert CASES.keys() == TRANSCRIPTS.keys() == recorded_names()
    assert {name: Recording.load(name).argv for name in CASES} == {name: command_line(name) for name in CASES}


@pytest.mark.parametrize(
    ("outcome", "state", "cause", "detail"),
    [
        (but(exited(0), ending="stopped", detail="over budget"), "cancelled", "stopped", "over budget"),
        (Outcome(ending="lost"), "cancelled", "keeper", "unknown"),
        (Outcome(ending="unprepared", detail="no such commit"), "cancelled", "unprepared", "no such commit"),
        (Outcome(ending="never_started"), "cancelled", "never_started", "never started"),
        (but(exited(5), ending="deadline"), "failed", "timeout", "timeout"),
        (exited(4), "failed", "timeout", "timeout"),
        (but(exited(0), capture_error="disk full"), "failed", "capture", "disk full"),
        (exited(2, error="unknown kind x"), "cancelled", "launcher", "unknown kind x"),
        (exited(3, error="x failed to start: Argument list too long"), "cancelled", "launcher", "131,071"),
        (exited(5), "cancelled", "launcher", "signal"),
        (exited(70), "cancelled", "launcher", "status 70"),
        (exited(0, interface=2), "cancelled", "launcher", "interface 1"),
        (Outcome(ending="exited", exit_code=-9), "cancelled", "launcher", "signal 9"),
        (Outcome(ending="exited"), "cancelled", "launcher", "no exit status"),
        (Outcome(ending="exited", exit_code=127, detail="no ak"), "cancelled", "launcher", "no ak"),
        (but(exited(0), envelope='{"interface": 1, "res'), "cancelled", "launcher", "no envelope"),
        (but(exited(0), envelope="[" * 100_000), "cancelled", "launcher", "no envelope"),
        (but(exited(0), envelope=f"hello\n{exited(0).envelope}\n"), "completed", "", ""),
        (exited(1, {"type": "turn.completed"}), "failed", "agent", "status 1"),
        (exited(1, turn_failed("Missing environment variable: `A_KEY`.")), "cancelled", "login", "A_KEY"),
        (exited(1, turn_failed("gave up"), cli_exit=0), "failed", "agent", "gave up"),
        (exited(1, turn_failed("unexpected status 400: Quota exceeded, 429")), "failed", "agent", "400"),
        (exited(1, {"type": "error", "message": "Quota exceeded."}), "failed", "agent", "status 1"),
        (exited(1, {"type": "turn.failed", "error": [429]}), "failed", "agent", "status 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_ending_has_a_cause(outcome, state, cause, detail):
    verdict = classify(outcome, read_only=False)
    assert (verdict.state, verdict.cause) == (state, cause)
    assert detail in verdict.detail


@pytest.mark.parametrize(
    "answer", ["You've hit your usage limit", "Not logged in", json.dumps(turn_failed("Quota exceeded"))]
)
def test_words_in_the_answer_decide_nothing(answer):
    result = {"type": "result", "is_error": False, "result": answer}
    assert classify(exited(0, result, result_text=answer), read_only=False) == Verdict(
        "completed", "", "", answer
    )
    assert classify(exited(1, result, result_text=answer), read_only=False).cause == "agent"


def test_only_a_read_only_delegate_fails_for_writing():
    wrote = but(exited(0), changed=True)
    assert classify(wrote, read_only=True).cause == "wrote"
    assert classify(wrote, read_only=False).state == classify(exited(0), read_only=True).state == "completed"


def test_what_an_agent_reports_becomes_one_short_printable_line():
    outcome = exited(1, turn_failed("one\ntwo\x1b[2J" + "x" * 9000), result_text="lone \ud800")
    verdict = classify(outcome, read_only=False)
    assert verdict.detail.startswith("one two [2J")
    assert len(verdict.detail) < 500
    assert verdict.answer == "lone ?"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def claude_limit(words):
    return {"type": "result", "is_error": True, "api_error_status": 429, "result": f"Your limit · {words}"}


def codex_limit(words):
    return turn_failed(f"You\u2019ve hit your usage limit. Upgrade or try again at {words}.")


def opencode_limit(headers):
    return {"type": "error", "error": {"data": {"statusCode": 429, "responseHeaders": headers}}}


@pytest.mark.parametrize(
    ("event", "reset"),
    [
        (claude_limit("resets 7:18pm (UTC)"), "2026-12-25T19:18Z"),
        (claude_limit("resets 4:20am (Asia/Tokyo)"), "2026-12-26T04:20+09:00"),
        (claude_limit("resets 12am (UTC)"), "2026-12-26T00:00Z"),
        (claude_limit("resets Jan 1, 12:05pm (UTC)"), "2027-01-01T12:05Z"),
        (claude_limit("resets 1pm (No/Where)"), "2026-12-25T13:00-05:00"),
        (claude_limit("resets 5:18pm (UTC)"), "2026-12-25T17:18:30Z"),
        (claude_limit("resets Dec 20, 1pm (UTC)"), None),
        (claude_limit("resets Feb 31, 1pm (UTC)"), None),
        (codex_limit("7:18 PM"), "2026-12-25T19:18-05:00"),
        (codex_limit("12:01 AM"), "2026-12-26T00:01-05:00"),
        (codex_limit("Dec 28th, 2026 7:18 PM"), "2026-12-28T19:18-05:00"),
        (codex_limit("Dec 28th, 9999 7:18 PM"), None),
        (codex_limit("25:61 PM"), None),
        (opencode_limit({"Retry-After": "3600"}), "2026-12-25T18:18:30Z"),
        (opencode_limit({"retry-after": "Sat, 26 Dec 2026 01:00:00 GMT"}), "2026-12-26T01:00Z"),
        (opencode_limit({"retry-after": "2", "retry-after-ms": "30000"}), "2026-12-25T17:19Z"),
        (opencode_limit({"retry-after": "nan", "retry-after-ms": "1e99"}), None),
    ],
)
@pytest.mark.parametrize("status", [0, 1])
def test_a_limit_is_no_success_whatever_the_exit_status_and_names_its_reset(event, reset, status):
    outcome = but(exited(status, event), ended_at=at("2026-12-25T17:18:30Z"), utc_offset_s=-5 * 3600)
    verdict = classify(outcome, read_only=False)
    assert (verdict.state, verdict.cause) == ("cancelled", "usage_limit")
    assert verdict.resets_at == (reset and at(reset))


def test_codex_asleep_on_a_429_at_its_deadline_met_a_limit():
    def cause(status, reason, *later):
        retry = {"type": "error", "message": f"Reconnecting... 1/5 ({reason})"}
        return classify(exited(status, retry, *later), read_only=False).cause

    limit = "exceeded retry limit, last status: 429 Too Many Requests"
    assert cause(4, limit) == "usage_limit"
    assert cause(4, "stream disconnected") == cause(4, limit, {"type": "turn.completed"}) == "timeout"
    assert cause(0, limit, {"type": "turn.completed"}) == ""


def test_a_crash_is_a_quick_failure_that_did_nothing():
    crashed = but(exited(1), started_at=100, ended_at=104)
    for outcome in crashed, but(exited(1, duration_s=0.1), started_at=100, ended_at=400):
        assert classify(outcome, read_only=False) == Verdict(
            "failed", "crash", "the agent exited with status 1", ""
        )
    for change in {"ended_at": 106}, {"changed": True}, {"usage": Usage(tokens=1)}:
        assert classify(but(crashed, **change), read_only=False).cause == "agent"
    assert classify(but(crashed, final_events=[codex_limit("1 PM")]), read_only=False).cause == "usage_limit"
