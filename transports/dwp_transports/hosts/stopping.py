"""Stopping many of a host's runs at once."""

from collections.abc import Sequence

from dwp_transports.hosts.host import Host


async def stop_together(host: Host, run_ids: Sequence[str], reason: str) -> None:
    """`Host.stop` for each, in one request, so that all are signalled at about the same time."""
    await host.ask("stop", runs=list(run_ids), reason=reason).get()
