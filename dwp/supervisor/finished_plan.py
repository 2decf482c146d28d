"""What the daemon keeps of a finished plan in place of its lane and journal.

That is its part of the status document, compressed, and enough to notice that this is out of date.
"""

import json
import time
import zlib
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from dwp.errors import DwpError
from dwp.record.evidence.dropped_landings import are_ancestors
from dwp.record.format.encoding import JsonObject
from dwp.record.tally import epoch
from dwp.record.vocabulary import Mark
from dwp.supervisor.git import Repository
from dwp.supervisor.lane import Lane
from dwp.supervisor.open_plan.branch_watch import ref_stamp
from dwp.supervisor.open_plan.folder_presence import GRACE_S
from dwp_transports.runner.util.git import Git

_RECORDS = (".", "journal.ndjson", "contract.json", "contracts")


class FinishedPlan:
    def __init__(self, lane: Lane, entry: JsonObject, delegations: list[JsonObject]) -> None:
        """Afterwards, see that the lane had read all of its journal. Any later change is noticed here."""
        plan = lane.plan
        self.opened_at = lane.opened_at
        self.completed_at = epoch(plan.state.updated_at) or 0
        self.is_driven = plan.mode == "driven"
        self._entry = _packed(entry)
        self._delegations = _packed(delegations)
        self._folder, self._repo, self._branch = plan.folder.path, plan.repo, plan.branch
        self._has_invariants = bool(plan.state.contract.invariants)
        folders = [self._folder, *(Path(str(child["folder"])) for child in lane.inputs.tree_of_plans)]
        kept = (run.marks[Mark.KEPT].detail for run in plan.state.runs.values() if Mark.KEPT in run.marks)
        self._paths = [*(folder / name for folder in folders for name in _RECORDS), *map(Path, kept)]
        self._stamps = list(map(_stamp, self._paths))
        self._tip = plan.branch_watch.tip
        self._tree = lane.inputs.tree
        self._ref_stamp: Hashable = None
        self._seen_at = time.monotonic()

    def entry(self) -> JsonObject:
        return {**_unpacked(self._entry), "as_of": time.time()}

    def delegations(self) -> list[JsonObject]:
        return list(_unpacked(self._delegations))

    def is_outdated(self) -> bool:
        """Whether its records have changed, or its branch is gone or may have lost its work. Blocks."""
        if not self._folder.exists():  # It may be back soon, as after `git stash --all`.
            return time.monotonic() - self._seen_at >= GRACE_S
        self._seen_at = time.monotonic()
        if list(map(_stamp, self._paths)) != self._stamps:
            return True
        if (stamp := ref_stamp(self._repo, self._branch)) == self._ref_stamp:
            return False
        self._ref_stamp = stamp
        tip, has_only_grown = _follow(self._repo.path, self._branch, self._tip, stamp)
        if tip is None:
            return True
        self._tip = tip
        return not has_only_grown or (self._has_invariants and self._repo.tree(tip) != self._tree)


def outdated(plans: Mapping[Path, FinishedPlan]) -> list[Path]:
    """Blocks."""
    found = []
    for folder, plan in plans.items():
        try:
            if plan.is_outdated():
                found.append(folder)
        except (DwpError, OSError):  # Opening the plan will report it.
            found.append(folder)
    return found


@lru_cache(maxsize=64)
def _follow(repo: Path, branch: str, earlier: str | None, _stamp: Hashable) -> tuple[str | None, bool]:
    """A branch's tip, and whether that has `earlier`. All finished plans of the branch share the answer."""
    tip = Repository(repo).find(branch)
    if tip is None or earlier is None or earlier == tip:
        return tip, True
    return tip, are_ancestors(Git(repo), [earlier], of=tip)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_ctime_ns
    return None


def _packed(value: object) -> bytes:
    return zlib.compress(json.dumps(value).encode())


def _unpacked(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))
