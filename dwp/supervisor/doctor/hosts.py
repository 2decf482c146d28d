"""Each host, from its link to a real agent's commit."""

import sys
from collections.abc import AsyncIterator, Sequence

import anyio

from dwp.errors import DwpError
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.capacity.placement import (
    HostCapabilities,
    Requirements,
    examine,
    unmet_by,
    unmet_launcher,
)
from dwp.supervisor.doctor.checks import Check, failed, failed_with, last_line, of_disk, ok, warning
from dwp.supervisor.doctor.trial import Stage, Trial, new_run_id
from dwp_addons.config import read_config
from dwp_transports.errors import HostError, TransportError
from dwp_transports.hosts import Host

LINK_PATIENCE_S = 300  # A pool may have an image to pull.
PROBE_PATIENCE_S = 10


async def rehearse_hosts(
    fleet: Fleet, stage: Stage, all_needs: Sequence[Requirements]
) -> dict[str, list[Check]]:
    """By the key in the setting `hosts`. One worker speaks for its pool."""
    found: dict[str, list[Check]] = {entry: [] for entry in fleet.settings.hosts}

    async def rehearse(entry: str) -> None:
        its_wants = [each for each in all_needs if each.host in (None, entry)]
        try:
            async for check in _host(fleet, entry, stage, its_wants):
                found[entry].append(check)
        except (DwpError, TransportError, OSError) as error:
            found[entry].append(failed_with("host", error, "remove the cause, and rehearse again"))

    async with anyio.create_task_group() as group:
        for entry in found:
            group.start_soon(rehearse, entry)
    return found


async def _host(
    fleet: Fleet, entry: str, stage: Stage, all_needs: Sequence[Requirements]
) -> AsyncIterator[Check]:
    with anyio.move_on_after(LINK_PATIENCE_S):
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
        yield ok("link", f"{host.name} answers")
        # The link comes up only where both are recent enough.
        yield ok("python", await _version(host, sys.executable if host.settings.is_local else "python3"))
        yield ok("git", await _version(host, "git"))
        config = read_config(stage.repo.path / ".dwp")
        capabilities = await examine(host, config, {each.transport for each in all_needs})
        yield of_disk(capabilities.conditions.free_bytes, stage.settings.min_free_mib)
        async for check in _agents(host, stage, capabilities, all_needs, has_slot=has_slot):
            yield check
    finally:
        fleet.free_slot(host.name, holder)


async def _version(host: Host, program: str) -> str:
    answer = await host.probe([program, "--version"], timeout_s=PROBE_PATIENCE_S)
    return last_line(answer.stdout.decode(errors="replace"))


async def _agents(
    host: Host,
    stage: Stage,
    capabilities: HostCapabilities,
    all_needs: Sequence[Requirements],
    *,
    has_slot: bool,
) -> AsyncIterator[Check]:
    if unable := unmet_launcher(host.entry, capabilities):
        yield failed("launcher", *unable)
        return
    yield ok("launcher", "built in" if host.settings.ak == "builtin" else host.settings.ak)
    said: set[Check] = set()
    for account in dict.fromkeys(each for needs in all_needs for each in needs.accounts):
        if unable := unmet_by(
            host.entry, capabilities, Requirements(None, "headless", (account,), account.kind)
        ):
            checks = [failed("agent", *unable)]
        elif has_slot:
            checks = await Trial(host, stage, account).run()
        else:
            checks = [
                warning("agent", f"{account} was not tried, as no slot is free", "rehearse again later")
            ]
        for check in checks:
            if check not in said:
                said.add(check)
                yield check
    if in_a_pane := next((each for each in all_needs if each.transport == "interactive"), None):
        yield await _herdr(host, capabilities, in_a_pane)


async def _herdr(host: Host, capabilities: HostCapabilities, needs: Requirements) -> Check:
    if unable := unmet_by(host.entry, capabilities, needs):
        return failed("herdr", *unable)
    run_id = new_run_id()
    try:
        await host.reserve_pane(run_id)
    except HostError as error:
        return failed_with("herdr", error, "see that Herdr starts there, or make the tasks headless")
    await host.stop(run_id, "it was a rehearsal")
    return ok("herdr", "a pane opens")
