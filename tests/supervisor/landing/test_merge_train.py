"""Candidates are gated side by side, and nobody pays for another's fault."""

import shlex

import pytest

from tests.support.project import task
from tests.support.tools import run, until


def board(project, names="abc", check="! grep wrong *.txt", **overrides):
    """Start a run, and return it once each candidate is at its gate, behind the one before it.

    A gate tells `<task>-on-<the files it sees>`, and then waits for `go-<task>`.
    """
    signals = shlex.quote(str(project.signals))

    def gate(name):
        seen = "$(ls ?.txt | cut -c1 | tr -d '\\n')"
        wait = f"until [ -e {signals}/go-{name} ]; do sleep 0.05; done"
        return f"test -e {name}.txt && echo >> {signals}/{name}-on-{seen} && {wait} && {check}"

    project.configure(gate_slots=3)
    project.plan(*(task(name, check=gate(name)) for name in names), **overrides)
    for place, name in enumerate(names):
        script = project.signals / f"T-{name}.sh"
        work = script.read_text() if script.exists() else "echo right > $NAME.txt"
        project.agent(name, f"await {names[place - 1]}-on-{names[:place]}\n{work}" if place else work)
    daemon = project.spawn("run", "1")
    project.wait_for(f"{names[-1]}-on-{names}")
    return daemon


def open_gates(project, names):
    for name in names:
        project.tell(f"go-{name}")


def gates_run(project):
    return {path.name: len(path.read_text()) for path in project.signals.glob("?-on-*")}


def assert_proven(project):
    run("dwp", "verify", project.folder, expect=0)
    project.assert_sound()


def test_each_is_gated_once_on_top_of_those_ahead_and_lands_in_order(project):
    daemon = board(project)
    assert not project.events("gate_run")
    open_gates(project, "cba")

    assert daemon.wait() == 0
    assert project.landed() == ["a", "b", "c"]
    assert gates_run(project) == {"a-on-a": 1, "b-on-ab": 1, "c-on-abc": 1}
    assert_proven(project)


def test_those_behind_a_failure_are_rebuilt_and_charged_nothing(project):
    project.agent("a", "echo wrong > a.txt")
    daemon = board(project, scheduling={"max_retries_per_gate": 0})
    open_gates(project, "b")
    project.wait_for("c-on-ac")  # b has failed by a's fault, and c no longer counts on it.
    assert not project.events("gate_run")
    open_gates(project, "ac")

    assert daemon.wait() == 3
    assert sorted(project.landed()) == ["b", "c"]
    assert [each["task"] for each in project.events("gate_run", exit_code=1)] == ["T-a"]
    assert [len(project.starts(name)) for name in "abc"] == [1, 1, 1]
    project.assert_sound()


@pytest.mark.long
def test_a_failure_in_the_middle_is_recorded_once_those_ahead_have_landed(project):
    project.agent("b", "[ $ATTEMPT = 1 ] && echo wrong > b.txt || echo right > b.txt")
    daemon = board(project)
    open_gates(project, "b")
    project.wait_for("c-on-ac")
    assert not project.marks("rejected")
    open_gates(project, "ac")

    assert daemon.wait() == 0
    assert project.landed() == ["a", "c", "b"]
    assert len(project.marks("rejected")) == 1
    assert_proven(project)


@pytest.mark.long
@pytest.mark.parametrize("upset", ["cancel", "commit", "crash"])
def test_passes_on_a_tree_that_never_lands_are_discarded(project, upset):
    daemon = board(project)
    open_gates(project, "bc")
    if upset == "cancel":
        project.dwpd("cancel", project.starts("a")[0])
    elif upset == "commit":
        project.commit("z.txt", "A person's own\n")
    else:
        daemon.kill()
        daemon.wait()
        assert not project.events("gate_run")
        daemon = project.spawn("run", "1")
    open_gates(project, "a")

    assert daemon.wait() == (3 if upset == "cancel" else 0)
    assert sorted(project.landed()) == (["b", "c"] if upset == "cancel" else ["a", "b", "c"])
    for passed in project.events("gate_run"):
        commit = passed["note"].split()[1]
        assert (
            project.git("log", "-1", "--format=%(trailers:key=DWP-Task,valueonly)", commit).strip()
            == passed["task"]
        )
        project.git("merge-base", "--is-ancestor", commit, "main")
    assert not project.marks("rejected")
    project.assert_sound()


@pytest.mark.long
@pytest.mark.parametrize("ahead_passes", [True, False])
def test_a_conflict_with_one_ahead_counts_only_if_that_lands(project, ahead_passes):
    signals = shlex.quote(str(project.signals))
    held = f"test -e x && : > {signals}/gating && until [ -e {signals}/go ]; do sleep 0.05; done"
    project.configure(gate_slots=2)
    # Tasks of one plan that may share a file are never in flight together, but two lanes' are.
    once = {"scheduling": {"max_retries_per_gate": 0}}
    first = project.plan(task("a", surface="x", check=f"{held}; {str(ahead_passes).lower()}"), **once)
    project.plan(task("b", surface="x", check="test -e x"), name="PLAN_002_more_work", **once)
    project.agent("a", "echo a > x")
    project.agent("b", "await gating; echo b > x")
    project.serve()
    for folder in first, project.folder:
        project.dwpd("submit", folder)
    until(
        lambda: (
            project.ask("progress", plan=str(project.folder), tasks=True)["tasks"][0]["state"] == "landing"
        )
    )
    project.tell("go")

    project.reaches("completed")
    assert project.landed() == (["a", "b"] if ahead_passes else ["b"])
    assert len(project.marks("rejected")) == ahead_passes


@pytest.mark.long
def test_the_gate_of_a_task_that_an_amendment_removed_holds_up_nobody(project):
    signals = shlex.quote(str(project.signals))
    project.plan(task("a", check=f"true > {signals}/gating && sleep 600"), task("b"))
    project.agent("b", "await gating; echo right > b.txt")
    daemon = project.spawn("run", "1")
    project.wait_for("gating")
    project.amend(task("b"))

    assert daemon.wait() == 0
    assert project.landed() == ["b"]
    project.assert_sound()


@pytest.mark.long
def test_ignored_files_carry_over_between_gates_but_never_from_an_agent(project):
    project.commit(".gitignore", ".dwp/\ncache-*\n")
    project.plan(
        task("a", check="test ! -e cache-agent && touch cache-gate stray"),
        task("b", after=["a"], check="test -e cache-gate && test ! -e cache-agent && test ! -e stray"),
    )
    project.agent("a", "touch a.txt cache-agent")
    project.agent("b", "test ! -e cache-gate && touch b.txt")
    project.run()
    assert project.landed() == ["a", "b"]


@pytest.mark.long
def test_what_a_gate_built_from_rejected_work_decides_no_other(project):
    project.commit(".gitignore", ".dwp/\nbuild/\n")
    build = "mkdir -p build && cp ?.txt build/ && ! grep wrong build/*"
    project.configure(fan_out=1)
    project.plan(
        task("a", check=f"true && {build}"),
        task("b", check=f"true && {build}"),
        scheduling={"max_retries_per_gate": 0},
    )
    project.agent("a", "echo wrong > a.txt")
    project.run(expect=3)
    assert project.landed() == ["b"]


@pytest.mark.long
def test_an_agents_own_ignore_file_never_hides_the_next_agents_work(project):
    project.plan(task("a"), task("b", after=["a"], surface="out", check="test -e out/new"))
    project.agent("a", "echo right > a.txt; mkdir out; echo '*' > out/.gitignore")
    project.agent("b", "mkdir -p out; touch out/new")
    project.run()
    assert project.git("ls-files", "out") == "out/new"
