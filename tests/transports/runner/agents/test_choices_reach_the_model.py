"""A model, an effort and a conversation reach the real CLIs: through the kit's `ak`, and over ACP."""

import json
import os
import sys

import pytest

from dwp_transports.runner.agents import kit
from dwp_transports.runner.agents.adapter import Turn
from dwp_transports.runner.agents.registry import launchable
from dwp_transports.runner.run.command_line import pane_arguments, run_command
from tests.support import codex, fake_ak
from tests.support.agents.clis import OPENCODE
from tests.support.scripted_model import Answer, ScriptedModel, Shell
from tests.support.task_files import entry, plan_from
from tests.support.tools import run

REQUEST = {"kind": "codex", "profile": "@default", "timeout_s": 60, "ask": False, "trust_cwd": False}
# It asks for permission once, and answers with the decision.
ASKING_AGENT = """
import json, sys
def send(**message): print(json.dumps(message), flush=True)
for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        kinds = "allow_always", "allow_once", "reject_always", "reject_once"
        options = [{"kind": kind, "optionId": kind} for kind in kinds]
        send(id=request["id"], method="session/request_permission", params={"options": options})
        for text in "I was told ", json.loads(input())["result"]["outcome"]["optionId"]:
            update = {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}
            send(method="session/update", params={"update": update})
    send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})
"""
# It gets its task right only in a session that it has loaded.
LEARNING_AGENT = """
import json, sys
result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}, "sessionId": "s"}
result |= {"stopReason": "end_turn", "usage": {"totalTokens": 30}}
for request in map(json.loads, sys.stdin):
    if request["method"] in ("session/new", "session/load"):
        open("a.txt", "w").write("right" if request["params"].get("sessionId") == "s" else "no")
    print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


def take_turn(worktree, prompt, *, ak="builtin", commands=None, **changes):
    """The launcher's envelope, and the events that it passed on."""
    launcher = {"ak": str(ak), "commands": commands or {}}
    request = REQUEST | {"worktree": str(worktree), "launcher": launcher} | changes
    env = {"DWP_COMMANDS": json.dumps(commands or {}), "PWD": str(worktree)}
    done = run(*run_command(request), cwd=worktree, env=env, stdin=prompt)
    events = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
    return json.loads(done.stdout), events


@pytest.mark.long
def test_the_real_codex_behind_ak_gets_its_model_its_effort_and_its_earlier_turn(tmp_path, monkeypatch):
    ak = fake_ak.install(tmp_path / "kit")
    run("git", "init", "-q", tmp_path, expect=0)
    with codex.real_codex(lambda *_: Answer("Done"), monkeypatch) as model:
        first, events = take_turn(tmp_path, "Remember the plum", ak=ak, model="small", effort="high")
        thread = events[0]["thread_id"]
        second, _ = take_turn(tmp_path, "Go on", ak=ak, model="big", resume=thread, ask=True)
        missing, _ = take_turn(tmp_path, "Hello", ak=ak, model="big", profile="@nobody")

    assert [(each["exit"], each["result_text"]) for each in (first, second)] == [(0, "Done")] * 2
    one, two = (each.body for each in model.requests)
    assert (one["model"], one["reasoning"]["effort"], two["model"]) == ("small", "high", "big")
    assert "danger-full-access" in json.dumps(one) and "workspace-write" in json.dumps(two)
    assert "Remember the plum" in json.dumps(two)
    assert (missing["exit"], "ak did not start codex" in missing["error"]) == (3, True)


def test_opencode_behind_ak_gets_its_subcommand_after_an_option_and_no_autonomy_flag():
    arguments = kit.headless_arguments("opencode", "work", Turn("Go", model="p/m"))
    assert arguments == ["opencode", "@work", "--", "--format", "json", "run", "Go", "-m", "p/m"]


@pytest.mark.parametrize("builtin", [True, False], ids=["builtin", "ak"])
def test_a_pane_gets_the_model_and_ak_run_keeps_the_plain_turns(tmp_path, builtin):
    (tmp_path / "claude").write_text('#!/bin/sh\necho "$*"\n')
    (tmp_path / "claude").chmod(0o755)
    ak = "builtin" if builtin else str(fake_ak.install(tmp_path))
    request = REQUEST | {"kind": "claude", "worktree": ".", "launcher": {"ak": ak, "commands": {}}}
    plain = run_command(request)
    assert builtin or plain[:2] == [ak, "run"]

    argv = [*plain[: plain.index("run")], *pane_arguments(request | {"model": "opus", "effort": "max"})]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "ANTHROPIC_API_KEY": "dummy"}
    assert run(*argv, env=env).stdout == "--dangerously-skip-permissions --model opus --effort max\n"


def test_an_acp_agent_is_answered_as_ask_says_and_gets_no_prompt_without_its_model(tmp_path):
    def turn(**changes):
        commands = {"mine": ["{acp}", sys.executable, "-ISc", ASKING_AGENT]}
        return take_turn(tmp_path, "Go", kind="mine", commands=commands, **changes)

    assert turn()[0]["result_text"] == "I was told allow_once"
    assert turn(ask=True)[0]["result_text"] == "I was told reject_once"
    for changes, reason in ({"model": "big"}, "no way to choose the model big"), ({"resume": "s"}, "cannot"):
        envelope, (event,) = turn(**changes)
        assert envelope["exit"] == 1 and reason in event["error"]


@pytest.mark.long
def test_a_retry_loads_an_acp_agents_conversation_and_each_turn_is_counted(project):
    project.configure(
        agent={"kind": "mine"}, commands={"mine": ["{acp}", sys.executable, "-ISc", LEARNING_AGENT]}
    )
    plan_from(project, entry("a"))
    project.run()
    assert project.landed() == ["a"]
    assert [each["tokens"] for each in project.status()["delegations"]] == [30, 30]


@pytest.mark.long
def test_the_real_opencode_over_acp_works_and_goes_on_with_another_model(tmp_path, home, monkeypatch):
    replies = iter([Shell("echo plum > a.txt"), Answer("First"), Answer("Second")])
    mine = {"kind": "mine", "commands": {"mine": ["{acp}", str(OPENCODE.program()), "acp"]}}
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with ScriptedModel(lambda *_: next(replies)) as model:
        for name, value in OPENCODE.point_at(model.url, home).items():
            monkeypatch.setenv(name, value)
        file = home / ".config/opencode/opencode.json"
        config = json.loads(file.read_text())
        config["provider"]["scripted"]["models"]["big"] = {}
        file.write_text(json.dumps(config))
        _, first = take_turn(tmp_path, "Write it", **mine)
        session = first[0]["session"]
        _, second = take_turn(tmp_path, "Go on", **mine, model="scripted/big", resume=session)
        _, (refused,) = take_turn(elsewhere, "Go on", **mine, resume=session)

    assert (tmp_path / "a.txt").read_text() == "plum\n"
    assert [each.body["model"] for each in model.requests] == ["m", "m", "big"]
    assert "echo plum" in json.dumps(model.requests[2].body)
    assert "another worktree" in refused["error"]
    assert second[-1]["usage"]["totalTokens"] == 120
    adapter = launchable(mine["commands"])["mine"]
    steps = [step[:2] for event in first + second for step in adapter.steps(event) if step.kind != "result"]
    assert steps == [("command", "echo plum > a.txt"), ("message", "First"), ("message", "Second")]
