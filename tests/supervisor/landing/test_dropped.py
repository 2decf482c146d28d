"""A landed commit that leaves the branch is reported, holds its dependants, and can be landed again."""

import os
import shlex
import shutil

import pytest

from tests.support.project import task
from tests.support.tools import run, until

pytestmark = pytest.mark.long


def files(project):
    return [name for name in project.git("ls-tree", "--name-only", "main").split() if name.endswith(".txt")]


def states(project):
    return {name: each["state"] for name, each in project.tasks().items()}


def paste(project, name):
    project.dwpd(*shlex.split(project.tasks()[name]["next"])[1:])


def verify(project, expect):
    return run("dwp", "verify", project.folder, expect=expect).stdout


def discard_unreachable_commits(project):
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")


def test_a_completed_plan_says_what_was_dropped_and_lands_it_again_with_no_agent(project):
    project.plan(task("a"), task("b", after=["a"]))
    project.run()
    project.git("reset", "-q", "--hard", "HEAD~2")
    events = project.events()

    assert "no longer on main" in project.tasks()["b"]["reason"]
    assert "dwpd recheck T-a" in verify(project, 1)
    assert project.events() == events
    said = project.run(expect=3).stdout
    assert "0 of 2 tasks" in said and "remove the task by an amendment" in said
    assert "land T-a first" in project.dwpd("recheck", "b", expect=1).stderr
    project.dwpd("gc", "--older-than", "0")
    discard_unreachable_commits(project)

    paste(project, "b")
    paste(project, "b")

    project.run()
    assert (files(project), project.landed()) == (["a.txt", "b.txt"], ["a", "b"])
    assert (len(project.starts("a")), len(project.starts("b"))) == (1, 1)
    assert project.git("rev-parse", "main") in project.events("gate_run")[-1]["note"]
    verify(project, 0)
    assert "is complete" in project.dwpd("recheck", "a", expect=1).stderr
    project.assert_sound()


@pytest.mark.parametrize("way_back", ["recheck", "retry", "by hand", "amendment"])
def test_a_dependant_in_flight_waits_until_the_work_is_back(project, way_back):
    # They may share files, so the waiting work must not keep its prerequisite from being launched.
    b, c = task("b", after=["a"], surface="."), task("c", after=["b"])
    project.plan(task("a"), b, c)
    project.agent("b", "tell in; await go; echo right > b.txt")
    project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("in")
    landed = project.git("rev-parse", "main")
    project.git("reset", "-q", "--hard", "HEAD~1")
    project.tell("go")

    project.reaches("needs_parent")
    assert (files(project), project.starts("c"), project.marks("rejected")) == ([], [], [])
    assert states(project) == {"a": "needs_parent", "b": "waiting", "c": "waiting"}
    project.dwpd("wait", project.starts("b")[0], expect=3)

    if way_back == "by hand":
        project.git("merge", "-q", "--ff-only", landed)
    elif way_back == "amendment":
        project.amend(task("b", surface="."), c)
    elif way_back == "retry":
        project.dwpd("retry", project.folder, "--task", "T-a")
    else:
        project.dwpd("recheck", "a")

    project.reaches("completed")
    assert files(project) == ["a.txt", "b.txt", "c.txt"][way_back == "amendment" :]
    assert (len(project.starts("a")), len(project.starts("b"))) == (1 + (way_back == "retry"), 1)
    verify(project, 0)


def test_a_message_is_still_answered_when_the_work_before_it_lands_again(project):
    project.plan(task("a"))
    follow_up = 'grep -q "Add more" "$SIGNALS/$DWP_TASK.brief$ATTEMPT" && echo right more > a.txt'
    project.agent("a", f"[ $ATTEMPT = 1 ] && echo right > a.txt || {{ tell began; await go; {follow_up}; }}")
    project.run()
    project.dwpd("say", "a", "Add more.")
    running = project.spawn("run", project.folder)
    project.wait_for("began")
    project.git("reset", "-q", "--hard", "HEAD^")
    project.tell("go")
    assert running.wait() == 3, running.output.read_text()

    project.dwpd("recheck", "a", expect=None)
    project.run()
    assert project.git("show", "main:a.txt").split() == ["right", "more"]
    project.assert_sound()


def test_only_a_change_that_is_really_gone_counts_as_dropped(project):
    project.commit("shared.txt", "".join(f"line {number}\n" for number in range(20)))
    project.plan(task("a", surface="."), task("b", surface=".", after=["a"]))
    project.agent("a", "echo right > a.txt; echo one > ours.txt; echo by a >> shared.txt")
    project.agent("b", "echo right > b.txt; echo two > ours.txt")
    project.run()
    tip = project.git("rev-parse", "main")
    upstream = "git reset --hard $T~2; sed -i 1s/line/first/ shared.txt; git commit -am Upstream"
    squash = "git merge --squash $T; git commit -m Both"
    rewrites = {
        f"{upstream}; git cherry-pick $T~1 $T": "",
        "git commit --amend -m Reworded": "",
        "git reset --soft $T~2; git commit -m Both": "",
        f"{upstream}; {squash}; echo later | tee a.txt ours.txt; git commit -am Later": "",
        "echo better >> b.txt; echo three > ours.txt; git commit -a --amend --no-edit": "",
        "git revert --no-edit $T": "",
        "git checkout $T~1 -- .; git rm b.txt; echo x > x; git add x; git commit --amend --no-edit": "b",
        "git reset --hard $T~1; echo other > b.txt; git add b.txt; git commit -m Mine": "b",
        "git reset --hard $T~2; git checkout $T -- b.txt ours.txt; git commit -C $T": "a",
        upstream: "ab",
    }
    for script, dropped in rewrites.items():
        project.git("reset", "-q", "--hard", tip)
        run("sh", "-ec", f"T={tip}; {script}", cwd=project.repo, expect=0)
        assert "".join(name for name, state in states(project).items() if state != "completed") == dropped, (
            script
        )

    project.git("reset", "-q", "--hard", tip)
    run("sh", "-ec", f"T={tip}; {upstream}; {squash}", cwd=project.repo, expect=0)
    discard_unreachable_commits(project)
    project.run()
    verify(project, 0)


@pytest.mark.parametrize("is_discarded", [False, True])
def test_it_comes_back_after_its_branch_was_collected(project, is_discarded):
    project.plan(task("a"))
    project.agent("a", "tell in; await go; echo right > a.txt")
    dwpd = project.spawn("run", project.folder)
    project.wait_for("in")
    project.commit("secret.txt", "dummy\n")
    project.tell("go")
    assert dwpd.wait() == 0
    project.dwpd("gc", "--older-than", "0")
    assert not project.git("branch", "--list", "dwp/*")
    project.git("reset", "-q", "--hard", "HEAD~2")
    if is_discarded:
        discard_unreachable_commits(project)
        assert "dwpd retry" in project.dwpd("recheck", "a", expect=1).stderr

    paste(project, "a")

    project.run()
    assert (files(project), len(project.starts("a"))) == (["a.txt"], 1 + is_discarded)
    verify(project, 0)


def test_dropped_work_that_now_fails_is_not_complete_on_its_old_evidence(project):
    project.plan(task("a", check="grep right a.txt && test ! -e veto"), task("b", after=["a"]))
    project.run()
    project.git("reset", "-q", "--hard", "HEAD~2")
    project.commit("veto", "")

    assert "rejected" in project.dwpd("recheck", "a", expect=3).stdout
    assert (files(project), states(project)) == ([], {"a": "ready", "b": "waiting"})


@pytest.mark.parametrize("ending", ["exit 0", "exit 1"])
def test_rejected_or_failed_work_lands_once_it_passes(project, ending):
    project.plan(task("a", check="grep right a.txt needed"))
    project.agent("a", f'echo right > a.txt; dwpd recheck a 2> "$SIGNALS/refusal"; {ending}')
    assert "no agent has worked" in project.dwpd("recheck", "a", expect=1).stderr
    project.dwpd("wait", project.dwpd("delegate", project.folder, "--task", "T-a").stdout.strip(), expect=3)
    assert "a delegate steers and launches nothing" in (project.signals / "refusal").read_text()

    project.dwpd("recheck", "a", expect=3)
    project.commit("needed", "")
    project.dwpd("recheck", "a")

    project.run()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    verify(project, 0)
    project.assert_sound()


def test_a_daemon_runs_no_git_while_the_tip_stands_still(project):
    project.plan(task("a"))
    log, shim = project.signals / "git.log", project.signals / "bin" / "git"
    shim.parent.mkdir()
    shim.write_text(f'#!/bin/sh\necho "$*" >> {shlex.quote(str(log))}\nexec {shutil.which("git")} "$@"\n')
    shim.chmod(0o755)
    project.run()
    project.serve(env=os.environ | {"PATH": f"{shim.parent}:{os.environ['PATH']}"})
    project.dwpd("submit", project.folder)
    as_of, before = project.reaches("completed")["as_of"], log.read_text().count("rev-")

    until(lambda: project.reaches("completed")["as_of"] > as_of)
    assert log.read_text().count("rev-") == before

    project.git("reset", "-q", "--hard", "HEAD~1")
    project.reaches("needs_parent")
