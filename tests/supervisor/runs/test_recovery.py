"""Whenever the daemon dies, each delegate runs once and its true outcome is recorded."""

import os
import resource
import shlex
import signal

import psutil
import pytest

from tests.support.project import task
from tests.support.tools import until


def kill(daemon):
    os.killpg(daemon.pid, signal.SIGKILL)
    daemon.wait()


def test_a_restart_collects_what_ended_and_adopts_what_runs(project):
    project.plan(task("good"), task("bad"), task("slow"))
    project.agent("good", "tell good; await down; echo right > good.txt")
    project.agent("bad", "tell bad; await down; exit 3")
    project.agent("slow", "tell slow; await up; echo right > slow.txt")
    daemon = project.serve(start_new_session=True)
    project.dwpd("submit", "1")
    project.wait_for("good", "bad", "slow")
    kill(daemon)
    project.tell("down")
    until(lambda: len(list(project.state.glob("hosts/local/runs/*/outcome.json"))) == 2)

    rivals = [project.spawn("serve"), project.spawn("serve")]
    until(lambda: [each.poll() for each in rivals] in ([1, None], [None, 1]))
    until(lambda: project.landed() == ["good"])
    project.tell("up")
    project.reaches("needs_parent")

    ends = {each["task"]: each["state"] for each in project.events("delegation")}
    assert ends == {"T-good": "completed", "T-bad": "failed", "T-slow": "completed"}
    assert [len(project.starts(name)) for name in ("good", "bad", "slow")] == [1, 1, 1]
    assert len(project.events("task_start")) == 3
    project.assert_sound()


def test_a_launch_that_never_started_is_closed_and_made_again(project):
    project.plan(task("a"))
    project.run()
    # The records as they were just after the launch, on a host that never heard of it.
    journal = project.folder / "journal.ndjson"
    launched = project.events("delegation")[0]
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[: launched["seq"]]))
    project.git("reset", "-q", "--hard", "main~")
    (project.state / "hosts/local/runs").rename(project.state / "forgotten")

    project.run()

    (closed,) = project.events("delegation", state="cancelled")
    assert (closed["delegation_id"], closed["note"].split(":")[0]) == (
        launched["delegation_id"],
        "never_started",
    )
    assert len(project.events("task_start")) == 1
    project.assert_sound()


@pytest.mark.long
def test_a_crash_between_the_merge_and_its_record_lands_once_and_gates_no_more(project):
    count = project.signals / "count"
    project.plan(task("a", check=f"grep right a.txt >> {shlex.quote(str(count))}"))
    hook = project.repo / ".git/hooks/post-merge"
    signals = shlex.quote(str(project.signals))
    hook.write_text(f"#!/bin/sh\ncd {signals}; touch merged; until [ -e killed ]; do sleep 0.05; done\n")
    hook.chmod(0o755)
    runner = project.spawn("run", "1", start_new_session=True)
    project.wait_for("merged")
    kill(runner)
    project.tell("killed")
    assert not project.events("gate_run")

    project.run()

    assert project.landed() == ["a"]
    assert count.read_text() == "right\n"
    assert len(project.events("gate_run")) == 1
    project.assert_sound()


@pytest.mark.long
def test_a_check_that_a_killed_daemon_left_running_is_taken_over(project):
    count, go = (shlex.quote(str(project.signals / name)) for name in ("count", "go"))
    stray = "(setsid env -i sleep 1000 &)"
    project.plan(task("a", check=f"{stray}; echo ran >> {count}; until [ -e {go} ]; do sleep 0.05; done"))
    project.configure(hosts={"far": {"connect": ["env"], "ak": "builtin"}})
    runner = project.spawn("run", "1", start_new_session=True)
    project.wait_for("count")
    kill(runner)
    (project.signals / "go").touch()

    project.run()

    assert project.landed() == ["a"]
    assert (project.signals / "count").read_text() == "ran\n"
    (log,) = (each for each in project.folder.rglob("*.log") if "echo ran" in each.read_text())
    assert f"on host controller, tree {project.git('rev-parse', 'main^{tree}')}" in log.read_text()
    project.assert_sound()


@pytest.mark.long
def test_a_journal_that_cannot_be_written_launches_nothing_and_loses_nothing(project):
    project.plan(task("a"), task("b"))
    project.configure(fan_out=1)
    project.agent("a", "tell a; await go; echo right > a.txt")
    daemon = psutil.Process(project.serve().pid)
    project.dwpd("submit", "1")
    project.wait_for("a")
    journal = project.folder / "journal.ndjson"

    def leave_room(size):
        """A limit on file size fails a write halfway, as a full disk does."""
        daemon.rlimit(resource.RLIMIT_FSIZE, (journal.stat().st_size + size, resource.RLIM_INFINITY))

    whole = journal.read_bytes()
    leave_room(40)
    project.tell("go")
    assert "journal.ndjson" in project.reaches("error")["reason"]
    assert journal.read_bytes() == whole
    assert project.work(project.starts("a")[0], "a.txt") == "right"
    assert not project.starts("b")

    leave_room(1 << 30)
    project.reaches("completed")
    assert len(project.starts("a")) == len(project.starts("b")) == 1
    project.assert_sound()
