"""dwpd's refs are deleted beside a person's, and git is the judge of what is left."""

import time
from types import SimpleNamespace

import pytest

from dwp_transports.runner.util import own_refs
from tests.support.tools import git, make_repo

OURS = "refs/dwp/borrowed/a"
BRANCH = "dwp/plan/run"


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "repo", {"file": "text\n"})
    git(repo, "tag", "-am", "One", "v1")
    for ref in OURS, f"{OURS}b":
        git(repo, "update-ref", ref, "HEAD")
    return repo


@pytest.mark.parametrize("is_packed", [False, True])
def test_only_that_ref_goes(repo, is_packed):
    if is_packed:
        git(repo, "pack-refs", "--all")
    others = [line for line in git(repo, "show-ref", "-d").splitlines() if not line.endswith(OURS)]

    own_refs.delete(repo / ".git", OURS)

    assert git(repo, "show-ref", "-d").splitlines() == others
    git(repo, "tag", "-d", "v1")
    git(repo, "fsck")


def test_a_lock_that_a_killed_dwpd_left_is_removed(repo):
    (repo / ".git/packed-refs.lock").write_bytes(own_refs.SIGNATURE)

    own_refs.delete(repo / ".git", OURS)

    assert not (repo / ".git/packed-refs.lock").exists()


def test_nothing_is_written_under_the_lock_of_another(repo):
    git(repo, "pack-refs", "--all")
    before = (repo / ".git/packed-refs").read_bytes()
    (repo / ".git/packed-refs.lock").touch()

    own_refs.delete(repo / ".git", OURS)

    assert (repo / ".git/packed-refs.lock").exists()
    assert (repo / ".git/packed-refs").read_bytes() == before


def advance(repo):
    git(repo, "commit", "-qm", "More", "--allow-empty")
    git(repo, "branch", "-f", BRANCH)
    return git(repo, "rev-parse", BRANCH)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_branch_goes_only_from_the_tip_that_was_named(repo, is_packed):
    earlier, tip = advance(repo), advance(repo)
    if is_packed:
        git(repo, "pack-refs", "--all")

    own_refs.delete_branch(repo / ".git", BRANCH, earlier)
    assert git(repo, "rev-parse", BRANCH) == tip

    own_refs.delete_branch(repo / ".git", BRANCH, tip)
    assert not git(repo, "branch", "--list", BRANCH) and not (repo / ".git/refs/heads/dwp/plan").exists()


def test_a_branch_that_cannot_go_does_not_fall_back_to_its_packed_commit(repo):
    advance(repo)
    git(repo, "pack-refs", "--all")
    tip = advance(repo)
    (repo / ".git/packed-refs.lock").touch()

    own_refs.delete_branch(repo / ".git", BRANCH, tip)

    assert git(repo, "rev-parse", BRANCH) == tip and git(repo, "reflog", BRANCH)


def test_a_commit_that_a_person_is_making_keeps_the_branch(repo, monkeypatch):
    tip = advance(repo)
    theirs = git(repo, "commit-tree", "-m", "Mine", "-p", tip, f"{tip}^{{tree}}")
    (lock := repo / f".git/refs/heads/{BRANCH}.lock").write_text(f"{theirs}\n")
    monkeypatch.setattr(own_refs, "_PATIENCE_S", 60)
    # Their git ends its update as soon as dwpd waits for it.
    clock = SimpleNamespace(time=time.time, sleep=lambda _: lock.replace(lock.with_suffix("")))
    monkeypatch.setattr(own_refs, "time", clock)

    own_refs.delete_branch(repo / ".git", BRANCH, tip)

    assert git(repo, "rev-parse", BRANCH) == theirs
