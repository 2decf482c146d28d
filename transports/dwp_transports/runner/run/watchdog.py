"""Ending an agent whose keeper was killed, when no launcher is there to hold it to its deadline.

The watchdog waits as a shell, which takes a fiftieth of the memory of Python. Its input is a pipe that
only the keeper holds, so that ends when the keeper does.
"""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress

from ..util.locks import folder_lock
from ..util.processes import Tree
from .command_line import login_env, program_argv
from .directory import MARKER, RunDir

_SCRIPT = 'agent=; while read -r line; do agent=$line; done; exec "$@" "$agent"'


class Watchdog:
    """It is one of the run's processes, and holds a lock on the run's folder while it lives."""

    def __init__(self, run: RunDir, marker: str) -> None:
        with folder_lock(run.path) as lock:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "watchdog", *program_argv("watchdog")],
                cwd="/",
                env={**login_env(os.environ), MARKER: marker},
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[lock],
                start_new_session=True,
            )

    def set_agent(self, pid: int | None) -> None:
        """An agent may clear its environment, and only its pid leads to it then."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{pid or ''}\n".encode())

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()  # Before its input ends, or it would end the run's other processes.


def wait_until_gone(run: RunDir) -> None:
    """Let a lost keeper's watchdog finish, as it may know of an agent that nobody else can find."""
    with folder_lock(run.path):
        pass


def main(agent_pid: str) -> None:
    Tree(MARKER, os.environ[MARKER], root=int(agent_pid) if agent_pid else None).end()
