"""`logs`, `status` and `diff` while an agent works, and a limit on money that stops Claude Code."""

import json
import os
import shlex
from pathlib import Path

import pytest

from dwp.supervisor.runs.log_archive import CHUNK
from dwp.supervisor.runs.reading import read_steps
from tests.support.agents.clis import CLAUDE
from tests.support.agents.record import EDIT
from tests.support.agents.recordings import Recording
from tests.support.agents.user import agent_user
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.scripted_model import Answer, Shell, Usage
from tests.support.terminal import Terminal
from tests.support.tools import until

SECRET = "only-the-daemon-knows"


def wait_for_action(project, kind, text):
    def actions():
        return [each["action"] for each in project.ask("status")["delegations"]]

    until(lambda: {"kind": kind, "text": text} in actions())


@pytest.mark.parametrize("kind", ["claude", "codex", "opencode"])
def test_every_cli_tells_the_same_story(kind):
    steps = list(read_steps(Recording.load(f"{kind}-success").stdout.encode(), kind, str))
    command, result, message, *_ = (step for step in steps if step.kind != "error")
    assert (command.kind, command.text) == ("command", EDIT.command)
    assert (result.kind, result.call, result.failed) == ("result", command.call, False)
    assert (message.kind, message.text) == ("message", "Done: added hello.txt")

    *_, last = read_steps(Recording.load(f"{kind}-401").stdout.encode(), kind, str)
    assert last.kind == "error" and "invalid key" in last.text


@pytest.mark.long
def test_a_secret_of_several_lines_is_redacted_wherever_a_reading_ends(project):
    value, pem = "hidden one\nhidden two\n", "-----{} PRIVATE " + "KEY-----"
    project.plan(task("a"))
    project.agent(
        "a",
        f"""printf '%0{CHUNK - 15}d\\n' 0; printf %s {shlex.quote(value)}
        printf '%s\\r\\n' between '{pem.format("BEGIN")}' hidden; await more
        printf '%s\\n' hidden '{pem.format("END")}' after 'hidden one'; await finish; echo right > a.txt""",
    )
    project.serve(env=os.environ | {"SOME_TOKEN": value})
    project.dwpd("submit")
    (run,) = until(lambda: project.starts("a"))
    until(lambda: project.ask("logs", plan=str(project.folder), id=run, offset=CHUNK)["data"])
    shown, offset = [], 0

    def has_shown(words):
        nonlocal offset
        read = project.ask("steps", plan=str(project.folder), id=run, offset=offset)
        offset = read["offset"]
        shown.extend(line for step in read["steps"] for line in step["text"].split("\n"))
        return words in shown

    until(lambda: has_shown("between"))
    project.tell("more")
    until(lambda: has_shown("after"))
    assert shown[1:] == ["[redacted: SOME_TOKEN]", "between", "[redacted: a private key]", "after"]
    project.tell("finish")
    until(lambda: has_shown("hidden one"))  # At the log's end, it has turned out to be no secret.


@pytest.mark.long
@pytest.mark.parametrize("where", ["local", "far"])
def test_a_person_sees_what_an_agent_does_and_has_changed_before_it_ends(project, where):
    def tool(name, **given):
        block = {"type": "tool_use", "id": name, "name": name, "input": given}
        return json.dumps({"type": "assistant", "message": {"content": [block]}})

    printed = [
        f"plain [bold]words \x1b[2J {SECRET}",
        '{"its": "own JSON"}',
        '{"type": "acp.session", "session": "s"}',
        tool("Edit", file_path="a.txt", old_string="wrong", new_string=f"right\n{SECRET}"),
        tool("Bash", command=f"make \x1b[2J{SECRET}"),
    ]
    if where == "far":
        far_hosts(project, far={})
    project.plan(task("a"), task("b", after=["a"]))
    project.agent(
        "a",
        f"""echo staged > a.txt; git add a.txt; echo right >> a.txt; echo new > untracked
        git rev-parse --absolute-git-dir > "$SIGNALS/git-dir"
        printf '%s\\n' {shlex.join(printed)}; await finish; rm untracked; printf 'last words'""",
    )
    project.serve(env=os.environ | {"SOME_TOKEN": SECRET})
    project.dwpd("submit")
    shown = "make \x1b[2J[redacted: SOME_TOKEN]"
    wait_for_action(project, "command", shown)
    assert project.tasks()["a"]["action"] == {"kind": "command", "text": shown}
    assert r"$ make \x1b[2J[redacted" in project.dwpd("status").stdout
    assert "no agent has worked on T-b" in project.dwpd("logs", "b", expect=1).stderr

    index = Path((project.signals / "git-dir").read_text().strip(), "index")
    before = index.read_bytes(), index.stat().st_mtime_ns
    patch = project.dwpd("diff", "a").stdout
    assert "+staged\n+right\n" in patch and "+++ b/untracked" in patch
    assert (index.read_bytes(), index.stat().st_mtime_ns) == before

    assert project.dwpd("logs", "T-a").stdout == "\n".join(printed).replace("\x1b", r"\x1b") + "\n"
    with Terminal("dwpd", "status", "--watch", cwd=project.repo) as terminal:
        until(lambda: "$ make" in terminal.shown)
    with Terminal("dwpd", "logs", "a", "-f", cwd=project.repo) as terminal:
        until(lambda: "$ make" in terminal.shown)
        project.tell("finish")
        assert terminal.process.wait(60) == 0
        assert "last words" in terminal.shown and "\x1b[2J" not in terminal.shown
    project.reaches("completed")
    assert project.dwpd("logs", project.starts("a")[0], "--readable").stdout.splitlines() == [
        r"plain [bold]words \x1b[2J [redacted: SOME_TOKEN]",
        '{"its": "own JSON"}',
        "edit a.txt",
        "  -wrong",
        "  +right",
        "  +[redacted: SOME_TOKEN]",
        r"$ make \x1b[2J[redacted: SOME_TOKEN]",
        "last words",
    ]


@pytest.mark.long
@pytest.mark.parametrize("streams", [True, False], ids=["built-in", "as ak starts it"])
def test_claude_code_is_seen_while_it_works_and_a_pipe_still_ends_in_its_result(project, streams):
    work = "echo right > a.txt; until [ -e ~/finish ]; do sleep 0.05; done; echo finished"
    silent = ["claude", "-p", "{prompt}", "--output-format", "json", "--dangerously-skip-permissions"]
    project.plan(task("a"))
    with agent_user(CLAUDE, lambda _, step: [Shell(work), Answer("All done")][step]) as user:
        project.configure(**user.settings(), commands={} if streams else {"claude": silent})
        daemon = project.serve()
        project.dwpd("submit")
        wait_for_action(project, "command", work)
        assert project.dwpd("logs", "a", "--readable").stdout == f"$ {work}\n"
        (user.home / "finish").touch()
        project.reaches("completed")
        assert project.dwpd("logs", "a", "--readable").stdout == f"$ {work}\n  | finished\nAll done\n"
        *_, result = map(json.loads, project.dwpd("logs", "a").stdout.splitlines())
        assert (result["type"], result["result"]) == ("result", "All done")
        daemon.terminate()  # It may still be writing in the user's home.
        daemon.wait()


@pytest.mark.long
@pytest.mark.parametrize("names", ["a", "ab"], ids=["by its own flag", "by the sum of two runs"])
def test_a_limit_on_money_stops_claude_code_in_mid_run_and_is_nobodys_failure(project, names):
    def script(prompt, step):
        # Each of two runs spends about 0.08, so neither reaches the limit by itself.
        # If a stop ends the sleep first, Claude Code takes one more step.
        if len(names) == 2 and step >= 2:
            return Shell("sleep 1000", Usage(input=41, output=1))
        return Shell("echo half > a.txt", Usage(input=10_000))

    limit = {"id": "cap", "limit": 0.1, "unit": "usd", "enforcement": "enforced", "metering_source": "dwpd"}
    project.plan(*map(task, names), resource_envelope={"limits": [limit]})
    with agent_user(CLAUDE, script) as user:
        project.configure(**user.settings())
        project.run(expect=3)

    status = project.status()
    assert 0.1 <= status["plans"][0]["used"]["cost_usd"] < 0.17 and status["plans"][0]["waits_for"] == "limit"
    assert [(run["state"], run["reason"].split(":")[0]) for run in status["delegations"]] == [
        ("cancelled", "limit")
    ] * len(names)
    assert project.work(status["delegations"][0]["id"], "a.txt") == "half"
    project.assert_sound()
