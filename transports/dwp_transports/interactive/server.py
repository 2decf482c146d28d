"""Being the Herdr server of a host that is this machine."""

from collections.abc import Sequence

from dwp_transports.runner.herdr.client import Session
from dwp_transports.runner.rpc.server import enter_host


def become_herdr_server(directory: str, path: Sequence[str]) -> None:
    """Replace this process with Herdr. Raises `ProbeFailed` if there is none on `path` or on PATH."""
    Session(enter_host(directory, list(path))).become_server()
