"""Asking a running daemon."""

import json
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dwp.control import wire
from dwp.control.wire import Json
from dwp.errors import DwpError

GREETING_TIMEOUT_S = 30

OnNews = Callable[[Json], None]


class NoDaemon(DwpError):
    """Nobody took the request, so nothing was done."""


class DaemonLost(DwpError):
    """The daemon took the request and went away. It may or may not have been carried out."""


class RequestRefused(DwpError):
    """A rule said no, and the journal records it."""


class DaemonTooOld(DwpError):
    """The daemon does not know the request, so it was not sent."""


class Answer(NamedTuple):
    daemon: Json
    result: Json


def ask(home: Path, op: str, on_news: OnNews = lambda _: None, /, **arguments: object) -> Answer:
    request = wire.encode({"op": op, "sender": os.environ.get("DWP_DELEGATION"), **arguments})
    if len(request) > wire.MAX_REQUEST_BYTES:
        raise DwpError(f"the request is past the size limit of {wire.MAX_REQUEST_BYTES} bytes")
    absent = NoDaemon(f"no daemon is running in {home}", remedy="start one with `dwpd serve`")
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
        connection.settimeout(GREETING_TIMEOUT_S)
        try:
            with wire.address(home) as address:
                connection.connect(address)
            greeting = lines.readline()
        except (FileNotFoundError, ConnectionError, BlockingIOError) as error:
            raise absent from error
        except TimeoutError as error:
            raise DwpError(f"the daemon in {home} does not answer", remedy="see its log") from error
        if not greeting:
            raise absent
        hello = json.loads(greeting)
        if op in wire.ADDED_OPS and op not in hello.get("added_ops", ()):
            raise DaemonTooOld(
                f"the daemon in {home} is too old for the request `{op}`",
                remedy="restart it after an upgrade",
            )
        connection.settimeout(None)
        try:
            connection.sendall(request)
            while "news" in (reply := json.loads(lines.readline())):
                on_news(reply["news"])
        except (ConnectionError, ValueError) as error:
            raise DaemonLost("the daemon ended before it answered", remedy="see `dwpd status`") from error
    if problem := reply.get("error"):
        raise (RequestRefused if problem["refused"] else DwpError)(problem["message"])
    return Answer(hello["daemon"], reply["result"])
