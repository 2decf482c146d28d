"""The landing target that fast-forwards a branch of the person's own repository."""

from anyio.to_thread import run_sync

from dwp.supervisor.git import Repository, RepositoryError
from dwp.supervisor.interrupted_git import repeating
from dwp.supervisor.landing.checkout.fast_forward import FastForward
from dwp.supervisor.landing.target import BranchMoved, Landed, LandingResult, Pending


class LocalBranch:
    """A `LandingTarget`. Where the branch is checked out, the files there are brought up to date too."""

    lands_in_order = True

    def __init__(self, repo: Repository, branch: str) -> None:
        self._repo = repo
        self._branch = branch
        self._fast_forward = FastForward(repo, branch)

    async def tip(self) -> str:
        await run_sync(self._fast_forward.recover)
        return await run_sync(self._repo.tip, self._branch)

    async def has_landed(self, commit: str) -> bool:
        await run_sync(self._fast_forward.recover)
        return await run_sync(self._repo.contains, self._branch, commit)

    async def land(self, commit: str, *, onto: str) -> LandingResult:
        return await run_sync(self._land, commit, onto)

    def _land(self, commit: str, onto: str) -> LandingResult:
        """The answer is read back from the branch, since git can fail after it has moved that."""
        if commit == onto:
            return Landed() if self._repo.tip(self._branch) == onto else BranchMoved()
        try:
            repeating(lambda: self._fast_forward.move(commit, onto))
        except (RepositoryError, OSError) as error:
            if self._repo.tip(self._branch) == onto:
                return Pending(str(error))
            self._fast_forward.recover()
        return Landed() if self._repo.contains(self._branch, commit) else BranchMoved()
