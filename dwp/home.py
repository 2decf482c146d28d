"""The state directory: where it is, and who owns it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dwp.errors import DwpError


class StateDirInUse(DwpError):
    pass


def state_directory() -> Path:
    if home := os.environ.get("DWPD_HOME"):
        return Path(home).expanduser().resolve()
    return (Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "dwpd").resolve()


@contextmanager
def sole_owner(home: Path) -> Iterator[None]:
    """Be the one daemon of a state directory."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / "daemon.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            remedy = "end it with `dwpd stop`, or give this one its own DWPD_HOME"
            raise StateDirInUse(f"another dwpd is using {home}", remedy=remedy) from error
        yield
