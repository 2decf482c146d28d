"""The slots that hosts offer for checks: which check holds each, and which waits for one."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from dwp.errors import DwpError
from dwp_transports.hosts import Host, HostSettings, Pool

if TYPE_CHECKING:
    from dwp.supervisor.capacity.fleet import Fleet


@dataclass(eq=False)
class Claim:
    """One check's place in the queue, and then its slot."""

    plan: Hashable
    task: str
    pin: str | None = None
    """The host or pool that it must run on."""
    host: Host | None = None
    """If it is given from the start, the check is there already, and counts even if that host is full."""
    granted: anyio.Event = field(default_factory=anyio.Event)


def why_not_offered(pin: str | None, hosts: Mapping[str, HostSettings]) -> str | None:
    if pin is None or (pin in hosts and hosts[pin].gate_slots):
        return None
    lack = "has no gate_slots" if pin in hosts else "is not in dwpd.hosts"
    return f"its checks are set to run on {pin}, which {lack}"


class CheckSlots:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._waiting: list[Claim] = []
        self._held: list[Claim] = []
        self._impatient: dict[tuple[Hashable, str], Callable[[], None]] = {}
        self._has_heard = False

    @property
    def entries(self) -> list[str]:
        """The hosts and pools that take checks. With none, checks run on the controller."""
        return [name for name, host in self._fleet.settings.hosts.items() if host.gate_slots]

    @property
    def total(self) -> int:
        hosts = self._fleet.settings.hosts.values()
        return sum(host.gate_slots * (host.nomad.max_workers if host.nomad else 1) for host in hosts)

    def is_using(self, entry: str) -> bool:
        return any(each.host and each.host.entry == entry for each in self._held)

    def why_needed(self, hosts: Mapping[str, HostSettings]) -> str | None:
        """Why a check that is under way could not go on if these were the hosts."""
        for claim in (*self._held, *self._waiting):
            if why_not_offered(claim.pin, hosts) or not any(host.gate_slots for host in hosts.values()):
                return f"a check is under way that needs gate_slots on {claim.pin or 'some host'}"
        return None

    @asynccontextmanager
    async def hold(self, claim: Claim) -> AsyncIterator[Host]:
        """Wait for a slot on a host that is up, however long that takes."""
        if why := why_not_offered(claim.pin, self._fleet.settings.hosts):
            raise DwpError(
                f"{claim.task}: {why}", remedy=f"correct that, or dwpd.tasks.{claim.task}.gate_host"
            )
        (self._held if claim.host else self._waiting).append(claim)
        try:
            self.hand_out()
            while claim.host is None:
                await claim.granted.wait()
            yield claim.host
        finally:
            (self._held if claim.host else self._waiting).remove(claim)
            self.hand_out()

    @contextmanager
    def when_cut_off(self, plan: Hashable, task: str, call: Callable[[], None]) -> Iterator[None]:
        """Meanwhile, `call` is called if a check of this task waits for one host or pool that is away."""
        self._impatient[plan, task] = call
        try:
            yield
        finally:
            self._impatient.pop((plan, task), None)

    def hand_out(self) -> None:
        self._fill_slots()
        for claim in self._waiting:
            if (
                claim.pin
                and (call := self._impatient.get((claim.plan, claim.task)))
                and self.is_cut_off(claim.pin)
            ):
                call()

    def _fill_slots(self) -> None:
        """Each free slot goes to the plan that holds the fewest, and then to the longest wait."""
        while self._waiting and (free := [host for host in self._hosts(None) if self._has_room(host)]):
            held = Counter(each.plan for each in self._held)
            able = [each for each in self._waiting if any(each.pin in (None, host.entry) for host in free)]
            if not able:
                return
            claim = min(able, key=lambda each: held[each.plan])
            claim.host = self._best_for(claim, free)
            self._waiting.remove(claim)
            self._held.append(claim)
            claim.granted.set()

    def _best_for(self, claim: Claim, free: list[Host]) -> Host:
        wanted = {each.pin for each in self._waiting}

        def rank(host: Host) -> tuple[bool, bool, float]:
            load = self.running(host.name) / host.settings.gate_slots
            # A host that a pinned check waits for is left to it. Pools fill last, so that they shrink.
            return host.entry in wanted, host.settings.is_pool, load

        return min((host for host in free if claim.pin in (None, host.entry)), key=rank)

    async def hosts(self) -> list[Host]:
        """Those that take checks. At first it waits to hear of each, since any may hold a check already."""

        def all_are_heard_of() -> bool:
            is_known = all(pool.is_known or pool.fault for pool in self._pools(None))
            return is_known and all(host.state != "connecting" for host in self._hosts(None))

        if not self._has_heard:
            await self._fleet.until(all_are_heard_of)
            self._has_heard = True
        return [host for host in self._hosts(None) if host.state != "connecting"]

    def running(self, host: str) -> int:
        return sum(each.host is not None and each.host.name == host for each in self._held)

    def waiting_for(self, pool: Pool) -> int:
        """A check that may go anywhere is for the fixed hosts first, and then for each pool in turn."""
        pins = Counter(each.pin for each in self._waiting)
        if any(host.state == "connecting" and not host.settings.is_pool for host in self._hosts(None)):
            return pins[pool.name]
        pools = list(self._fleet.pools.values())
        earlier = pools[: pools.index(pool)]
        taken = sum(max(each.check_capacity() - pins[each.name], 0) for each in earlier)
        return pins[pool.name] + max(pins[None] - taken, 0)

    def of_plan(self, plan: Hashable) -> list[Claim]:
        return [each for each in (*self._held, *self._waiting) if each.plan == plan]

    def why_waiting(self, pin: str | None) -> str:
        fleet, fixed = self._fleet, [host for host in self._hosts(pin) if not host.settings.is_pool]
        reasons = [
            fleet.why_drained(host.entry)
            or fleet.why_away(host.name)
            or f"{host.name} has {'no free check slot' if host.state == 'up' else 'yet to answer'}"
            for host in fixed
        ]
        reasons += [fleet.why_short(pool, capacity=pool.check_capacity()) for pool in self._pools(pin)]
        return "; ".join(reasons)

    def why_away(self, host: Host) -> str | None:
        return self._fleet.why_away(host.name)

    def is_cut_off(self, pin: str | None) -> bool:
        """Whether no slot can come until a host or a cluster is back, or is no longer drained."""
        return all(
            host.state == "unreachable" or self._fleet.why_drained(host.entry) for host in self._hosts(pin)
        ) and all(
            pool.problem
            or pool.is_drained
            or (pool.hosts and all(map(self._fleet.is_given_up, pool.hosts.values())))
            for pool in self._pools(pin)
        )

    @property
    def problem(self) -> str | None:
        """Why no host for checks has ever come up."""
        return self._fleet.why_never_up(self._hosts(None), self._pools(None))

    def _hosts(self, pin: str | None) -> list[Host]:
        hosts = self._fleet.hosts.values()
        return [host for host in hosts if host.settings.gate_slots and pin in (None, host.entry)]

    def _pools(self, pin: str | None) -> list[Pool]:
        pools = self._fleet.pools.values()
        return [pool for pool in pools if pool.settings.gate_slots and pin in (None, pool.name)]

    def _has_room(self, host: Host) -> bool:
        return self._fleet.is_open(host) and self.running(host.name) < host.settings.gate_slots
