"""Telling whether a process on this machine is part of a run."""

from contextlib import suppress
from pathlib import Path

import psutil


def enclosing_run(pid: int) -> str | None:
    """The id of the nearest run whose keeper is an ancestor of `pid`, under any state directory."""
    with suppress(psutil.Error):
        return next(filter(None, map(_run_kept_by, psutil.Process(pid).parents())), None)
    return None


def _run_kept_by(process: psutil.Process) -> str | None:
    # A person's shell may be in a run directory too, but does not hold its lock.
    with suppress(psutil.Error, OSError):
        folder = Path(process.cwd())
        is_run = folder.parent.name == "runs" and (folder / "request.json").exists()
        if is_run and any(Path(file.path) == folder / "lock" for file in process.open_files()):
            return folder.name
    return None
