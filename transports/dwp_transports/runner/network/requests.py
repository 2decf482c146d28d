"""As much of HTTP as a proxy needs: reading the head of a message, and answering with an error."""

from __future__ import annotations

import re
import socket
import time
from http import HTTPStatus
from typing import NamedTuple

from .allow_list import Destination, parse_destination

MAX_HEAD_BYTES = 64 << 10
HEAD_TIMEOUT_S = 30.0
_REQUEST_LINE = r"([A-Z-]+) ([!-~\x80-\xff]+) (HTTP/1\.[01])"
_HEADER = r"[!-9;-~]+:[^\r\n\0]*"
_FOR_ONE_HOP = ("connection", "keep-alive", "proxy-connection", "proxy-authorization")


class ProxyError(Exception):
    """A request is not served. The client is told why."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status

    def response(self) -> bytes:
        body = f"dwpd: {self}\n".encode(errors="replace")
        head = [f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}", "Content-Type: text/plain"]
        return encode([*head, f"Content-Length: {len(body)}", "Connection: close"]) + body


class Request(NamedTuple):
    method: str
    destination: Destination
    path: str
    version: str
    headers: list[str]

    def head(self, *, proxy_headers: list[str] | None) -> bytes:
        """The request as the server gets it, or as another proxy does if there are `proxy_headers`."""
        authority = self.destination.authority
        if self.method == "CONNECT":
            return encode([f"CONNECT {authority} HTTP/1.1", f"Host: {authority}", *(proxy_headers or ())])
        host = authority.removesuffix(":80")
        target = self.path if proxy_headers is None else f"http://{host}{self.path}"
        # The client's own Host could name another site on the same server.
        headers = closing([each for each in self.headers if name_of(each) != "host"])
        return encode(
            [f"{self.method} {target} {self.version}", f"Host: {host}", *headers, *(proxy_headers or ())]
        )

    def body_size(self) -> int | None:
        """None if the body comes in chunks."""
        if values_of(self.headers, "transfer-encoding") == ["chunked"]:
            return None
        return int([*values_of(self.headers, "content-length"), "0"][0])


def read_request(client: socket.socket) -> tuple[Request, bytes]:
    """The request, and what has arrived after its head."""
    try:
        (first, *headers), rest = read_head(client)
    except socket.timeout as error:
        raise ProxyError(408, f"no complete request arrived within {HEAD_TIMEOUT_S:g} s") from error
    except ValueError as error:
        raise ProxyError(400, f"this is an HTTP proxy, and {error}") from error
    if not (found := re.fullmatch(_REQUEST_LINE, first)):
        raise ProxyError(400, "this is an HTTP proxy, and that is not an HTTP/1 request")
    method, target, version = found.groups()
    framing = [*values_of(headers, "content-length"), *values_of(headers, "transfer-encoding")]
    sizes = values_of(headers, "content-length")
    if not re.fullmatch("([0-9]{1,18})?" if sizes else "(chunked)?", ",".join(framing)) or "" in framing:
        raise ProxyError(400, "the request needs one Content-Length, or a chunked body")
    url = re.fullmatch(r"(?i)http://([^/?#]*)/?([^#]*)", target)
    if method != "CONNECT" and not url:
        raise ProxyError(400, "this is an HTTP proxy: ask for a whole http:// URL, or use CONNECT")
    authority, port, path = (url[1], 80, f"/{url[2]}") if url and method != "CONNECT" else (target, 443, "")
    try:
        return Request(method, parse_destination(authority, port), path, version, headers), rest
    except ValueError as error:
        raise ProxyError(400, "the request names no valid host and port") from error


def read_head(peer: socket.socket, received: bytes = b"") -> tuple[list[str], bytes]:
    """The lines of a message's head, and what came after them. Raises `ValueError` or `OSError`."""
    deadline = time.monotonic() + HEAD_TIMEOUT_S
    while not (end := re.search(rb"\r?\n\r?\n", received)):
        # TLS and SOCKS clients would wait for an answer, and never send an empty line.
        if received and not received[:1].isupper():
            raise ValueError("what arrived is not HTTP")
        if len(received) >= MAX_HEAD_BYTES:
            raise ValueError(f"the headers are longer than {MAX_HEAD_BYTES >> 10} KiB")
        peer.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (chunk := peer.recv(MAX_HEAD_BYTES - len(received))):
            raise ValueError("the connection ended before the headers did")
        received += chunk
    peer.settimeout(None)
    lines = re.split(r"\r?\n", received[: end.start()].decode("latin-1"))
    if not all(re.fullmatch(_HEADER, line) for line in lines[1:]):
        raise ValueError("a header is malformed")
    return lines, received[end.end() :]


def closing(headers: list[str]) -> list[str]:
    """Headers that end the connection after this exchange, since a next one may be for another host."""
    return [*(each for each in headers if name_of(each) not in _FOR_ONE_HOP), "Connection: close"]


def name_of(header: str) -> str:
    return header.partition(":")[0].lower()


def values_of(headers: list[str], name: str) -> list[str]:
    return [each.partition(":")[2].strip().lower() for each in headers if name_of(each) == name]


def encode(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")
