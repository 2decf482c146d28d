"""Listening on loopback, and saying where."""

import socket
from collections.abc import Sequence

import uvicorn

from dwp.cli.dwpd.arguments import report
from dwp.cli.dwpd.web.access import Access
from dwp.cli.dwpd.web.app import new_app
from dwp.control.session import refuse_delegates

LOOPBACK = "127.0.0.1"


def serve_page(*, port: int, origins: Sequence[str], as_json: bool) -> None:
    refuse_delegates()
    with socket.create_server((LOOPBACK, port)) as listener:
        access = Access([f"http://{LOOPBACK}:{listener.getsockname()[1]}", *origins])
        owner, reader = access.address(access.owner_token), access.address(access.reader_token)
        text = f"Yours:      {owner}\nRead-only:  {reader}"
        report({"version": 1, "owner": owner, "read_only": reader}, text, as_json=as_json)
        # An access log would hold the tokens.
        config = uvicorn.Config(
            new_app(access), access_log=False, log_level="warning", timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run([listener])
