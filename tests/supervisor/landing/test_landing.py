"""Only work that passed its gates, on exactly the tree that lands, reaches the branch."""

import json
import shlex

import pytest

from tests.support import contracts
from tests.support.project import task
from tests.support.tools import run

NO_TODO = {"invariants": [{"id": "INV-no-todo", "statement": "No file says TODO."}]}


def pausing_gate(project, name):
    """A gate that passes, but only once the test has had its turn."""
    signals = shlex.quote(str(project.signals))
    return f"grep right {name}.txt && : > {signals}/gating && until [ -e {signals}/go ]; do sleep 0.05; done"


def test_a_claim_of_success_is_retried_with_the_failure_until_the_cap(project):
    two_gates = task("a", check="grep right a.txt || (cat a.txt; exit 7)")
    two_gates["gate_intent"].append({"criterion": "AC-exists", "check": "test -e a.txt"})
    project.plan(two_gates, task("b"), scheduling={"max_retries_per_gate": 1})
    project.agent("a", "echo wrong-$ATTEMPT >> a.txt; echo All tests pass")

    project.run(expect=3)

    assert project.landed() == ["b"]
    assert [each["exit_code"] for each in project.events("gate_run", task="T-a")] == [7, 7]
    assert [each["decision"] for each in project.events("adaptation", kind="retry")] == [
        "authorized",
        "refused",
    ]
    assert "` failed (exit 7)" in project.brief("a", 2)
    assert "wrong-1" in project.brief("a", 2)
    assert project.work(project.starts("a")[1], "a.txt") == "wrong-1\nwrong-2"
    assert len(project.events("task_start", task="T-a")) == 1
    project.run(expect=3)
    assert len(project.starts("a")) == 2
    project.assert_sound()


def test_tasks_that_share_a_criterion_each_get_their_retry(project):
    tasks = [task(name) for name in "ab"]
    for each in tasks:
        each["gate_intent"][0]["criterion"] = "AC-both"
    project.configure(fan_out=1)
    project.plan(*tasks)
    for name in "ab":
        project.agent(name, "echo wrong > $NAME.txt; [ $ATTEMPT = 1 ] || echo right > $NAME.txt")
    project.run()
    assert sorted(project.landed()) == ["a", "b"]


@pytest.mark.parametrize("stray", ["other.txt", "lib/outside.txt", ".dwp/config.json"])
def test_a_stray_file_rejects_the_work_by_name_and_never_enters_the_history(project, stray):
    scope = {
        "allowed_paths": ["*.txt", ".dwp"],
        "allowed_command_classes": ["grep"],
        "forbidden_operations": ["x"],
    }
    project.plan(task("a", surface=["a.txt", "lib", ".dwp"]), scope=scope)
    add = f"echo right > a.txt; mkdir -p lib .dwp; echo x > {stray}; git add -f {stray}"
    project.agent("a", f"if [ $ATTEMPT = 1 ]; then {add}; else git rm -q {stray}; fi")

    project.run()

    assert stray in project.marks("rejected")[0]
    assert project.git("log", "--format=%h", "main", "--", stray) == ""


def test_a_conflict_leaves_the_branch_clean_and_markers_never_land(project):
    project.commit("a.txt", "old\n")
    project.plan(task("a"), task("b"))
    steps = "1) tell up; await go; echo right > a.txt;; 2) ;; 3) echo right, and theirs > a.txt;;"
    project.agent("a", f"case $ATTEMPT in {steps} esac")
    project.agent("b", "await go; echo right > b.txt")
    runner = project.spawn("run", project.folder)
    project.wait_for("up")
    project.commit("a.txt", "theirs\n")
    project.tell("go")

    assert runner.wait() == 0, runner.output.read_text()
    conflict, unresolved = project.marks("rejected")
    assert "conflicts with the branch in a.txt" in conflict
    assert "unresolved in a.txt" in unresolved
    assert project.work(project.starts("a")[0], "a.txt") == "right"
    assert (project.repo / "a.txt").read_text() == "right, and theirs\n"


def test_a_tip_that_moves_during_the_gates_is_gated_again(project):
    project.plan(task("a", check=f"test ! -e poison && {pausing_gate(project, 'a')}"))
    runner = project.spawn("run", project.folder)
    project.wait_for("gating")
    project.commit("poison", "")
    project.tell("go")

    assert runner.wait() == 3
    assert project.landed() == []
    assert not project.events("gate_run", exit_code=0)


def test_a_restart_during_the_gates_voids_their_verdict(project):
    count = shlex.quote(str(project.signals / "count"))
    project.plan(task("a", check=f"echo >> {count}; {pausing_gate(project, 'a')}"))
    runner = project.spawn("run", project.folder)
    project.wait_for("gating")
    project.ledger("start", "--task", "T-a")
    project.tell("go")

    assert runner.wait() == 0
    assert (project.signals / "count").read_text() == "\n\n"


def test_a_gate_sees_only_what_would_land_and_may_not_change_it(project):
    project.commit(".gitignore", ".dwp/\nignored\n")
    generated = task("d", check="touch made")
    generated["gate_intent"].append({"criterion": "AC-made", "check": "test -e made"})
    project.plan(
        task("a", check="test -e ignored"),
        task("b", check="echo right > b.txt"),
        task("c", check="sleep 1000"),
        generated,
        scheduling={"max_retries_per_gate": 0},
    )
    project.configure(gate_timeout_s=2)
    project.agent("a", "touch a.txt ignored")
    project.agent("b", "echo wrong > b.txt")

    project.run(expect=3)

    reasons = [each["reason"] for each in project.tasks().values()]
    assert "`test -e ignored` failed" in reasons[0]
    assert "change tracked files: b.txt" in reasons[1]
    assert "is held" in reasons[2] and "gate_timeout_s (2 s)" in reasons[2]
    assert "`test -e made` failed" in reasons[3]
    assert project.landed() == []
    project.assert_sound()


@pytest.mark.parametrize("ignored", [False, True])
def test_local_edits_in_the_way_are_waited_for_and_never_touched(project, ignored):
    project.plan(task("a"))
    project.git("config", "merge.autoStash", "true")
    if ignored:
        (project.repo / ".git/info/exclude").write_text("a.txt\n")
        project.agent("a", "echo right > a.txt; git add -f a.txt")
    else:
        project.commit("a.txt", "old")
    (project.repo / "a.txt").write_text("mine")
    (project.repo / "unrelated").write_text("mine")

    assert "a.txt" in project.run(expect=3).stdout
    assert (project.repo / "a.txt").read_text() == "mine"
    assert not project.events("gate_run")

    (project.repo / "a.txt").unlink() if ignored else project.git("checkout", "a.txt")
    project.run()
    assert len(project.starts("a")) == 1
    assert (project.repo / "unrelated").read_text() == "mine"


def test_the_plans_branch_is_remembered_when_another_is_checked_out(project):
    project.plan(task("a"))
    project.addons = {}
    project.configure()
    project.run(expect=3)
    project.git("switch", "-qc", "elsewhere")
    project.addons = {"agentkit": {"enabled": True}}
    project.configure()

    project.run()

    assert (project.landed("main"), project.landed("elsewhere")) == (["a"], [])
    assert not (project.repo / "a.txt").exists()


def test_an_invariant_with_a_command_guards_every_landing_and_every_start(project, home):
    project.configure(invariants={"INV-no-todo": "! git grep TODO && test -e ~/tool"})
    project.plan(task("a"), task("b"), task("c", after=["a", "b"]), **NO_TODO)
    project.agent("a", "if [ $ATTEMPT = 1 ]; then echo right TODO; else echo right; fi > a.txt")
    project.commit("notes", "TODO")
    assert "INV-no-todo: fail" in project.run(expect=3).stdout
    assert not project.events("task_start")
    project.commit("notes", "done")
    project.run(expect=3)
    (home / "tool").touch()

    project.run()

    assert "INV-no-todo failed" in project.marks("rejected")[0]
    assert len(project.marks("fail")) == 2
    for name in "abc":
        project.ledger("complete", "--task", f"T-{name}")


def test_an_invariant_without_a_command_is_the_parents_to_judge_after_each_landing(project):
    project.plan(task("a"), task("b"), task("c", after=["a", "b"]), **NO_TODO)
    # A landing before the launch of b would void the verdict that b needs.
    project.agent("a", "await T-b.starts; echo right > a.txt")
    for expected in ([], ["a", "b"], ["a", "b", "c"]):
        plan = json.loads(project.dwpd("run", "1", "--json", expect=3).stdout)
        assert sorted(project.landed()) == expected
        run(
            "sh", "-c", plan["next"] or next(each["next"] for each in plan["tasks"] if each["next"]), expect=0
        )
    project.run()


def test_a_check_that_may_be_prose_is_never_run_and_waits_for_a_sign_off(project):
    reviewed = task("a")
    reviewed["gate_intent"].append({"criterion": "AC-reads-well", "check": "touch ran"})
    criteria = [
        contracts.criterion("AC-a", "grep"),
        contracts.criterion("AC-reads-well", "read it", ["asserted"]),
    ]
    project.plan(reviewed, acceptance={"criteria": criteria})

    assert "sign-off on AC-reads-well" in project.run(expect=3).stdout

    (diff,) = project.folder.glob("analysis_results/delegations/*/candidate.diff")
    assert "+right" in diff.read_text()
    assert str(diff.relative_to(project.folder)) in project.tasks()["a"]["next"]
    assert project.landed() == []
    assert not project.events("gate_run")

    (note := project.signals / "note").write_text("It reads well.")
    run(*shlex.split(project.tasks()["a"]["next"]), "--human-note", note, expect=0)
    project.run()
    assert project.landed() == ["a"]
    run("dwp", "verify", project.folder, expect=0)
    diff.write_text("something else")
    assert "since it was signed off" in run("dwp", "verify", project.folder, expect=1).stdout
