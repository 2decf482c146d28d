"""The requests that only checks need. Those that start, await, stop and release a run serve them too."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path

from ..checks import store
from ..keeper.lifecycle import outcome_of
from ..keeper.run_worktree import with_real_worktree
from ..run.directory import RequestRefused, RunDir, make_root
from ..run.last_activity import last_activity
from ..util.frames import MAX_PAYLOAD, Frame
from ..util.json_lines import Json


def list_checks(root: Path, header: Json, _: bytes) -> Frame:
    checks = {}
    for run in store.held(root, _owner(header)):
        with suppress(RequestRefused, OSError):  # It may have been released meanwhile.
            outcome = outcome_of(run, wait=False)
            active_at = last_activity(run, with_real_worktree(run, run.request()))
            checks[run.path.name] = {
                "is_running": outcome is None,
                "is_usable": outcome["ending"] == "exited" if outcome else not run.written_at("stop"),
                "quiet_s": max(time.time() - active_at, 0),
            }
    return Frame({"checks": checks})


def read_result(root: Path, header: Json, _: bytes) -> Frame:
    with (RunDir.of(root, header["run"]).path / "result.json").open("rb") as result:
        result.seek(header["offset"])
        return Frame({}, result.read(MAX_PAYLOAD))


def discard_worktrees(root: Path, header: Json, _: bytes) -> Frame:
    make_root(root)
    store.discard_worktrees(root, _owner(header))
    return Frame({})


def _owner(header: Json) -> str:
    if not re.fullmatch(r"[0-9a-f]{16}", owner := str(header["owner"])):
        raise RequestRefused(f"{owner[:80]!r} does not name an owner of checks")
    return owner
