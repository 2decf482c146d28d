"""The link to a runner on this machine."""

from contextlib import AbstractAsyncContextManager

from anyio.abc import ByteStream

from dwp_transports.hosts.pipes import process_pipes
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.runner.run.command_line import program_argv


def local_link(settings: HostSettings) -> AbstractAsyncContextManager[ByteStream]:
    argv = program_argv()
    return process_pipes(argv, is_local=True, silence_s=settings.silence_s)
