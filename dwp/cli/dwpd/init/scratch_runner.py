"""A check runner that needs no daemon and no plan, and leaves nothing behind."""

import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import anyio

from dwp.cli.terminal import ending_signals
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.supervisor.gates.check_runner import CheckRunner
from dwp.supervisor.gates.hosts import OneHost
from dwp.supervisor.gates.keeper_runner import KeeperCheckRunner
from dwp.supervisor.git import Repository
from dwp_transports.hosts import HostSettings, open_host

T = TypeVar("T")


class Interrupted(DwpError):
    """A signal ended the trial."""


def with_scratch_runner(repo: Repository, folder: Path, use: Callable[[CheckRunner], Awaitable[T]]) -> T:
    """Blocks. A signal ends the commands that are running, and then raises `Interrupted`."""
    home = state_directory()
    for each in home, folder:
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="init-", dir=folder) as scratch:
        outcome = anyio.run(_serve, repo, home, Path(scratch), use)
    if isinstance(outcome, DwpError):
        raise outcome
    return outcome


async def _serve(
    repo: Repository, home: Path, scratch: Path, use: Callable[[CheckRunner], Awaitable[T]]
) -> T | DwpError:
    host = open_host("local", HostSettings(dir=str(scratch.absolute())), home=home, commands={})
    runner = KeeperCheckRunner(scratch.name, repo, "", OneHost(host))
    outcome: T | DwpError = Interrupted("the trial was interrupted, and nothing was written")
    using = anyio.CancelScope()

    async def end_at_a_signal() -> None:
        # Only `use` is cancelled, because stopping its commands takes a link to the host.
        with anyio.open_signal_receiver(*ending_signals()) as signals:
            async for _ in signals:
                using.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(host.serve)
        group.start_soon(end_at_a_signal)
        with using:
            try:
                outcome = await use(runner)
            except DwpError as error:  # The task group would wrap it.
                outcome = error
        await runner.close()
        group.cancel_scope.cancel()
    return outcome
