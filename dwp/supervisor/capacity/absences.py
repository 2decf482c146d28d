"""How long each host has been away, counting only the time in which this daemon could have heard from it."""

from collections.abc import Callable, Mapping
from enum import IntEnum

import anyio

from dwp_transports.hosts import Host, HostSettings

TICK_S = 0.25
LONGEST_BLIP_S = 5
SILENCES_BEFORE_A_PERSON = 4


class Absence(IntEnum):
    BLIP = 0
    """A link that breaks is usually made again at once."""
    QUIET = 1
    """Its runs no longer count against `fan_out`."""
    NEEDS_A_PERSON = 2
    OVERDUE = 3
    """Its runs are given up."""


def absence_after(away_s: float, settings: HostSettings) -> Absence:
    if settings.abandon_after_s is not None:
        if away_s >= settings.abandon_after_s:
            return Absence.OVERDUE
    elif away_s >= SILENCES_BEFORE_A_PERSON * settings.silence_s:
        return Absence.NEEDS_A_PERSON
    return Absence.QUIET if away_s >= min(settings.silence_s, LONGEST_BLIP_S) else Absence.BLIP


class Absences:
    def __init__(self, hosts: Callable[[], Mapping[str, Host]], on_change: Callable[[], None]) -> None:
        self._hosts = hosts
        self._on_change = on_change
        self._away_s: dict[tuple[str, float], float] = {}  # by a host's name, and when it went away

    def of(self, host: Host) -> Absence:
        return absence_after(self._away_s.get((host.name, host.since), 0), host.settings)

    def quiet_hosts(self) -> frozenset[str]:
        return frozenset(host.name for host in self.away() if self.of(host) >= Absence.QUIET)

    def away(self) -> list[Host]:
        return [host for host in self._hosts().values() if host.state == "unreachable"]

    async def count(self) -> None:
        """Return once no host is away. It counts ticks, as a clock would run on while a laptop sleeps."""
        while self.away():
            await anyio.sleep(TICK_S)
            before = {host: self.of(host) for host in self.away()}
            keys = ((host.name, host.since) for host in before)
            self._away_s = {key: self._away_s.get(key, 0) + TICK_S for key in keys}
            if any(self.of(host) != absence for host, absence in before.items()):
                self._on_change()
