"""Conversations continue. With the real agent CLIs, that is judged by what the model is sent."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.product.test_real_agents import token_limit, tokens_counted
from tests.support.agents.clis import CLAUDE, CODEX
from tests.support.agents.user import MARKER, agent_user
from tests.support.contracts import GRANTS
from tests.support.project import task
from tests.support.scripted_model import WAIT_PAST_A_STOP, Answer, Error, Shell, Usage
from tests.support.sshd import Sshd
from tests.support.tools import until

pytestmark = pytest.mark.long
both_clis = pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name)

CHECK = 'grep right a.txt || { echo "it says $(cat a.txt)"; false; }'
ROUTING = {"granted": [*GRANTS, "model_routing"], "not_granted": []}


def in_order(*replies):
    """A script that gives these replies one after the other. A function is called for its reply."""
    remaining = iter(replies)
    return lambda *_: reply() if callable(reply := next(remaining)) else reply


def sent(request):
    return json.dumps(request.body)


def has_written(user, word):
    with suppress(OSError):  # A worktree may be moving.
        return any(word in file.read_text() for file in user.home.rglob("a.txt"))


def kill_keeper_and_agent(user):
    keepers, agents = [], []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARKER) == str(user.folder):
                if "DWP_RUN" in process.environ():
                    agents.append(process)
                elif Path(process.cwd()).parent.name == "runs":
                    keepers.append(process)
    assert keepers
    for stop in psutil.Process.suspend, psutil.Process.kill:
        for process in *agents, *keepers:
            with suppress(psutil.NoSuchProcess):
                stop(process)


@both_clis
@pytest.mark.parametrize("where", ["this machine", "ssh"])
def test_a_retry_and_a_message_carry_the_earlier_turns_and_the_model_and_count_once(project, cli, where):
    script = in_order(
        Shell("echo wrong > a.txt; echo $((6 * 7))-was-read", Usage(input=1000)),
        Answer("My first answer", Usage(input=2000)),
        Shell(f"echo right > a.txt; {WAIT_PAST_A_STOP}", Usage(input=4000)),
        Shell("echo as asked >> a.txt", Usage(input=8000)),
        Answer("Done", Usage(input=16000)),
    )
    model = {CLAUDE: "claude-sonnet-4-5", CODEX: "the-chosen-model"}[cli]
    project.plan(task("a", check=CHECK), resource_envelope=token_limit(100_000), permissions=ROUTING)
    with agent_user(cli, script) as user, ExitStack() as stack:
        settings = user.settings(model=model)
        if where == "ssh":
            settings["hosts"] = user.over_ssh(stack.enter_context(Sshd()))
        project.configure(**settings)
        running = project.spawn("run", project.folder)
        until(lambda: len(user.model.requests) == 3 and has_written(user, "right"))
        # In mid-run too, the second run has used only its own response.
        until(lambda: [run["tokens"] for run in project.status()["delegations"]] == [3040, 4020])
        project.dwpd("say", "a", "Add a second line")
        assert running.wait() == 0
        sessions = [file.read_text() for file in user.home.glob(".claude/projects/*/*.jsonl")]

    first, _, retry, message, _ = user.model.requests
    assert {each.body["model"] for each in user.model.requests} == {model}
    assert "## Objective" in first.prompt
    assert "it says wrong" in retry.prompt and "## Objective" not in retry.prompt
    assert "Add a second line" in message.prompt and "it says wrong" not in message.prompt
    for earlier in "## Objective", "42-was-read", "My first answer":
        assert earlier in sent(retry) and earlier in sent(message)
    assert "it says wrong" in sent(message)
    assert project.git("show", "main:a.txt") == "right\nas asked"

    runs = project.status()["delegations"]
    assert [run["resumed"] for run in runs] == [False, True, True]
    assert [run["tokens"] for run in runs] == [3040, 4020, 24040]
    assert tokens_counted(project) == user.model.tokens_served()
    if cli is CLAUDE:
        (session,) = sessions
        totals = [json.loads(line) for line in session.splitlines() if '"type":"cost-state"' in line]
        assert sum(run["cost_usd"] for run in runs) == pytest.approx(totals[-1]["totalCostUSD"])
    project.assert_sound()


@both_clis
def test_a_conversation_outlives_a_kill_and_a_limit_and_starts_afresh_once_its_files_are_damaged(
    project, cli
):
    script = in_order(
        Shell("echo half > a.txt; sleep 1000", Usage(input=1000)),
        Error(429, {"type": "usage_limit_reached"}),
        Shell("echo wrong > a.txt", Usage(input=2000)),
        Answer("Done", Usage(input=4000)),
        Shell("echo right > a.txt", Usage(input=8000)),
        Answer("Done", Usage(input=16000)),
    )
    with agent_user(cli, script) as user:
        damage = f"find {user.home} -name '*.jsonl' -exec truncate -s 0 {{}} +"
        project.plan(task("a", check=f"{damage}; {CHECK}"), resource_envelope=token_limit(100_000))
        project.configure(**user.settings(), backoff_s=0.05)
        running = project.spawn("run", project.folder)
        until(lambda: has_written(user, "half") and project.status()["plans"][0]["used"]["tokens"])
        running.kill()
        running.wait()
        kill_keeper_and_agent(user)  # The later runs then have a worktree at another path.
        printed = project.run().stdout

    _, after_kill, after_limit, _, afresh, _ = user.model.requests
    assert "keeper died" in after_kill.prompt and "echo half" in sent(after_kill)
    assert "usage_limit" in after_limit.prompt and "keeper died" not in after_limit.prompt
    assert "echo half" in sent(after_limit)
    assert "## Objective" in afresh.prompt and "it says wrong" in afresh.prompt
    assert "echo half" not in sent(afresh)
    runs = project.status()["delegations"]
    assert [run["resumed"] for run in runs] == [False, True, True, False]
    assert runs[-1]["afresh"] in printed
    assert [run["tokens"] or 0 for run in runs] == [1020, 0, 6040, 24040]
    assert tokens_counted(project) == user.model.tokens_served()
    assert len(project.events("adaptation", kind="retry")) == 1
    assert project.landed() == ["a"]
    project.assert_sound()


def test_a_retry_prefers_the_host_of_its_conversation_and_a_plain_command_gets_the_full_brief(
    project, tmp_path
):
    (other := tmp_path / "other").mkdir()
    small = {"connect": ["env", f"HOME={other}"], "ak": "builtin", "slots": 1}
    project.configure(hosts={"local": {"ak": "builtin", "slots": 4}, "small": small})
    project.plan(task("a"), task("b"))
    started = json.dumps({"type": "thread.started", "thread_id": "one"})
    for name in "ab":
        project.agent(
            name, f"echo '{started}'; tell $NAME; await go-$NAME; echo $ATTEMPT | sed s/2/right/ > $NAME.txt"
        )
    project.serve()
    until(lambda: {host["state"] for host in project.status()["hosts"]} == {"up"})
    project.dwpd("submit", project.folder)
    project.wait_for("a", "b")
    tasks = {run["host"]: run["task"].removeprefix("T-") for run in project.status()["delegations"]}
    project.tell(f"go-{tasks['local']}")
    until(lambda: project.landed())  # From here on, the larger host is empty and would be chosen.
    project.tell(f"go-{tasks['small']}")
    project.reaches("completed")

    retry = project.status()["delegations"][-1]
    assert (retry["host"], retry["resumed"]) == ("small", False)
    assert retry["afresh"] == "the command script cannot continue a conversation"
    assert "## Objective" in project.brief(tasks["small"], 2)


def test_an_agent_that_gets_a_message_is_told_of_a_conflict_that_arose_meanwhile(project):
    project.plan(task("a"))
    project.agent("a", "echo right > a.txt; [ $ATTEMPT = 2 ] || { tell written; await never; }")
    running = project.spawn("run", project.folder)
    project.wait_for("written")
    project.commit("a.txt", "mine\n")
    project.dwpd("say", "a", "Carry on")
    assert running.wait() == 0
    assert "Resolve the conflict markers in a.txt" in project.brief("a", 2)
    assert project.git("show", "main:a.txt") == "right"
