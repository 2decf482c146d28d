"""Tries each host, from its link to a real agent's commit."""

import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.supervisor.capacity.check_slots import Claim
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.capacity.placement import (
    HostCapabilities,
    examine,
    unmet_addon,
    unmet_by,
    unmet_launcher,
)
from dwp.supervisor.doctor.diagnosis import Diagnosis, failed, failed_with, last_line, of_disk, ok, warning
from dwp.supervisor.doctor.sharing import diagnose_sharing
from dwp.supervisor.doctor.trial import TrialInputs, TrialRun, new_run_id
from dwp.supervisor.doctor.worktree_files import diagnose_unsent
from dwp.supervisor.state.paths import DOCTOR_PREFIX
from dwp.supervisor.state.run_spec import RunSpec
from dwp_addons.config import read_config
from dwp_transports.errors import HostError
from dwp_transports.hosts import Host
from dwp_transports.hosts.sandbox_trial import why_no_sandbox
from dwp_transports.runner.agents.variables import about_mistaken_keys, withheld

LINK_TIMEOUT_S = 300  # A pool may have an image to pull.
PROBE_TIMEOUT_S = 10


async def diagnose_hosts(
    fleet: Fleet, inputs: TrialInputs, all_needs: Sequence[RunSpec]
) -> dict[str, list[Diagnosis]]:
    """Return the diagnoses for each key of the setting `hosts`. Of a pool, one worker is tried."""
    found: dict[str, list[Diagnosis]] = {entry: [] for entry in fleet.settings.hosts}

    async def diagnose(entry: str) -> None:
        its_needs = [each for each in all_needs if each.host in (None, entry)]
        try:
            async for diagnosis in _host(fleet, entry, inputs, its_needs):
                found[entry].append(diagnosis)
        except (DwpError, OSError) as error:
            found[entry].append(failed_with("host", error, "remove the cause, and rehearse again"))

    async with anyio.create_task_group() as group:
        for entry in found:
            group.start_soon(diagnose, entry)
    return found


async def _host(
    fleet: Fleet, entry: str, inputs: TrialInputs, all_needs: Sequence[RunSpec]
) -> AsyncIterator[Diagnosis]:
    if not fleet.settings.hosts[entry].slots:
        async for diagnosis in _host_for_checks(fleet, entry, inputs):
            yield diagnosis
        return
    with anyio.move_on_after(LINK_TIMEOUT_S):
        await fleet.wait_for_slot(entry)
    up = (each for each in fleet.hosts_of(entry) if each.state == "up")
    host = max(up, key=fleet.free_slots, default=None)
    if host is None:
        why = [fleet.why_short(pool) for pool in fleet.pools_of(entry)] or [fleet.why_busy(fleet.host(entry))]
        yield failed("link", why[0], f"correct dwpd.hosts.{entry} in your settings, or remove it")
        return
    has_slot, holder = fleet.free_slots(host) > 0, new_run_id()
    fleet.take_slot(host.name, holder)
    try:
        for diagnosis in await _link(host):
            yield diagnosis
        config = await run_sync(read_config, inputs.repo.path / ".dwp")
        capabilities = await examine(
            host, config, {each.transport for each in all_needs}, inputs.settings.agent.variables
        )
        yield of_disk(capabilities.conditions.free_bytes, inputs.settings.min_free_mib)
        async for diagnosis in diagnose_sharing(host, inputs):
            yield diagnosis
        for diagnosis in await run_sync(diagnose_unsent, inputs.repo, host):
            yield diagnosis
        for diagnosis in await _sandbox(host, inputs):
            yield diagnosis
            if diagnosis.state == "failed":
                return
        async for diagnosis in _agents(host, inputs, capabilities, all_needs, has_slot=has_slot):
            yield diagnosis
    finally:
        fleet.free_slot(host.name, holder)


async def _host_for_checks(fleet: Fleet, entry: str, inputs: TrialInputs) -> AsyncIterator[Diagnosis]:
    """It needs no launcher and no agent. The plan's checks are tried there with the rest of the plan."""
    if why := await why_unreachable(fleet, entry):
        yield failed("link", why, f"correct dwpd.hosts.{entry} in your settings, or remove it")
        return
    host = next(each for each in fleet.hosts_of(entry) if each.state == "up")
    with fleet.placing():
        found = await _link(host)
        found.append(of_disk((await host.conditions()).free_bytes, inputs.settings.min_free_mib))
        found += [each async for each in diagnose_sharing(host, inputs)]
        found += await _sandbox(host, inputs)
    for diagnosis in found:
        yield diagnosis


async def why_unreachable(fleet: Fleet, entry: str) -> str | None:
    """None once a host of this entry is up. A pool is asked for a worker, as it would be for a check."""
    checks = fleet.checks

    async def queue() -> None:
        async with checks.hold(Claim(DOCTOR_PREFIX, DOCTOR_PREFIX, pin=entry)):
            await anyio.sleep_forever()

    def is_up() -> bool:
        return any(host.state == "up" for host in fleet.hosts_of(entry))

    async with anyio.create_task_group() as group:
        group.start_soon(queue)
        with anyio.move_on_after(LINK_TIMEOUT_S):
            await fleet.until(lambda: is_up() or checks.is_cut_off(entry))
        group.cancel_scope.cancel()
    return None if is_up() else checks.why_waiting(entry)


async def _link(host: Host) -> list[Diagnosis]:
    """The link comes up only where Python and git are recent enough."""
    return [
        ok("link", f"{host.name} answers"),
        ok("python", await _version(host, sys.executable if host.settings.is_local else "python3")),
        ok("git", await _version(host, "git")),
    ]


async def _sandbox(host: Host, inputs: TrialInputs) -> list[Diagnosis]:
    sandbox = inputs.settings.sandbox.under(host.settings.sandbox)
    if not sandbox.enabled:
        return []
    is_private = sandbox.network == "private"
    if obstacle := await why_no_sandbox(host, private_network=is_private):
        return [failed("sandbox", f"it cannot start: {obstacle.cause}", obstacle.remedy)]
    return [ok("sandbox", "it starts, on " + ("a private network" if is_private else "the host's network"))]


async def _version(host: Host, program: str) -> str:
    answer = await host.probe([program, "--version"], timeout_s=PROBE_TIMEOUT_S)
    return last_line(answer.stdout.decode(errors="replace"))


async def _agents(
    host: Host,
    inputs: TrialInputs,
    capabilities: HostCapabilities,
    all_needs: Sequence[RunSpec],
    *,
    has_slot: bool,
) -> AsyncIterator[Diagnosis]:
    headless = (each for each in all_needs if each.transport == "headless")
    if unmet := next(
        filter(None, (unmet_addon(each, capabilities.abilities.addons) for each in headless)), None
    ):
        if not inputs.settings.parent:
            yield failed("launcher", *unmet)
            return
        yield warning("addon", f"{unmet.problem}, so the parent agent does one task at a time", unmet.remedy)
    if unmet := unmet_launcher(host.entry, capabilities):
        yield failed("launcher", *unmet)
        return
    yield ok("launcher", "built in" if host.settings.ak == "builtin" else host.settings.ak)
    reported: set[Diagnosis] = set()
    placed = (needs.on(account) for needs in all_needs for account in needs.accounts)
    for spec in dict.fromkeys(
        replace(each, host=None, transport="headless", needs_an_addon=False) for each in placed
    ):
        account = spec.accounts[0]
        if unmet := unmet_by(host.entry, capabilities, spec):
            diagnoses = [failed("agent", *unmet)]
        elif has_slot:
            diagnoses = await TrialRun(host, inputs, spec).run()
        else:
            diagnoses = [
                warning("agent", f"{account} was not tried, as no slot is free", "rehearse again later")
            ]
        for diagnosis in *_keys(account.kind, capabilities, inputs), *diagnoses:
            if diagnosis not in reported:
                reported.add(diagnosis)
                yield diagnosis
    if in_a_pane := next((each for each in all_needs if each.transport == "interactive"), None):
        yield await _herdr(host, capabilities, in_a_pane)


def _keys(kind: str, capabilities: HostCapabilities, inputs: TrialInputs) -> Iterator[Diagnosis]:
    """An agent that lacks its key may well answer, through a login that the person did not mean to use."""
    are_set, passed = capabilities.conditions.secret_names, inputs.settings.agent.variables
    for name in withheld(kind, are_set, passed):
        remedy = f"if {kind} should sign in with it, run `dwpd init --env {name}`"
        yield warning("key", f"{name} is set, but agents do not get it", remedy)
    for sentence in about_mistaken_keys(kind, are_set, passed):
        yield warning("key", sentence)


async def _herdr(host: Host, capabilities: HostCapabilities, needs: RunSpec) -> Diagnosis:
    if unmet := unmet_by(host.entry, capabilities, needs):
        return failed("herdr", *unmet)
    run_id = new_run_id()
    try:
        await host.reserve_pane(run_id)
    except HostError as error:
        return failed_with("herdr", error, "see that Herdr starts there, or make the tasks headless")
    await host.stop(run_id, "it was a rehearsal")
    return ok("herdr", "a pane opens")
