"""No agent is run in vain, and a task that stops says what failed and what to do."""

import json
import re

import pytest

from tests.record.test_schemas import errors
from tests.supervisor.test_budget import SPEND, as_opencode
from tests.support.crashes import crashes
from tests.support.project import task
from tests.support.task_files import amend_from, entry, plan_from
from tests.support.tools import run, until


def test_an_undeclared_file_costs_two_runs_and_a_persons_word_lands_it(project):
    project.configure(parent={"kind": "script"})
    plan_from(project, 'protect = "secret"', entry("a"), entry("b", files=["b.txt", "extra"]))
    project.agent("a", "echo right > a.txt; echo $ATTEMPT > extra")
    assert "--allow=extra" in project.run(expect=3).stdout

    note = "--human-note", project.signals / "tasks.toml"
    project.dwpd("recheck", "a", "--allow", "extra", expect=3)
    for path in "secret", "../up", "/etc", ".", ".dwp/x":
        assert "cannot be allowed" in project.dwpd("recheck", "a", "--allow", path, *note, expect=1).stderr
    assert not project.events("amendment")

    project.dwpd("recheck", "a", "--allow", "extra", *note)
    assert (project.git("show", "main:extra"), len(project.starts("a"))) == ("2", 2)
    assert "human authority marker" in project.events("amendment")[0]["note"]
    (revision,) = (project.folder / "contracts").glob("*2*.json")
    assert not any(each["parallel_safe"] for each in json.loads(revision.read_text())["tasks"])
    assert not [error for event in project.events() for error in errors(event)]
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)


@pytest.mark.long
def test_a_file_is_allowed_under_a_daemon_while_a_delegate_that_shares_it_runs(project):
    plan_from(project, entry("a"), entry("b", files=["b.txt", "extra"]))
    project.agent("a", "echo right > a.txt; echo more > extra")
    project.agent("b", "await go; echo right > b.txt")
    project.serve()
    project.dwpd("submit", project.folder)
    until(lambda: project.tasks()["a"]["choices"])

    project.dwpd("recheck", "a", "--allow", "extra", "--human-note", project.signals / "tasks.toml")
    project.tell("go")
    project.reaches("completed")

    assert project.landed() == ["a", "b"]
    assert [len(project.starts(name)) for name in "ab"] == [2, 1]
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)


def test_the_same_tree_ends_the_retries_and_the_failure_is_shown_once(project):
    project.plan(task("a", check="seq 101 130; false"), task("b"))
    as_opencode(project)
    for name in "ab":
        project.agent(name, f"{SPEND}spend 1; echo right > {name}.txt")
    total = project.run(expect=3).stdout.splitlines()[-1]
    assert re.fullmatch(r"Plan total: 300 tokens, \$0\.75\. This run took \d+ s\.", total)
    assert len(project.starts("a")) == 2
    failed = project.tasks()["a"]
    assert failed["detail"].splitlines() == ["$ seq 101 130; false", *map(str, range(123, 131))]
    assert [each["command"].split()[1] for each in failed["choices"]] == ["retry", "recheck", "say"]
    shown = project.dwpd("status").stdout
    assert shown.count(failed["reason"]) == shown.count("| 130") == 1
    assert "needs you  1 of 2 tasks on main" in shown and "T-b" not in shown
    again = project.dwpd("recheck", "a", expect=3).stdout
    assert "| $ seq 101 130; false" in again and "| 130" in again


def test_the_last_lines_are_shown_of_output_in_wide_characters(project):
    check = "yes 😀😀😀😀😀😀😀😀😀 | head -n 700 | tee /dev/stderr; echo the end >&2; false"
    project.plan(task("a", check=check), scheduling={"max_retries_per_gate": 0})
    project.run(expect=3)
    assert project.tasks()["a"]["detail"].endswith("\nthe end")


@pytest.mark.long
def test_repeated_work_that_conflicts_on_a_recheck_goes_back_to_its_agent(project):
    project.configure(parent={})
    project.plan(task("a", parallel_safe=False))
    project.agent("a", "if grep -q '<<<' a.txt; then echo right; else echo wrong; fi > new; mv new a.txt")
    assert "a retry made no difference" in project.run(expect=3).stdout
    project.commit("a.txt", "mine\n")

    project.dwpd("recheck", "a", expect=None)
    project.run()

    assert (project.git("show", "main:a.txt"), len(project.starts("a"))) == ("right", 3)


@pytest.mark.long
def test_an_amendment_that_is_killed_and_made_again_still_gives_fresh_retries(project):
    plan_from(project, entry("a"))
    project.agent("a", "echo wrong > a.txt")
    project.run(expect=3)
    (file := project.signals / "tasks.toml").write_text(entry("a", instructions="Try harder."))
    amend = "create", file, "--amend", project.folder, "--human-note", file

    for _ in crashes(project.folder, "dwpd", *amend, cwd=project.repo):
        project.dwpd(*amend)
        assert project.marks("amended")


@pytest.mark.long
def test_an_amended_task_is_checked_again_and_then_has_fresh_retries(project):
    plan_from(project, entry("a"))
    project.agent("a", "echo $ATTEMPT > a.txt")
    assert "dwpd retry" not in project.run(expect=3).stdout
    amend_from(project, entry("a", instructions="Try harder."))
    project.run(expect=3)
    assert len(project.starts("a")) == 5 and "Try harder." in project.brief("a", 4)
    assert len(project.events("adaptation", decision="authorized")) == 2
    assert not [error for event in project.events() for error in errors(event)]

    amend_from(project, entry("a", instructions="Try harder.", check="grep 5 a.txt"))
    project.run()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 5)


def test_a_landed_task_with_a_new_check_needs_an_agent_only_if_that_fails(project):
    plan_from(project, entry("a"), entry("b"))
    project.run()
    project.agent("b", "echo better > b.txt")
    amend_from(project, 'check = "test -s a.txt"', entry("a"), entry("b", check="grep better b.txt"))
    project.run()
    assert (len(project.starts("a")), len(project.starts("b"))) == (1, 2)
    assert project.git("show", "main:b.txt") == "better"
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)
