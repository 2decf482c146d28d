"""Which host runs a delegate: one detection for each dispatch round, and the choice that follows from it."""

import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from dwp.abilities import host_probe
from dwp.record.encoding import MIB
from dwp.supervisor.fleet import Detected, Fleet
from dwp.supervisor.settings import Settings
from dwp_addons.abilities import Abilities, effective_abilities
from dwp_addons.config import Config, read_config
from dwp_addons.detection import Probed
from dwp_transports.errors import HostError, HostUnreachable
from dwp_transports.headless.doctor import DOCTOR, Inventory, read_inventory
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Conditions

ADDON_OF = {"headless": "agentkit", "interactive": "herdr"}
LAUNCHER_ADDON = "agentkit"  # It starts the agent in a pane too.
SLOW_HOST_GRACE_S = 1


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
    inventory: Inventory
    conditions: Conditions


@dataclass(frozen=True)
class Round:
    """One detection, shared by the launches of one dispatch round and then dropped."""

    fleet: Fleet
    settings: Settings
    findings: dict[str, Finding]
    faults: dict[str, str]
    free_here: int

    def place(self, task: str) -> Seat | NoSeat:
        """The emptiest host that can run a delegate for the task."""
        eligible = eligible_hosts(self.fleet, self.settings, task)
        if not eligible:
            pinned = self.settings.of_task(task).host
            return NoSeat(f"it is set to run on {pinned}, which is not in dwpd.hosts", lasting=True)
        if short := self._shortage("the plan's disk", self.free_here):
            return short
        obstacles = {
            host.name: self._obstacle(host, self.settings.of_task(task).transport) for host in eligible
        }
        if able := [host for host in eligible if obstacles[host.name] is None]:
            # Spread out, so that no one host's silence holds all of a plan's fan_out.
            best = min(able, key=lambda host: (self.fleet.running(host.name), -host.settings.slots))
            return Seat(best, self.findings[best.name].abilities.transports)
        found = list(filter(None, obstacles.values()))
        reasons = dict.fromkeys(each.reason for each in found)
        return NoSeat("; ".join(reasons), lasting=all(each.lasting for each in found))

    def _obstacle(self, host: Host, transport: str) -> NoSeat | None:
        if fault := self.faults.get(host.name):
            return NoSeat(f"{host.name} is at fault: {fault}")
        finding = self.findings.get(host.name)
        if finding and (inability := inability_of(host.name, finding, self.settings.agent.kind, transport)):
            return NoSeat(inability, lasting=True)
        if finding is None or self.fleet.free_slots(host) <= 0:
            return NoSeat(self.fleet.why_busy(host))
        return self._shortage(host.name, finding.conditions.free_bytes)

    def _shortage(self, where: str, free_bytes: int) -> NoSeat | None:
        floor = self.settings.min_free_mib
        if free_bytes >= floor * MIB:
            return None
        return NoSeat(f"{where} has less than {floor} MiB free: free some, or lower dwpd.min_free_mib")


def eligible_hosts(fleet: Fleet, settings: Settings, task: str) -> list[Host]:
    return [host for host in fleet.hosts.values() if settings.of_task(task).host in (None, host.name)]


async def new_round(fleet: Fleet, settings: Settings, dwp_root: Path, tasks: Sequence[str]) -> Round:
    """Detect afresh on every host that has room for one of `tasks`. A slow one waits for a later round."""
    config = read_config(dwp_root)
    transports = {settings.of_task(task).transport for task in tasks}
    findings: dict[str, Finding] = {}
    faults: dict[str, str] = {}

    async def detect(host: Host) -> None:
        try:
            finding = findings[host.name] = await examine(host, config, transports)
        except HostUnreachable:
            return
        except HostError as error:
            faults[host.name] = str(error)
            return
        able = [name for name, present in finding.abilities.abilities.items() if present]
        fleet.last_detected[host.name] = Detected(able, time.time())
        if not any(inability_of(host.name, finding, settings.agent.kind, each) for each in transports):
            scope = group.cancel_scope
            scope.deadline = min(scope.deadline, anyio.current_time() + SLOW_HOST_GRACE_S)

    wanted = {settings.of_task(task).host for task in tasks}
    async with anyio.create_task_group() as group:
        for host in fleet.hosts.values():
            if not wanted.isdisjoint({None, host.name}) and fleet.free_slots(host) > 0:
                group.start_soon(detect, host)
    return Round(fleet, settings, findings, faults, shutil.disk_usage(dwp_root).free)


async def examine(host: Host, config: Config, transports: Iterable[str]) -> Finding:
    answers: dict[tuple[str, ...], Probed] = {}

    async def probe(argv: Sequence[str], timeout_s: float) -> Probed:
        answer = answers[tuple(argv)] = await host_probe(host)(argv, timeout_s)
        return answer

    abilities = await effective_abilities(
        config, probe, only={LAUNCHER_ADDON, *(ADDON_OF[each] for each in transports)}
    )
    doctor = answers.get(DOCTOR)
    return Finding(abilities, read_inventory(doctor.stdout if doctor else None), await host.survey())


def inability_of(host: str, finding: Finding, kind: str, transport: str) -> str | None:
    abilities, setting, addon = finding.abilities, f"dwpd.hosts.{host}", ADDON_OF[transport]
    if off := next((each for each in (LAUNCHER_ADDON, addon) if each not in abilities.addons), None):
        return f"the {off} addon is not enabled: run `dwp config enable {off} --repo .`"
    where = f"with the PATH {finding.conditions.path}; add a folder to {setting}.path in ~/.dwp/config.json"
    if LAUNCHER_ADDON not in abilities.transports:
        problem = f"on {host}, ak cannot be used ({abilities.addons[LAUNCHER_ADDON].reason})"
        return f'{problem}: set {setting}.ak to "builtin", or make it and its interpreter run {where}'
    if addon not in abilities.transports:
        return f"on {host}, the {addon} addon cannot be used ({abilities.addons[addon].reason}) {where}"
    if not finding.inventory.has(kind):
        return f"on {host}, the agent {kind} is not installed, or not found {where}"
    return None
