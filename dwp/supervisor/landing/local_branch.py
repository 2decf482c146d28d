"""The landing target that fast-forwards a branch of the person's own repository."""

import os
from pathlib import Path

from anyio.to_thread import run_sync

from dwp.supervisor.git import Checkout, Repository, RepositoryError
from dwp.supervisor.landing.target import BranchMoved, Landed, LandingResult, Pending


class LocalBranch:
    """A `LandingTarget`. Where the branch is checked out, the files there are brought up to date too."""

    def __init__(self, repo: Repository, branch: str) -> None:
        self._repo = repo
        self._branch = branch

    async def tip(self) -> str:
        return await run_sync(self._repo.tip, self._branch)

    async def has_landed(self, commit: str) -> bool:
        return await run_sync(self._repo.contains, self._branch, commit)

    async def land(self, commit: str, *, onto: str) -> LandingResult:
        return await run_sync(self._land, commit, onto)

    def _land(self, commit: str, onto: str) -> LandingResult:
        try:
            self._fast_forward(commit, onto)
        except RepositoryError as error:
            if self._repo.tip(self._branch) == onto:
                return Pending(str(error))
            # Git can fail after it has moved the branch, as when a post-merge hook runs out of time.
            if commit == onto or not self._repo.contains(self._branch, commit):
                return BranchMoved()
        return Landed()

    def _fast_forward(self, commit: str, onto: str) -> None:
        repo, ref = self._repo, f"refs/heads/{self._branch}"
        # A branch under rebase is checked out nowhere, but moving it would break the rebase's last step.
        for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
            if any(file.read_bytes().strip() == os.fsencode(ref) for file in repo.common_dir.glob(pattern)):
                raise RepositoryError(f"{self._branch} is being rebased", remedy="finish or abort the rebase")
        tip, _, checkout = repo.list_refs(ref, "%(objectname) %(worktreepath)").partition(" ")
        if tip != onto:
            raise RepositoryError(f"{self._branch} has moved")
        if checkout:
            # With these options, git refuses if any of the person's files is in the way.
            options = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-squash")
            Checkout(Path(checkout), repo.timeout_s).git(
                "merge", "-q", *options, commit, config=["maintenance.auto=false"]
            )
        else:
            repo.git("update-ref", "-m", "dwpd: land", ref, commit, onto)
