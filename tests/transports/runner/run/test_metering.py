"""Metering on a host: scripts that write the agents' formats, and the real Codex."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import anyio
import psutil
import pytest

from dwp_transports.headless.verdict import classify
from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.lineage import enclosing_run
from dwp_transports.runner.agents.registry import meters_of
from dwp_transports.runner.agents.sessions import GONE
from dwp_transports.runner.run.directory import RunDir
from dwp_transports.runner.run.limits import overrun, safe_for_s
from dwp_transports.runner.run.meter import Meter
from dwp_transports.runs import Allowance, Outcome, Usage
from tests.support import codex
from tests.support.agents.recordings import Recording
from tests.support.hosts import alive, eventually, finish, launch, own_keepers, pid_in, serving
from tests.support.scripted_model import WAIT_PAST_A_STOP, Answer, Error, Shell

pytestmark = pytest.mark.anyio

MAIN, CHILD, STRANGER = (f"0000000{n}-0000-0000-0000-000000000000" for n in range(3))
STARTED = {"type": "thread.started", "thread_id": MAIN}
CLAUDE_120 = {"input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10}
CLAUDE_120["output_tokens"] = 20


def step(name, cost=0.25):
    tokens = {"input": 50, "output": 15, "reasoning": 5, "cache": {"read": 40, "write": 10}}
    return {"type": "step_finish", "part": {"id": name, "tokens": tokens, "cost": cost}}


def message(name, **fields):
    return {"type": "assistant", "message": {"id": name, "usage": CLAUDE_120}, **fields}


def result(tokens, cost):
    return {"type": "result", "session_id": "s", "usage": {"input_tokens": tokens}, "total_cost_usd": cost}


def codex_usage(tokens):
    return {"input_tokens": tokens - 20, "cached_input_tokens": 40, "output_tokens": 20}


def token_count(tokens):
    info = {"total_token_usage": codex_usage(tokens)}
    return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def spawned_by(parent):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}
    return {"type": "session_meta", "payload": {"source": source}}


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def emit(*events):
    return f"printf %s {shlex.quote(lines(*events))}\n"


def append(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as stream:
        stream.write(text)


def rollout(codex_home, thread):
    return codex_home / time.strftime(f"sessions/%Y/%m/%d/rollout-%Y-%m-%dT00-00-00-{thread}.jsonl")


@pytest.fixture
def meter(tmp_path):
    def meter(kind, stream="", **request):
        defaults = {"profile": "@default", "worktree": "/w/é.1", "started_at": time.time(), "marker": "m"}
        defaults |= {"env": {}, "env_names": [], "launcher": {"ak": "ak", "commands": {}}}
        made = Meter(RunDir(tmp_path), {"kind": kind, **defaults, **request})
        for start in range(0, len(stream), 50):
            made.add(stream[start : start + 50].encode())
        return made

    return meter


async def heard(host, tokens, id="d1"):
    with anyio.fail_after(60):
        while (pulse := (await host.pulse({id: Allowance()}))[id]).usage.tokens != tokens:
            await anyio.sleep(0.02)
    return pulse


def test_a_price_is_relied_on_only_from_a_cli_that_talks_to_its_own_provider():
    assert meters_of("claude") == meters_of("opencode") == {"meter_tokens", "meter_spend"}
    assert meters_of("codex") == meters_of("codex-azure") == meters_of("claude-glm") == {"meter_tokens"}
    assert meters_of("pi") == meters_of("pi-glm") == meters_of("codex-like") == frozenset()


@pytest.mark.parametrize(
    ("kind", "events", "usage"),
    [
        ("sh", [step("a")] * 3 + [step("b")], {"tokens": 240, "cost_usd": 0.5}),
        ("claude", [message("a")] * 3 + [message("b"), result(240, 2)], {"tokens": 240, "cost_usd": 2}),
        ("claude-glm", [result(240, 2)], {"tokens": 240}),
        ("opencode", [step("a", cost=0)], {"tokens": 120}),
        ("codex", [STARTED, *[{"type": "turn.completed", "usage": codex_usage(120)}] * 2], {"tokens": 120}),
        ("sh", [{"type": "item.completed", "item": {"text": lines(step("a"))}}], {}),
        ("sh", [result(-1, -1), result(True, "1"), result(10**400, float("inf")), ["usage"]], {}),
        ("sh", [{"type": "step_finish", "part": []}, {"type": "assistant", "message": "usage"}], {}),
    ],
)
def test_what_is_printed_counts_once_and_what_is_not_stays_unknown(meter, kind, events, usage):
    assert meter(kind, lines(*events).rstrip()).close() == usage


@pytest.mark.parametrize(
    ("case", "tokens", "priced"),
    [
        ("claude-success", 240, True),
        ("claude-usage-limit", 120, True),
        ("codex-success", 240, False),
        ("codex-reconnect-then-success", 240, False),
        ("codex-sigterm", None, False),
        ("opencode-success", 240, True),
        ("opencode-429", 120, True),
    ],
)
def test_recorded_output_is_read(meter, case, tokens, priced):
    recording = Recording.load(case)
    usage = meter(recording.argv[0], recording.stdout).close()
    assert tokens in (None, recording.tokens_served)
    assert (usage.get("tokens"), usage.get("cost_usd", 0) > 0) == (tokens, priced)


@pytest.mark.parametrize("where", ["usual", "variable", "profile"])
def test_codex_is_followed_by_thread_with_its_sub_agents(meter, home, where):
    folder, request = {
        "usual": (".codex", {}),
        "variable": ("moved", {"env": {"CODEX_HOME": str(home / "moved")}}),
        "profile": (".local/share/agentkit/profiles/codex/work", {"profile": "@Work"}),
    }[where]
    counting = meter("codex-azure", lines(STARTED), **request)
    torn = lines(token_count(240))
    append(rollout(home / folder, MAIN), lines(token_count(120), token_count(120)) + torn[:90])
    append(rollout(home / folder, STRANGER), lines(spawned_by("another"), token_count(9000)))
    counting.look()
    assert counting.usage == {"tokens": 120}

    append(rollout(home / folder, MAIN), torn[90:])
    append(rollout(home / folder, CHILD), lines(spawned_by(MAIN), token_count(100)))
    counting.add(lines({"type": "turn.completed", "usage": codex_usage(240)}).encode())
    assert counting.close() == {"tokens": 340}


@pytest.mark.parametrize("worktree", ["/w/é.1", "/w/" + "long" * 60])
def test_claude_is_followed_by_worktree_with_its_sub_agents(meter, home, worktree):
    counting = meter("claude", worktree=worktree)  # It reads no file that is older than its run.
    name = re.sub(r"[^A-Za-z0-9]", "-", worktree)
    project = home / ".claude/projects" / (name if len(name) <= 200 else f"{name[:200]}-hash")
    append(project / "s.jsonl", lines(*[message("a", cwd=worktree)] * 3, message("b", cwd="/moved")))
    append(project / "s/subagents/agent-1.jsonl", lines(message("b"), message("c")))
    append(project / "neighbour.jsonl", lines(message("x", cwd=f"{worktree[:-2]}-1")))
    append(project / "earlier.jsonl", lines(message("y", cwd=worktree)))
    os.utime(project / "earlier.jsonl", (0, 0))
    counting.look()
    assert counting.usage == {"tokens": 360}

    append(project / "s.jsonl", lines({"type": "cost-state", "sessionId": "s", "totalCostUSD": 2}))
    counting.add(lines(result(240, 2)).encode())
    assert counting.close() == {"tokens": 360, "cost_usd": 2}


def test_the_sub_agents_of_opencode_are_read_from_its_database(meter, home):
    file = home / ".local/share/opencode/opencode.db"
    file.parent.mkdir(parents=True)
    counts = ", ".join(f"tokens_{n}" for n in ("input", "output", "reasoning", "cache_read", "cache_write"))
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(f"CREATE TABLE session (id, parent_id, cost, {counts})")
        family = [("main", None), ("child", "main"), ("grandchild", "child"), ("stranger", "another")]
        database.executemany("INSERT INTO session VALUES (?, ?, 0.25, 50, 15, 5, 40, 10)", family)
    stream = lines({"type": "step_start", "sessionID": "main"}, step("a"))
    assert meter("opencode", stream).close() == {"tokens": 360, "cost_usd": 0.75}


def test_codex_counts_only_what_a_run_adds_although_a_kill_made_it_forget_a_response(meter, home):
    def record(name, total):
        figures = {"usage": codex_usage(120), "thread_token_usage": codex_usage(total)}
        return {"type": "token_usage_record", "payload": {"thread_id": MAIN, "response_id": name, **figures}}

    file = home / f".codex/sessions/2020/01/01/rollout-2020-01-01T00-00-00-{MAIN}.jsonl"
    append(file, lines(record("a", 120), token_count(120), record("b", 240)))
    counting = meter("codex")
    assert counting.take_up(STRANGER) == counting.take_up("000000000000") == GONE
    assert counting.take_up(MAIN) is None
    assert (counting.close(), counting.conversation) == ({}, None)

    append(file, lines(record("c", 240), token_count(240)))
    after_the_keepers_death = meter("codex")
    assert after_the_keepers_death.close() == {"tokens": 120}
    assert after_the_keepers_death.conversation == MAIN
    counting.add(lines(STARTED, {"type": "turn.completed", "usage": codex_usage(240)}).encode())
    assert counting.close() == {"tokens": 120}


def test_a_session_of_claude_counts_for_the_run_that_continues_it_and_not_for_its_old_worktree(meter, home):
    file = home / ".claude/projects/-w-old/s.jsonl"
    cost = {"type": "cost-state", "sessionId": "s", "totalCostUSD": 2}
    append(file, lines(message("a", cwd="/w/old", timestamp="2020-01-01T00:00:00.000Z"), cost))
    assert meter("claude", worktree="/w/old").close() == {}

    counting = meter("claude")
    assert counting.take_up("s") is None
    append(file, lines(message("b")))
    counting.look()
    assert counting.usage == {"tokens": 120}
    counting.add(lines(result(120, 2.5)).encode())
    assert (counting.close(), counting.conversation) == ({"tokens": 120, "cost_usd": 0.5}, "s")


def test_opencode_continues_only_in_its_own_directory_and_counts_what_is_added(meter, home):
    file = home / ".local/share/opencode/opencode.db"
    file.parent.mkdir(parents=True)
    counts = ", ".join(f"tokens_{n}" for n in ("input", "output", "reasoning", "cache_read", "cache_write"))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(f"CREATE TABLE session (id, parent_id, directory, cost, {counts})")
        database.execute("INSERT INTO session VALUES ('main', NULL, '/w/old', 0.25, 50, 15, 5, 40, 10)")
        assert "only in the directory" in meter("opencode").take_up("main")
        counting = meter("opencode", worktree="/w/old")
        assert counting.take_up("main") is None
        database.execute("UPDATE session SET cost = 1, tokens_input = 80")
    assert counting.close() == {"tokens": 30, "cost_usd": 0.75}


@pytest.mark.parametrize("name", ["--last", "../x", "a*", "a b", "a\n", "", "x" * 201, 7, ["a"]])
def test_an_unsafe_id_from_a_host_is_dropped_and_the_outcome_is_kept(name):
    assert Outcome(ending="exited", conversation=name).conversation is None


@pytest.mark.parametrize(
    ("allowance", "share", "silent_s", "safe_s"),
    [
        ({}, {}, 99, float("inf")),
        ({"tokens": 100}, {}, 0, None),
        ({"seconds": 8, "cost_usd": 1}, {}, 0, 3),
        ({}, {"tokens": 100}, 4, 6),
        ({}, {"tokens": 100}, 10, None),
        ({}, {"seconds": 6}, 4, 6),
        ({}, {"seconds": 6}, 99, 1),
    ],
)
def test_an_allowance_always_holds_and_a_share_only_in_silence(allowance, share, silent_s, safe_s):
    facts = {"tokens": 100, "seconds": 5}, allowance, share
    assert (None if overrun(*facts, silent_s=silent_s) else safe_for_s(*facts, silent_s=silent_s)) == safe_s


async def test_a_run_ends_at_its_allowance_and_keeps_its_work_and_usage_past_a_capped_log(host, repo):
    script = f"echo half > work\nseq 5000\n{emit(step('a'))}seq 5000\n{emit(step('b'))}sleep 600"
    for id, allowance, named in [
        ("tokens", Allowance(tokens=240), "240 tokens"),
        ("money", Allowance(cost_usd=0.3), "0.3 USD"),
    ]:
        outcome = await finish(host, repo, script, id, allowance=allowance, log_cap=64)
        verdict = classify(outcome, read_only=False)
        assert (verdict.state, verdict.cause, outcome.changed) == ("cancelled", "limit", True)
        assert named in verdict.detail
        assert outcome.usage == Usage(tokens=240, cost_usd=0.5)

    outcome = await finish(host, repo, "sleep 600", "time", allowance=Allowance(seconds=0.2))
    assert (outcome.ending, outcome.usage) == ("allowance", Usage())
    await host.stop("unborn", "not needed")
    pulses = await host.pulse(dict.fromkeys(["money", "unborn", "unknown", "../bad"], Allowance()))
    assert {id: pulse.usage.tokens for id, pulse in pulses.items()} == {"money": 240, "unborn": None}


async def test_the_latest_share_holds_once_the_controller_is_silent(host, repo):
    for id in "raised", "lowered":
        await host.start(launch(repo, f"{emit(step('a'))}sleep 600", id, share=Allowance(tokens=100)))
        await heard(host, 120, id)
    await host.pulse({"raised": Allowance(tokens=500), "lowered": Allowance(tokens=50)})
    assert (await host.status("lowered")).state == "running"

    root = Path(host.worktree_of("raised")).parents[1]
    os.utime(root / "heard", (time.time() - 9.8,) * 2)
    for id in "raised", "lowered":
        RunDir.of(root, id).wake_keeper()
    assert "share of 50 tokens" in (await host.wait("lowered")).detail
    await host.stop("raised", "done")
    outcome = await host.wait("raised")
    assert (outcome.ending, outcome.usage.tokens) == ("stopped", 120)


async def test_usage_outlives_a_killed_keeper_and_includes_what_came_after(host, repo, home):
    await host.start(launch(repo, f"{emit(STARTED)}sleep 600"))
    append(rollout(home / ".codex", MAIN), lines(token_count(120)))  # A file older than the run is not read.
    await heard(host, 120)
    [keeper] = own_keepers()
    keeper.kill()
    await eventually(lambda: not alive(keeper.pid))
    append(rollout(home / ".codex", MAIN), lines(token_count(240)))
    outcome = await host.wait("d1")
    assert (outcome.ending, outcome.usage.tokens) == ("lost", 240)


async def test_a_process_is_traced_to_its_run_and_an_idle_keeper_sleeps(host, repo, tmp_path):
    orphan = f"(cd /; setsid env -i /bin/sh -c 'echo $$ > {tmp_path}/pid; exec sleep 600' &)"
    await host.start(launch(repo, f"{orphan}\n{emit(step('a'))}sleep 600"))
    await heard(host, 120)
    assert enclosing_run(await pid_in(tmp_path / "pid")) == "d1"
    assert enclosing_run(os.getpid()) is None

    [keeper] = own_keepers()
    argv = ["sh", "-c", "cat; true"]
    with subprocess.Popen(argv, cwd=keeper.cwd(), stdin=subprocess.PIPE) as visitor:
        [child] = await eventually(psutil.Process(visitor.pid).children)
        assert enclosing_run(child.pid) is None
    assert enclosing_run(visitor.pid) is None

    await eventually(lambda: keeper.status() == psutil.STATUS_SLEEPING)
    woken = keeper.num_ctx_switches().voluntary
    await anyio.sleep(0.6)  # Longer than the pause between looks at session files.
    await host.pulse({"d1": Allowance()})
    assert keeper.num_ctx_switches().voluntary == woken


@pytest.mark.long
async def test_the_real_codex_is_metered_while_its_tool_runs(repo, tmp_path, monkeypatch):
    replies = {
        "Finish": [Shell(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done"), Answer("Done")],
        "Fail": [Shell("true"), Error(401)],
        "Spend": [Shell(f"sleep 600 & echo $! > {tmp_path}/pid"), Shell(WAIT_PAST_A_STOP)],
    }

    def task(prompt, **changes):
        return replace(launch(repo, prompt, prompt, env_names=[codex.KEY], **changes), kind="codex")

    with codex.real_codex(lambda prompt, step: replies[prompt][step], monkeypatch):
        host = open_host("local", HostSettings(ak="builtin"), home=tmp_path / "state", commands={})
        async with serving(host):
            await host.start(task("Finish"))
            await heard(host, 120, "Finish")
            (tmp_path / "go").touch()
            await host.start(task("Fail"))
            await host.start(task("Spend", allowance=Allowance(tokens=200)))
            outcomes = [await host.wait(id) for id in replies]
    assert [(classify(each, read_only=False).cause, each.usage) for each in outcomes] == [
        ("", Usage(tokens=240)),
        ("login", Usage(tokens=120)),
        ("limit", Usage(tokens=240)),
    ]
    assert not alive(await pid_in(tmp_path / "pid"))
