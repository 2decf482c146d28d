"""The branch moves without the plan's lock, so anything may happen between the move and its record."""

import json
import shlex

import pytest

from tests.support.project import task
from tests.support.tools import run, until


def counted(project, check="grep right a.txt"):
    """A check that adds a line to a file each time that it runs."""
    return f"echo >> {shlex.quote(str(project.signals / 'count'))}; {check}"


def times_checked(project):
    return len((project.signals / "count").read_text())


def hang_in_hook(project, hook="post-merge"):
    """Return once the plan's first landing is in the hook. `go` ends the hook, and `refuse` fails it."""
    only_for_main = "grep -q ' refs/heads/main$' || exit 0\n" if hook == "reference-transaction" else ""
    wait = "touch in-hook; until [ -e go ]; do sleep 0.05; done; test ! -e refuse"
    script = project.repo / ".git/hooks" / hook
    script.write_text(f"#!/bin/sh\n{only_for_main}cd {shlex.quote(str(project.signals))}; {wait}\n")
    script.chmod(0o755)
    daemon = project.serve()
    project.dwpd("submit", "1")
    project.wait_for("in-hook")
    return daemon


def gates_recorded(project):
    return [(each["command"], each["exit_code"]) for each in project.events("gate_run", task="T-a")]


def assert_landed_once(project):
    assert project.landed().count("a") == 1
    (mark,) = [each for each in project.marks("landed") if project.starts("a")[0] in each]
    assert project.git("log", "-1", "--format=%s", mark.split()[-1]) == "Do a"
    assert not project.marks("rejected")
    project.assert_sound()


def test_another_runs_end_is_recorded_while_a_hook_hangs(project):
    project.plan(task("a"), task("b"))
    project.agent("b", "await in-hook; echo right > b.txt")
    hang_in_hook(project)

    until(lambda: project.events("delegation", task="T-b", state="completed"))
    assert project.landed() == ["a"]
    assert not project.events("gate_run")

    project.tell("go")
    project.reaches("completed")
    assert project.landed() == ["a", "b"]
    assert_landed_once(project)


@pytest.mark.parametrize(
    "hook", ["reference-transaction", pytest.param("post-merge", marks=pytest.mark.long)]
)
def test_a_cancel_bars_all_but_the_work_that_is_moving_the_branch(project, hook):
    project.plan(task("a"), task("b"))
    project.agent("b", "await in-hook; echo right > b.txt")
    hang_in_hook(project, hook)
    until(lambda: project.events("delegation", task="T-b", state="completed"))

    cancel = project.spawn("cancel", "--plan", "1", "--json")
    until(lambda: project.marks("cancelled"))
    assert cancel.poll() is None
    project.tell("go")

    assert cancel.wait() == 0, cancel.output.read_text()
    assert [each["id"] for each in json.loads(cancel.output.read_text())["delegations"]] == project.starts(
        "b"
    )
    (cancelled,) = project.marks("cancelled")
    assert project.starts("b")[0] in cancelled
    assert project.landed() == ["a"]
    assert_landed_once(project)


@pytest.mark.long
def test_a_cancel_that_waited_for_a_refused_move_bars_the_work(project):
    project.plan(task("a"), task("b"))
    project.agent("b", "tell b; await never")
    hang_in_hook(project, "reference-transaction")
    project.wait_for("b")
    project.tell("refuse")

    cancel = project.spawn("cancel", "--plan", "1")
    until(lambda: project.marks("cancelled"))
    project.tell("go")

    assert cancel.wait() == 0, cancel.output.read_text()
    assert any(project.starts("a")[0] in each for each in project.marks("cancelled"))
    assert project.landed() == []
    assert not project.events("gate_run")


def test_an_amendment_to_another_task_has_nothing_run_again(project):
    a = task("a", check=counted(project))
    project.plan(a)
    hang_in_hook(project)
    project.amend(a, task("b"))
    project.tell("go")

    project.reaches("completed")
    assert (len(project.starts("a")), times_checked(project)) == (1, 1)
    run("dwp", "verify", project.folder, expect=0)
    assert_landed_once(project)


@pytest.mark.long
@pytest.mark.parametrize("crash", [False, True])
def test_a_new_check_is_run_on_the_commit_that_landed(project, crash):
    project.plan(task("a"))
    daemon = hang_in_hook(project)
    project.amend(task("a", check="test -s a.txt"))
    if crash:
        daemon.kill()
        daemon.wait()
        project.serve()
    project.tell("go")

    project.reaches("completed")
    assert gates_recorded(project) == [("test -s a.txt", 0)]
    assert len(project.starts("a")) == 1
    run("dwp", "verify", project.folder, expect=0)
    assert_landed_once(project)


@pytest.mark.long
def test_landed_work_that_fails_a_new_check_gets_no_pass_and_goes_back_to_an_agent(project):
    project.plan(task("a"))
    project.agent("a", "if [ $ATTEMPT = 1 ]; then echo right; else echo better; fi >> a.txt")
    hang_in_hook(project)
    project.amend(task("a", check="grep better a.txt"))
    project.tell("go")

    project.reaches("completed")
    assert gates_recorded(project) == [("grep better a.txt", 1), ("grep better a.txt", 0)]
    assert project.git("show", "main:a.txt") == "right\nbetter"
    assert len(project.marks("landed")) == len(project.starts("a")) == 2
    project.assert_sound()


@pytest.mark.long
def test_a_restart_of_the_task_has_its_checks_run_again_but_not_its_agent(project):
    project.plan(task("a", check=counted(project)))
    hang_in_hook(project)
    project.ledger("start", "--task", "T-a")
    project.tell("go")

    project.reaches("completed")
    assert (len(project.starts("a")), times_checked(project)) == (1, 2)
    assert_landed_once(project)


@pytest.mark.long
def test_the_landing_of_a_task_that_was_removed_is_recorded_without_evidence(project):
    project.plan(task("a"))
    hang_in_hook(project)
    project.amend(task("b"))
    project.wait_for("T-b.starts")
    project.tell("go")

    project.reaches("completed")
    assert gates_recorded(project) == []
    assert_landed_once(project)


@pytest.mark.long
def test_the_invariants_are_not_run_again_on_a_tip_whose_verdicts_are_about_to_be_recorded(project):
    project.configure(invariants={"INV-ok": counted(project, "true")})
    invariants = [{"id": "INV-ok", "statement": "All is well."}]
    project.plan(task("a"), task("b", after=["a"]), task("c"), invariants=invariants)
    # With invariants, nothing is launched while the branch moves.
    project.agent("a", "await T-c.starts; echo right > a.txt")
    project.agent("c", "await in-hook; echo I cannot; exit 1")
    hang_in_hook(project)
    until(lambda: project.events("delegation", task="T-c", state="failed"))
    project.tell("go")

    until(lambda: len(project.marks("landed")) == 2)
    assert times_checked(project) == 3  # They ran on the first tip, and on each of the two candidates.
