"""Ending an agent whose keeper was killed, when no launcher is there to hold it to its deadline.

The watchdog waits as a shell, which takes a fiftieth of the memory of Python. Its input is a pipe that
only the keeper holds, so that ends when the keeper does.
"""

from __future__ import annotations

import os
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from ..util.processes import end_marked
from .command_line import login_env, program_argv
from .directory import MARKER, RunDir


def start(run: RunDir, marker: str) -> subprocess.Popen[bytes]:
    """It is one of the run's processes. Kill it before letting go of it, or it ends the others."""
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "watchdog", *program_argv("watchdog", str(run.path))],
        cwd="/",
        env={**login_env(os.environ), MARKER: marker},
        stdin=subprocess.PIPE,
        start_new_session=True,
    )


def main(run_path: str) -> None:
    with ExitStack() as held:
        # A runner may be finishing for the keeper already, and its git commands have the marker too.
        with suppress(OSError):
            held.enter_context(RunDir(Path(run_path)).lock(wait=True))
        end_marked(MARKER, os.environ[MARKER])
