"""Interactive delegates, through the commands: on a stand-in for Herdr, and on the real one."""

import re
import shlex

import pytest

from tests.support import codex
from tests.support.project import task
from tests.support.scripted_model import Answer, Shell
from tests.support.sshd import Sshd
from tests.support.tools import until

pytestmark = pytest.mark.long

WORK = 'echo right > "${DWP_TASK#T-}.txt"'


def in_panes(project, names, **settings):
    project.addons["herdr"] = {"enabled": True}
    project.configure(tasks={f"T-{name}": {"transport": "interactive"} for name in names}, **settings)


@pytest.fixture
def peers(project, herdr):
    """The project's scripted agents, in panes. They also have `reply`, `dialog` and `quit`."""
    agent = herdr.agent(f". {shlex.quote(str(project.signals / 'agent.sh'))}")
    project.configure(agent={"kind": "claude"}, commands={"claude": agent})
    return project


def pane_of(project, attempt=0):
    return project.events("delegation", state="launched")[attempt]["target"].partition(":")[2]


def test_herdr_alone_is_enough_to_delegate(peers):
    peers.addons = {"herdr": {"enabled": True}}
    peers.configure()
    peers.plan(task("a"))
    peers.agent("a", f'{WORK}; reply "All done"')
    peers.run()
    assert (peers.landed(), peers.events("delegation")[0]["via"]) == (["a"], "herdr")


def test_a_question_waits_for_a_person_and_the_reply_outlives_the_daemon(peers, herdr):
    in_panes(peers, ["a"])
    peers.plan(task("a"))
    peers.agent("a", f'{WORK}; dialog "May I go on?"; await down; reply "All done"; tell replied')
    daemon = peers.serve()
    peers.dwpd("submit", "1")
    until(lambda: any(each["question"] for each in peers.ask("status")["delegations"]))
    (name,) = peers.starts("a")

    screen = peers.dwpd("status").stdout
    assert "May I go on?" in screen and f"next: dwpd attach {name}" in screen
    assert peers.tasks()["a"]["waits_for"] == "pane"
    assert "herdr" in peers.ask("attach", plan=str(peers.folder), id=name)["argv"][-3]
    assert "May I go on?" in herdr.screen(pane_of(peers))
    herdr.press(pane_of(peers), "y")
    daemon.kill()
    daemon.wait()
    peers.tell("down")
    peers.wait_for("replied")

    assert "All done" in peers.dwpd("wait", name).stdout
    launch, end = peers.events("delegation")
    assert (launch["transport"], launch["via"], end["state"]) == ("interactive", "herdr", "completed")
    assert re.fullmatch(r"local:\w+:\w+", launch["target"])
    assert peers.landed() == ["a"]
    assert "has ended" in peers.dwpd("attach", name, expect=1).stderr
    until(lambda: not herdr.call("workspace.list")["workspaces"])
    herdr.stop_server()
    peers.assert_sound()


def test_a_herdr_restart_cancels_the_delegation_and_the_task_goes_on_from_its_work(peers, herdr):
    in_panes(peers, ["a"])
    peers.plan(task("a"))
    peers.agent(
        "a", "if [ $ATTEMPT = 1 ]; then echo half > a.txt; tell up; else echo right >> a.txt; reply ok; fi"
    )
    runner = peers.spawn("run", "1")
    peers.wait_for("up")
    herdr.call("server.stop")

    assert runner.wait() == 0
    assert peers.events("delegation", state="cancelled")[0]["note"].startswith("herdr: ")
    assert (peers.repo / "a.txt").read_text() == "half\nright\n"


def test_a_plan_has_at_most_four_open_asks_and_a_cancel_closes_them(peers, herdr):
    names = list("abcde")
    in_panes(peers, names, fan_out=9, hosts={"local": {"ak": "builtin", "slots": 9}})
    peers.plan(*map(task, names))
    peers.serve()
    peers.dwpd("submit", "1")
    until(lambda: "4 open asks" in (peers.ask("status")["plans"][0]["tasks"][4]["reason"] or ""))
    peers.dwpd("cancel", "--plan", "1")
    assert len(peers.events("delegation", state="cancelled")) == 4
    until(lambda: not herdr.call("workspace.list")["workspaces"])


def test_without_the_addon_an_interactive_task_is_refused_before_it_starts(project):
    project.configure(tasks={"T-a": {"transport": "interactive"}})
    project.plan(task("a"))
    assert "dwp config enable herdr" in project.run(expect=3).stdout
    assert not project.events("task_start")


def test_a_pane_on_another_machine_loses_nothing_with_the_link(project, herdr):
    script = f"{WORK}; touch ~/up; until [ -e ~/go ]; do sleep 0.05; done; reply ok; touch ~/replied"
    with Sshd("mini") as sshd:
        hosts = {"mini": sshd.entry(path=[str(herdr.install(sshd.home / "bin"))])}
        in_panes(
            project, ["a"], hosts=hosts, agent={"kind": "claude"}, commands={"claude": herdr.agent(script)}
        )
        project.plan(task("a"))
        runner = project.spawn("run", "1")
        until((sshd.home / "up").exists)
        (launch,) = project.events("delegation")
        argv = project.ask("attach", plan=str(project.folder), id=launch["delegation_id"])["argv"]
        sshd.stop()
        (sshd.home / "go").touch()
        until((sshd.home / "replied").exists)
        sshd.start()
        assert runner.wait() == 0

    assert launch["target"].startswith("mini:")
    assert (argv[:2], argv[-2]) == (["ssh", "-t"], "mini")
    assert project.landed() == ["a"]


def test_the_real_codex_replies_from_a_real_pane(project, herdr, monkeypatch):
    if not herdr.real:
        pytest.skip("the stand-in draws no screen for a full-screen agent")

    def script(prompt, step):
        commands = re.findall(r"on standard input to: (.*)", prompt)
        if step or not commands:
            return Answer("Done")
        return Shell(f"{WORK}; printf %s {shlex.quote(prompt)} | {commands[0]}; echo Right | {commands[1]}")

    in_panes(project, ["a"], agent={"kind": "codex", "env": [codex.KEY], "trust_cwd": True})
    project.plan(task("a"))
    with codex.real_codex(script, monkeypatch):
        project.run()

    assert project.landed() == ["a"]
    herdr.stop_server()
    project.assert_sound()


@pytest.mark.parametrize("herdr", ["stand-in"], indirect=True)
def test_a_message_does_not_answer_a_dialog_and_goes_to_a_new_pane(peers, herdr):
    in_panes(peers, ["a"])
    peers.plan(task("a"))
    first = f'{WORK}; tell working; dialog "May I go on?"; tell answered'
    peers.agent("a", f'if [ $ATTEMPT = 1 ]; then {first}; fi; reply "All done"')
    peers.serve()
    peers.dwpd("submit", "1")
    peers.wait_for("working")

    peers.dwpd("say", "a", "yes, that is enough")

    peers.reaches("completed")
    assert "yes, that is enough" in peers.brief("a", 2)
    assert peers.landed() == ["a"]
    assert not (peers.signals / "answered").exists()
