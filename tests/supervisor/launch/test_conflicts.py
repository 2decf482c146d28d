"""A conflict is nobody's fault, every task ends, and the order of launches avoids waste."""

import json
import re
import shlex

import pytest

from tests.support.project import task
from tests.support.task_files import entry, plan_from
from tests.support.tools import run, until

# It adds its name to the one line of `shared`, and resolves a conflict by keeping both sides' names.
ADD_NAME = (
    "echo $({ grep -v '^[<=>|]' shared; echo $NAME; } | tr ' ' '\\n' | sort -u) > new; mv new shared;"
    " echo right > $NAME.txt; echo I added $NAME"
)


def selected(project):
    return [each["task"].removeprefix("T-") for each in project.events("selection")]


def forecast(project):
    waves = json.loads(project.dwpd("run", project.folder, "--dry-run", "--json").stdout)["waves"]
    return [name for wave in waves for name in re.findall(r'"T-(\w+)"', json.dumps(wave))]


@pytest.mark.long
@pytest.mark.parametrize(("fan_out", "most"), [(12, 23), (4, 30)])
def test_twelve_tasks_that_all_conflict_finish_in_about_two_runs_each(project, fan_out, most):
    names = list("abcdefghijkl")
    project.commit("shared", "0\n")
    project.configure(fan_out=fan_out, hosts={"local": {"ak": "builtin", "slots": fan_out}})
    plan_from(project, *(entry(name, files=None) for name in names))
    together = "".join(f"await {name}; " for name in names[:fan_out])
    for name in names:
        project.agent(name, f"tell {name}; {together}{ADD_NAME}")

    shown = project.run().stdout

    assert " conflict " in shown and "no retry is spent" in shown and " rejected " not in shown
    runs = [len(project.starts(name)) for name in names]
    print(f"{sum(runs)} runs for 12 tasks, {fan_out} at once: {runs}")
    assert project.git("show", "main:shared").split() == ["0", *names]
    assert 11 + fan_out <= sum(runs) <= most
    assert max(runs) <= 3
    assert not project.events("adaptation")
    run("dwp", "verify", project.folder, expect=0)
    project.assert_sound()


def test_the_loser_gets_the_markers_and_is_told_what_landed_and_why(project):
    project.commit("shared", "0\n")
    plan_from(project, entry("a", files=None, title="Greet the reader"), entry("b", files=None))
    project.agent("a", f"await b; {ADD_NAME}")
    project.agent("b", f'tell b; await go; cp shared "$SIGNALS/seen"; {ADD_NAME}')
    runner = project.spawn("run", project.folder)
    until(lambda: "T-a" in runner.output.read_text() and project.marks("landed"))
    project.commit("shared", "0 a person\n")
    project.commit("elsewhere", "")
    project.tell("go")

    assert runner.wait() == 0, runner.output.read_text()
    brief = project.brief("b", 2)
    assert re.search(r"for T-a: Greet the reader\..*I added a.*\n.*, by .*: Change shared", brief)
    assert brief.count("Change shared") == 1 and "Change elsewhere" not in brief
    assert "<<<<<<<" in (project.signals / "seen").read_text()
    assert project.git("show", "main:shared") == "0 a b person"


@pytest.mark.long
@pytest.mark.parametrize("by_the_parent", [False, True])
def test_a_person_who_keeps_committing_cannot_make_it_loop(project, by_the_parent):
    project.commit("a.txt", "old\n")
    if by_the_parent:
        project.configure(parent={})
    project.plan(task("a", parallel_safe=not by_the_parent), scheduling={"max_retries_per_gate": 0})
    project.agent("a", "tell up$ATTEMPT; await go$ATTEMPT; echo right $ATTEMPT > a.txt")
    runner = project.spawn("run", project.folder)
    for attempt in range(1, 7):
        project.wait_for(f"up{attempt}")
        project.commit("a.txt", f"theirs {attempt}\n")
        project.tell(f"go{attempt}")

    assert runner.wait() == 3
    assert len(project.starts("a")) == 6
    assert "6 conflicts" in project.tasks()["a"]["reason"]

    project.tell("go7")
    project.dwpd(*shlex.split(project.tasks()["a"]["next"])[1:])
    project.run()
    assert project.git("show", "main:a.txt") == "right 7"


@pytest.mark.long
def test_a_task_that_has_lost_twice_runs_with_no_rival(project):
    project.commit("shared", "0\n")
    plan_from(project, entry("x", files=None), entry("a", files=None), entry("b", files=None, after=["a"]))
    project.agent("x", f"tell up$ATTEMPT; await go$ATTEMPT; {ADD_NAME}")
    project.agent("a", "await go; echo right > a.txt")
    project.agent("b", ADD_NAME)
    runner = project.spawn("run", project.folder)
    for attempt in (1, 2):
        project.wait_for(f"up{attempt}")
        project.commit("shared", f"{attempt}\n")
        project.tell(f"go{attempt}")
    until(lambda: "goes next once T-a has ended" in project.tasks()["x"]["reason"])
    project.tell("go")
    project.wait_for("up3")
    until(lambda: "T-x has had 2 conflicts, so it goes first" in (project.tasks()["b"]["reason"] or ""))
    project.tell("go3")

    assert runner.wait() == 0, runner.output.read_text()
    assert project.landed() == ["a", "x", "b"]
    assert [len(project.starts(name)) for name in "axb"] == [1, 3, 1]


def test_the_longest_chain_starts_first_as_the_dry_run_says(project):
    project.configure(fan_out=1)
    project.plan(task("next", after=["head"]), task("leaf"), task("head"))
    expected = forecast(project)

    project.run()

    assert selected(project) == expected == ["head", "leaf", "next"]


def test_tasks_that_declare_the_same_file_let_other_work_go_first(project):
    project.configure(fan_out=2)
    sharing = (entry(name, files=[f"{name}.txt", "shared"]) for name in "ab")
    plan_from(project, *sharing, entry("c", files=None))
    project.agent("a", "await c; echo right > a.txt")
    project.agent("c", "tell c; echo right > c.txt")
    expected = forecast(project)

    project.run()

    assert selected(project) == expected == ["a", "c", "b"]
