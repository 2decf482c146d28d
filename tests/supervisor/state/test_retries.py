"""No agent is run in vain, and a task that stops says what failed and what to do."""

import json

from tests.support.project import task
from tests.support.task_files import amend_from, entry, plan_from
from tests.support.tools import run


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


def test_the_same_tree_ends_the_retries_and_the_failure_is_shown_once(project):
    project.plan(task("a", check="seq 101 130; false"), task("b"))
    assert "This run took" in project.run(expect=3).stdout.splitlines()[-1]
    assert len(project.starts("a")) == 2
    failed = project.tasks()["a"]
    assert failed["detail"].splitlines() == ["$ seq 101 130; false", *map(str, range(123, 131))]
    assert [each["command"].split()[1] for each in failed["choices"]] == ["retry", "recheck"]
    shown = project.dwpd("status").stdout
    assert shown.count(failed["reason"]) == shown.count("| 130") == 1
    assert "needs you  1 of 2 tasks on main" in shown and "T-b" not in shown


def test_an_amended_task_is_checked_again_and_then_has_fresh_retries(project):
    plan_from(project, entry("a"))
    project.agent("a", "echo $ATTEMPT > a.txt")
    assert "dwpd retry" not in project.run(expect=3).stdout
    amend_from(project, entry("a", instructions="Try harder."))
    project.run(expect=3)
    assert len(project.starts("a")) == 5
    assert len(project.events("adaptation", decision="authorized")) == 2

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
