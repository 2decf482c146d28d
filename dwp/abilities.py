"""Addon detection on this machine or on a host: where `dwp_addons` meets `dwp_transports`."""

from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dwp.errors import DwpError
from dwp_addons.abilities import Abilities, effective_abilities
from dwp_addons.config import read_config
from dwp_addons.detection import MAX_OUTPUT_BYTES, Probe, Probed
from dwp_addons.errors import AddonError
from dwp_transports.runner.util.commands import Finished, ProbeFailed, probe

if TYPE_CHECKING:
    from dwp_transports.hosts.host import Host


def local_abilities(
    dwp_root: Path | None, *, caps: Mapping[str, object] | None = None, host_only: bool = False
) -> Abilities:
    """Detect afresh on this machine. Runs an event loop of its own, so async code calls it in a thread."""
    config = read_config(dwp_root)
    try:
        return anyio.run(partial(effective_abilities, config, local_probe, caps=caps, host_only=host_only))
    except AddonError as error:
        raise DwpError(str(error)) from error


async def local_probe(argv: Sequence[str], timeout_s: float) -> Probed:
    run = partial(probe, argv, timeout_s=timeout_s, cap=MAX_OUTPUT_BYTES)
    return await _probed(anyio.to_thread.run_sync(run), timeout_s)


def host_probe(host: "Host", env_names: Sequence[str] = ()) -> Probe:
    """A probe that runs on `host`. It raises `HostUnreachable`, as silence does not mean "not installed"."""

    async def probe_there(argv: Sequence[str], timeout_s: float) -> Probed:
        return await _probed(host.probe(argv, timeout_s=timeout_s, env_names=env_names), timeout_s)

    return probe_there


async def _probed(running: Awaitable[Finished], timeout_s: float) -> Probed:
    try:
        finished = await running
    except ProbeFailed as failure:
        return Probed(None, failure.reason)
    if finished.timed_out:
        return Probed(None, f"detect timed out after {timeout_s:g}s", timed_out=True)
    if finished.exit_code != 0:
        return Probed(None, f"detect exited {finished.exit_code}")
    return Probed(finished.stdout.decode("utf-8-sig", errors="replace"), None)
