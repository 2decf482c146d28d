"""Ways to reach a runner."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from dwp_transports.hosts.command import command_link
from dwp_transports.hosts.host import Host, Link
from dwp_transports.hosts.local import local_link
from dwp_transports.hosts.settings import HostSettings

__all__ = ["Host", "HostSettings", "open_host"]

_REMOTE_HOME = "~/.local/state/dwpd"


def open_host(
    name: str, settings: HostSettings, *, home: Path, commands: Mapping[str, Sequence[str]]
) -> Host:
    """The host that `settings` describe. Nothing is started until its `serve` runs."""
    directory = settings.dir or f"{home.absolute() if settings.is_local else _REMOTE_HOME}/hosts/{name}"
    link = _link_to(name, settings, directory)
    return Host(
        name, settings, link=link, directory=directory, commands=commands, shares_repository=settings.is_local
    )


def _link_to(name: str, settings: HostSettings, directory: str) -> Link:
    if settings.ssh:
        from dwp_transports.hosts.ssh import ssh_link  # asyncssh takes a fifth of a second to import.

        return partial(ssh_link, name, settings, directory)
    if settings.connect:
        return partial(command_link, name, settings, directory)
    return partial(local_link, settings)
