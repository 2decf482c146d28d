"""The link through a command that carries standard input and output to a machine."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from os.path import expanduser

from anyio.abc import ByteStream

from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts.bootstrap import SHELL, start_runner
from dwp_transports.hosts.pipes import process_pipes
from dwp_transports.hosts.settings import HostSettings


@asynccontextmanager
async def command_link(name: str, settings: HostSettings, directory: str) -> AsyncIterator[ByteStream]:
    assert settings.connect
    first, *arguments = settings.connect
    if not (program := shutil.which(expanduser(first))):  # noqa: PTH111  (A Path would lose a leading ./)
        raise HostUnreachable(
            f"this machine has no program {first!r}", remedy=f"install it, or correct hosts.{name}.connect"
        )
    async with process_pipes([program, *arguments, SHELL], silence_s=settings.silence_s) as pipes:
        await start_runner(pipes, name, settings, directory)
        yield pipes
