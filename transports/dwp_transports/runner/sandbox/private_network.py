"""Joining a sandbox that has a private network to its keeper's proxy."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..agents.registry import adapter_of
from ..network.refusals import note_refusal
from ..util.json_lines import Json

if TYPE_CHECKING:
    from ..network.allow_list import Destination
    from ..network.proxy import Proxy

_SOCKET_INSIDE = "/run/dwpd-proxy"
_RELAY = (sys.executable, "-I", "-S", str(Path(__file__).parents[1] / "__main__.py"), "relay")

_kept: dict[str, Path] = {}
_proxies: dict[Path, Proxy] = {}


def serve_from_here(request: Json, run_folder: Path) -> None:
    """Called by the run's keeper. A sandbox that any other process starts has no way out."""
    _kept[request["marker"]] = run_folder


def connect(
    request: Json, argv: Sequence[str], env: Mapping[str, str], *, is_agent: bool
) -> tuple[list[str], Sequence[str]]:
    """Further options for bubblewrap, and the command that it is to run in place of `argv`."""
    if (folder := _kept.get(request["marker"])) is None:
        return [], argv
    from ..network.proxy import Proxy  # Only the keepers that need it pay for its memory.

    # The agent has a proxy of its own, as only it may reach its maker.
    path = folder / ("agent.proxy" if is_agent else "commands.proxy")
    if (proxy := _proxies.get(path)) is None:
        allowed = list(request["sandbox"]["allow_hosts"])
        watched: list[Destination] = []
        if is_agent:
            adapter = adapter_of(request["kind"], request["launcher"]["commands"])
            allowed += adapter.hosts
            watched += _local_models(adapter.plain_variables, env)
        proxy = _proxies[path] = Proxy(path, allowed, os.environ, partial(note_refusal, folder), watched)
    return ["--ro-bind", str(path), _SOCKET_INSIDE], [*_RELAY, _SOCKET_INSIDE, proxy.ports, *argv]


def with_proxy_variables(command: Sequence[str]) -> list[str]:
    """Set before bubblewrap starts. After `--setenv`, its process 1 would still show the host's own."""
    from ..network.proxy import Proxy

    return ["/usr/bin/env", *(f"{name}={value}" for name, value in Proxy.variables().items()), *command]


def _local_models(variables: Sequence[str], env: Mapping[str, str]) -> Iterator[Destination]:
    """An agent would look for these on its own loopback, and fail with no word of `allow_hosts`."""
    from ..network.allow_list import LOOPBACK, can_be_forwarded, parse_destination

    for name in variables:
        with suppress(ValueError, IndexError):
            server = parse_destination(env.get(name, "").split("/")[2])
            if name.endswith("_BASE_URL") and server.host in LOOPBACK and can_be_forwarded(server.port):
                yield server
