"""Lanes left alone: spent accounts, back-off, stalls, and sharing the hosts."""

import json
import shlex
import shutil
import time

import pytest

from dwp.supervisor.store import Store
from tests.support import codex, contracts
from tests.support.project import task
from tests.support.scripted_model import Answer, Error, Shell
from tests.support.tools import make_repo, until

pytestmark = pytest.mark.long


def fails_with(message):
    event = {"type": "turn.failed", "error": {"message": message}}
    return f"echo {shlex.quote(json.dumps(event))}; exit 1"


def as_codex(project, home, *profiles, **settings):
    for profile in profiles:
        kind, _, name = profile.partition("@")
        (home / ".local/share/agentkit/profiles" / (kind or "codex") / name).mkdir(parents=True)
    script = project.settings["commands"]["script"]
    agent = {"kind": "codex", "profiles": list(profiles)}
    project.configure(agent=agent, commands={"codex": script, "other": script}, **settings)


def accounts_used(project):
    return [each["kind"] + each["profile"] for each in project.events("delegation", state="launched")]


def test_the_real_codex_finishes_on_a_second_profile_with_the_first_ones_edits(project, home, monkeypatch):
    resets_at = int(time.time()) + 7200

    def script(prompt, step):
        if "It ended early" in prompt:
            return Answer("Done") if step else Shell("echo right >> a.txt")
        spent = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}
        return Error(429, spent) if step else Shell("echo half > a.txt")

    project.configure(agent={"kind": "codex", "env": [codex.KEY], "profiles": ["@default", "@spare"]})
    project.plan(task("a"), scheduling={"max_retries_per_gate": 0})
    with codex.real_codex(script, monkeypatch):
        shutil.copytree(home / ".codex", home / ".local/share/agentkit/profiles/codex/spare")
        project.run()

    assert (project.repo / "a.txt").read_text() == "half\nright\n"
    assert accounts_used(project) == ["codex@default", "codex@spare"]
    (cooldown,) = Store(project.state).cooldowns()
    assert (cooldown.host, resets_at <= cooldown.until <= resets_at + 60) == ("", True)
    assert not project.events("adaptation")


def test_another_kind_of_agent_is_used_only_with_model_routing(project, home):
    # The cooldown begins before the run's end is recorded, and must last until the command has seen it.
    as_codex(project, home, "@a", "other@b", backoff_s=8)
    script = f"[ $ATTEMPT != 1 ] || {{ {fails_with('Quota exceeded.')}; }}; echo right > $NAME.txt"
    for name in "ab":
        project.agent(name, script)
    project.plan(task("a"))
    assert "parked until" in project.run().stderr
    assert accounts_used(project) == ["codex@a", "codex@a"]

    project.configure(backoff_s=3600)
    granted = {"granted": [*contracts.GRANTS, "model_routing"], "not_granted": []}
    project.plan(task("b"), name="PLAN_002_more_work", permissions=granted)
    project.run()
    assert accounts_used(project) == ["codex@a", "other@b"]


def test_a_login_failure_pauses_the_account_and_charges_no_task(project, home):
    as_codex(project, home, "@a", fan_out=2)
    names = [f"n{number}" for number in range(20)]
    project.plan(*map(task, names))
    for name in names:
        project.agent(name, fails_with("unexpected status 401 Unauthorized"))

    said = project.run(expect=3).stdout

    assert "codex@a cannot log in on local" in said and "dwpd init --env NAME" in said
    assert len(accounts_used(project)) == len(project.events("delegation", state="cancelled")) <= 3


def test_an_agent_that_dies_at_once_is_tried_less_and_less_often_until_it_is_repaired(project):
    project.configure(backoff_s=2)
    project.plan(task("a"))
    project.agent("a", "exit 1")
    daemon = project.serve()
    project.dwpd("submit", "1")

    def pause_after(tries):
        status = project.ask("status")
        waits = status["plans"][0]["tasks"][0]["until"] and len(status["delegations"]) == tries
        return waits and status["plans"][0]["tasks"][0]["until"] - status["delegations"][-1]["ended_at"]

    assert until(lambda: pause_after(2)) == 4
    daemon.kill()
    daemon.wait()
    project.agent("a", "echo right > a.txt")
    project.serve()
    project.reaches("completed")

    *_, second, third = project.ask("status")["delegations"]
    assert third["launched_at"] >= second["ended_at"] + 4
    assert not project.events("adaptation")


def test_the_queue_is_not_thrown_after_agents_that_die_at_once(project):
    names = list("abcdefgh")
    project.configure(fan_out=1)
    project.plan(*map(task, names))
    for name in names:
        project.agent(name, "exit 1")
    assert "a daemon tries again at" in project.run(expect=3).stdout
    assert len(accounts_used(project)) == 3


def test_a_sleeping_agent_and_a_sleeping_gate_are_flagged(project):
    project.configure(stall_s=1)
    project.plan(task("a"), task("b", check="sleep 1000"))
    project.agent("a", "sleep 1000")
    project.serve()
    project.dwpd("submit", "1")

    def reasons():
        return [each["reason"] or "" for each in project.ask("status")["plans"][0]["tasks"]]

    until(lambda: all("seems stalled" in reason for reason in reasons()))
    # A run that was slow to start is flagged, and then cleared for a while by its agent's first signs.
    until(lambda: "next: dwpd cancel a-1" in project.dwpd("status").stdout)


def test_a_late_lane_gets_its_share_of_the_slots(project, tmp_path):
    project.configure(hosts={"local": {"ak": "builtin", "slots": 2}})
    names = list("abcd")
    for name in [*names, "late"]:
        project.agent(name, f"tell {name}; await go-{name}; echo right > {name}.txt")
    project.serve()
    project.dwpd("submit", project.plan(*map(task, names)))
    project.wait_for("a", "b")
    project.repo = make_repo(tmp_path / "second")
    project.dwpd("submit", project.plan(task("late")))
    submitted_at = time.time()
    # The lane joins the queue for a slot only in its next pass.
    until(lambda: project.ask("status")["plans"][1]["as_of"] > submitted_at)
    assert project.ask("status")["plans"][1]["tasks"][0]["reason"]

    project.tell("go-a")

    project.wait_for("late")
    assert not project.starts("c")
