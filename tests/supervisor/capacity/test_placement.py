"""Placement, and hosts that fall silent."""

import json
import shutil

import psutil
import pytest

from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import until

pytestmark = pytest.mark.long


def targets(project):
    return {each["task"][2:]: each["target"] for each in project.events("delegation", state="launched")}


def host_state(project, name):
    return next(each for each in project.ask("status")["hosts"] if each["name"] == name)["state"]


def test_work_goes_to_hosts_that_are_up_and_have_the_agent(project):
    tools = project.signals / "tools"
    tools.mkdir()
    (tools / "rare-shell").symlink_to(shutil.which("sh"))
    able = {"path": [str(tools)], "slots": 2}
    dead, *_ = far_hosts(project, dead=able, bare={}, one=able, two=able)
    dead.keep_down()
    project.configure(
        commands={"script": ["rare-shell", str(project.signals / "agent.sh")]},
        tasks={"T-pinned": {"host": "two"}, "T-lost": {"host": "bare"}},
    )
    project.plan(task("a"), task("b"), task("pinned", after=["a"]), task("lost"))

    said = project.run(expect=3).stdout

    assert sorted(project.landed()) == ["a", "b", "pinned"]
    assert targets(project)["pinned"] == "two"
    assert set(targets(project).values()) <= {"one", "two"}
    for fact in ("on bare", "agent script is not installed", "PATH /", "dwpd.hosts.bare.path"):
        assert fact in said
    project.assert_sound()


def test_a_launcher_whose_interpreter_is_off_the_path_is_explained_before_any_launch(project):
    launcher = project.signals / "ak"
    launcher.write_text("#!/usr/bin/env rare-python\n")
    launcher.chmod(0o755)
    long_path = [f"/a/folder/with/other/tools/{number}" for number in range(30)]
    far_hosts(project, mini={"ak": str(launcher), "path": long_path})
    project.plan(task("a"))
    said = project.run(expect=3).stdout
    for fact in ("on mini, ak cannot be used", "interpreter", "PATH /", "dwpd.hosts.mini.path"):
        assert fact in said
    assert not project.events("task_start")


def test_silence_is_no_exit_and_a_cancel_waits_for_the_host(project):
    (mini,) = far_hosts(project, mini={})
    project.plan(task("a"), task("b"))
    project.agent("a", "tell a; await cut; echo right > a.txt")
    project.agent("b", "echo half > b.txt; tell b; await never")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("a", "b")
    mini.cut()
    project.tell("cut")
    until(lambda: host_state(project, "mini") == "unreachable")

    assert "pending until mini confirms" in project.dwpd("cancel", "b-1").stdout
    screen = project.dwpd("status").stdout
    assert "mini has been unreachable since" in screen
    assert "dwpd waits for it" in screen and "--abandon" not in screen
    assert {each["state"] for each in project.events("delegation")} == {"launched"}

    mini.restore()
    project.reaches("needs_parent")
    assert project.landed() == ["a"]
    assert project.work(project.starts("b")[0], "b.txt") == "half"
    assert len(project.starts("a")) == 1
    project.assert_sound()


def test_an_abandoned_run_is_done_elsewhere_and_its_own_work_is_fetched_but_never_lands(project):
    lost, spare = far_hosts(project, lost={}, spare={})
    spare.keep_down()
    project.plan(task("a"))
    first = 'echo right, but lost > a.txt; echo $$ > "$SIGNALS/pid"; tell up; await never'
    project.agent("a", f"if [ $ATTEMPT = 1 ]; then {first}; else echo right > a.txt; fi")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("up")
    agent, (name,) = psutil.Process(int((project.signals / "pid").read_text())), project.starts("a")
    assert "can be reached" in project.dwpd("cancel", "--abandon", name, expect=1).stderr
    lost.cut()
    spare.restore()
    until(lambda: host_state(project, "lost") == "unreachable")

    project.dwpd("cancel", "--abandon", name)
    project.reaches("completed")
    assert "outcome unknown" in project.events("delegation", state="cancelled")[0]["note"]
    project.dwpd("stop")
    assert agent.is_running()

    lost.restore()
    assert "may still be running on lost" in project.dwpd("status").stderr
    project.run()
    assert project.marks("fetched")
    assert not agent.is_running()
    assert project.work(name, "a.txt") == "right, but lost"
    assert (project.repo / "a.txt").read_text() == "right\n"
    project.assert_sound()


def test_a_host_that_has_lost_its_files_never_starts_a_run_again(project):
    (mini,) = far_hosts(project, mini={})
    project.plan(task("a"))
    project.agent("a", "[ $ATTEMPT != 1 ] || await never; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")
    until(lambda: project.starts("a"))
    until(lambda: any(each["heard_at"] for each in project.ask("status")["delegations"]))
    mini.cut()
    (mini.folder / "state").rename(mini.folder / "forgotten")
    mini.restore()

    project.reaches("completed")

    first, second = project.starts("a")
    assert first != second
    assert "lost its files" in project.events("delegation", state="cancelled")[0]["note"]


def test_a_host_that_hangs_holds_up_neither_status_nor_the_plan(project):
    hung, _ = far_hosts(project, hung={"slots": 9, "silence_s": 3600}, fine={})
    project.plan(task("a"))
    project.serve()
    until(lambda: host_state(project, "hung") == "up")
    hung.link().suspend()

    project.run()

    assert targets(project) == {"a": "fine"}
    assert all(each["since"] for each in json.loads(project.dwpd("status", "--json").stdout)["hosts"])


def test_a_host_that_gets_room_while_the_only_other_one_hangs_runs_the_task(project):
    hung, _ = far_hosts(project, hung={"slots": 9, "silence_s": 3600}, fine={})
    project.plan(task("a"))
    project.serve()
    until(lambda: host_state(project, "hung") == host_state(project, "fine") == "up")
    hung.link().suspend()
    project.dwpd("drain", "fine")
    project.dwpd("submit", "1")
    until(lambda: project.tasks()["a"]["state"] == "ready")

    project.dwpd("drain", "fine", "--undo")
    project.run()

    assert targets(project) == {"a": "fine"}
