"""The runner's short cuts around git, at the moments when they could go wrong."""

import pytest

from dwp_transports.runner.util import git_files
from dwp_transports.runner.util.git import Git, GitTimeout
from tests.support.tools import git


def test_a_ref_that_is_packed_during_the_look_is_not_missed(repo, monkeypatch):
    git(repo, "branch", "work")
    read = git_files.read_or_empty

    def read_and_pack(file):
        content = read(file)
        git(repo, "pack-refs", "--all")
        return content

    monkeypatch.setattr(git_files, "read_or_empty", read_and_pack)

    assert git_files.may_have_ref(repo / ".git", "refs/heads/work")


def test_a_command_that_closes_its_output_still_has_a_deadline(repo):
    with pytest.raises(GitTimeout):
        Git(repo, timeout_s=0.2).run("hang", ["sh", "-c", "exec sleep 600 >&- 2>&-"])
