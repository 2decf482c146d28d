"""The proxy of a private network. It is threads of the run's keeper, and so lives exactly as long."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from .allow_list import LOOPBACK, PROXY_PORT, AllowList, Destination
from .exchange import serve, turn_away
from .requests import ProxyError
from .way_out import WayOut

MAX_CONNECTIONS = 400  # Each takes two descriptors, and a keeper's `select` knows only the first 1,024.
_MOST_PORTS = 250
_HANDOVER_S = 10


class Proxy:
    """Serves any number of sandboxes, whose relays hand it their listening sockets through `path`."""

    def __init__(
        self,
        path: Path,
        allow_hosts: Iterable[str],
        environ: Mapping[str, str],
        on_refusal: Callable[[str], object],
        watched: Iterable[Destination] = (),
    ) -> None:
        """`watched` are ports of the host's loopback whose refusal is to be noted, if they are not listed."""
        allowed = AllowList(allow_hosts)
        self.path = path
        self._forwarded = {**{each.port: each for each in watched}, **allowed.loopback_ports()}
        self._way_out = WayOut(allowed, environ, on_refusal)
        self._room = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._listeners: list[socket.socket] = []
        self._handovers = _listen_at(path)
        _in_thread(self._take_handovers)

    @property
    def ports(self) -> str:
        """The relay's argument."""
        return ",".join(map(str, [PROXY_PORT, *self._forwarded]))

    @staticmethod
    def variables() -> dict[str, str]:
        """They replace the host's own, which may hold a password."""
        url = f"http://127.0.0.1:{PROXY_PORT}"
        values = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "ALL_PROXY": url, "NO_PROXY": ",".join(LOOPBACK)}
        return {
            **values,
            **{name.lower(): value for name, value in values.items()},
            "NODE_USE_ENV_PROXY": "1",
        }

    def serve(self, listener: socket.socket) -> None:
        _in_thread(self._accept, listener, self._forwarded.get(listener.getsockname()[1]))

    def _take_handovers(self) -> None:
        while True:
            with suppress(OSError), self._handovers.accept()[0] as relay:
                relay.settimeout(_HANDOVER_S)
                _, descriptors, _, _ = socket.recv_fds(relay, 1, _MOST_PORTS)
                listeners = [each for each in map(_as_listener, descriptors) if each]
                # A run's commands take turns. So the last one's sockets can go, and its network with them.
                for old in self._listeners:
                    with suppress(OSError):
                        old.shutdown(socket.SHUT_RDWR)
                self._listeners = listeners
                for listener in listeners:
                    self.serve(listener)
                relay.sendall(b"!")

    def _accept(self, listener: socket.socket, forwarded_to: Destination | None) -> None:
        with suppress(OSError), listener:
            while True:
                client = listener.accept()[0]
                if self._room.acquire(blocking=False):
                    _in_thread(self._serve_client, client, forwarded_to)
                    continue
                with client:
                    full = ProxyError(503, f"the sandbox has {MAX_CONNECTIONS} connections open, its limit")
                    turn_away(client, full, linger_s=0.05)

    def _serve_client(self, client: socket.socket, forwarded_to: Destination | None) -> None:
        try:
            with suppress(OSError), client:
                serve(client, self._way_out, forwarded_to)
        finally:
            self._room.release()


def _as_listener(descriptor: int) -> socket.socket | None:
    """Whatever runs in the sandbox can send us a descriptor, of any kind."""
    os.set_inheritable(descriptor, False)
    try:
        received = socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        return None
    if received.family == socket.AF_INET:
        return received
    received.close()
    return None


def _listen_at(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")  # A socket's own path may have only 107 bytes.
    finally:
        os.close(folder)
    listener.listen()
    return listener


def _in_thread(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
