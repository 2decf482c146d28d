"""`dwpd mcp`, through the SDK's client on standard input and output."""

import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil
import pytest
from anyio.from_thread import start_blocking_portal

from dwp.home import StateDirInUse, sole_owner
from tests.support.project import task
from tests.support.tools import run, until

DRAFT = """\
title = "Greet people"

[tasks.a]
title = "Write a"
files = "a.txt"
check = "touch checked; grep right a.txt"
"""


class Agent:
    """The person's agent. A call returns the result's text."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def start(self, tool, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def __call__(self, tool, fails=False, **arguments):
        result = self.start(tool, **arguments).result()
        (content,) = result.content
        assert result.is_error == fails, content.text
        return content.text


@contextmanager
def connected(project):
    from mcp import Client, StdioServerParameters  # It is slow, so only the tests that run import it.

    server = StdioServerParameters(command="dwpd", args=["mcp"], cwd=project.repo, env=dict(os.environ))
    with (
        # The client would kill a server that takes two seconds to clear up and leave.
        patch("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 60),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):
        yield Agent(portal, client)


def is_a_daemon_up(project):
    return (project.state / "control/dwpd.sock").exists()


def is_state_free(project):
    """A daemon that leaves removes its socket first, and lets go of the state directory last."""
    with suppress(StateDirInUse), sole_owner(project.state):
        return True


def test_without_the_sdk_the_command_names_the_extra():
    program = "import sys; sys.modules['mcp'] = None; from dwp.cli.dwpd import main; main()"
    done = run(sys.executable, "-c", program, "mcp", expect=1)
    assert (done.stdout, done.stderr.split("; ")[-1]) == ("", "install dwpd[mcp]\n")


@pytest.mark.long
def test_a_draft_is_only_saved_and_no_tool_gives_a_persons_word(project):
    drafts = project.repo / ".dwp/drafts"
    with connected(project) as call:
        tools = {each.name: each for each in call.portal.call(call.client.list_tools).tools}
        reading = {name for name, each in tools.items() if each.annotations.read_only_hint}
        assert reading == {"status", "logs", "diff", "wait"}
        assert tools.keys() - reading == {"draft_plan", "run", "delegate", "say", "recheck", "cancel"}
        assert tools["recheck"].input_schema["properties"].keys() == {"task", "plan"}
        assert max(len(each.description) for each in tools.values()) < 2048  # Claude Code cuts it there.

        assert "the draft is not valid TOML" in call("draft_plan", fails=True, task_file="title = Hi")
        mistake = call("draft_plan", fails=True, task_file=DRAFT.replace("files", "file"))
        assert "tasks.a.file: is not a key here; write files" in mistake
        assert "over the limit of 4 MiB" in call("draft_plan", fails=True, task_file="#" * (5 << 20))
        assert "U+E0041" in call("draft_plan", fails=True, task_file=DRAFT.replace("e a", "e\U000e0041 a"))
        assert not drafts.exists()

        preview = call("draft_plan", task_file=DRAFT)
        assert "touch checked; grep right a.txt" in preview
        assert "\n  dwpd create .dwp/drafts/greet-people.toml\n" in preview
        (drafts / "greet-people.toml").write_text("# My own edit\n")
        assert ".dwp/drafts/greet-people-2.toml" in call("draft_plan", task_file=DRAFT)
        assert "no plan" in call("run", plan="latest", fails=True).lower()

    saved = {each.name: each.read_text() for each in drafts.iterdir()}
    assert saved == {"greet-people.toml": "# My own edit\n", "greet-people-2.toml": DRAFT}
    assert not (project.repo / ".dwp/plans").exists()
    assert project.git("status", "--porcelain") == ""


@pytest.mark.long
def test_a_plan_is_run_and_steered_with_no_daemon_and_a_wait_blocks_nothing(project):
    project.plan(task("a"), task("b", after=["a"]))
    first = "seq -f 'line %g' 3000 | tee a.txt; printf '\\033[31mred\\n'; tell working; await never"
    project.agent("a", f'if [ "$ATTEMPT" = 1 ]; then {first}; fi; echo right > a.txt')
    with connected(project) as call:
        assert "until you call `run`" in call("wait")
        assert "No `dwpd serve` is running" in call("run", plan="1")
        project.wait_for("working")
        waiting = call.start("wait", seconds=200)

        until(lambda: re.search(r"T-a +running", call("status")))  # An agent may start before status says so.
        assert "Call `wait` again" in call("wait", seconds=0)
        assert until(lambda: call("logs", task="a").endswith("line 3000\n\\x1b[31mred"))
        pages = [call("diff", task="a", page=number).partition("\n") for number in (1, 2, 3, 4)]
        assert pages[0][0].startswith("[Page 1 of 4.")
        assert re.findall(r"^\+line (\d+)$", "".join(each[2] for each in pages), re.M) == [
            str(number) for number in range(1, 3001)
        ]
        assert "from 1 to 4" in call("diff", fails=True, task="a", page=5)
        assert "the nearest is T-a" in call("say", fails=True, task="aa", text="Hello")
        assert "has no task 'nope'" in call("logs", fails=True, task="nope")
        assert "call `draft_plan`" in call("delegate", fails=True, task="Fix the typo")
        assert not waiting.done()

        assert "is interrupted" in call("say", task="a", text="Write only one word.")
        assert "completed  2 of 2 tasks on main" in waiting.result().content[0].text
        until(lambda: not is_a_daemon_up(project) and is_state_free(project))
        project.serve()  # The server has let go of the state directory.
        assert "completed" in call("status", plan="latest")
        assert "nothing to run" in call("run", plan="1")

    assert project.landed() == ["a", "b"]
    assert "Write only one word." in project.brief("a", 2)
    project.assert_sound()


@pytest.mark.long
def test_single_runs_are_delegated_rechecked_and_cancelled(project):
    fixed = project.signals / "fixed"
    project.plan(task("a", check=f"grep right a.txt && ls {fixed}"), task("b"), task("c", after=["b"]))
    project.agent("b", "echo half > b.txt; tell working; await go; echo right > b.txt")
    with connected(project) as call:
        assert call("delegate", fails=True, task="c") == "refused: T-c needs T-b first"
        run_id = call("delegate", task="a", prompt="Be brief.").split()[0]
        outcome = call("wait", task=run_id)
        assert outcome.startswith(f"{run_id} rejected") and "No such file" in outcome
        assert "Be brief." in project.brief("a")
        fixed.touch()
        assert call("recheck", task="a").startswith(f"{run_id} landed")

        run_id = call("delegate", task="b").split()[0]
        project.wait_for("working")
        assert "nothing is named" in call("cancel", fails=True)
        assert "has no task" in call("cancel", fails=True, task=run_id[:3])
        assert call("cancel", task="b").startswith(f"{run_id} is cancelled; its work is on")
        assert project.work(run_id, "b.txt") == "half"
        assert "until you call `run`" in call("say", task="b", text="Go on.")
        project.tell("go")
        call("run", plan="1")
        until(lambda: project.landed() == ["a", "b", "c"])  # No call is needed to keep it going.
        assert "completed" in call("wait")

    assert len(project.starts("a")) == 1
    project.assert_sound()


@pytest.mark.long
def test_a_wait_covers_a_launch_that_is_still_checking_the_branch(project):
    slow = f"cd {project.signals}; touch checking; until [ -e go ]; do sleep 0.05; done"
    (project.signals / "tasks.toml").write_text(f'check = "{slow}"\n{DRAFT.replace("touch checked; ", "")}')
    project.dwpd("create", project.signals / "tasks.toml", "--yes", "--no-review")
    with connected(project) as call:
        launch = call.start("delegate", task="a")
        project.wait_for("checking")
        assert "It is still at work" in call("wait", seconds=0)
        project.tell("go")
        assert "completed  1 of 1 tasks on main" in call("wait")
        assert "is launched" in launch.result().content[0].text
    assert project.landed() == ["a"]


@pytest.mark.long
def test_agents_outlive_the_server_and_the_next_one_lands_their_work(project):
    project.plan(task("a"), task("b", after=["a"]))
    project.agent("a", "tell working; await go; echo right > a.txt")
    with connected(project) as call:
        call("run", plan="1")
        project.wait_for("working")
    assert not is_a_daemon_up(project)

    with connected(project) as call:
        assert "still at work" in call("wait", seconds=0)
        server = psutil.Process(project.ask("status")["daemon"]["pid"])
        assert server.ppid() == os.getpid()
        os.killpg(server.pid, signal.SIGKILL)

    other = project.spawn("wait", project.starts("a")[0])
    until(lambda: project.status()["daemon"])
    with connected(project) as call:
        call("run", plan="1")
        other.kill()  # The server takes over from that command's daemon, and the plan goes on.
        other.wait()
        project.tell("go")
        assert "completed" in call("wait")

    assert project.landed() == ["a", "b"]
    assert len(project.starts("a")) == 1
    project.assert_sound()
