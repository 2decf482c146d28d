"""The hosts that all lanes share: their links, and who holds their slots."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import anyio

from dwp.errors import DwpError
from dwp.supervisor.settings import Settings
from dwp.supervisor.store import Store
from dwp.supervisor.turns import Turns
from dwp_transports.hosts import open_host
from dwp_transports.hosts.host import Host

FIRST_TRIES = 3


class Detected(NamedTuple):
    abilities: list[str]
    at: float


class Fleet:
    def __init__(self, store: Store, settings: Settings, home: Path, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever there may be room that there was not before."""
        self.hosts = {
            name: open_host(name, host, home=home, commands=settings.commands)
            for name, host in settings.hosts.items()
        }
        self._occupants: dict[str, set[str]] = defaultdict(set)
        self._on_change = on_change
        self._closed = False
        self.store = store
        self.turns = Turns()
        self.parents: dict[Path, str] = {}
        """The run of the one parent agent that each repository may have."""
        self.last_detected: dict[str, Detected] = {}
        """For status alone: no launch ever relies on it."""
        for host in self.hosts.values():
            host.on_change = on_change

    async def serve(self) -> None:
        async with anyio.create_task_group() as group:
            for host in self.hosts.values():
                group.start_soon(host.serve)

    def host(self, name: str) -> Host:
        if name not in self.hosts:
            raise DwpError(f"there is no host {name} in the settings", remedy="add it to dwpd.hosts")
        return self.hosts[name]

    @property
    def problem(self) -> str | None:
        """Why no host has ever come up. One that has is worth waiting for."""
        hosts = self.hosts.values()
        if all(host.links_lost >= FIRST_TRIES and not host.has_been_up for host in hosts):
            return "; ".join(f"host {host.name} cannot be reached: {host.problem}" for host in hosts)
        return None

    def occupy(self, host: str, run_id: str, *, parent_of: Path | None = None) -> None:
        self._occupants[host].add(run_id)
        if parent_of:
            self.parents[parent_of] = run_id

    def vacate(self, host: str, run_id: str) -> None:
        if run_id in self._occupants[host]:
            self._occupants[host].remove(run_id)
            self.parents = {repo: name for repo, name in self.parents.items() if name != run_id}
            self._on_change()

    def running(self, host: str) -> int:
        return len(self._occupants[host])

    def free_slots(self, host: Host) -> int:
        return host.settings.slots - self.running(host.name) if host.state == "up" and not self._closed else 0

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Offer no slot meanwhile."""
        self._closed = True
        try:
            yield
        finally:
            self._closed = False
            self._on_change()

    async def settled(self, name: str | None) -> None:
        """Wait until this host, or with None any host, has had its first connection made or refused."""
        hosts = [host for host in self.hosts.values() if name in (None, host.name)]
        while (states := {host.state for host in hosts}) >= {"connecting"} and "up" not in states:
            await anyio.sleep(0.01)

    def is_up(self, name: str) -> bool:
        return name in self.hosts and self.hosts[name].state == "up"

    def why_away(self, name: str) -> str | None:
        """None also while the first connection is being made."""
        host = self.hosts.get(name)
        if host is None:
            return f"{name} is no longer among the hosts"
        if host.state != "unreachable":
            return None
        since = time.strftime("%b %d %H:%M:%S", time.localtime(host.since))
        return f"{name} has been unreachable since {since}: {host.problem}"

    def has_room(self, *, leaving: int = 0) -> bool:
        return sum(max(self.free_slots(host), 0) for host in self.hosts.values()) > leaving

    def give_way(self, lane: Hashable) -> None:
        if self.turns.withdraw(lane):
            self._on_change()

    def why_busy(self, host: Host) -> str:
        is_full = self.running(host.name) >= host.settings.slots
        return self.why_away(host.name) or f"{host.name} has {'no free slot' if is_full else 'yet to answer'}"
