"""The landing target that leaves the last step to a pull request."""

from anyio.to_thread import run_sync

from dwp.supervisor.landing.target import BranchMoved, Landed, LandingResult, Proposed
from dwp.supervisor.open_plan.plan_context import PlanContext


class PullRequests:
    """A `LandingTarget`. The plan's branch only follows the base on the forge, and is never moved here."""

    lands_in_order = False

    def __init__(self, plan: PlanContext) -> None:
        self._plan = plan

    async def tip(self) -> str:
        return await run_sync(self._plan.repo.tip, self._plan.branch)

    async def has_landed(self, commit: str) -> bool:
        return await run_sync(self._plan.repo.contains, self._plan.branch, commit)

    async def land(self, commit: str, *, onto: str) -> LandingResult:
        if commit == onto:
            return Landed() if await self.tip() == onto else BranchMoved()
        return Proposed()
