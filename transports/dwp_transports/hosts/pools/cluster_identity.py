"""Which cluster a pool's workers are in, so that looking in another is never taken for their end."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from dwp_transports.errors import HostError
from dwp_transports.runner.util.durable import write_atomic

VERSION = 1


class ClusterIdentity:
    """A file that exists while there may be workers. It holds digests, as an address can have a password."""

    def __init__(self, path: Path, variables: Sequence[str]) -> None:
        self._path = path
        self._current = {
            name: hashlib.sha256(os.fsencode(os.environ.get(name, ""))).hexdigest() for name in variables
        }

    def note_workers(self) -> None:
        if self._recorded() != self._current:
            self._path.parent.mkdir(exist_ok=True)
            write_atomic(self._path, json.dumps({"version": VERSION, "variables": self._current}).encode())

    def note_none(self) -> None:
        """Raises `HostError` if they were last seen elsewhere."""
        recorded = self._recorded() or self._current
        if changed := [name for name, digest in self._current.items() if recorded.get(name) != digest]:
            raise HostError(
                f"its workers were started with another {' and '.join(changed)}",
                remedy=f"start dwpd with that again, or remove {self._path} to give them up",
            )
        self._path.unlink(missing_ok=True)

    def _recorded(self) -> dict[str, str] | None:
        try:
            return dict(json.loads(self._path.read_bytes())["variables"])
        except (FileNotFoundError, ValueError):  # Earlier releases could leave it empty in a power cut.
            return None
