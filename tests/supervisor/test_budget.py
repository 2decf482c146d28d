"""A plan's limits, metered while its agents run."""

import json
import os
import shlex

import psutil
import pytest

from dwp.record.files.folder import PlanFolder
from dwp.record.files.lock import PlanLock
from tests.support import codex, contracts
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.scripted_model import Shell
from tests.support.tools import run, until

# One step of OpenCode's: 100 tokens and 25 cents. $1 is the step's id.
SPEND = (
    """spend() { echo '{"type":"step_finish","part":{"id":"'$DWP_DELEGATION$1'","cost":0.25,"""
    """"tokens":{"total":100,"input":80,"output":20,"reasoning":0,"cache":{"read":0,"write":0}}}}'; }\n"""
)


def envelope(limit, unit, **more):
    enforced = {"enforcement": "enforced", "metering_source": "dwpd"}
    return {
        "resource_envelope": {"limits": [{"id": "cap", "limit": limit, "unit": unit, **enforced, **more}]}
    }


def as_opencode(project, **settings):
    project.configure(
        agent={"kind": "opencode"}, commands={"opencode": project.settings["commands"]["script"]}
    )
    project.configure(**settings)


def resources(project, *arguments, expect=0):
    return run("dwp", "resources", "--plan", project.folder, *arguments, expect=expect).stdout


def statements(project, start):
    return [each for each in project.events("observation") if each["statement"].startswith(start)]


@pytest.mark.long
def test_five_agents_share_one_cap_through_a_restart_and_a_held_lock(project):
    names = list("abcde")
    as_opencode(project, fan_out=5, hosts={"local": {"ak": "builtin", "slots": 5}})
    project.plan(*map(task, names), task("z", after=["a"]), **envelope(1000, "tokens"))
    for name in names:
        first = 'echo $$ > "$SIGNALS/$NAME.pid"; echo half > $NAME.txt; spend 1; spend 1; spend 1'
        project.agent(name, f"{SPEND}{first}; await more; spend 2; await never")
    daemon = project.serve()
    project.dwpd("submit", "1")
    until(lambda: project.ask("status")["plans"][0]["limits"][0]["spent"] == 500)
    agents = [psutil.Process(int((project.signals / f"{name}.pid").read_text())) for name in names]
    daemon.kill()
    daemon.wait()
    project.serve()

    with PlanLock(PlanFolder(project.folder).path).held():
        project.tell("more")
        until(lambda: not any(agent.is_running() for agent in agents))
        assert not statements(project, "LIMIT")
    project.reaches("needs_parent")

    (exhausted,) = statements(project, "LIMIT: exhausted cap")
    cancelled = project.events("delegation", state="cancelled")
    assert len(cancelled) == 5
    assert exhausted["seq"] < cancelled[0]["seq"]
    assert {project.work(each["delegation_id"], each["task"][2:] + ".txt") for each in cancelled} == {"half"}
    samples = project.events("resource_sample", trust="observed")
    assert [each["value"] for each in samples] == sorted(each["value"] for each in samples)
    assert samples[-1]["value"] == 1000
    assert (project.folder / samples[-1]["evidence_path"]).exists()
    assert json.loads(resources(project, "report"))["limits"][0]["spent"] == 1000
    assert project.tasks()["a"]["next"].startswith("dwpd raise cap ")

    resources(project, "recover", "--limit", "cap")
    until(lambda: len(statements(project, "LIMIT: exhausted cap")) == 2)
    assert len(project.events("delegation", state="launched")) == 5
    project.assert_sound()


def test_a_hold_ends_the_runs_and_recovery_goes_on_from_their_work(project):
    as_opencode(project)
    project.plan(task("a"), **envelope(10, "USD"))
    first = "echo half > a.txt; spend 1; tell up; await never"
    project.agent("a", f"{SPEND}if [ $ATTEMPT = 1 ]; then {first}; else spend 1; echo right >> a.txt; fi")
    runner = project.spawn("run", "1")
    project.wait_for("up")
    resources(project, "exhaust", "--limit", "cap")
    assert runner.wait() == 3

    run("sh", "-c", project.tasks()["a"]["next"], expect=0)
    project.run()

    assert (project.repo / "a.txt").read_text() == "half\nright\n"
    assert project.events("resource_sample")[-1]["value"] == 0.5
    assert not project.events("adaptation")


@pytest.mark.long
def test_the_clock_runs_out_between_events(project):
    project.plan(task("a"), **envelope(5, "wall seconds"))
    project.agent("a", "await never")
    project.run(expect=3)
    assert statements(project, "LIMIT: exhausted cap")
    assert not project.events("delegation", state="failed")
    project.assert_sound()


def test_a_count_of_dispatches_only_stops_new_launches(project):
    project.plan(task("a"), task("b"), task("c"), **envelope(3, "dispatches", reserve=1))
    assert "cap" in project.run(expect=3).stdout
    assert sorted(project.landed()) == ["a", "b"]
    assert len(project.events("refusal", subject="delegate T-c")) == 1


def test_a_limit_that_cannot_be_metered_is_named_before_launch_and_its_use_is_unknown(project):
    project.configure(agent={"kind": "codex"}, commands={"codex": project.settings["commands"]["script"]})
    project.plan(task("a"), **envelope(5, "USD"))
    assert "cap cannot be enforced and is advisory: codex does not report it" in project.run().stderr
    assert "unknown of 5 USD" in project.dwpd("status").stdout
    assert not project.events("resource_sample")


def test_nothing_is_metered_without_the_grant(project):
    as_opencode(project)
    granted = [grant for grant in contracts.GRANTS if grant != "host_adapter_metering"]
    project.plan(task("a"), permissions={"granted": granted, "not_granted": []}, **envelope(1, "tokens"))
    project.agent("a", f"{SPEND}spend 1; echo right > a.txt")
    assert "host_adapter_metering is not granted" in project.run().stderr
    assert not project.events("resource_sample")


@pytest.mark.long
def test_the_real_codex_and_its_tools_end_when_the_tokens_run_out(project, monkeypatch):
    pid = project.signals / "pid"

    def script(prompt, step):
        if step == 0:
            return Shell(
                f"echo half > a.txt; setsid sleep 1000 >/dev/null 2>&1 & echo $! > {shlex.quote(str(pid))}"
            )
        return Shell("sleep 0.2")

    project.configure(agent={"kind": "codex", "env": [codex.KEY]})
    project.plan(task("a"), **envelope(500, "tokens"))
    with codex.real_codex(script, monkeypatch) as model:
        project.run(expect=3)

    assert not psutil.pid_exists(int(pid.read_text()))
    assert 500 <= project.events("resource_sample")[-1]["value"] <= 120 * len(model.requests)
    (cancelled,) = project.events("delegation", state="cancelled")
    assert project.work(cancelled["delegation_id"], "a.txt") == "half"
    project.assert_sound()


@pytest.mark.long
def test_a_run_that_loses_its_controller_keeps_to_its_share_and_an_exhaustion_reaches_it_later(project):
    as_opencode(project, fan_out=2)
    (mini,) = far_hosts(project, mini={})
    project.plan(task("greedy"), task("modest"), **envelope(400, "tokens"))
    begin = f'{SPEND}echo $$ > "$SIGNALS/$NAME.pid"; tell $NAME; await cut'
    # It is one write, or the keeper could end the agent at its share, before the third step.
    project.agent("greedy", f'{begin}; echo "$(spend 1; spend 2; spend 3)"; await never')
    project.agent("modest", f"{begin}; spend 1; await never")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("greedy", "modest")
    greedy, modest = (
        psutil.Process(int((project.signals / f"{name}.pid").read_text())) for name in ("greedy", "modest")
    )
    # A pulse from before the second launch gives the first run all of the limit as its share.
    until(lambda: all(each["heard_at"] for each in project.ask("status")["delegations"]))
    mini.cut()
    os.utime(mini.folder / "state" / "heard", (0, 0))  # as if the silence had lasted
    project.tell("cut")

    until(lambda: not greedy.is_running())
    assert modest.is_running()
    mini.restore()
    project.reaches("needs_parent")

    assert statements(project, "LIMIT: exhausted cap")
    assert project.events("resource_sample")[-1]["value"] == 400
    project.assert_sound()
