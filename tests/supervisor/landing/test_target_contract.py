"""What every landing target promises. To test a new one, add a class like these to `BRANCHES`."""

import os
import shlex

import anyio
import pytest
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.local_branch import LocalBranch
from dwp.supervisor.landing.target import BranchMoved, Landed, Pending
from tests.support.tools import git, make_repo, until

pytestmark = pytest.mark.anyio


class CheckedOutBranch:
    """A target, and what other people can do to its branch."""

    def __init__(self, root):
        self.repo = make_repo(root / "repo")
        self.signals = root
        self.target = LocalBranch(Repository(self.repo), "main")

    def tip(self):
        return git(self.repo, "rev-parse", "main")

    def candidate(self, name):
        """A child of the tip that adds a file, and is on no branch."""
        scratch = self.signals / name
        git(self.repo, "worktree", "add", "-q", "--detach", scratch, "main")
        (scratch / name).write_text("work")
        git(scratch, "add", name)
        git(scratch, "commit", "-qm", name)
        return git(scratch, "rev-parse", "HEAD")

    def somebody_commits(self):
        git(self.repo, "commit", "-q", "--allow-empty", "-m", "Somebody's own")

    def delete(self):
        git(self.repo, "update-ref", "-d", "refs/heads/main")

    def obstruct(self):
        """Keep anything from landing, and return a word that the reason must have."""
        (self.repo / ".git/refs/heads/main.lock").touch()
        return "main.lock"

    def clear_the_way(self):
        (self.repo / ".git/refs/heads/main.lock").unlink()

    def slow_down(self, hook="reference-transaction"):
        """Have a landing make the file `moving`, and then wait for the file `go`."""
        script = self.repo / ".git/hooks" / hook
        wait = "touch moving; until [ -e go ]; do sleep 0.05; done"
        script.write_text(f"#!/bin/sh\ncd {shlex.quote(str(self.signals))}; {wait}\n")
        script.chmod(0o755)


class OtherBranch(CheckedOutBranch):
    """The person has another branch checked out."""

    def __init__(self, root):
        super().__init__(root)
        git(self.repo, "switch", "-qc", "elsewhere")

    def somebody_commits(self):
        git(self.repo, "branch", "-f", "main", self.candidate("theirs"))


BRANCHES = [CheckedOutBranch, OtherBranch]


@pytest.fixture(params=BRANCHES)
def branch(request, tmp_path):
    return request.param(tmp_path)


async def test_exactly_the_commit_lands_and_asking_again_changes_nothing(branch):
    onto, commit = await branch.target.tip(), branch.candidate("a")
    assert onto == branch.tip()
    assert not await branch.target.has_landed(commit)

    assert await branch.target.land(commit, onto=onto) == Landed()
    assert await branch.target.tip() == branch.tip() == commit

    branch.somebody_commits()
    later = branch.tip()
    assert await branch.target.has_landed(commit)
    assert await branch.target.land(commit, onto=onto) == Landed()
    assert branch.tip() == later


async def test_nothing_lands_on_a_branch_that_has_moved(branch):
    onto, commit = branch.tip(), branch.candidate("a")
    branch.somebody_commits()
    theirs = branch.tip()

    assert await branch.target.land(commit, onto=onto) == BranchMoved()
    assert branch.tip() == theirs
    assert not await branch.target.has_landed(commit)


async def test_work_that_changes_nothing_lands_only_while_the_tip_is_the_one_checked(branch):
    onto = branch.tip()
    assert await branch.target.land(onto, onto=onto) == Landed()
    assert branch.tip() == onto
    branch.somebody_commits()
    assert await branch.target.land(onto, onto=onto) == BranchMoved()


async def test_a_pending_commit_has_a_reason_and_lands_when_asked_again(branch):
    onto, commit = branch.tip(), branch.candidate("a")
    cause = branch.obstruct()

    answer = await branch.target.land(commit, onto=onto)
    assert isinstance(answer, Pending)
    assert cause in answer.reason
    assert branch.tip() == onto

    branch.clear_the_way()
    assert await branch.target.land(commit, onto=onto) == Landed()
    assert branch.tip() == commit


async def test_a_caller_that_is_cancelled_still_learns_of_the_landing(branch):
    onto, commit, answers = branch.tip(), branch.candidate("a"), []
    branch.slow_down()

    async def land():
        answers.append(await branch.target.land(commit, onto=onto))

    async with anyio.create_task_group() as group:
        group.start_soon(land)
        await run_sync(until, (branch.signals / "moving").exists)
        group.cancel_scope.cancel()
        (branch.signals / "go").touch()

    assert answers == [Landed()]
    assert branch.tip() == commit


async def test_a_commit_that_git_does_not_have_has_not_landed(branch):
    assert not await branch.target.has_landed("1" * 40)


async def test_a_branch_that_is_gone_is_an_error_and_is_not_made_again(branch):
    onto, commit = branch.tip(), branch.candidate("a")
    branch.delete()
    with pytest.raises(DwpError, match="no commit on main"):
        await branch.target.land(commit, onto=onto)
    assert git(branch.repo, "branch", "--list", "main") == ""


async def test_a_local_branch_waits_for_the_persons_file_and_then_updates_the_checkout(tmp_path):
    branch = CheckedOutBranch(tmp_path)
    onto, commit, file = branch.tip(), branch.candidate("a"), branch.repo / "a"
    file.write_text("mine")
    assert isinstance(await branch.target.land(commit, onto=onto), Pending)
    assert file.read_text() == "mine"

    file.unlink()
    assert await branch.target.land(commit, onto=onto) == Landed()
    assert file.read_text() == "work"


@pytest.mark.long
async def test_a_local_branch_has_landed_although_its_post_merge_hook_ran_out_of_time(tmp_path):
    branch = CheckedOutBranch(tmp_path)
    onto, commit = branch.tip(), branch.candidate("a")
    branch.slow_down("post-merge")
    assert await LocalBranch(Repository(branch.repo, timeout_s=3), "main").land(commit, onto=onto) == Landed()
    assert branch.tip() == commit


async def test_a_file_that_was_only_touched_is_no_edit(tmp_path):
    branch = CheckedOutBranch(tmp_path)
    await branch.target.land(branch.candidate("a"), onto=branch.tip())
    git(tmp_path / "a", "rm", "-q", "a")
    git(tmp_path / "a", "commit", "-qm", "Remove it")
    os.utime(branch.repo / "a", (1, 1))

    assert await branch.target.land(git(tmp_path / "a", "rev-parse", "HEAD"), onto=branch.tip()) == Landed()
    assert not (branch.repo / "a").exists()


async def test_a_branch_is_read_whether_or_not_it_is_packed(branch):
    git(branch.repo, "pack-refs", "--all")
    onto, commit = await branch.target.tip(), branch.candidate("a")
    assert await branch.target.land(commit, onto=onto) == Landed()
    assert await branch.target.tip() == commit
    git(branch.repo, "pack-refs", "--all")
    assert await branch.target.tip() == commit
