"""The process that forks keepers.

The runner has threads, and a fork of a threaded process can inherit a held lock. So one small process is
forked before the first thread, and keepers are forked from that, sharing most of its memory.
"""

from __future__ import annotations

import codecs
import gc
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..agents import launcher
from ..checks import store
from ..run.directory import RunDir
from ..util.processes import become_keepers_parent, end_marked
from ..worktree import spares, trash
from .lifecycle import keep

_MARKER = "DWP_RUNNER"


class ForkServer:
    """Create it before any thread."""

    def __init__(self, root: Path) -> None:
        self._channel, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self.environ = dict(os.environ)
        """What a keeper has: the runner's environment, without the marker that would end with it."""
        token = os.urandom(16).hex()

        def serve() -> None:
            self._channel.close()
            _drop_standard_streams()
            _close_the_rest_on_exec()
            with suppress(OSError):
                _fork_keepers(theirs, root)
            # The runner is gone, however it went, and its probes and git commands have no deadline now.
            end_marked(_MARKER, token)
            spares.discard(root)  # Here, where nobody waits for it.
            store.discard_worktrees(root)
            trash.empty(root)

        self._pid = _fork(serve)
        theirs.close()
        os.environ[_MARKER] = token

    def spawn(self, staged: RunDir) -> None:
        """Return once a keeper has published `staged`, found its id taken, or died."""
        done, tell_done = os.pipe()
        try:
            with self._lock:
                socket.send_fds(self._channel, [staged.path.name.encode()], [tell_done])
                self._channel.recv(1)  # One name at a time, so that two never arrive as one.
        finally:
            os.close(tell_done)
            os.read(done, 1)
            os.close(done)

    def wait(self) -> None:
        """Return if the fork server dies."""
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _fork_keepers(channel: socket.socket, root: Path) -> None:
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    become_keepers_parent()
    _warm_up(root)
    gc.freeze()  # Or each keeper's first collection would copy every page that holds an object.
    while True:
        name, descriptors, _, _ = socket.recv_fds(channel, 255, 1)
        if not name:
            return
        _fork_keeper(channel, RunDir(root / "staging" / name.decode()), descriptors[0])
        channel.send(b".")


def _warm_up(root: Path) -> None:
    """Load the codec and compile the patterns that each keeper would otherwise hold in its own memory."""
    codecs.lookup("ascii")
    list(root.glob("*"))  # A glob is compiled to a pattern too.
    environ = {"DWP_COMMANDS": '{"any": ["true"]}'}
    request = launcher.parse(["any", "--", "-"], environ, lambda: b"A prompt.")
    agent, _ = launcher.command_line(request, environ)
    launcher.read_answer(agent, "")


def _fork_keeper(channel: socket.socket, staged: RunDir, tell_done: int) -> None:
    def be_keeper() -> None:
        os.setsid()
        channel.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        keep(staged, on_published=lambda: os.close(tell_done))

    with suppress(OSError):  # The runner finds that nothing was published, and says so.
        _fork(be_keeper)
    os.close(tell_done)


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _drop_standard_streams() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    os.close(null)


def _close_the_rest_on_exec() -> None:
    """A keeper closes no descriptor for an agent, which must not get those that the login left open."""
    for descriptor in (int(each.name) for each in Path("/dev/fd").glob("*")):
        if descriptor > 2:
            with suppress(OSError):  # The listing's own is closed by now.
                os.set_inheritable(descriptor, False)
