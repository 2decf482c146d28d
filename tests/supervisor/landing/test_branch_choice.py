"""Which branch a plan lands on, and how that is remembered."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.project import task
from tests.support.task_files import entry, plan_from
from tests.support.tools import run, until


def test_the_task_files_branch_is_made_by_a_run_and_no_checkout_changes(project):
    plan_from(project, 'branch = "feature/x"', entry("a"))
    assert "would land on feature/x" in project.dwpd("run", "1", "--dry-run").stdout
    assert project.status()["plans"][0]["branch"] == "feature/x"
    assert project.git("branch", "--list", "feature/x") == ""

    project.run()
    assert (project.landed("feature/x"), project.landed()) == (["a"], [])
    assert not (project.repo / "a.txt").exists()


def test_the_flag_is_remembered_and_cannot_split_a_plan(project):
    project.plan(task("a"))
    project.git("switch", "-q", "--detach")
    assert "cannot be a plan's branch" in project.dwpd("run", "1", "--branch", "a..b", expect=1).stderr
    project.dwpd("run", "1", "--branch", "one")
    assert project.status()["plans"][0]["branch"] == "one"

    project.amend(task("a"), task("b"))
    assert "already landed T-a on one" in project.dwpd("run", "1", "--branch", "two", expect=1).stderr
    project.git("branch", "-m", "one", "two")
    project.dwpd("run", "1", "--branch", "two")
    assert (project.landed("two"), project.landed()) == (["a", "b"], [])


def test_a_new_branch_may_not_take_the_name_of_a_remote_branch_or_a_tag(project):
    project.plan(task("a"))
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.git("tag", "v1")
    for name in "origin/main", "v1", "refs/heads/main":
        assert "already means refs/" in project.dwpd("run", "1", "--branch", name, expect=1).stderr
    assert project.git("for-each-ref", "--format=%(refname)", "refs/heads") == "refs/heads/main"


def test_a_plan_can_follow_its_work_to_the_branch_that_it_was_squashed_into(project):
    project.plan(task("a"))
    project.dwpd("run", "1", "--branch", "one")
    project.amend(task("a"), task("b"))
    assert "main lacks that work" in project.dwpd("run", "1", "--branch", "main", expect=1).stderr
    project.git("merge", "--squash", "one")
    project.git("commit", "-m", "Add a")
    project.git("branch", "-D", "one")
    project.dwpd("run", "1", "--branch", "main")
    assert {"a.txt", "b.txt"} <= set(project.git("ls-tree", "--name-only", "main").split())
    assert len(project.starts("a")) == 1


@pytest.mark.parametrize("fate", ["kept", "reworded", "dropped"])
def test_a_plan_follows_its_work_to_another_branch(project, fate):
    project.plan(task("a"))
    project.run()
    if fate == "reworded":
        project.git("commit", "-q", "--amend", "-m", "Reworded")
    elif fate == "dropped":
        project.git("reset", "-q", "--hard", "HEAD~1")
    before = project.git("rev-parse", "main")

    project.dwpd("run", "1", "--branch", "side", expect=3 if fate == "dropped" else 0)
    if fate == "dropped":
        project.dwpd("recheck", "a")
        assert project.git("rev-parse", "main") == before
    else:
        project.git("reset", "-q", "--hard", "HEAD~1")

    assert (project.git("show", "side:a.txt"), len(project.starts("a"))) == ("right", 1)
    run("dwp", "verify", project.folder)
    project.git("branch", "-f", "side", "main")
    assert "no longer on side" in run("dwp", "verify", project.folder, expect=1).stdout


@pytest.mark.long
def test_a_landing_that_waits_can_be_sent_to_another_branch(project):
    project.plan(task("a"))
    (project.repo / ".git/refs/heads/main.lock").touch()
    project.serve()
    project.run(expect=3)
    until(lambda: not project.dwpd("submit", "1", "--branch", "side", expect=None).returncode)
    project.reaches("completed")
    assert (project.landed("side"), project.landed(), len(project.starts("a"))) == (["a"], [], 1)


@pytest.mark.parametrize("daemon", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_new_plan_in_a_reused_folder_inherits_nothing(project, daemon):
    if daemon:
        project.serve()
    project.plan(task("a"))
    project.run()
    shutil.rmtree(project.folder)
    if daemon:
        until(lambda: "gone missing" in str(project.ask("status")))
    project.git("switch", "-qc", "next")
    project.plan(task("b"))
    if daemon:
        plan = until(lambda: (found := project.ask("progress", plan=str(project.folder)))["idle"] and found)
        assert (plan["branch"], project.starts("b")) == ("next", [])

    project.run()
    assert (project.landed(), project.landed("next")) == (["a"], ["a", "b"])


@pytest.mark.long
@pytest.mark.parametrize("reused", [False, True])
def test_a_store_of_version_1_is_read_and_brought_up_to_date(project, reused):
    project.plan(task("a"))
    project.run()
    with closing(sqlite3.connect(project.state / "dwpd.sqlite")) as database:
        database.executescript("ALTER TABLE plans DROP COLUMN identity; PRAGMA user_version = 1")
    project.git("switch", "-qc", "next")
    if reused:
        shutil.rmtree(project.folder)
        project.plan(task("b"))
    else:
        project.amend(task("a"), task("b"))
    branch = "next" if reused else "main"
    assert project.status()["plans"][0]["branch"] == branch

    project.run()
    assert project.landed(branch) == ["a", "b"]
    with closing(sqlite3.connect(project.state / "dwpd.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(2,)]
        assert database.execute("SELECT branch, length(identity) FROM plans").fetchall() == [(branch, 64)]
