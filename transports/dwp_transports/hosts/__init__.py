"""Ways to reach a runner."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dwp_transports.hosts.host import Host
from dwp_transports.hosts.local import local_link
from dwp_transports.hosts.settings import HostSettings

__all__ = ["Host", "HostSettings", "open_host"]


def open_host(
    name: str, settings: HostSettings, *, home: Path, commands: Mapping[str, Sequence[str]]
) -> Host:
    """The host that `settings` describe. Nothing is started until its `serve` runs."""
    directory = settings.dir or str(home.absolute() / "hosts" / name)
    return Host(name, settings, link=local_link, directory=directory, commands=commands)
