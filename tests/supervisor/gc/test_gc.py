"""Clean-up removes what is spent, and nothing else."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from dwp_transports.runner.cleanup import sweep
from dwp_transports.runner.run.directory import RunDir, make_root
from dwp_transports.runner.util import own_refs
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import git, make_repo, until

pytestmark = pytest.mark.long


def gc(project, *options, **how):
    return json.loads(project.dwpd("gc", "--json", "--older-than", "0", *options, **how).stdout)


def kept(answer, kind):
    return {each["name"].split("/")[-1]: each["reason"] for each in answer["kept"] if each["kind"] == kind}


def branches(project):
    return project.git("for-each-ref", "--format=%(refname:lstrip=-1)", "refs/heads/dwp").split()


def runs(project):
    return [path.name for path in project.state.glob("hosts/local/runs/*")]


def test_a_packed_branch_stays_while_the_person_has_the_lock_but_not_for_one_that_dwpd_left(project):
    project.plan(task("a"))
    project.run()
    project.git("pack-refs", "--all")
    (lock := project.repo / ".git/packed-refs.lock").touch()

    assert "packed-refs.lock" in kept(gc(project), "branch")[project.starts("a")[0]]

    lock.write_bytes(own_refs.SIGNATURE)
    gc(project)

    assert branches(project) == [] and not lock.exists()


def test_landed_work_is_cleaned_up_and_unlanded_work_stays(project):
    project.plan(task("twice"), task("failed"))
    project.agent("twice", 'if [ "$ATTEMPT" = 1 ]; then echo wrong; else echo right; fi > twice.txt')
    project.agent("failed", "echo half > failed.txt; exit 1")
    project.run(expect=3)
    (_, landed), (failed,) = project.starts("twice"), project.starts("failed")

    said = project.dwpd("gc").stdout
    assert "nothing to remove" in said
    assert "less than 7 days ago" in said
    rehearsal = gc(project, "--dry-run")
    assert len(branches(project)) == len(runs(project)) == 3
    [ref] = project.repo.glob(f".git/refs/heads/dwp/*/{landed}")
    ref.with_name(f"{landed}.lock").touch()  # As if the git of an earlier clean-up had been killed.
    answer = gc(project)

    assert answer["removed"] == rehearsal["removed"]
    assert kept(answer, "branch") == {failed: "its work has not landed"}
    assert (branches(project), runs(project)) == ([failed], [])
    project.git("gc", "-q", "--prune=now")
    assert "+right" in project.dwpd("diff", landed).stdout
    assert "+half" in project.dwpd("diff", failed).stdout
    assert "was cleaned up" in project.dwpd("logs", landed, expect=1).stderr
    project.run(expect=3)
    assert len(project.starts("twice")) == 2
    project.assert_sound()


def test_a_landed_branch_stays_while_it_is_needed(project, tmp_path):
    project.plan(task("added"), task("used"), task("undone", after=["added", "used"]))
    project.run()
    added, used, undone = (project.starts(name)[0] for name in ("added", "used", "undone"))
    prefix = f"dwp/{project.folder.name}"
    more = project.git("commit-tree", "-m", "More", "-p", f"{prefix}/{added}", "HEAD^{tree}").strip()
    project.git("branch", "-f", f"{prefix}/{added}", more)
    project.git("worktree", "add", "-q", str(tmp_path / "mine"), f"{prefix}/{used}")
    project.git("reset", "-q", "--hard", "HEAD^")

    reasons = kept(gc(project), "branch")

    assert reasons[added] == "it has commits that did not land"
    assert reasons[used] == "it is checked out"
    assert "no longer on main" in reasons[undone]
    assert len(branches(project)) == 3


def test_the_daemon_cleans_by_itself_but_not_open_runs_or_kept_worktrees(project):
    project.configure(keep_days=0)
    project.plan(task("done"), task("open"), task("broken"))
    project.agent("open", "tell waiting; await go; echo right > open.txt")
    project.agent("broken", 'echo only > broken.txt; rm -rf "$(git rev-parse --absolute-git-dir)"; exit 1')
    project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("waiting", "T-broken.brief1")
    # A sweep between a run's end and its landing takes the run, and leaves the branch to the next one.
    until(
        lambda: project.marks("landed") and project.starts("done")[0] not in runs(project) + branches(project)
    )
    (live,), (broken,) = project.starts("open"), project.starts("broken")

    assert kept(gc(project), "run")[live] == "it is open"
    project.tell("go")
    project.reaches("needs_parent")
    assert "exists nowhere else" in kept(gc(project), "run")[broken]
    assert (project.state / "hosts/local/worktrees" / broken / "broken.txt").read_text() == "only\n"
    assert project.landed() == ["done", "open"]


def test_a_host_loses_only_what_this_state_directory_can_vouch_for(project, tmp_path):
    (far,) = far_hosts(project, far={})
    root = far.folder / "state"
    project.plan(task("a"))
    project.run()
    (name,), (repository,) = project.starts("a"), (root / "repositories").iterdir()
    stale = [root / each for each in ("runner/old", "runner/busy", "staging/left", "panes/gone")]
    for path in stale:
        path.mkdir()
    for path in [*stale, repository / ".git"]:
        os.utime(path, (0, 0))
    argv = [sys.executable, "-c", "input()", str(root / "runner/busy/__main__.py")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as keeper:
        other = gc(project, env={**os.environ, "DWPD_HOME": str(tmp_path / "other")})
        keeper.communicate(b"\n")
    assert "no readable plan" in kept(other, "run")[name]
    assert [path.name for path in stale if path.exists()] == ["busy"]

    journal = project.folder / "journal.ndjson"
    whole = journal.read_bytes()
    journal.write_bytes(b"damage\n" + whole)
    assert project.folder.name in kept(gc(project), "plan")
    journal.write_bytes(whole)
    far.keep_down()
    assert "far" in kept(gc(project), "host")
    far.restore()
    assert (root / "runs" / name).exists()

    git(repository, "tag", "precious", git(repository, "rev-parse", "--glob=refs/dwp/bases").split()[0])
    os.utime(repository / ".git", (0, 0))
    assert "refs/tags/precious" in kept(gc(project), "repository")[repository.name]
    git(repository, "tag", "-d", "precious")
    os.utime(repository / ".git", (0, 0))
    gc(project)
    assert not [*root.glob("runs/*"), *root.glob("repositories/*"), *root.glob("staging/*")]
    project.plan(task("b"), name="PLAN_002_more")
    project.run()
    assert project.landed() == ["a", "b"]


def test_a_barred_id_outlasts_a_sweep_and_a_crowded_repository_is_repacked(tmp_path):
    make_root(root := tmp_path / "host")
    staged = RunDir.of(root, "barred").stage({})
    staged.write("outcome", {"ending": "never_started"})
    staged.publish()
    repository = root / "repositories" / "0123456789abcdef"
    shutil.move(make_repo(tmp_path / "copy", {f"{n}.txt": str(n) for n in range(510)}), repository)

    (finding,) = sweep(root, {"step": "runs", "runs": ["barred"], "dry_run": False})["findings"]
    sweep(root, {"step": "leftovers", "older_than_s": 0, "dry_run": False})

    assert "bars its id" in finding["kept"]
    assert RunDir.of(root, "barred").stage({}).publish() is None
    assert git(repository, "count-objects").startswith("0 objects")


def test_leftovers_of_the_state_directory_go(project):
    project.git("worktree", "add", "-q", "--detach", str(project.state / "landing/left"))
    errors = project.state / "errors.log"
    errors.write_text("old\n" * 400_000 + "newest\n")

    assert [each["kind"] for each in gc(project)["removed"]] == ["landing"]

    assert project.git("worktree", "list", "--porcelain").count("worktree ") == 1
    assert errors.stat().st_size < 1 << 20
    assert errors.read_text().endswith("old\nnewest\n")
    for bad in "-1", "nan", "inf":
        assert "--older-than" in project.dwpd("gc", "--older-than", bad, expect=2).stderr
