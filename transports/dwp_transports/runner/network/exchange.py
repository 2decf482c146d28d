"""Serving one connection from a sandbox: a tunnel, one plain HTTP request, or a forwarded port."""

from __future__ import annotations

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from .allow_list import Destination
from .requests import MAX_HEAD_BYTES, ProxyError, Request, closing, encode, read_head, read_request
from .way_out import WayOut

_CHUNK = 1 << 16
_LINGER_S = 1.0


def serve(client: socket.socket, way_out: WayOut, forwarded_to: Destination | None) -> None:
    try:
        if forwarded_to:
            with way_out.open(forwarded_to, is_tunnel=True)[0] as server:
                _both_ways(client, server, _stream(client), _stream(server))
        else:
            _serve_request(client, way_out)
    except ProxyError as error:
        # A forwarded port may speak anything, but its refusal is worth the attempt.
        if not forwarded_to or error.status == 403:
            turn_away(client, error, _LINGER_S)


def turn_away(client: socket.socket, error: ProxyError, linger_s: float) -> None:
    with suppress(OSError):
        client.settimeout(linger_s)
        client.sendall(error.response())
        client.shutdown(socket.SHUT_WR)
        # To close with its request unread would reset the connection, and lose the answer.
        for _ in range(1024):
            if not client.recv(_CHUNK):
                break


def _serve_request(client: socket.socket, way_out: WayOut) -> None:
    request, early = read_request(client)
    is_tunnel = request.method == "CONNECT"
    server, proxy_headers = way_out.open(request.destination, is_tunnel=is_tunnel)
    with server:
        if not is_tunnel:
            server.sendall(request.head(proxy_headers=proxy_headers))
            _both_ways(client, server, _body(request, client, early), _response(request, server))
            return
        greeting = b"" if proxy_headers is None else _ask_for_tunnel(server, request, proxy_headers)
        client.sendall(encode(["HTTP/1.1 200 Connection established"]))
        _both_ways(client, server, _stream(client, early), _stream(server, greeting))


def _ask_for_tunnel(proxy: socket.socket, request: Request, headers: list[str]) -> bytes:
    failed = f"the host's proxy did not connect to {request.destination.authority}"
    try:
        proxy.sendall(request.head(proxy_headers=headers))
        lines, rest = read_head(proxy)
    except (OSError, ValueError) as error:
        raise ProxyError(502, f"{failed}: {error}") from error
    if not re.match(r"HTTP/1\.. 2", lines[0]):
        raise ProxyError(502, f"{failed}: it answered {lines[0][:80]!a}")
    return rest


def _stream(source: socket.socket, first: bytes = b"") -> Iterator[bytes]:
    yield first
    while chunk := source.recv(_CHUNK):
        yield chunk


def _body(request: Request, client: socket.socket, received: bytes) -> Iterator[bytes]:
    """This request's body and no more: the host's proxy would serve a second request unchecked."""

    def more() -> None:
        nonlocal received
        if len(received) > MAX_HEAD_BYTES or not (chunk := client.recv(_CHUNK)):
            raise ConnectionAbortedError
        received += chunk

    def take(size: int) -> Iterator[bytes]:
        nonlocal received
        while size:
            if not received:
                more()
            part, received = received[:size], received[size:]
            size -= len(part)
            yield part

    def line() -> bytes:
        nonlocal received
        while b"\r\n" not in received:
            more()
        found, _, received = received.partition(b"\r\n")
        return found

    if (size := request.body_size()) is not None:
        yield from take(size)
    while size is None:
        if not (found := re.fullmatch(rb"([0-9A-Fa-f]{1,15})(;.*)?", line())):
            raise ConnectionAbortedError
        yield b"%s\r\n" % found[1]
        yield from take(length := int(found[1], 16))
        while line():  # Trailers are dropped.
            pass
        yield b"\r\n"
        if not length:
            break
    while client.recv(_CHUNK):  # The server is to learn when the client has gone.
        pass


def _response(request: Request, server: socket.socket) -> Iterator[bytes]:
    rest = b""
    while True:
        try:
            # A model may think for minutes before it sends a first byte.
            (status, *headers), rest = read_head(server, rest or server.recv(_CHUNK))
        except (OSError, ValueError) as error:
            yield ProxyError(502, f"{request.destination.authority} gave no answer: {error}").response()
            return
        if not re.match(r"HTTP/1\.. 1", status):
            break
        yield encode([status, *headers])
    yield from _stream(server, encode([status, *closing(headers)]) + rest)


def _both_ways(
    client: socket.socket, server: socket.socket, outward: Iterator[bytes], inward: Iterator[bytes]
) -> None:
    """Copy until each side has finished. One side may go on after the other has."""

    def copy(chunks: Iterator[bytes], target: socket.socket, *ended_by_a_fault: socket.socket) -> None:
        try:
            for chunk in chunks:
                target.sendall(chunk)
            _shut(target, socket.SHUT_WR)
        except OSError:
            for each in ended_by_a_fault:
                _shut(each, socket.SHUT_RDWR)

    for each in client, server:
        each.settimeout(None)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        each.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # A server may answer and hang up before it has read all, so a fault in sending spares the client.
    sending = threading.Thread(target=copy, args=(outward, server, server), daemon=True)
    sending.start()
    copy(inward, client, client, server)
    sending.join()


def _shut(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)
