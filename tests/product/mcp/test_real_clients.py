"""`dwpd mcp` as the real Codex uses it, on a scripted model."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.codex import KEY, real_codex
from tests.support.project import task
from tests.support.scripted_model import Answer, McpCall, Shell
from tests.support.tools import run

pytestmark = pytest.mark.long

DRAFT = """\
title = "Two files"

[tasks.a]
title = "Write a"
files = "a.txt"
check = "grep right a.txt"

[tasks.b]
title = "Write b"
files = "b.txt"
after = "{after}"
check = "grep right b.txt"
"""


def register():
    run("codex", "mcp", "add", "dwpd", "--", "dwpd", "mcp", expect=0)
    with (Path.home() / ".codex/config.toml").open("a") as config:
        config.write('required = true\nstartup_timeout_sec = 60\ndefault_tools_approval_mode = "approve"\n')


def results(request):
    outputs = [each["output"] for each in request.body["input"] if each.get("type") == "function_call_output"]
    return [each if isinstance(each, str) else each[-1]["text"] for each in outputs]


def offered(request):
    (server,) = (each for each in request.body["tools"] if each.get("name") == "mcp__dwpd")
    return {each["name"] for each in server["tools"]}


def test_codex_corrects_its_draft_and_sees_the_approved_plan_to_its_end(project, monkeypatch):
    replies = {
        "Draft it": [
            McpCall("draft_plan", {"task_file": DRAFT.format(after="aa")}),
            McpCall("draft_plan", {"task_file": DRAFT.format(after="a")}),
            Answer("Please approve it."),
        ],
        "Approved": [
            McpCall("delegate", {"task": "a"}),
            McpCall("wait", {"task": "a"}),
            McpCall("run", {"plan": "PLAN_001_two_files"}),
            McpCall("wait"),
            Answer("It has landed."),
        ],
    }
    with real_codex(lambda prompt, step: replies[prompt][step], monkeypatch) as model:
        register()
        run("codex", "exec", "Draft it", cwd=project.repo, expect=0)
        assert {"draft_plan", "run", "delegate", "wait"} < offered(model.requests[0])
        assert "never run it yourself" in json.dumps(model.requests[0].body)
        mistake, preview = results(model.requests[-1])
        assert "tasks.b.after: 'aa' is no task; the nearest is a" in mistake
        assert not (project.repo / ".dwp/plans").exists()

        project.dwpd(
            *shlex.split(re.search(r"^  dwpd (create .*)", preview, re.M)[1]), "--yes", "--no-review"
        )
        run("codex", "exec", "Approved", cwd=project.repo, expect=0)
        _, landed, _, ended = results(model.requests[-1])

    assert f"{project.starts('a')[0]} landed" in landed
    assert "completed  2 of 2 tasks on main" in ended
    assert project.landed() == ["a", "b"]
    (project.folder,) = (project.repo / ".dwp/plans").glob("PLAN_*")
    project.assert_sound()


def test_a_delegate_can_only_read_though_codex_filters_its_servers_variables(project, monkeypatch):
    folder = str(project.plan(task("a"), task("b")))
    replies = [
        McpCall("status", {"plan": folder}),
        McpCall("delegate", {"task": "b", "plan": folder}),
        McpCall("cancel", {"plan": folder}),
        McpCall("draft_plan", {"task_file": DRAFT.format(after="a")}),
        Shell("echo right > a.txt"),
        Answer("Done"),
    ]
    project.configure(agent={"kind": "codex", "env": [KEY]})
    with real_codex(lambda _, step: replies[step], monkeypatch) as model:
        register()
        project.serve()
        project.dwpd("wait", project.dwpd("delegate", "--task", "T-a").stdout.strip())

    assert offered(model.requests[0]) == {"status", "logs", "diff", "wait"}
    status, *refusals, _ = results(model.requests[-1])
    assert re.search(r"T-a +running", status)
    assert ["unsupported call" in each for each in refusals] == [True] * 3
    assert [each["task"] for each in project.events("delegation", state="launched")] == ["T-a"]
    assert project.landed() == ["a"]
    project.assert_sound()
