"""A lane's open delegations: each is attended, listened to, and stopped when it must be."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio

from dwp.record.state import Delegation
from dwp.supervisor import attempts
from dwp.supervisor.attempts import Fate
from dwp.supervisor.attendance import OPERATOR_STOP, attend, persistently
from dwp.supervisor.fleet import Fleet
from dwp.supervisor.jobs import Jobs
from dwp.supervisor.open_plan import OpenPlan
from dwp_transports.errors import HostUnreachable
from dwp_transports.runs import Allowance, Launch

METERED_PULSE_S = 0.25
QUIET_PULSE_S = 3.0


class Heard(NamedTuple):
    last_activity: float
    at: float


class Roster:
    def __init__(self, plan: OpenPlan, fleet: Fleet, jobs: Jobs, wake: Callable[[], None]) -> None:
        self.heard: dict[str, Heard] = {}
        self._plan = plan
        self._fleet = fleet
        self._jobs = jobs
        self._wake = wake
        self._stopped: set[str] = set()

    def ours(self) -> list[Delegation]:
        open_now = self._plan.state.open_delegations.values()
        return [each for each in open_now if attempts.launched_by(each, self._plan.actor.identity)]

    def adopt(self) -> None:
        """Attend every open delegation, and stop those that an operator or a limit has ended.

        A stop needs no lock, so another writer cannot keep an agent spending.
        """
        ours = self.ours()
        halt = self._plan.budget.halt() if ours else None
        for delegation in ours:
            self.attend(delegation, None)
            if reason := OPERATOR_STOP if Fate.CANCELLED in delegation.marks else halt:
                self.stop(delegation, reason)

    def attend(self, delegation: Delegation, launch: Launch | None) -> None:
        host = attempts.host_of(delegation)

        async def job() -> None:
            await attend(self._plan, self._fleet.host(host), delegation.id, launch)
            self.heard.pop(delegation.id, None)
            self._stopped.discard(delegation.id)
            self._fleet.vacate(host, delegation.id)

        self._fleet.occupy(host, delegation.id)
        self._jobs.ensure(f"attend {delegation.id}", job)

    def stop(self, delegation: Delegation, reason: str) -> None:
        async def job() -> None:
            host = self._fleet.host(attempts.host_of(delegation))
            await persistently(host, partial(host.stop, delegation.id, reason))
            if delegation.id in self._plan.state.open_delegations:
                self._stopped.add(delegation.id)

        if delegation.id not in self._stopped:
            self._jobs.ensure(f"stop {delegation.id}", job)

    async def listen(self, pulses: Jobs) -> None:
        """Keep asking the hosts what the runs have used. A slow host delays no other."""
        budget, last_pulse = self._plan.budget, 0.0
        while True:
            await anyio.sleep(METERED_PULSE_S)
            ours = self.ours()
            if not ours or (time.monotonic() - last_pulse < QUIET_PULSE_S and not budget.is_metering()):
                continue
            last_pulse = time.monotonic()
            shares: dict[str, dict[str, Allowance]] = defaultdict(dict)
            for delegation, share in zip(ours, budget.shares([each.id for each in ours]), strict=True):
                shares[attempts.host_of(delegation)][delegation.id] = share
            for host, on_host in shares.items():
                pulses.ensure(host, partial(self._pulse, host, on_host))

    async def _pulse(self, host: str, shares: dict[str, Allowance]) -> None:
        budget = self._plan.budget
        with suppress(HostUnreachable):
            for name, pulse in (await self._fleet.host(host).pulse(shares)).items():
                if name in shares and name in self._plan.state.open_delegations:
                    self.heard[name] = Heard(pulse.last_activity, time.time())
                    budget.hear(name, pulse.usage)
        if budget.is_due():
            self.adopt()
            self._wake()
