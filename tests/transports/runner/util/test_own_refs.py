"""dwpd's refs are deleted beside a person's, and git is the judge of what is left."""

import pytest

from dwp_transports.runner.util import own_refs
from tests.support.tools import git, make_repo

OURS = "refs/dwp/borrowed/a"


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
