"""The runner's main loop: requests from standard input, replies to standard output, in any order."""

from __future__ import annotations

import os
import resource
import sys
import threading
from contextlib import suppress
from pathlib import Path

from ..keeper.fork_server import ForkServer
from ..pool_worker import mark_connected
from ..run.directory import RequestRefused, make_root
from ..util import frames
from ..util.frames import BadFrame, Frame
from ..util.git import GitError
from ..util.json_lines import Json
from .handlers import Handlers
from .heartbeat import Heartbeat

_OPEN_FILES = 10240  # Each awaited run takes one, and macOS starts a process with 256.
_output_lock = threading.Lock()


def main() -> None:
    """Serve until standard input ends or stays silent. The first request gives the host's settings."""
    heartbeat = Heartbeat()
    try:
        if hello := heartbeat.next_request():
            handlers = _set_up(hello.header)
            threading.Thread(target=heartbeat.beat, args=(_send,), daemon=True).start()
            while request := heartbeat.next_request():
                threading.Thread(target=_answer, args=(handlers, request), daemon=True).start()
    except (BadFrame, OSError) as error:
        _leave(str(error))
    os._exit(0)


def enter_host(directory: str, path: list[str]) -> Path:
    """Take on a host's settings `dir` and `path`, and return the first, laid out."""
    root = Path(directory).expanduser().resolve()
    make_root(root)
    ahead = [str(Path(entry).expanduser()) for entry in path]
    # On a remote host, the shell that found python3 has put the same folders in front already.
    if (active := os.environ.get("VIRTUAL_ENV")) and Path(active, "bin") in map(Path, ahead):
        del os.environ["VIRTUAL_ENV"]  # The settings ask for it, so agents keep it.
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*ahead, *os.get_exec_path()]))
    return root


def _set_up(hello: Json) -> Handlers:
    root = enter_host(hello["dir"], hello["path"])
    fork_server = ForkServer(root)
    mark_connected(root)  # After the fork, or keepers would seem to be controllers.
    threading.Thread(target=_leave_with, args=(fork_server,), daemon=True).start()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    _send(frames.encode(Frame({"id": hello["id"], "worktrees": str(root / "worktrees")})))
    return Handlers(root, hello["launcher"], fork_server)


def _answer(handlers: Handlers, request: Frame) -> None:
    number = request.header["id"]
    try:
        reply = handlers.answer(request)
        encoded = frames.encode(Frame({**reply.header, "id": number}, reply.payload))
    except Exception as error:  # One failed request must not take the others with it.
        expected = isinstance(error, (RequestRefused, GitError, OSError, BadFrame))
        encoded = frames.encode(Frame({"id": number, "error": str(error) if expected else repr(error)}))
    _send(encoded)


def _send(encoded: bytes) -> None:
    with _output_lock, suppress(ConnectionError):
        sys.stdout.buffer.write(encoded)
        sys.stdout.buffer.flush()


def _leave_with(fork_server: ForkServer) -> None:
    fork_server.wait()
    _leave("the process that starts keepers died")


def _leave(reason: str) -> None:
    # Threads may be blocked for hours, and no step of theirs minds being cut short.
    with suppress(OSError):
        print(reason, file=sys.stderr, flush=True)
    os._exit(1)
