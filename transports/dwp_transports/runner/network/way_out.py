"""Connecting to a permitted destination, directly or through the proxy that the host itself uses."""

from __future__ import annotations

import base64
import ipaddress
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from .allow_list import AllowList, Destination, is_local
from .requests import ProxyError

CONNECT_TIMEOUT_S = 10.0


class WayOut:
    def __init__(self, allowed: AllowList, environ: Mapping[str, str], on_refusal: Callable[[str], object]):
        self._allowed = allowed
        self._environ = dict(environ)
        self._on_refusal = on_refusal

    def open(self, asked: Destination, *, is_tunnel: bool) -> tuple[socket.socket, list[str] | None]:
        """A connection, and the headers for the host's proxy if it leads there. Raises `ProxyError`."""
        # This comes before any look-up, which would itself carry the name out.
        self._require(asked)
        name = self._proxy_variable(asked, "https_proxy" if is_tunnel else "http_proxy")
        try:
            if name:
                return self._to_proxy(name, asked)
            return _connect(self._addresses(asked), asked.port), None
        except OSError as error:
            where = f"the host's proxy in {name}" if name else asked.authority
            raise ProxyError(502, f"could not connect to {where}: {error.strerror or error}") from error

    def _require(self, asked: Destination, context: str = "") -> None:
        if not self._allowed.permits(asked):
            self._on_refusal(asked.entry)
            remedy = f'to allow it, add "{asked.entry}" to sandbox.allow_hosts'
            raise ProxyError(403, f"the sandbox refused {asked.authority}{context}; {remedy}")

    def _addresses(self, asked: Destination) -> list[str]:
        """We connect to these very addresses, so a second look-up cannot give another."""
        found = [Destination(address, asked.port) for address in _resolve(asked)]
        usable = [each.host for each in found if not is_local(each.host) or self._allowed.permits(each)]
        if not usable:
            self._require(found[0], f", the local address that {asked.host} stands for")
        return usable

    def _proxy_variable(self, asked: Destination, preferred: str) -> str | None:
        exempt = self._environ.get("no_proxy") or self._environ.get("NO_PROXY", "")
        if is_local(asked.host) or any(_exempts(each, asked) for each in exempt.replace(",", " ").split()):
            return None
        names = (preferred, preferred.upper(), "all_proxy", "ALL_PROXY")
        return next((name for name in names if self._environ.get(name)), None)

    def _to_proxy(self, name: str, asked: Destination) -> tuple[socket.socket, list[str]]:
        value = self._environ[name]
        try:
            url = urlsplit(value if "://" in value else f"http://{value}")
            if url.scheme != "http" or not url.hostname:
                raise ValueError(name)
            proxy = Destination(url.hostname, url.port or 80)
            addresses = _resolve(proxy)
        except ValueError as error:  # The value may hold a password, so it is not shown.
            raise ProxyError(502, f"the host's {name} is not an http:// proxy") from error
        if any(map(is_local, addresses)):
            # A proxy on this machine reaches our loopback. It may know names that we cannot look up.
            with suppress(socket.gaierror):
                for address in filter(is_local, _resolve(asked)):
                    context = f", the local address that {asked.host} stands for"
                    self._require(Destination(address, asked.port), context)
        connection = _connect(addresses, proxy.port)
        login = base64.b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode())
        return connection, [f"Proxy-Authorization: Basic {login.decode()}"] if url.username else []


def _exempts(pattern: str, asked: Destination) -> bool:
    """Whether an entry of NO_PROXY covers it."""
    with suppress(ValueError):
        return ipaddress.ip_address(asked.host) in ipaddress.ip_network(pattern, strict=False)
    domain = pattern.lower().removesuffix(f":{asked.port}").lstrip("*.")
    return pattern == "*" or f".{asked.host}".endswith(f".{domain}")


def _resolve(destination: Destination) -> list[str]:
    found = socket.getaddrinfo(*destination, type=socket.SOCK_STREAM)
    return [str(each[4][0]).partition("%")[0] for each in found]


def _connect(addresses: list[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), CONNECT_TIMEOUT_S)
    return socket.create_connection((addresses[-1], port), CONNECT_TIMEOUT_S)
