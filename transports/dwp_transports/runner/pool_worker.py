"""The life of a pool's worker. Its shell takes the signals, which Python could not while it starts."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from .run.directory import RunDir, make_root, order_stop

EVICTED = "worker: the cluster stopped its worker"
_CONNECTED = "attended"
_LEAVING = "leaving"
_LAST_REPLY_S = 1.0


def main(directory: str, step: str, orphan_s: str = "") -> None:
    root = Path(directory).resolve()
    make_root(root)
    if step == "stay":
        _stay(root, float(orphan_s))
    else:
        _leave(root)


def _stay(root: Path, orphan_s: float) -> None:
    """Return once no controller has come for `orphan_s`, but never with uncollected work."""
    (root / _LEAVING).unlink(missing_ok=True)  # A cluster may restart a worker in its old folder.
    needed_at = time.monotonic()
    while time.monotonic() - needed_at < orphan_s:
        time.sleep(min(orphan_s / 10, 10))
        if held_runs(root) or _is_connected(root):
            needed_at = time.monotonic()


def _leave(root: Path) -> None:
    """Stop every run, and return once its work has been collected."""
    # Before the first look, and a keeper asks once its run can be seen, so one of the two stops each run.
    with suppress(OSError):
        (root / _LEAVING).touch()
    # The cluster allows a little time before it kills, in which the controller can fetch the work.
    held = held_runs(root)
    while held:
        order_stop([run for run in held if not run.written_at("outcome")], EVICTED)
        held = held_runs(root)
        time.sleep(_LAST_REPLY_S)  # After the look, as a worktree is gone before its release is answered.


def held_runs(root: Path) -> list[RunDir]:
    """The runs that have not ended, or whose worktree no controller has released."""
    runs = map(RunDir, [*root.glob("runs/*"), *root.glob("checks/*")])
    return [
        run for run in runs if not run.written_at("outcome") or (root / "worktrees" / run.path.name).exists()
    ]


def is_leaving(root: Path) -> bool:
    """A worker knows this before any controller has it from the cluster."""
    return (root / _LEAVING).exists()


def mark_connected(root: Path) -> None:
    """Show that a controller is connected, until this process ends."""
    fcntl.flock(os.open(root / _CONNECTED, os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_SH)


def _is_connected(root: Path) -> bool:
    with (root / _CONNECTED).open("ab") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True
