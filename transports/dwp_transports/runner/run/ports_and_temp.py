"""A run's own ports and temporary folder.

Ports belong to the machine, whatever daemons and host folders it has. So a range is claimed by a link in
/tmp that leads to the run. Unlike a lock, that lasts while an agent outlives its keeper.
"""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from ..worktree.git_worktree import delete
from .directory import RunDir

PORTS_EACH = 10
# Both lie below the ports of outgoing connections. Nomad deals from the second, so that comes last.
_FIRST_PORTS = (range(10_100, 20_000, PORTS_EACH), range(20_000, 32_000, PORTS_EACH))
_MACHINE_TEMP = Path("/tmp")
# With the folder's name, this leaves 60 of the 103 bytes that a Unix socket's path may have on macOS.
_LONGEST_PARENT_BYTES = 28
_RECORD = "ports_and_temp"


def claim(run: RunDir) -> dict[str, str]:
    """Give the run its ports and its folder, and return the variables that name them. Raises `OSError`."""
    port = next((each for each in _candidates() if _claim_range(run, each)), None)
    if port is None:
        raise OSError(f"this machine has no {PORTS_EACH} free ports in a row for DWP_PORT")
    folder = _temp_parent() / f"dwp-{os.urandom(5).hex()}"
    # First, so that no kill leaves it unknown. The folder stays empty until the next document is written.
    run.write(_RECORD, {"port": port, "temp": str(folder)}, sync_name=False)
    folder.mkdir(mode=0o700)
    return {"DWP_PORT": str(port), "DWP_PORT_COUNT": str(PORTS_EACH), "TMPDIR": str(folder)}


def give_up(run: RunDir) -> None:
    """Call this once the run's processes are gone. It is safe to repeat."""
    if record := run.read(_RECORD):
        with suppress(OSError):  # Another user's file in it must not cost the run its outcome.
            delete(Path(record["temp"]))
        with suppress(OSError):
            if (link := _link_of(record["port"])).readlink() == run.path:
                link.unlink()


def _candidates() -> Iterator[int]:
    """Starting anywhere makes it rare to get the ports of a run that has only just ended."""
    for ports in _FIRST_PORTS:
        start = int.from_bytes(os.urandom(4), "big") % len(ports)
        yield from ports[start:]
        yield from ports[:start]


def _claim_range(run: RunDir, first: int) -> bool:
    link = _link_of(first)
    if _is_held(link):
        return False
    # While we hold the ports, no other keeper can get as far as this link.
    with ExitStack() as bound:
        if not all(_bind(bound, port) for port in range(first, first + PORTS_EACH)) or _is_held(link):
            return False
        try:
            link.unlink(missing_ok=True)
        except PermissionError:
            return False
        link.symlink_to(run.path)
    return True


def _is_held(link: Path) -> bool:
    """A link is void once its run has ended or is gone. One that we may not follow is another user's."""
    try:
        return "outcome.json" not in os.listdir(link)  # noqa: PTH208
    except OSError as error:
        return error.errno != errno.ENOENT


def _bind(bound: ExitStack, port: int) -> bool:
    """Whether the port is free at every address. Nothing listens, so nothing can connect."""
    for family in socket.AF_INET, socket.AF_INET6:
        try:
            probe = bound.enter_context(socket.socket(family))
            if family == socket.AF_INET6:
                probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            probe.bind(("", port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
            if family == socket.AF_INET:  # A machine need not have IPv6.
                raise
    return True


def _link_of(port: int) -> Path:
    return _MACHINE_TEMP / f"dwp-ports-{port}"


def _temp_parent() -> Path:
    chosen = Path(os.environ.get("TMPDIR", ""))
    is_usable = chosen.is_absolute() and os.access(chosen, os.W_OK | os.X_OK)
    return chosen if is_usable and len(bytes(chosen)) <= _LONGEST_PARENT_BYTES else _MACHINE_TEMP
