"""When a run last showed a sign of life."""

from __future__ import annotations

from pathlib import Path

from .frames import Json
from .rundir import RunDir
from .transcript import Log


def last_activity(run: RunDir, request: Json) -> float:
    # Claude Code prints nothing until it ends, so growing usage is its only sign of life.
    signs = Log(run.path, 0).last_written(), run.written_at("usage"), run.active_at()
    return max(float(request["started_at"]), *signs)


class Watch:
    def __init__(self, marker_name: str, marker_value: str, folder: Path) -> None:
        pass

    def quiet_for_s(self) -> float:
        return 0
