"""A landing target that moves only for the controller that leads the plan."""

from collections.abc import Awaitable, Callable

from dwp.supervisor.landing.target import LandingResult, LandingTarget


class LedTarget:
    def __init__(self, target: LandingTarget, insist_on_lead: Callable[[], Awaitable[None]]) -> None:
        self.lands_in_order = target.lands_in_order
        self._target = target
        self._insist_on_lead = insist_on_lead

    async def tip(self) -> str:
        return await self._target.tip()

    async def has_landed(self, commit: str) -> bool:
        return await self._target.has_landed(commit)

    async def land(self, commit: str, *, onto: str) -> LandingResult:
        await self._insist_on_lead()
        return await self._target.land(commit, onto=onto)
