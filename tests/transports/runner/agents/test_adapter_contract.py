"""What every agent adapter promises. A new adapter needs a row in `CASES`."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp_transports.runner.agents.adapter import Turn
from dwp_transports.runner.agents.launcher import read_answer
from dwp_transports.runner.agents.registry import CLIS, launchable, meters_of, read_result
from dwp_transports.runner.agents.sessions import SessionSearch, any_string_of
from dwp_transports.runner.agents.usage import Count
from dwp_transports.runner.run.command_line import program_argv
from tests.support.hosts import AWKWARD

NOON = 1_800_014_400  # In UTC.


class Case(NamedTuple):
    success: list
    """The events of a run that answers "done" and uses 30 tokens."""
    login: dict
    limit: dict
    """Its limit is over an hour after `NOON`."""


def claude_error(status, message):
    return {"type": "result", "is_error": True, "api_error_status": status, "result": message}


def opencode_error(status, **data):
    return {"type": "error", "error": {"data": {"statusCode": status, "message": "no", **data}}}


USED = {"input_tokens": 20, "output_tokens": 10}
CASES = {
    "codex": Case(
        [
            {"type": "thread.started", "thread_id": "t"},
            {"type": "item.completed", "item": {"type": "agent_message", "text": "done"}},
            {"type": "turn.completed", "usage": USED},
        ],
        {"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}},
        {"type": "turn.failed", "error": {"message": "You've hit your usage limit, try again at 1:00 PM."}},
    ),
    "claude": Case(
        [{"type": "result", "subtype": "success", "result": "done", "usage": USED, "total_cost_usd": 0.5}],
        claude_error(401, "no"),
        claude_error(429, "resets 1pm"),
    ),
    "opencode": Case(
        [
            {"type": "step_start", "sessionID": "s"},
            {"type": "text", "part": {"text": "done"}},
            {"type": "step_finish", "part": {"id": "p", "tokens": {"input": 20, "output": 10}, "cost": 0.5}},
        ],
        opencode_error(401),
        opencode_error(429, responseHeaders={"Retry-After": "3600"}),
    ),
    "acp": Case(
        [
            {"type": "acp.session", "session": "s"},
            {"type": "acp.message", "text": "done"},
            {"type": "acp.result", "stop": "end_turn", "usage": {"inputTokens": 20, "outputTokens": 10}},
        ],
        {"type": "acp.result", "error": "Authentication required", "code": -32000},
        {"type": "acp.result", "error": "Internal error: usage limit reached, resets 1pm", "code": -32603},
    ),
}
REPLACED = {f"replaced {kind}": launchable({kind: ["wrapper", "{prompt}"]})[kind] for kind in CLIS}
PLAIN = launchable({"argument": ["sh", "-c", "{prompt}"], "stdin": ["cat"], "acp": ["{acp}", "agent"]})
ADAPTERS = {**PLAIN, **REPLACED}

every_adapter = pytest.mark.parametrize("adapter", ADAPTERS.values(), ids=ADAPTERS)
WITH_EVENTS = {**CLIS, **REPLACED, "acp": PLAIN["acp"]}
every_cli = pytest.mark.parametrize("adapter", WITH_EVENTS.values(), ids=WITH_EVENTS)


def lines_of(events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


def damaged(value):
    """`value`, with any of its parts swapped for JSON of another shape."""
    junk = st.sampled_from([None, True, -1, 1e300, "", "\ud800", [], [{}], {}])
    if isinstance(value, dict):
        return st.fixed_dictionaries({key: damaged(part) | junk for key, part in value.items()})
    return st.just(value)


@every_adapter
def test_the_prompt_is_given_once_and_unchanged(adapter):
    argv = adapter.headless_argv(Turn(AWKWARD))
    assert adapter.program in argv
    assert argv.count(AWKWARD) + adapter.prompt_on_stdin == 1


@every_adapter
@pytest.mark.parametrize("key", ["model", "effort", "resume"])
def test_a_choice_is_passed_on_or_refused_and_never_dropped(adapter, key):
    try:
        assert "chosen" in " ".join(adapter.headless_argv(Turn("p", **{key: "chosen"})))
    except ValueError as refusal:
        assert adapter not in CLIS.values() and adapter.name in str(refusal)


@every_adapter
def test_an_interactive_command_takes_no_prompt_or_says_why_there_is_none(adapter):
    if adapter in CLIS.values() or adapter.name == "stdin":
        assert adapter.interactive_argv(ask=False, trust=Path("/a.b"))[0] == adapter.program
    else:
        with pytest.raises(ValueError, match="reads its terminal"):
            adapter.interactive_argv(ask=False, trust=None)


@pytest.mark.parametrize("adapter", CLIS.values(), ids=CLIS)
def test_asking_drops_the_flag_that_turns_permission_checks_off(adapter):
    headless = {*adapter.headless_argv(Turn("p"))} - {*adapter.headless_argv(Turn("p", ask=True))}
    auto, ask = ({*adapter.interactive_argv(ask=ask, trust=None)} for ask in (False, True))
    assert headless == auto - ask and len(headless) == 1


@every_cli
def test_a_success_gives_its_answer_and_the_usage_that_its_meters_promise(adapter):
    events, count = CASES[adapter.name].success, Count()
    assert read_answer(adapter, lines_of(events)) == ("done", False)
    assert [step[:2] for event in events for step in adapter.steps(event)] == [("message", "done")]
    for event in events * 2:
        if any_string_of(*adapter.usage_marks).search(json.dumps(event).encode()):
            adapter.count_usage(event, count)
    assert "meter_tokens" in adapter.meters or adapter.name == "acp"  # There, usage is optional.
    assert count.usage == {"tokens": 30, **({"cost_usd": 0.5} if "meter_spend" in adapter.meters else {})}


@every_cli
@pytest.mark.parametrize(("ending", "cause"), [("login", "login"), ("limit", "usage_limit")])
def test_the_launcher_and_the_controller_read_a_failure_alike(adapter, ending, cause):
    event = getattr(CASES[adapter.name], ending)
    result = adapter.result(event)
    assert (result.failed, result.cause) == (True, cause) and event["type"] in adapter.closing_types
    assert read_answer(adapter, lines_of([event]))[1]
    reader, reading = read_result(event)
    assert (reader.name, reading) == (adapter.name, result)


@every_cli
def test_a_limit_says_when_it_is_over(adapter):
    assert adapter.reset_time(CASES[adapter.name].limit, after=NOON, utc_offset_s=0) == NOON + 3600
    assert adapter.reset_time(CASES[adapter.name].login, after=NOON, utc_offset_s=0) is None


@every_adapter
def test_the_events_of_another_cli_give_no_answer_and_no_usage(adapter):
    count = Count()
    for kind in CASES.keys() - {adapter.name}:
        stdout = lines_of(CASES[kind].success)
        assert read_answer(adapter, stdout) == (stdout.strip(), False)
        for event in CASES[kind].success:
            adapter.count_usage(event, count)
    assert (count.usage, count.thread) == ({}, None)


@every_adapter
@given(st.one_of([damaged(e) for case in CASES.values() for e in (*case.success, case.login, case.limit)]))
def test_a_damaged_event_is_read_without_error_and_invents_no_usage(adapter, event):
    count = Count()
    adapter.count_usage(event, count)
    assert 0 <= count.usage.get("tokens", 0) <= 30 and 0 <= count.usage.get("cost_usd", 0) <= 0.5
    assert isinstance(adapter.answer(event, None), str | None)
    assert not any("\ud800" in step.text + step.detail for step in adapter.steps(event))
    assert adapter.reset_time(event, after=NOON, utc_offset_s=0) in (None, NOON + 3600)
    if result := adapter.result(event):
        assert event["type"] in adapter.closing_types and "\ud800" not in result.message


@every_adapter
@pytest.mark.parametrize("profile", ["@default", "@work"])
def test_without_session_files_usage_stays_unknown_and_nothing_is_written(adapter, profile, tmp_path):
    count = Count("thread")
    search = SessionSearch(str(tmp_path), time.time(), False, {"HOME": str(tmp_path)}, profile)
    adapter.session_files(search, count).read()
    assert count.usage == {}
    assert not any(tmp_path.iterdir())


def test_cost_is_metered_only_with_the_makers_own_provider():
    kinds = "claude", "claude-glm", "claude-other"
    assert [meters_of(kind) for kind in kinds] == [{"meter_tokens", "meter_spend"}, {"meter_tokens"}, set()]


def test_the_adapters_add_no_slow_import_to_the_launcher():
    argv = [sys.executable, "-X", "importtime", *program_argv("launcher", "--version")[1:]]
    report = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "dwp_runner.agents.codex" in loaded
    assert not loaded & {"dataclasses", "datetime", "email", "hashlib", "sqlite3", "tempfile", "zoneinfo"}
