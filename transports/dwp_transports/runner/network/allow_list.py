"""Which destinations `sandbox.allow_hosts` permits. Nothing here does any I/O."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

WEB_PORTS = (80, 443)
LOOPBACK = ("localhost", "127.0.0.1", "::1")
"""Inside a sandbox these are its own, so programs do not ask the proxy for them."""
PROXY_PORT = 3128
MAX_LOOPBACK_PORTS = 32
_FIRST_UNPRIVILEGED_PORT = 1024
_AUTHORITY = r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::([0-9]{1,5}))?"
_NAME = r"[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*"
_LONGEST_NAME = 253


class Destination(NamedTuple):
    host: str
    port: int
    """In an entry of the list, 0 stands for `WEB_PORTS`."""

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def entry(self) -> str:
        """What a person would add to the list to allow it."""
        is_usual = self.port in WEB_PORTS and not is_local(self.host)
        return self.authority.rpartition(":")[0] if is_usual else self.authority


def parse_destination(text: str, default_port: int = 0, *, patterns: bool = False) -> Destination:
    """Raises `ValueError`. The result holds only characters that are safe to show anywhere."""
    found = re.fullmatch(_AUTHORITY, text.lower()) if text.isascii() else None
    if not found or (found[3] and not 0 < int(found[3]) < 1 << 16):
        raise ValueError("it is not a host with an optional port")
    port = int(found[3] or default_port)
    if found[1]:
        address = ipaddress.IPv6Address(found[1])
        return Destination(str(address.ipv4_mapped or address), port)
    host = found[2].removesuffix(".")
    name = re.sub(r"^\*(?=\.|$)", "any", host) if patterns else host
    if len(name) > _LONGEST_NAME or not re.fullmatch(_NAME, name):
        raise ValueError("it is not a host's name")
    return Destination(host, port)


def parse_entry(text: str) -> Destination:
    """One entry of the setting. Raises `ValueError` with the remedy."""
    try:
        entry = parse_destination(text, patterns=True)
    except ValueError as error:
        raise ValueError(
            f"{text[:80]!r} is not a host: write it like example.com, *.example.com or example.com:8443"
        ) from error
    if is_local(entry.host) and not entry.port:
        raise ValueError(f"{text!r} is a local address, so it needs a port, as in {text}:8080")
    if entry.host in LOOPBACK and not can_be_forwarded(entry.port):
        raise ValueError(
            f"{text!r} cannot be offered in a sandbox: use a port from {_FIRST_UNPRIVILEGED_PORT} up,"
            f" other than the proxy's {PROXY_PORT}"
        )
    return entry


def can_be_forwarded(port: int) -> bool:
    return port >= _FIRST_UNPRIVILEGED_PORT and port != PROXY_PORT


def is_local(host: str) -> bool:
    """Whether it means this machine or its link, where services trust whoever can reach them."""
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


class AllowList:
    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = set(map(parse_entry, entries))

    def permits(self, asked: Destination) -> bool:
        """No pattern permits a local address: it must be listed itself, with its port."""
        if is_local(asked.host):
            spellings = LOOPBACK if asked.host in LOOPBACK else (asked.host,)
            return any((host, asked.port) in self._entries for host in spellings)
        return any(
            (asked.host.endswith(host[1:]) if host.startswith("*") else asked.host == host)
            and asked.port in ((port,) if port else WEB_PORTS)
            for host, port in self._entries
        )

    def loopback_ports(self) -> dict[int, Destination]:
        return {entry.port: entry for entry in sorted(self._entries) if entry.host in LOOPBACK}
