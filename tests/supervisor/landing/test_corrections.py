"""`dwpd say` and `dwpd undo`."""

import signal

import pytest

from tests.support import contracts
from tests.support.crashes import dying_at_each_new_event
from tests.support.project import task
from tests.support.task_files import entry, plan_from
from tests.support.tools import run, until

pytestmark = pytest.mark.long

APPENDS = 'echo "right $ATTEMPT" >> $NAME.txt'


def undo(project, name, expect=0):
    note = project.folder / "README.md"
    return project.dwpd("undo", name, "--human-note", note, expect=expect)


def verify(project):
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)


def test_messages_reach_a_task_wherever_it_stands_and_spend_no_retry(project):
    project.configure(check_reruns=0, backoff_s=600)
    project.plan(task("a"))
    project.agent(
        "a",
        """case $ATTEMPT in
        1) echo "Which colour?";;
        2) echo half > a.txt; dwpd say a mine 2> "$SIGNALS/refusal"; tell working; await never;;
        3) echo right >> a.txt;;
        4) echo more >> a.txt;;
        esac""",
    )
    long = "  Première ligne\n\n$(touch x) `y`\n" + "word " * 8000 + "\nThe end\n"
    for bad, why in (" ", "empty"), ("x" * 70_000, "too long"), ("ghp_" + "a1B2" * 9, "secret"):
        assert why in project.dwpd("say", "a", "-", stdin=bad, expect=1).stderr
    assert "into its brief" in project.dwpd("say", "a", "-", stdin=long).stdout
    project.run(expect=3)
    assert long in project.brief("a", 1)
    assert "dwpd say T-a" in project.tasks()["a"]["choices"][-1]["command"]

    project.dwpd("say", "a", "Use green")
    project.dwpd("say", "a", "No, use blue")
    project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("working")
    assert "delegate" in (project.signals / "refusal").read_text()
    assert "is interrupted" in project.dwpd("say", "a", "Finish it").stdout
    project.reaches("completed")
    said = [part.split("\n")[0] for part in project.brief("a", 3).split("### Message\n\n")[2:]]
    assert said == ["Use green", "No, use blue", "Finish it"]

    assert "follow-up" in project.dwpd("say", "a", "Add more").stdout
    until(lambda: project.landed() == ["a", "a"])
    project.reaches("completed")
    assert "Add more" in project.brief("a", 4)
    assert "Finish it" not in project.brief("a", 4)
    assert project.git("show", "main:a.txt").split() == ["half", "right", "more"]
    assert not project.events("adaptation")
    verify(project)
    project.assert_sound()


def test_rejected_work_goes_back_and_a_follow_up_keeps_its_control(project):
    control = {"control": {"kind": "regression", "rationale": "It must fail first."}}
    project.configure(check_reruns=0)
    project.plan(
        task("a", surface=["a.txt", "test_a.sh"], check="sh test_a.sh"),
        acceptance={"criteria": [contracts.criterion("AC-a", "sh test_a.sh") | control]},
    )
    project.agent("a", 'echo "grep right a.txt" > test_a.sh; echo wrong > a.txt')
    project.run(expect=3)
    retries = project.events("adaptation")
    project.agent("a", APPENDS)
    for text in "Make it right", "Once more":
        project.dwpd("say", "a", text)
        project.run()
    assert project.landed() == ["a", "a"]
    assert project.git("show", "main:a.txt").split()[0] == "wrong"
    assert project.events("adaptation") == retries


def test_an_undo_is_checked_and_the_task_then_waits_for_a_person(project):
    project.configure(check_reruns=0)
    plan_from(project, 'check = "test -e a.txt -o ! -e b.txt"', entry("a"), entry("b", after=["a"]))
    project.agent("a", APPENDS)
    project.run()
    project.dwpd("say", "a", "More")
    project.run()
    assert project.landed() == ["a", "b", "a"]
    tip = project.git("rev-parse", "main")

    assert "your word" in project.dwpd("undo", "a", expect=3).stderr
    refused = undo(project, "a", expect=3).stdout
    assert "test -e a.txt" in refused
    assert "undo them first: T-b" in refused
    project.commit("b.txt", "right, and mine\n")
    assert "conflicts with later changes to b.txt" in undo(project, "b", expect=3).stdout
    project.git("reset", "--hard", tip)
    hook = project.repo / ".git/hooks/commit-msg"
    hook.write_text("#!/bin/sh\necho No; exit 1\n")
    hook.chmod(0o755)
    assert "commit-msg hook refused" in undo(project, "b", expect=3).stdout
    assert project.git("rev-parse", "main") == tip
    assert {project.tasks()[name]["state"] for name in "ab"} == {"completed"}

    hook.write_text('#!/bin/sh\ngrep -q "^revert: " "$1"\n')
    undo(project, "b")
    undo(project, "a")
    hook.unlink()
    assert not list(project.repo.glob("[ab].txt"))
    assert project.git("log", "-1", "--format=%B").count("This reverts commit") == 2
    assert "undone already" in undo(project, "a", expect=1).stderr
    project.run(expect=3)
    assert len(project.starts("a")) == 2
    verify(project)

    project.dwpd("say", "a", "Another way")
    project.run(expect=3)
    assert "has undone" in project.brief("a", 3)
    assert project.git("show", "main:a.txt") == "right 3"
    project.dwpd("retry", project.folder, "--task", "T-b")
    project.run()
    assert project.landed() == ["a", "b", "a", "a", "b"]
    verify(project)
    project.git("reset", "--hard", "main~1")
    assert "no longer on main" in project.tasks()["b"]["reason"]
    assert not project.git("for-each-ref", "refs/dwp/candidates")


def test_an_undo_takes_only_its_own_lines_out_of_a_changelog(project):
    project.commit("NEWS.md", "# News\n")
    tasks = entry("a", files=["a.txt", "NEWS.md"]), entry("b", files=["b.txt", "NEWS.md"])
    plan_from(project, 'overlap = "merge"', *tasks)
    for name in "ab":
        project.agent(name, f'{APPENDS}; echo "- $NAME" >> NEWS.md')
    project.run()
    first, second = project.landed()

    assert f"built on it, and are not undone: T-{second}" in undo(project, first).stdout

    assert (project.repo / "NEWS.md").read_text() == f"# News\n- {second}\n"


def through_deaths(project, command, mark):
    """Give the command until the journal has its word, and then run the plan. Return the exit status."""
    met, before = project.signals / f"deaths{len(project.events())}", len(project.marks(f"{mark}:"))
    for _ in range(60):
        is_recorded = len(project.marks(f"{mark}:")) > before
        argv = ("run", project.folder) if is_recorded else command
        status = dying_at_each_new_event(met, "dwpd", *argv, cwd=project.repo)
        if status != -signal.SIGKILL:
            assert is_recorded
            return status
    pytest.fail("it never got through")


def test_a_daemon_that_dies_at_each_step_of_say_loses_and_repeats_nothing(project):
    project.plan(task("a"))
    project.agent("a", f"{APPENDS}; [ $ATTEMPT != 1 ] || {{ tell working; await never; }}")
    daemon = project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("working")
    request = {"plan": str(project.folder), "task": "T-a", "text": "Late", "key": "once"}
    daemon.kill()
    daemon.wait()

    for attempt, text in (2, "Finish it"), (3, "Follow it up"):
        assert through_deaths(project, ("say", "a", text), "said") == 0
        assert len(project.starts("a")) == attempt
        assert project.brief("a", attempt).count(text) == 1
    assert project.landed() == ["a", "a"]
    assert project.git("show", "main:a.txt").split()[1::2] == ["1", "2", "3"]
    verify(project)

    project.serve()
    project.ask("pause", plan=str(project.folder))
    assert project.ask("say", **request) == project.ask("say", **request)
    assert len(project.marks("said:")) == 3
    project.assert_sound()


def test_a_daemon_that_dies_at_each_step_of_undo_loses_and_repeats_nothing(project):
    plan_from(project, 'check = "true"', entry("a"))
    project.run()
    tip = project.git("rev-parse", "main")

    assert through_deaths(project, ("undo", "a", "--human-note", project.folder / "README.md"), "undo") == 3

    assert project.git("rev-parse", "main^") == tip
    assert not (project.repo / "a.txt").exists()
    assert project.marks("undone") == [f"TASK: T-a: undone: {project.git('rev-parse', 'main')}"]
    assert len(project.events("task_start")) == 2
    assert len(project.starts("a")) == 1
    assert not project.git("for-each-ref", "refs/dwp/candidates")
    verify(project)
    project.assert_sound()
