"""Giving a person's terminal to a program on a host."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from dwp_transports.errors import HostError
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.hosts.ssh.address import Address


def terminal_argv(name: str, settings: HostSettings, argv: Sequence[str]) -> list[str]:
    """The command, on this machine, that runs `argv` on the host with a terminal."""
    if settings.is_local:
        return list(argv)
    if settings.ssh is None:
        raise HostError(
            f"the `connect` command of {name} carries no terminal",
            remedy=f"open one there, and run: {shlex.join(argv)}",
        )
    address = Address.parse(settings.ssh)
    config = settings.ssh_config and Path(settings.ssh_config).expanduser()
    options = {"-F": config, "-l": address.user, "-p": address.port}
    chosen = [word for flag, value in options.items() if value for word in (flag, str(value))]
    return ["ssh", "-t", "-a", *chosen, "--", address.host, shlex.join(argv)]
