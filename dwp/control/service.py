"""Telling a service manager that the daemon listens."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress


def readiness() -> Callable[[], None]:
    """Call this first: it takes systemd's address out of the environment that gates and runners inherit."""
    address = os.environ.pop("NOTIFY_SOCKET", "")

    def announce() -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)

    return announce if address else lambda: None
