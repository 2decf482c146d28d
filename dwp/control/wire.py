"""The socket's address and framing. Standard library only, so that a client starts quickly.

A connection carries three lines of JSON: the daemon's greeting, one request, and its reply. A client sends
nothing before the greeting, so a connection that fails earlier is always safe to make again.
Only a request of `dwpd plan` may be sent lines of news before its reply.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

VERSION = 1
ADDED_OPS = (
    "events",
    "steps",
    "diff",
    "branch",
    "recheck",
    "done",
    "say",
    "undo",
    "reload",
    "drain",
    "handover",
    "adopt",
    "take_over",
    "submit_after",
    "ask_planner",
    "try_checks",
)
"""The requests that the first daemons of this version did not know. A daemon's greeting lists its own."""
MAX_REQUEST_BYTES = 2 << 20
_SOCKET = "dwpd.sock"
_LONGEST_ADDRESS = 103  # on macOS; Linux allows 107

Json = dict[str, Any]


def encode(message: Json) -> bytes:
    return json.dumps({"version": VERSION, **message}, separators=(",", ":")).encode() + b"\n"


def socket_path(home: Path) -> Path:
    return home / "control" / _SOCKET


@contextmanager
def address(home: Path) -> Iterator[str]:
    """A name for the socket that is short enough to bind or connect to, however deep the state directory."""
    path = socket_path(home)
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as shortcut:
        link = Path(shortcut, "to")
        link.symlink_to(path.parent)
        yield str(link / _SOCKET)
