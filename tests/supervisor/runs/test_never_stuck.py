"""Locks that outlive their holders, plan folders that go missing, and checks that are cut short."""

import json
import os
import shutil
import subprocess
import time

import pytest

from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from tests.support.pack_writer import PackWriter
from tests.support.project import task
from tests.support.tools import until


@pytest.mark.parametrize("writer", ["dwp", "pack"])
def test_a_lock_whose_pid_has_passed_to_another_process_is_broken(project, writer):
    lock = project.plan(task("a")) / ".ledger.lock"
    with Ledger(PlanFolder(project.folder)).locked():
        owner = json.loads((lock / "owner.json").read_text())
        assert not PackWriter(project.folder).acquire()
        project.ledger("project", "--wait", "0", expect=1)
    if writer == "pack" or not owner["process_start"]:
        owner = {"epoch_ts": time.time() - 60}
    project.children.append(stranger := subprocess.Popen(["sleep", "600"]))
    lock.mkdir()
    (lock / "owner.json").write_text(json.dumps(owner | {"pid": stranger.pid}))
    project.ledger("project", "--wait", "0")
    assert stranger.poll() is None and not lock.exists()


def test_a_writer_breaks_a_copy_of_a_lock_that_it_has_released(project):
    lock, copy = project.plan(task("a")) / ".ledger.lock", project.signals / "copy"
    ledger = Ledger(PlanFolder(project.folder))
    with ledger.locked():
        shutil.copytree(lock, copy)
    copy.rename(lock)
    with ledger.locked(wait_s=0):
        pass
    assert not lock.exists()


def test_a_wait_for_the_lock_names_its_holder(project):
    pack, holder = PackWriter(project.plan(task("a"))), f"pid:{os.getpid()}"
    assert pack.acquire()
    runner = project.spawn("run", project.folder)
    until(lambda: holder in runner.output.read_text())
    assert holder in project.dwpd("status").stderr
    pack.release()
    assert runner.wait() == 0
    assert project.landed() == ["a"]


def test_a_plan_that_is_stashed_for_a_while_goes_on(project):
    project.plan(task("a"), task("b"))
    project.agent("a", "echo right > a.txt; tell a; await stashed")
    project.agent("b", "echo right > b.txt; tell b; await popped")
    runner = project.spawn("run", project.folder)
    project.wait_for("a", "b")
    # The snapshot follows the launches by a few seconds, and git cannot stash a folder that is being written.
    snapshot = project.folder / "state.json"
    until(lambda: snapshot.exists() and snapshot.read_text().count('"in_progress"') == 2)
    until(lambda: not list(project.folder.glob(".*lock*")))
    project.git("stash", "--all")
    project.tell("stashed")
    until(lambda: "has gone missing" in runner.output.read_text())
    until(lambda: project.git("for-each-ref", "refs/heads/dwp/*/a-*"))
    assert "has gone missing" in project.ask("progress", plan=str(project.folder))["stall"]
    assert not (project.repo / ".dwp").exists()
    project.git("stash", "pop")
    project.tell("popped")

    assert runner.wait() == 0, runner.output.read_text()
    assert sorted(project.landed()) == ["a", "b"]
    assert len(project.starts("a") + project.starts("b")) == 2
    project.assert_sound()


def test_checks_that_are_cut_short_on_the_branch_are_not_a_pass(project):
    project.commit("log.txt", "")
    first, second = task("a", check="sh -c 'echo ran >> log.txt'"), task("b")
    checks = [*first["gate_intent"], *second["gate_intent"]]
    project.plan(first | {"gate_intent": checks}, second | {"prerequisites": ["T-a"]})
    (project.repo / "b.txt").write_text("right\n")
    project.ledger("start", "--task", "T-a")
    for each in checks:
        subject = "--task", "T-a", "--criterion", each["criterion"]
        project.ledger("gate", *subject, "--json", json.dumps(each["check"]))
    project.git("stash", "--include-untracked")

    project.run(expect=None)

    assert project.marks("missing") and not project.marks("committed")
    assert project.tasks()["a"]["state"] == "needs_parent"
    assert not project.starts("b")
