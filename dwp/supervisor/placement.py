"""Which host runs a delegate: one detection for each dispatch round, and the choice that follows from it."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from dwp.abilities import host_probe
from dwp.record.encoding import MIB
from dwp.supervisor.fleet import Detected, Fleet
from dwp.supervisor.settings import Settings
from dwp_addons.abilities import Abilities, effective_abilities
from dwp_addons.config import read_config
from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Conditions

ADDON = "agentkit"


@dataclass(frozen=True)
class Seat:
    """A host with a free slot, and the transports that were detected on it in this round."""

    host: Host
    transports: dict[str, str]


@dataclass(frozen=True)
class NoSeat:
    reason: str
    lasting: bool = False  # Waiting will not help.


@dataclass(frozen=True)
class Finding:
    abilities: Abilities
    conditions: Conditions


@dataclass(frozen=True)
class Round:
    """One detection, shared by the launches of one dispatch round and then dropped."""

    fleet: Fleet
    settings: Settings
    findings: dict[str, Finding]
    free_here: int

    def place(self, task: str) -> Seat | NoSeat:
        """The emptiest host that can run a delegate for the task."""
        hosts, pinned = self.fleet.hosts, self.settings.of_task(task).host
        if pinned and pinned not in hosts:
            return NoSeat(f"it is set to run on {pinned}, which is not in dwpd.hosts", lasting=True)
        if short := self._shortage("the plan's disk", self.free_here):
            return short
        eligible = [hosts[pinned]] if pinned else list(hosts.values())
        obstacles = {host.name: self._obstacle(host) for host in eligible}
        if able := [host for host in eligible if obstacles[host.name] is None]:
            best = max(able, key=self.fleet.free_slots)
            return Seat(best, self.findings[best.name].abilities.transports)
        found = list(filter(None, obstacles.values()))
        reasons = dict.fromkeys(each.reason for each in found)
        return NoSeat("; ".join(reasons), lasting=all(each.lasting for each in found))

    def _obstacle(self, host: Host) -> NoSeat | None:
        finding = self.findings.get(host.name)
        if finding and (inability := _inability(host.name, finding)):
            return NoSeat(inability, lasting=True)
        if finding is None or self.fleet.free_slots(host) <= 0:
            return NoSeat(self.fleet.why_busy(host))
        return self._shortage(host.name, finding.conditions.free_bytes)

    def _shortage(self, where: str, free_bytes: int) -> NoSeat | None:
        floor = self.settings.min_free_mib
        if free_bytes >= floor * MIB:
            return None
        return NoSeat(f"{where} has less than {floor} MiB free: free some, or lower dwpd.min_free_mib")


async def new_round(fleet: Fleet, settings: Settings, dwp_root: Path) -> Round:
    """Detect afresh on every host that has room."""
    config = read_config(dwp_root)
    findings: dict[str, Finding] = {}

    async def detect(host: Host) -> None:
        with suppress(HostUnreachable):
            abilities = await effective_abilities(config, host_probe(host), only=[ADDON])
            findings[host.name] = Finding(abilities, await host.survey())
            able = [name for name, present in abilities.abilities.items() if present]
            fleet.last_detected[host.name] = Detected(able, time.time())

    async with anyio.create_task_group() as group:
        for host in fleet.hosts.values():
            if fleet.free_slots(host) > 0:
                group.start_soon(detect, host)
    return Round(fleet, settings, findings, shutil.disk_usage(dwp_root).free)


def _inability(host: str, finding: Finding) -> str | None:
    abilities = finding.abilities
    if ADDON in abilities.transports:
        return None
    if ADDON not in abilities.addons:
        return f"the {ADDON} addon is not enabled: run `dwp config enable {ADDON} --repo .`"
    remedy = f'install ak there, or set dwpd.hosts.{host}.ak to "builtin" in ~/.dwp/config.json'
    return f"on {host}, {abilities.addons[ADDON].reason}: {remedy}"
