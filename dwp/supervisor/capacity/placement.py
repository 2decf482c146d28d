"""Which host runs a delegate: one detection for each dispatch round, and the choice that follows from it."""

import shutil
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import anyio

from dwp.abilities import host_probe
from dwp.record.format.encoding import MIB
from dwp.record.vocabulary import NO_TASK
from dwp.supervisor.capacity.fleet import Detected, Fleet
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import Account, Settings
from dwp.supervisor.state.retry.cooldowns import Cooldown, cooldown_of
from dwp.supervisor.state.run_spec import RunSpec
from dwp_addons.abilities import Abilities, effective_abilities
from dwp_addons.config import Config, read_config
from dwp_addons.detection import Probed
from dwp_transports.errors import HostError, HostUnreachable
from dwp_transports.headless import accounts
from dwp_transports.headless.doctor import DOCTOR, Inventory, read_inventory
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.runs import Conditions

ADDON_OF = {"headless": "agentkit", "interactive": "herdr"}
SLOW_HOST_GRACE_S = 1
DETECTION_TIMEOUT_S = 60  # `ak doctor` starts every agent's CLI that it finds.
_CHOOSE_AGAIN = "change that, or the choice of agent and model in the task file or dwpd.agent"


@dataclass(frozen=True)
class Placement:
    """A host with a free slot, the transports detected on it in this round, and the account to use."""

    host: Host
    transports: dict[str, str]
    account: Account
    spec: RunSpec
    """As it runs on that account."""
    lease: accounts.Lease | None = None


@dataclass(frozen=True)
class NoPlacement:
    reason: str
    lasting: bool = False  # Waiting will not help.


class Preference(NamedTuple):
    """Where a task's conversation can be continued. It is not waited for."""

    host: str
    account: Account


class Unmet(NamedTuple):
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


@dataclass(frozen=True)
class HostCapabilities:
    abilities: Abilities
    inventory: Inventory
    conditions: Conditions
    launcher_problem: str | None


@dataclass(frozen=True)
class Detection:
    """One detection, shared by the launches of one dispatch round and then dropped."""

    fleet: Fleet
    settings: Settings
    detected: dict[str, HostCapabilities]
    faults: dict[str, str]
    free_here: int
    _profiles: accounts.Round = field(default_factory=accounts.Round)

    async def place(
        self, needs: RunSpec, *, owner: str, prefer: Preference | None = None
    ) -> Placement | NoPlacement:
        """The preferred place, else the emptiest host that can run it and its first account not parked."""
        eligible, pools = self.fleet.hosts_of(needs.host), self.fleet.pools_of(needs.host)
        if nowhere := why_nowhere(needs, self.fleet.settings.hosts):
            return NoPlacement(nowhere, lasting=True)
        if short := self._shortage("the plan's disk", self.free_here):
            return short
        cooldowns = self.fleet.store.cooldowns()
        obstacles = {host.name: self._obstacle(host, needs, cooldowns) for host in eligible}
        able = [host for host in eligible if obstacles[host.name] is None]
        if not able:
            found = list(filter(None, obstacles.values()))
            # A pool's workers are alike, so those that it has speak for it.
            found += [
                NoPlacement(self.fleet.why_short(pool)) for pool in pools if pool.problem or not pool.hosts
            ]
            reasons = dict.fromkeys(each.reason for each in found)
            return NoPlacement("; ".join(reasons), lasting=all(each.lasting for each in found))
        for host in able:
            if prefer and host.name == prefer.host and prefer.account in self._usable(host, needs, cooldowns):
                kind, profile = prefer.account
                if isinstance(kept := await self._claim(host, needs, kind, [profile], owner), Placement):
                    return kept
        # Spread out, so that no one host's silence holds all of a plan's fan_out.
        leased = []
        for host in sorted(able, key=lambda host: (self.fleet.running(host.name), -host.settings.slots)):
            usable = self._usable(host, needs, cooldowns)
            for kind in dict.fromkeys(each.kind for each in usable):
                profiles = [each.profile for each in usable if each.kind == kind]
                if placement := await self._claim(host, needs, kind, profiles, owner):
                    return placement
            leased.append(f"{', '.join(map(str, usable))} on {host.name}")
        return NoPlacement(
            f"it waits for an account, since other runs have leased {'; '.join(leased)}"
            " (see `ak lease ls`); more logins in dwpd.agent.profiles let more run at once"
        )

    async def _claim(
        self, host: Host, needs: RunSpec, kind: str, profiles: Sequence[str], owner: str
    ) -> Placement | NoPlacement | None:
        """None if others have leased all of these profiles."""
        names = self.settings.agent.variables
        choice = await self._profiles.choose(host, kind, profiles, owner=owner, env_names=names)
        if choice is None:
            return None
        if self.fleet.free_slots(host) <= 0:
            if choice.lease:
                await choice.lease.release()
            return NoPlacement(self.fleet.why_busy(host))
        transports, account = self.detected[host.name].abilities.transports, Account(kind, choice.profile)
        return Placement(host, transports, account, needs.on(account), choice.lease)

    def _usable(self, host: Host, needs: RunSpec, cooldowns: Sequence[Cooldown]) -> list[Account]:
        runnable = runnable_accounts(self.detected[host.name], needs)
        return [each for each in runnable if not cooldown_of(cooldowns, each, host.entry, time.time())]

    def _obstacle(self, host: Host, needs: RunSpec, cooldowns: Sequence[Cooldown]) -> NoPlacement | None:
        if fault := self.faults.get(host.name):
            return NoPlacement(f"{host.name} is at fault: {fault}")
        capabilities = self.detected.get(host.name)
        if capabilities and (unmet := unmet_by(host.entry, capabilities, needs)):
            return NoPlacement(str(unmet), lasting=True)
        if capabilities is None or self.fleet.free_slots(host) <= 0:
            return NoPlacement(self.fleet.why_busy(host))
        if not self._usable(host, needs, cooldowns):
            return NoPlacement(f"every account that {host.name} can use is parked")
        return self._shortage(host.name, capabilities.conditions.free_bytes)

    def _shortage(self, where: str, free_bytes: int) -> NoPlacement | None:
        floor = self.settings.min_free_mib
        if free_bytes >= floor * MIB:
            return None
        return NoPlacement(f"{where} has less than {floor} MiB free: free some, or lower dwpd.min_free_mib")


async def detect_hosts(
    fleet: Fleet, settings: Settings, dwp_root: Path, all_needs: Collection[RunSpec]
) -> Detection:
    """Detect afresh on every host that has room for one of these runs. A slow one waits for a later round."""
    config = read_config(dwp_root)
    # One task may speak for others of another role, so the usual transport is always looked for.
    transports = {settings.of_task(NO_TASK).transport, *(needs.transport for needs in all_needs)}
    detected: dict[str, HostCapabilities] = {}
    faults: dict[str, str] = {}
    asked: set[str] = set()
    answered: set[str] = set()

    async def detect(host: Host) -> None:
        try:
            capabilities = await examine(host, config, transports, settings.agent.variables)
        except HostUnreachable:
            return
        except HostError as error:
            faults[host.name] = str(error)
            return
        if host.is_leaving:
            return
        detected[host.name] = capabilities
        able = [name for name, present in capabilities.abilities.abilities.items() if present]
        fleet.last_detected[host.name] = Detected(able, time.time())
        if not any(unmet_by(host.entry, capabilities, needs) for needs in all_needs):
            scope = group.cancel_scope
            scope.deadline = min(scope.deadline, anyio.current_time() + SLOW_HOST_GRACE_S)

    async def ask(host: Host) -> None:
        await detect(host)
        answered.add(host.name)
        if answered == asked:
            group.cancel_scope.cancel()

    def unasked() -> list[Host]:
        hosts = (host for host in fleet.hosts.values() if not wanted.isdisjoint({None, host.entry}))
        return [host for host in hosts if host.name not in asked and fleet.free_slots(host) > 0]

    wanted = {needs.host for needs in all_needs}
    async with anyio.create_task_group() as group:
        # A host that comes up or gets room meanwhile joins the round, or one that hangs would hold it up.
        while newcomers := unasked():
            for host in newcomers:
                asked.add(host.name)
                group.start_soon(ask, host)
            await fleet.until(lambda: bool(unasked()))
    return Detection(fleet, settings, detected, faults, shutil.disk_usage(dwp_root).free)


async def examine(
    host: Host, config: Config, transports: Iterable[str], env_names: Sequence[str]
) -> HostCapabilities:
    """Raises `HostError` if an answer is late, since that does not show that anything is missing."""
    answers: dict[tuple[str, ...], Probed] = {}

    async def probe(argv: Sequence[str], _: float) -> Probed:
        answer = answers[tuple(argv)] = await host_probe(host, env_names)(argv, DETECTION_TIMEOUT_S)
        if answer.timed_out:
            raise HostError(
                f"`{' '.join(argv)}` gave no answer in {DETECTION_TIMEOUT_S:g} s, and will be asked again"
            )
        return answer

    abilities = await effective_abilities(
        config, probe, only={ADDON_OF["headless"], *(ADDON_OF[each] for each in transports)}
    )
    # The host's launcher starts every agent, also where it is not enabled as an addon.
    doctor = answers.get(DOCTOR) or await probe(DOCTOR, DETECTION_TIMEOUT_S)
    verdict = abilities.addons.get(ADDON_OF["headless"])
    problem = verdict.reason if verdict and not verdict.compatible else doctor.problem
    return HostCapabilities(abilities, read_inventory(doctor.stdout), await host.conditions(), problem)


def runnable_accounts(capabilities: HostCapabilities, needs: RunSpec) -> list[Account]:
    may_route = capabilities.abilities.abilities["model_routing"]
    return [
        each
        for each in needs.accounts
        if capabilities.inventory.has(each.kind) and (may_route or each.kind == needs.kind)
    ]


def why_nowhere(needs: RunSpec, hosts: Mapping[str, HostSettings]) -> str | None:
    if needs.host is None or (needs.host in hosts and hosts[needs.host].slots):
        return None
    lack = "has no slots for agents" if needs.host in hosts else "is not in dwpd.hosts"
    return f"it is set to run on {needs.host}, which {lack}"


def why_never(needs: RunSpec, enabled_addons: Collection[str]) -> Unmet | None:
    """What no host could make up for."""
    if unmet := unmet_addon(needs, enabled_addons):
        return unmet
    if needs.refusal:
        return Unmet(needs.refusal, _CHOOSE_AGAIN)
    if not needs.accounts:
        problem = f"no listed profile is of {needs.kind}, and the contract does not grant model_routing"
        return Unmet(problem, "add one to dwpd.agent.profiles")
    return None


def unmet_launcher(host: str, capabilities: HostCapabilities) -> Unmet | None:
    if capabilities.launcher_problem:
        problem = f"on {host}, ak cannot be used ({capabilities.launcher_problem})"
        return _not_found(
            host,
            capabilities,
            problem,
            f'set dwpd.hosts.{host}.ak to "builtin", install it and its interpreter',
        )
    return None


def unmet_by(host: str, capabilities: HostCapabilities, needs: RunSpec) -> Unmet | None:
    abilities, addon = capabilities.abilities, ADDON_OF[needs.transport]
    if unmet := why_never(needs, abilities.addons) or unmet_launcher(host, capabilities):
        return unmet
    if why := dict(needs.unable).get(host):
        return Unmet(f"on {host}, {why}", _CHOOSE_AGAIN)
    if needs.needs_an_addon and addon not in abilities.transports:
        problem = f"on {host}, the {addon} addon cannot be used ({abilities.addons[addon].reason})"
        return _not_found(host, capabilities, problem)
    if not runnable_accounts(capabilities, needs):
        problem = f"on {host}, the agent {needs.kind} is not installed, or not found"
        if needs.kind in capabilities.inventory.kinds:
            return _not_found(host, capabilities, problem)
        remedy = "if you added it to dwpd.commands after the daemon started, restart that; or else install it"
        return _not_found(host, capabilities, problem, remedy)
    return None


def unmet_addon(needs: RunSpec, enabled_addons: Collection[str]) -> Unmet | None:
    addon = ADDON_OF[needs.transport]
    if not needs.needs_an_addon or addon in enabled_addons:
        return None
    commands = "`dwpd init`, or " * (needs.transport == "headless") + f"`dwp config enable {addon} --repo .`"
    return Unmet(f"the {addon} addon is not enabled", f"run {commands}")


def _not_found(host: str, capabilities: HostCapabilities, problem: str, remedy: str = "install it") -> Unmet:
    setting = f"dwpd.hosts.{host}.path in ~/.dwp/config.json"
    # The PATH comes last, because it may be longer than a note in the journal can be.
    searched = f"dwpd searched the PATH {capabilities.conditions.path}"
    return Unmet(problem, f"{remedy}, or add its folder to {setting}; {searched}")


def can_delegate(repo: Repository) -> bool:
    enabled = read_config(repo.path / ".dwp").enabled_addons
    return any(addon in enabled for addon in ADDON_OF.values())
