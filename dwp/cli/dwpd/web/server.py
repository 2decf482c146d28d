"""Listening on loopback, and saying where."""

import os
import signal
import socket
from collections.abc import Sequence

import uvicorn
from starlette.applications import Starlette

from dwp.cli.authority import refuse_agents
from dwp.cli.dwpd.arguments import report
from dwp.cli.dwpd.web.access import Access, parse_origin
from dwp.cli.dwpd.web.app import new_app
from dwp.cli.terminal import complain, ending_signals
from dwp.errors import DwpError

LOOPBACK = "127.0.0.1"
GRACE_S = 10  # for an action that is under way when the command is told to end


def serve_page(*, port: int, origins: Sequence[str], as_json: bool) -> None:
    refuse_agents()
    access = Access([parse_origin(each) for each in origins])
    server = _Server(new_app(access))
    with _listen(port) as listener:
        for each in ending_signals():
            signal.signal(each, server.handle_exit)
        _announce(access, f"http://{LOOPBACK}:{listener.getsockname()[1]}", as_json=as_json)
        server.run([listener])
    if not as_json:
        complain("The page has stopped, and its addresses no longer work. This does not stop running agents.")


class _Server(uvicorn.Server):
    def __init__(self, app: Starlette) -> None:
        config = uvicorn.Config(
            app,
            access_log=False,  # It would hold the tokens.
            log_level="error",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_S,
            ws="none",
        )
        super().__init__(config)
        self._status = app.state.status

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._status.close()
        await super().shutdown(sockets)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise DwpError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0).lower()}",
            remedy="name another with --port, or leave that out to get a free one",
        ) from error
    # Connections inherit this. Without it, an answer's body waits until its headers are acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(access: Access, local: str, *, as_json: bool) -> None:
    places = [
        {"owner": access.owner.address(origin), "read_only": access.reader.address(origin)}
        for origin in (local, *access.proxies)
    ]
    text = "\n\n".join(f"Yours:      {each['owner']}\nRead-only:  {each['read_only']}" for each in places)
    report({"version": 1, **places[0], "proxied": places[1:]}, text, as_json=as_json)
