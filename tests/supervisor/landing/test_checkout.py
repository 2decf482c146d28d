"""A landing while the person uses git, and a landing that is cut short."""

import os
import shlex
import shutil

import pytest

from tests.support.project import task
from tests.support.tools import git

SLOW = "mkdir src; echo new > old.txt; rm gone.txt; echo a > src/a; echo b > src/b; seq 9000 > src/z.slow"
MOVE = "dwpd: land"
WRITE = "read-tree -m -u"


def before_git(project, monkeypatch, words, script):
    """Run `script` once, just before the first git command that has these words. It has $GIT."""
    (folder := project.signals / "bin").mkdir()
    once = shlex.quote(str(project.signals / "once"))
    (folder / "git").write_text(
        f"#!/bin/sh\nGIT={shlex.quote(shutil.which('git'))}\n"
        f'case "$*" in *"{words}"*) if mkdir {once} 2>/dev/null; then {script}; fi;; esac\nexec "$GIT" "$@"\n'
    )
    (folder / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def hook(project, name, script):
    (file := project.repo / ".git/hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)


def assert_clean(project):
    assert project.git("status", "--porcelain") == ""
    assert not list((project.repo / ".git").rglob("*.lock"))
    assert project.git("for-each-ref", "refs/dwp/candidates") == ""


def plan_of_many_files(project):
    for name in "old.txt", "gone.txt":
        project.commit(name, "old\n")
    project.plan(task("a", surface="**", check="test -f src/a"))
    project.agent("a", SLOW)


@pytest.mark.parametrize("moment", [pytest.param(WRITE, marks=pytest.mark.long), MOVE])
def test_a_switch_away_in_mid_landing_takes_nothing_along(project, monkeypatch, moment):
    plan_of_many_files(project)
    before_git(project, monkeypatch, moment, "env -u GIT_INDEX_FILE $GIT switch -qc mine")
    project.run()
    assert project.git("branch", "--show-current") == "mine"
    assert (project.landed("main"), project.landed("mine")) == (["a"], [])
    assert_clean(project)


def test_a_switch_to_the_branch_in_mid_landing_leaves_nothing_staged(project, monkeypatch):
    project.plan(task("a"))
    project.agent("a", f"git -C {shlex.quote(str(project.repo))} switch -qc mine; echo right > a.txt")
    before_git(project, monkeypatch, MOVE, "$GIT symbolic-ref HEAD refs/heads/main")
    project.run()
    assert (project.repo / "a.txt").read_text() == "right\n"
    assert_clean(project)


@pytest.mark.long
def test_a_kill_among_the_files_is_undone_but_for_a_later_edit(project):
    signals = shlex.quote(str(project.signals))
    project.commit(".gitattributes", "*.slow filter=slow\n")
    wait = f"test -e .dwp/plans && mkdir {signals}/in 2>/dev/null && sleep 600; cat"
    project.git("config", "filter.slow.smudge", wait)
    plan_of_many_files(project)
    project.spawn("run", "1")
    project.wait_for("in")
    project.kill_everything()
    assert (project.repo / ".git/index.lock").exists()
    (project.repo / "src/b").write_text("mine\n")

    assert "src/b" in project.run(expect=3).stdout
    assert project.git("status", "--porcelain", "-uall") == "?? src/b"
    (project.repo / "src/b").unlink()
    project.run()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    assert_clean(project)


@pytest.mark.long
@pytest.mark.parametrize("stage", ["prepared", "committed"])
def test_a_kill_as_the_ref_moves_leaves_no_lock(project, stage):
    plan_of_many_files(project)
    wait = f"mkdir {shlex.quote(str(project.signals))}/in 2>/dev/null && sleep 600"
    hook(project, "reference-transaction", f"test $1 = {stage} && grep -q heads/main$ && {wait}; true")
    project.spawn("run", "1")
    project.wait_for("in")
    project.kill_everything()
    project.run()
    assert project.landed() == ["a"]
    assert_clean(project)


def test_a_write_that_runs_out_of_room_is_undone(project, monkeypatch):
    plan_of_many_files(project)
    before_git(project, monkeypatch, WRITE, "trap '' XFSZ; ulimit -f 8")
    project.run(expect=3)
    assert project.landed() == []
    assert project.git("status", "--porcelain") == ""
    project.run()
    assert project.landed() == ["a"]
    assert_clean(project)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["index.lock", "HEAD.lock", "MERGE_HEAD", "CHERRY_PICK_HEAD", "BISECT_START"]
)
def test_the_persons_lock_or_operation_is_waited_for(project, name):
    project.plan(task("a"))
    (file := project.repo / ".git" / name).write_text("" if "lock" in name else project.git("rev-parse", "@"))
    project.run(expect=3)
    assert (project.landed(), project.git("status", "--porcelain")) == ([], "")
    file.unlink()
    project.run()
    assert project.landed() == ["a"]


@pytest.mark.long
def test_a_waiting_candidate_outlives_git_gc_and_its_ref_does_not_outlive_it(project):
    project.plan(task("a"))
    mine = shlex.quote(str(project.repo / "a.txt"))
    project.agent("a", f"echo right > a.txt; echo mine > {mine}")
    project.run(expect=3)
    candidate, _, ref = project.git("for-each-ref", "refs/dwp/candidates").split()
    (project.repo / "a.txt").unlink()
    project.git("gc", "-q", "--prune=now")
    project.dwpd("gc")
    assert project.git("rev-parse", ref) == candidate

    project.run()
    assert project.git("rev-parse", "main") == candidate
    assert_clean(project)
    project.git("update-ref", ref, candidate)
    project.dwpd("gc")
    assert_clean(project)


@pytest.mark.parametrize("layout", ["separate", pytest.param("submodule", marks=pytest.mark.long)])
def test_a_checkout_whose_git_directory_is_elsewhere_lands_and_runs_post_merge(project, tmp_path, layout):
    seen, old = project.signals / "seen", project.git("rev-parse", "main")
    if layout == "separate":
        project.git("init", "-q", "--separate-git-dir", tmp_path / "elsewhere")
    else:
        git(tmp_path, "init", "-q", "super")
        git(tmp_path / "super", "-c", "protocol.file.allow=always", "submodule", "add", project.repo, "sub")
        project.repo = tmp_path / "super/sub"
    project.git("config", "core.hooksPath", project.signals)
    (file := project.signals / "post-merge").write_text(f"#!/bin/sh\ngit rev-parse ORIG_HEAD > '{seen}'\n")
    file.chmod(0o755)
    project.plan(task("a"))
    project.run()
    assert (project.landed(), project.git("status", "--porcelain", "-uno")) == (["a"], "")
    assert seen.read_text().strip() == old


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
def test_the_commit_and_the_branch_are_synced_before_the_journal_says_landed(project):
    project.plan(task("a"))
    trace = project.signals / "trace"
    prefix = ["strace", "-f", "-y", "-qq", "-s", "2000", "-o", trace, "-e", "trace=fsync,write"]
    assert project.spawn("run", "1", prefix=prefix).wait() == 0
    lines = trace.read_text().splitlines()
    said = next(at for at, line in enumerate(lines) if "journal.ndjson" in line and ": landed" in line)
    synced = "\n".join(line for line in lines[:said] if "fsync(" in line)
    for name in project.git("rev-parse", "main", "main^{tree}", "main:a.txt").split():
        assert f"objects/{name[:2]}/{name[2:]}>" in synced
    assert "refs/heads/main>" in synced
    assert "refs/heads>" in synced
