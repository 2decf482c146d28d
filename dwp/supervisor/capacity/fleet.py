"""The hosts that all lanes share: their links, who holds their slots, and who waits for one."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import anyio

from dwp.errors import DwpError
from dwp.supervisor.capacity import drained
from dwp.supervisor.capacity.absences import Absences
from dwp.supervisor.capacity.check_slots import CheckSlots
from dwp.supervisor.capacity.fair_share import FairShare
from dwp.supervisor.settings import Settings
from dwp.supervisor.store import Store
from dwp_transports.hosts import Changes, Host, HostSettings, Pool, entry_of, open_host, open_pool

FIRST_TRIES = 3
CONTROLLER = "controller"


class Detected(NamedTuple):
    abilities: list[str]
    at: float


class Fleet:
    def __init__(self, store: Store, settings: Settings, home: Path, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever there may be room that there was not before."""
        commands = settings.commands
        self.store = store
        self.settings: Settings = settings
        """As they were when the daemon started, but for the hosts and notifiers of the last reload."""
        self._home = home
        self._drained = drained.load(home)
        self._fixed: dict[str, Host] = {}
        self.pools: dict[str, Pool] = {}
        self._open_entries()
        # A host's `path` is for its agents, while the controller's checks get the daemon's own.
        plain = (host for host in self._fixed.values() if host.settings.is_local and not host.settings.path)
        self.controller = next(plain, None) or open_host(
            CONTROLLER, HostSettings(dir=str(home.absolute() / CONTROLLER)), home=home, commands=commands
        )
        """Runs checks on this machine, whether or not the settings name a local host."""
        self._demands: dict[Hashable, Counter[str | None]] = {}
        self._occupants: dict[str, set[str]] = defaultdict(set)
        self._on_change = on_change
        self._changes = Changes()
        self._closed = False
        self._rounds = 0
        self.absences = Absences(lambda: self.hosts, self.note_change)
        self.fair_share = FairShare()
        self.checks = CheckSlots(self)
        self.parents: dict[Path, str] = {}
        """The run of the one parent agent that each repository may have."""
        self.last_detected: dict[str, Detected] = {}
        """For status alone: no launch ever relies on it."""

    def _open_entries(self) -> None:
        """Have a host or a pool for each entry of the settings. Those that exist are kept."""
        home, commands, owner = self._home, self.settings.commands, str(self.store.identity())
        fixed, pools = {}, {}
        for name, entry in self.settings.hosts.items():
            if entry.is_pool:
                pools[name] = self.pools.get(name) or open_pool(
                    name, entry, home=home, commands=commands, owner=owner, demand=self
                )
                pools[name].resize(entry)
                pools[name].is_drained = name in self._drained
            else:
                fixed[name] = self._fixed.get(name) or open_host(name, entry, home=home, commands=commands)
                fixed[name].settings, fixed[name].on_change = entry, self.note_change
                fixed[name].controller = f"dwpd:{owner}"
        self._fixed, self.pools = fixed, pools

    def reload(self, settings: Settings) -> dict[str, list[str]]:
        """Take on these hosts and notifiers, wholly or not at all. Returns the names of what changed."""
        old, new = self.settings.hosts, settings.hosts
        closing = [name for name in old if name not in new or not new[name].is_reached_like(old[name])]
        for name in closing:
            if self.checks.is_using(name) or any(
                runs for host, runs in self._occupants.items() if entry_of(host) == name
            ):
                raise DwpError(
                    f"nothing is reloaded: {name} has work, so it cannot be removed or reached differently",
                    remedy=f"run `dwpd drain {name}` and let it finish, or restart the daemon",
                )
        if why := self.checks.why_needed(new):
            raise DwpError(f"nothing is reloaded: {why}", remedy="let it finish, or restart the daemon")
        for name in closing:
            self._fixed.pop(name, None)
            self.pools.pop(name, None)
        self.settings = self.settings.model_copy(update={"hosts": new, "notify": settings.notify})
        self._open_entries()
        self.note_change()
        return {
            "added": [name for name in new if name not in old],
            "changed": [name for name in new if name in old and new[name] != old[name]],
            "removed": [name for name in old if name not in new],
        }

    def drain(self, entry: str, *, undo: bool) -> None:
        if entry not in self.settings.hosts and not (undo and entry in self._drained):
            known = ", ".join(self.settings.hosts)
            raise DwpError(f"there is no host {entry[:80]} in the settings", remedy=f"name one of {known}")
        entries = self._drained - {entry} if undo else self._drained | {entry}
        drained.save(self._home, entries)
        self._drained = entries
        self._open_entries()
        self.note_change()

    def why_drained(self, entry: str) -> str | None:
        return f"{entry} is drained, until `dwpd drain {entry} --undo`" if entry in self._drained else None

    def is_open(self, host: Host) -> bool:
        """Whether it may be given an agent or a check, if it has a slot for one."""
        return host.state == "up" and host.takes_runs and not (host.is_leaving or host.entry in self._drained)

    def note_change(self) -> None:
        self.checks.hand_out()
        self._changes.notify()
        self._on_change()

    def is_placing(self) -> bool:
        return self._rounds > 0

    @property
    def hosts(self) -> dict[str, Host]:
        """Those of the settings, and the workers that the pools have now."""
        return self._fixed | {name: host for pool in self.pools.values() for name, host in pool.hosts.items()}

    def hosts_of(self, entry: str | None) -> list[Host]:
        """The hosts of that name or pool, or with None all that run agents."""
        hosts = self.hosts.values()
        return [
            host for host in hosts if (entry in (host.name, host.entry) if entry else host.settings.slots)
        ]

    def pools_of(self, entry: str | None) -> list[Pool]:
        return [
            pool for pool in self.pools.values() if (pool.name == entry if entry else pool.settings.slots)
        ]

    async def serve(self) -> None:
        """Keep a link to each host and pool, for as long as the settings name it."""
        links: dict[Host | Pool, anyio.CancelScope] = {}

        async def keep_link(each: Host | Pool, link: anyio.CancelScope) -> None:
            with link:
                await each.serve()

        def wanted() -> set[Host | Pool]:
            return {*self._fixed.values(), self.controller, *self.pools.values()}

        async with anyio.create_task_group() as group:
            group.start_soon(self._count_absences)
            while True:
                for each in links.keys() - wanted():
                    links.pop(each).cancel()
                for each in wanted() - links.keys():
                    links[each] = anyio.CancelScope()
                    group.start_soon(keep_link, each, links[each])
                await self.until(lambda: wanted() != links.keys())

    async def _count_absences(self) -> None:
        while True:
            await self.until(lambda: bool(self.absences.away()))
            await self.absences.count()

    async def wind_down(self) -> None:
        async with anyio.create_task_group() as group:
            for pool in self.pools.values():
                group.start_soon(pool.wind_down)

    def host(self, name: str) -> Host:
        if pool := self._pool_of(name):
            return pool.host(name)
        if name not in self._fixed:
            raise DwpError(f"there is no host {name} in the settings", remedy="add it to dwpd.hosts")
        return self._fixed[name]

    def _pool_of(self, worker: str) -> Pool | None:
        return None if worker == entry_of(worker) else self.pools.get(entry_of(worker))

    @property
    def problem(self) -> str | None:
        """Why no host for agents has ever come up."""
        return self.why_never_up(self.hosts_of(None), self.pools_of(None))

    def why_never_up(self, hosts: list[Host], pools: list[Pool]) -> str | None:
        """None if one of these has been up, since it is then worth waiting for."""
        # A pool that has workers and has never been up is judged by those workers, which are in `hosts`.
        pools = [pool for pool in pools if pool.has_been_up or not pool.hosts]
        if any(host.has_been_up or host.links_lost < FIRST_TRIES for host in hosts) or any(
            pool.has_been_up or pool.failures < FIRST_TRIES for pool in pools
        ):
            return None
        failing: list[Host | Pool] = [*hosts, *pools]
        return "; ".join(f"host {each.name} cannot be reached: {each.problem}" for each in failing)

    def is_given_up(self, host: Host) -> bool:
        """Whether its link is down, and has failed too often to be a worker that is only starting."""
        return host.state == "unreachable" and (host.has_been_up or host.links_lost >= FIRST_TRIES)

    def demand(self, who: Hashable, runs: Counter[str | None]) -> None:
        """Say how many runs wait for a slot, by the host that they are pinned to. Pools grow to meet that."""
        self._demands.pop(who, None)
        # A run pinned to an unknown host is refused by a dispatch round, and a round needs a free slot.
        known = self.settings.agent_hosts
        if runs:
            self._demands[who] = Counter(host if host in known else None for host in runs.elements())

    def waiting_for(self, pool: Pool) -> int:
        """A run that may go anywhere is for the fixed hosts first, and then for the pools in their order."""
        runs = sum(self._demands.values(), Counter[str | None]())
        if any(host.state == "connecting" and host.settings.slots for host in self._fixed.values()):
            return runs[pool.name]
        earlier = takewhile(lambda each: each is not pool, self.pools.values())
        taken = sum(max(each.capacity() - runs[each.name], 0) for each in earlier)
        return runs[pool.name] + max(runs[None] - taken, 0)

    def take_slot(self, host: str, run_id: str, *, parent_of: Path | None = None) -> None:
        self._occupants[host].add(run_id)
        self._changes.notify()  # This may be the slot that someone waits for a pool to bring.
        if parent_of:
            self.parents[parent_of] = run_id

    def free_slot(self, host: str, run_id: str) -> None:
        if run_id in self._occupants[host]:
            self._occupants[host].remove(run_id)
            self.parents = {repo: name for repo, name in self.parents.items() if name != run_id}
            self.note_change()

    def running(self, host: str) -> int:
        return len(self._occupants[host])

    def free_slots(self, host: Host) -> int:
        is_open = self.is_open(host) and not self._closed
        return host.settings.slots - self.running(host.name) if is_open else 0

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Offer no slot meanwhile."""
        self._closed = True
        try:
            yield
        finally:
            self._closed = False
            self.note_change()

    @contextmanager
    def placing(self) -> Iterator[None]:
        """No pool dismisses a worker meanwhile, however long detection takes."""
        self._rounds += 1
        try:
            yield
        finally:
            self._rounds -= 1

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for something that a change of a host or a pool brings about."""
        while not condition():
            await self._changes.wait()

    async def settled(self, name: str | None) -> None:
        """Wait until this host, or with None any host, has had its first connection made or refused."""
        await self.until(lambda: not self.is_connecting(name))

    def is_connecting(self, name: str | None) -> bool:
        states = {host.state for host in self.hosts_of(name)}
        unheard = any(not (pool.is_known or pool.fault) for pool in self.pools_of(name and entry_of(name)))
        return (unheard or "connecting" in states) and "up" not in states

    async def wait_for_slot(self, entry: str | None) -> None:
        """As `settled`; and if only a pool's growth can bring a free slot, wait for that."""
        await self.settled(entry)
        for pool in self.pools_of(entry):
            await pool.poll_workers()
        me = object()
        try:
            while not any(self.free_slots(host) > 0 for host in self.hosts_of(entry)) and any(
                pool.capacity() > 0
                # A worker on its way out says nothing of whether a new one can be reached.
                and all(host.links_lost < FIRST_TRIES for host in pool.hosts.values() if host.takes_runs)
                for pool in self.pools_of(entry)
            ):
                self.demand(me, Counter([entry]))
                await self._changes.wait()
        finally:
            self.demand(me, Counter())

    def is_up(self, name: str) -> bool:
        return (host := self.hosts.get(name)) is not None and host.state == "up"

    def why_gone(self, name: str) -> str | None:
        """Only a cluster can say that a host has ended."""
        return pool.why_gone(name) if (pool := self._pool_of(name)) else None

    def why_away(self, name: str) -> str | None:
        """None also while the first connection is being made."""
        host = self.hosts.get(name)
        if host is None:
            return self.why_gone(name) if self._pool_of(name) else f"{name} is no longer among the hosts"
        if host.state != "unreachable":
            return None
        since = time.strftime("%b %d %H:%M:%S", time.localtime(host.since))
        return f"{name} has been unreachable since {since}: {host.problem}"

    def has_room(self, *, leaving: int = 0) -> bool:
        return sum(max(self.free_slots(host), 0) for host in self.hosts.values()) > leaving

    def give_way(self, lane: Hashable) -> None:
        if self.fair_share.withdraw(lane):
            self.note_change()

    def why_busy(self, host: Host) -> str:
        if why := self.why_drained(host.entry):
            return why
        is_full = self.running(host.name) >= host.settings.slots or not host.takes_runs or host.is_leaving
        return self.why_away(host.name) or f"{host.name} has {'no free slot' if is_full else 'yet to answer'}"

    def why_short(self, pool: Pool, *, capacity: int | None = None) -> str:
        """`capacity` is for the kind of slot that is wanted, by default an agent's."""
        capacity = pool.capacity() if capacity is None else capacity
        if why := self.why_drained(pool.name):
            return why
        if pool.problem:
            return f"{pool.name} cannot grow: {pool.problem}"
        if away := next(filter(None, map(self.why_away, pool.hosts)), None):
            return away
        return f"{pool.name} {'is adding a worker' if capacity > 0 else 'has no free slot'}"

    def why_full(self) -> str:
        fixed = [host for host in self._fixed.values() if host.settings.slots]
        return "; ".join([*map(self.why_busy, fixed), *map(self.why_short, self.pools_of(None))])
