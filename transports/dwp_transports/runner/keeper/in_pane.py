"""The command of a peer's pane: a keeper that waits to be handed its run.

Closing a pane kills its whole POSIX session within half a second, which is too little to end a tree and
commit its work. So the pane's first process only holds the pane open. Its child is the keeper, which
starts the agent on the pane's terminal and then leaves the session.
"""

from __future__ import annotations

import json
import os
import select
import signal
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from ..herdr.monitor import PaneMonitor, Terminal
from ..herdr.workspace import Workspace
from ..run.directory import RunDir
from ..util.json_lines import Json, Lines
from ..util.processes import leave_session
from .lifecycle import keep

RESERVED_FOR_S = 600
_PANE_NAMES = {"TERM", "COLORTERM", "HERDR_ENV", "HERDR_SOCKET_PATH", "HERDR_BIN_PATH"}
_PANE_NAMES |= {"HERDR_WORKSPACE_ID", "HERDR_TAB_ID", "HERDR_PANE_ID"}


def main(run_path: str) -> None:
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP:
        signal.signal(number, lambda *_: None)  # Not SIG_IGN, which the agent would inherit.
    hangup, held_open = os.pipe()
    if keeper := os.fork():
        os.waitpid(keeper, 0)
        return
    os.close(held_open)
    workspace = Workspace(RunDir(Path(run_path)))
    pane_env = {name: os.environ[name] for name in _PANE_NAMES if name in os.environ}
    with ExitStack() as waiting:
        # Opened before the lock is taken, since the lock tells a runner that it may write.
        orders = os.open(workspace.folder.wake_fifo, os.O_RDWR)
        waiting.enter_context(workspace.folder.lock(wait=True, name="waiting"))
        order = _await_order(orders)
        os.close(orders)
        if order:
            os.environ.clear()
            os.environ.update(order["environ"])
            watcher = partial(PaneMonitor, terminal=Terminal(pane_env, hangup))
            keep(RunDir(Path(order["staged"])), on_published=waiting.close, monitor=watcher)
        leave_session()
        workspace.close()


def _await_order(orders: int) -> Json | None:
    give_up, lines = time.monotonic() + RESERVED_FOR_S, Lines()
    while select.select([orders], [], [], max(give_up - time.monotonic(), 0))[0]:
        for line in lines.add(os.read(orders, 1 << 16)):
            with suppress(ValueError):
                return dict(json.loads(line))
    return None
