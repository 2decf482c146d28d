"""What agents, set-ups and checks do with git stays in their own git directories."""

import os
import subprocess
import sys

import pytest

from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import git

MEDDLE = """
git branch -f mine HEAD; git tag -d v1; git tag meddled; git stash clear
git config meddled.by someone; git config --unset included.word
echo 'exit 1' >> "$(git rev-parse --git-path hooks)/pre-commit"
git push -q origin HEAD:refs/heads/pushed
true
"""
UNMEDDLED = """
git describe | grep -q ^v1 && test -z "$(git config meddled.by; git tag -l meddled; git stash list)" &&
test "$(git config included.word)" = 'a "b" \\c' && git hook run pre-commit
"""


def state_of(project, hook):
    refs = project.git("for-each-ref", "refs/tags", "refs/stash", "refs/heads/mine", "refs/heads/pushed")
    return refs, project.git("config", "--list"), hook.read_text(), project.git("stash", "list")


@pytest.mark.parametrize("hooks", ["usual", "linked", "absolute"])
def test_nobody_changes_the_persons_git_state_or_the_next_runs(project, hooks):
    project.commit("kept", "one")
    project.git("tag", "-am", "One", "v1")
    project.git("branch", "mine", "HEAD~")
    (project.repo / "kept").write_text("two")
    project.git("stash", "-q")
    project.git("config", "--file", project.signals / "included", "included.word", 'a "b" \\c')
    project.git("config", "include.path", project.signals / "included")
    project.git("config", "core.worktree", project.repo)
    project.git("remote", "add", "origin", project.repo)
    hook = (project.repo / ".git/hooks" if hooks == "usual" else project.signals) / "pre-commit"
    hook.write_text(f"#!/bin/sh\ntouch '{project.signals}/hooked'\n")
    hook.chmod(0o755)
    if hooks == "linked":
        (project.repo / ".git/hooks/pre-commit").symlink_to(hook)
    elif hooks == "absolute":
        project.git("config", "core.hooksPath", project.signals)
    (script := project.signals / "meddle.sh").write_text(f"{UNMEDDLED.strip()} || exit 1\n{MEDDLE}")
    project.configure(setup=["git config set.up yes; git tag -f set-up"])
    check = f"sh '{script}' && grep right"
    project.plan(task("a", check=f"{check} a.txt"), task("b", check=f"{check} b.txt", after=["a"]))
    for name in "ab":
        project.agent(name, f"sh '{script}' && echo right > $NAME.txt; pwd -P > \"$SIGNALS/$NAME.place\"")
    before = state_of(project, hook)

    project.run()

    assert project.landed() == ["a", "b"]
    assert state_of(project, hook) == before
    assert (project.signals / "hooked").exists()
    assert (project.signals / "a.place").read_text() == (project.signals / "b.place").read_text()
    project.assert_sound()


def test_work_on_the_plans_branch_in_a_stash_or_on_a_side_branch_comes_home_and_no_further(project):
    (included := project.signals / "work").write_text("[user]\nemail = work@example.org\n")
    project.git("config", "--global", f"includeIf.gitdir:{project.repo}/.path", included)
    project.git("switch", "-qc", "other")
    project.git("switch", "-q", "main")
    project.plan(task("a"))
    project.agent(
        "a",
        """
        for word in first second; do echo $word > a.txt; git stash -qu; done
        git switch -qc side; echo third > a.txt; git add a.txt; git commit -qm Side
        git switch -q other; echo fourth > a.txt; git add a.txt; git commit -qm Other
        git switch -q main; echo right > a.txt; git add a.txt; git commit -qm Mine
        """,
    )
    other = project.git("rev-parse", "other")

    project.run()

    branch = f"dwp/{project.folder.name}/{project.starts('a')[0]}"
    history = project.git("log", "-p", "--format=%s %ae", branch)
    assert all(f"+{word}" in history for word in ("first", "second", "third", "fourth", "right"))
    assert "Mine work@example.org" in history
    assert project.git("rev-parse", "other", "main~") == f"{other}\n{other}"
    assert project.git("stash", "list") == project.git("branch", "--list", "side") == ""


def test_borrowed_commits_outlast_a_reset_and_a_collection(project):
    project.git("switch", "-qc", "topic")
    project.commit("topic", "On a branch.")
    project.git("switch", "-q", "main")
    project.commit("dropped", "In the base.")
    project.plan(task("a"))
    project.agent("a", "tell up; await go; git log --all -p && git fsck && echo right > a.txt")
    runner = project.spawn("run", project.folder)
    project.wait_for("up")

    project.git("reset", "-q", "--hard", "HEAD~")
    project.git("branch", "-qD", "topic")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    project.tell("go")

    assert runner.wait() == 0, runner.output.read_text()
    assert project.git("show", "main:a.txt") == "right" and not (project.repo / "dropped").exists()
    project.git("fsck")
    project.assert_sound()


def test_work_is_kept_when_a_power_cut_empties_the_files_of_its_git_directory(project):
    project.plan(task("a"))
    project.agent("a", "echo right > a.txt; [ $ATTEMPT = 2 ] || { git add a.txt; tell up; await never; }")
    project.configure(backoff_s=1)
    project.spawn("run", project.folder)
    project.wait_for("up")
    project.kill_everything()
    (git_dir,) = project.state.glob("hosts/local/worktrees/*.git")
    for file in [each for each in git_dir.rglob("*") if each.is_file() and not each.name.startswith("dwp-")]:
        file.unlink()
        file.touch()

    project.run()

    assert project.work(project.starts("a")[0], "a.txt") == "right"
    project.git("fsck")


def test_the_active_virtual_environment_is_out_of_reach_of_agents_and_set_ups(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    seen = project.signals / "seen"
    look = f"echo \"$VIRTUAL_ENV $PATH\" >> '{seen}'"
    project.configure(setup=[look])
    project.plan(task("a", check='test -n "$VIRTUAL_ENV" && grep right a.txt'))
    project.agent("a", f"{look}; echo right > a.txt")
    active = {"VIRTUAL_ENV": f"{tmp_path}/env", "PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}"}

    project.run(env=os.environ | active)

    lines = seen.read_text().splitlines()
    assert len(lines) >= 3 and not any(f"{tmp_path}/env" in line for line in lines)
    assert git(project.repo, "show", "main:a.txt") == "right"


@pytest.mark.long
def test_a_retrys_work_comes_home_although_the_person_prunes(project):
    far_hosts(project, far={})
    project.commit("a.txt", "old\n")
    project.plan(task("a"))
    project.agent("a", "tell up$ATTEMPT; await go$ATTEMPT; echo right > a.txt")
    runner = project.spawn("run", project.folder)
    project.wait_for("up1")
    project.commit("a.txt", "theirs\n")
    project.tell("go1")
    project.wait_for("up2")

    project.dwpd("gc")
    project.git("gc", "-q", "--prune=now")
    project.tell("go2")

    assert runner.wait() == 0, runner.output.read_text()
    assert (project.git("show", "main:a.txt"), len(project.starts("a"))) == ("right", 2)
    assert not project.git("for-each-ref", "refs/dwp")
