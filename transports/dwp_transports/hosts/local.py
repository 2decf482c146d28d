"""The link to a runner on this machine."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from anyio.abc import ByteStream

from dwp_transports.hosts.pipes import process_pipes
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.runner.run.command_line import program_argv
from dwp_transports.runner.run.directory import RunDir
from dwp_transports.runner.run.log import Log


def local_link(settings: HostSettings) -> AbstractAsyncContextManager[ByteStream]:
    argv = program_argv()
    return process_pipes(argv, is_local=True, silence_s=settings.silence_s)


def log_file(directory: str, run_id: str) -> Path:
    """Where the runner that has `directory` keeps a run's output."""
    return Log(RunDir.of(Path(directory).expanduser(), run_id).path, 0).path
