"""A failure that is not the work's costs no agent run, and the kept work lands once the cause is gone."""

import shlex

import pytest

from tests.support.project import task
from tests.support.task_files import amend_from, entry, plan_from
from tests.support.tools import until


def signal(project, name):
    return shlex.quote(str(project.signals / name))


def said(done):
    return " ".join((done.stdout + done.stderr).split())


def install(path):
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)


def test_the_plans_check_runs_before_any_agent_and_once_on_each_tree(project):
    project.commit("suite.sh", "echo the suite is red; exit 1\n")
    plan_from(project, 'check = "sh suite.sh"', entry("a"), entry("b", after=["a"]))

    assert "| $ sh suite.sh | the suite is red" in said(project.run(expect=3))
    assert project.starts("a") == []

    project.commit("suite.sh", f"git rev-parse HEAD^{{tree}} >> {signal(project, 'trees')}\n")
    project.run()

    trees = (project.signals / "trees").read_text().split()
    assert len(trees) == len(set(trees)) == 3
    assert project.landed() == ["a", "b"]
    project.assert_sound()


def test_a_flaky_check_lands_and_is_named(project):
    once = signal(project, "once")
    project.plan(task("a", check=f"test -e {once} || {{ touch {once}; echo late; exit 1; }}"))

    assert "flaky" in said(project.run())

    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    assert [each["exit_code"] for each in project.events("gate_run")] == [0]
    assert "flaky" in said(project.dwpd("status", project.folder))
    assert "flaky" in said(project.dwpd("report", project.folder))


@pytest.mark.long
def test_a_missing_program_holds_the_work_and_only_the_tasks_that_need_it(project):
    tester = project.signals / "tester"
    checks = {name: f"test -e {name}.txt && {tester}" for name in "ab"}
    project.plan(task("a", check=checks["a"]), task("b", check=checks["b"]), task("c"))
    project.configure(fan_out=1)
    project.agent("b", "echo right > b.txt")

    assert "not found" in said(project.run(expect=3))
    assert project.landed() == ["c"]
    assert not project.events("adaptation")

    install(tester)
    project.run()
    assert sorted(project.landed()) == ["a", "b", "c"]
    assert [len(project.starts(name)) for name in "abc"] == [1, 1, 1]


def test_a_script_that_the_task_should_have_written_is_the_works_fault(project):
    plan_from(project, entry("a", files=["a.txt", "check.sh"], check="./check.sh"))
    project.agent("a", "echo x > a.txt; [ $ATTEMPT = 1 ] || { echo true > check.sh; chmod +x check.sh; }")

    project.run()

    assert (project.landed(), len(project.starts("a"))) == (["a"], 2)


@pytest.mark.long
def test_a_branch_that_breaks_holds_the_work_until_it_moves(project):
    plan_from(project, 'check = "test ! -s broken"', entry("a"))
    project.agent("a", "tell in; await go; echo right > a.txt")
    project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("in")
    project.commit("broken", "yes")
    project.tell("go")
    project.reaches("needs_parent")
    assert "without the work too" in project.tasks()["a"]["reason"]

    project.commit("broken", "")

    until(lambda: project.landed() == ["a"])
    assert len(project.starts("a")) == 1


@pytest.mark.long
def test_a_daemon_checks_again_by_itself_after_a_failed_set_up(project):
    project.plan(task("a"))
    project.configure(setup=[f"test ! -e {signal(project, 'down')}"], backoff_s=1)
    project.agent("a", "tell down; echo right > a.txt")
    project.serve()
    project.dwpd("submit", project.folder)
    until(lambda: project.marks("held"))
    assert "`setup`" in project.marks("held")[0]

    (project.signals / "down").unlink()

    until(lambda: project.landed() == ["a"])
    assert len(project.starts("a")) == 1


@pytest.mark.long
def test_a_hook_that_lacks_a_program_holds_the_work_until_a_recheck(project):
    linter, hook = project.signals / "linter", project.repo / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    install(hook)
    hook.write_text(f"#!/bin/sh\n{linter}\n")
    project.plan(task("a"))
    assert "not found" in said(project.run(expect=3))
    again = said(project.dwpd("recheck", "a", "--plan", project.folder, expect=None))
    assert "not found" in again
    assert "| $ " in again
    assert "First remove the cause" in again
    assert project.landed() == []

    install(linter)
    project.dwpd("recheck", "a", "--plan", project.folder)

    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)


@pytest.mark.long
def test_work_held_by_a_time_out_shows_its_choices_and_lands_after_an_amendment(project):
    project.configure(gate_timeout_s=4, check_reruns=0)  # The amended check has this limit too, and one try.
    plan_from(project, entry("a", check="echo warming up; sleep 60"))
    project.run(expect=3)

    held = project.tasks()["a"]
    assert "gate_timeout_s (4 s)" in held["reason"]
    assert held["detail"].splitlines()[:2] == ["$ echo warming up; sleep 60", "warming up"]
    assert [each["command"].split()[1] for each in held["choices"]] == ["recheck", "create", "cancel"]

    project.serve()
    project.dwpd("submit", project.folder)
    until(lambda: len(project.marks("held")) == 2)
    amend_from(project, entry("a"))

    until(lambda: project.landed() == ["a"])
    assert len(project.starts("a")) == 1
    assert not project.events("adaptation")


@pytest.mark.long
def test_a_person_can_give_held_work_back_to_an_agent(project):
    project.commit("Makefile", "check:\n\tno-such-tester\n")
    plan_from(project, entry("a", files=["a.txt", "Makefile"], check="make check"))
    project.agent("a", "echo x > a.txt; [ $ATTEMPT = 1 ] || echo check: > Makefile")
    assert "is held" in said(project.run(expect=3))

    project.dwpd(*shlex.split(project.tasks()["a"]["choices"][-1]["command"])[1:])
    project.dwpd("retry", project.folder, "--task", "T-a")
    project.run()

    assert (project.landed(), len(project.starts("a"))) == (["a"], 2)


@pytest.mark.long
def test_checks_that_only_the_work_fails_are_not_taken_for_a_broken_branch(project):
    plan_from(project, 'check = "test ! -e bad"', entry("a", files=["a.txt", "bad"]))
    project.agent(
        "a", "case $ATTEMPT in 1) echo x > a.txt;; 2) echo right > a.txt; : > bad;; *) rm bad;; esac"
    )

    project.run()

    assert (project.landed(), len(project.starts("a")), project.marks("held")) == (["a"], 3, [])


@pytest.mark.long
def test_held_work_does_not_keep_its_dropped_prerequisite_from_being_done_again(project):
    project.plan(task("a"), task("b", after=["a"]))
    project.configure(setup=[f"test ! -e {signal(project, 'down')}"], check_reruns=0)
    project.agent("b", "tell down; echo right > b.txt")
    assert "is held" in said(project.run(expect=3))
    (project.signals / "down").unlink()
    project.git("reset", "-q", "--hard", "HEAD~")

    project.dwpd("retry", project.folder, "--task", "T-a")
    project.run()

    assert (project.landed(), [len(project.starts(name)) for name in "ab"]) == (["a", "b"], [2, 1])
