"""Ways to reach a runner."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from dwp_transports.hosts.changes import Changes
from dwp_transports.hosts.command import command_link
from dwp_transports.hosts.host import Host, Link, entry_of
from dwp_transports.hosts.local import local_link
from dwp_transports.hosts.pools.cluster_identity import ClusterIdentity
from dwp_transports.hosts.pools.nomad import LOCATING_VARIABLES, Nomad
from dwp_transports.hosts.pools.pool import Demand, Pool
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.hosts.ssh.link import ssh_link

__all__ = [
    "Changes",
    "Demand",
    "Host",
    "HostSettings",
    "Pool",
    "directory_of",
    "entry_of",
    "open_host",
    "open_pool",
]

_REMOTE_HOME = "~/.local/state/dwpd"


def directory_of(name: str, settings: HostSettings, home: Path) -> str:
    return settings.dir or f"{home.absolute() if settings.is_local else _REMOTE_HOME}/hosts/{name}"


def open_host(
    name: str, settings: HostSettings, *, home: Path, commands: Mapping[str, Sequence[str]]
) -> Host:
    """The host that `settings` describe. Nothing is started until its `serve` runs."""
    directory = directory_of(name, settings, home)
    link = _link_to(entry_of(name), settings, directory)
    return Host(
        name,
        settings,
        link=link,
        directory=directory,
        commands=commands,
        shares_repository=settings.is_local,
        hidden=[home] if settings.is_local else [],
    )


def open_pool(
    name: str,
    settings: HostSettings,
    *,
    home: Path,
    commands: Mapping[str, Sequence[str]],
    owner: str,
    demand: Demand,
) -> Pool:
    """The same for a pool. `owner` tells this controller's workers from those of another."""

    def open_worker(reached_by: HostSettings, worker: str) -> Host:
        return open_host(f"{name}/{worker}", reached_by, home=home, commands=commands)

    cluster_identity = ClusterIdentity(home / "pools" / f"{name}.json", LOCATING_VARIABLES)
    return Pool(name, settings, Nomad(name, settings, owner=owner), cluster_identity, open_worker, demand)


def _link_to(name: str, settings: HostSettings, directory: str) -> Link:
    if settings.ssh:
        return partial(ssh_link, name, settings, directory)
    if settings.connect:
        return partial(command_link, name, settings, directory)
    return partial(local_link, settings)
