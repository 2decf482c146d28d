"""`dwpd demo --web`: a daemon of the demo's own and the live page, until Ctrl-C."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from dwp.cli.terminal import interrupt_at_ending_signals, say
from dwp.control import client
from dwp.errors import DwpError
from dwp.home import state_directory

_SERVE = [sys.executable, "-P", "-c", "from dwp.cli.dwpd import main; main()", "serve"]


def run_on_the_page(folder: Path) -> int:
    from dwp.cli.dwpd.web.server import serve_page

    os.chdir(folder)  # Or the page would also offer the plans of the repository that the user is in.
    interrupt_at_ending_signals()
    log = state_directory().with_name("daemon.log")
    with log.open("w") as file, subprocess.Popen(_SERVE, stdout=file, stderr=file) as daemon:
        try:
            with suppress(KeyboardInterrupt):
                while not _submit(folder):
                    if daemon.poll() is not None:
                        raise DwpError("the demo's daemon did not start", remedy=f"read {log}")
                    time.sleep(0.05)
                say("Open the first address. Two tasks will wait for your review. Ctrl-C ends the demo.\n")
                serve_page(port=0, origins=[], as_json=False)
        finally:
            daemon.terminate()
    return 0


def _submit(folder: Path) -> bool:
    """False until the daemon listens."""
    with suppress(client.NoDaemon):
        client.ask(state_directory(), "submit", plan=str(folder))
        return True
    return False
