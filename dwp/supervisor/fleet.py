"""The hosts that all lanes share: which of them can take a delegate, and who holds their slots."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio

from dwp.abilities import host_probe
from dwp.errors import DwpError
from dwp.supervisor.settings import Settings
from dwp_addons.abilities import Abilities, effective_abilities
from dwp_addons.config import read_config
from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts import open_host
from dwp_transports.hosts.host import Host

ADDON = "agentkit"
FIRST_TRIES = 3


@dataclass(frozen=True)
class Seat:
    """A host with a free slot, and the transports that were detected on it in this round."""

    host: Host
    transports: dict[str, str]


class Detected(NamedTuple):
    abilities: list[str]
    at: float


class Fleet:
    def __init__(self, settings: Settings, home: Path, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever there may be room that there was not before."""
        self.hosts = {
            name: open_host(name, host, home=home, commands=settings.commands)
            for name, host in settings.hosts.items()
        }
        self._occupants: dict[str, set[str]] = defaultdict(set)
        self._on_change = on_change
        self._closed = False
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

    def occupy(self, host: str, run_id: str) -> None:
        self._occupants[host].add(run_id)

    def vacate(self, host: str, run_id: str) -> None:
        self._occupants[host].discard(run_id)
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

    async def settled(self) -> None:
        """Wait until every host's first connection has been made, or has failed."""
        while any(host.state == "connecting" for host in self.hosts.values()):
            await anyio.sleep(0.01)

    def has_room(self) -> bool:
        return any(self.free_slots(host) > 0 for host in self.hosts.values())

    async def new_round(self, dwp_root: Path) -> "Round":
        """Detect afresh on every host that has room."""
        config = read_config(dwp_root)
        detected: dict[str, Abilities] = {}

        async def detect(host: Host) -> None:
            with suppress(HostUnreachable):
                detected[host.name] = await effective_abilities(config, host_probe(host), only=[ADDON])
                able = [name for name, present in detected[host.name].abilities.items() if present]
                self.last_detected[host.name] = Detected(able, time.time())

        async with anyio.create_task_group() as group:
            for host in self.hosts.values():
                if self.free_slots(host) > 0:
                    group.start_soon(detect, host)
        return Round(self, detected)


@dataclass(frozen=True)
class Round:
    """One detection, shared by the launches of one dispatch round and then dropped."""

    fleet: Fleet
    detected: dict[str, Abilities]

    def place(self, pinned: str | None) -> Seat | str | None:
        """The emptiest host that can run a delegate; or why none ever could; or None, to wait."""
        if pinned and pinned not in self.fleet.hosts:
            return f"it is set to run on {pinned}, which is not in dwpd.hosts"
        names = [pinned] if pinned else list(self.fleet.hosts)
        unable = {name: why for name in names if (why := self._inability(name))}
        if len(unable) == len(names):
            return "; ".join(dict.fromkeys(unable.values()))
        able = [self.fleet.hosts[name] for name in names if name in self.detected and name not in unable]
        best = max(able, key=self.fleet.free_slots, default=None)
        if best is None or self.fleet.free_slots(best) <= 0:
            return None
        return Seat(best, self.detected[best.name].transports)

    def _inability(self, name: str) -> str | None:
        abilities = self.detected.get(name)
        if abilities is None or ADDON in abilities.transports:
            return None
        if ADDON not in abilities.addons:
            return f"the {ADDON} addon is not enabled: run `dwp config enable {ADDON} --repo .`"
        remedy = f'install ak there, or set dwpd.hosts.{name}.ak to "builtin" in ~/.dwp/config.json'
        return f"on {name}, {abilities.addons[ADDON].reason}: {remedy}"
