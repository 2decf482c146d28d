"""Control pairs: a check that fails on a task's starting revision, and passes on its work."""

import posixpath
import re

from pydantic import BaseModel

from dwp.record.evidence.gates import TIMED_OUT, GateRun
from dwp.record.format.encoding import JsonObject

_SCRIPT = re.compile(
    r"(?:^|[;&|])\s*(?:(?:(?:ba)?sh|bats|python3?|node|perl|ruby)\s+(\w[\w./-]*)|\./([\w./-]+))"
)


def start_fingerprint_of(start: JsonObject | None) -> JsonObject:
    return dict((start or {}).get("fingerprint") or {"revision": "none", "dirty": ""})


def why_no_old_side(start: JsonObject) -> str | None:
    """Why a task's start names no revision that a check could be run on."""
    if start["dirty"]:
        return "the task was started on uncommitted changes"
    return None if re.fullmatch("[0-9a-f]{7,64}", start["revision"]) else "the task's start names no commit"


def scripts_of(command: str) -> list[str]:
    """The files that a command runs as scripts. Without one, its failure would say nothing of the work."""
    return [posixpath.normpath(run or direct) for run, direct in _SCRIPT.findall(command)]


def paths_in(command: str) -> list[str]:
    """The words of a command that could be paths below the top of the repository."""
    paths = map(posixpath.normpath, re.findall(r"[\w./-]+", command))
    return [path for path in paths if path.partition("/")[0] not in ("", ".", "..")]


def conclusive(run: GateRun) -> bool:
    """A check that timed out or was killed has not failed."""
    return run.exit_code >= 0 and run.exit_code != TIMED_OUT


class PairRun(BaseModel, frozen=True):
    artifacts: list[str]
    start: dict[str, str]
    """The fingerprint of the task's start."""
    old: GateRun | None
    """None if the old side could not be run to its end, which is no failure."""
    new: GateRun

    @property
    def verdict(self) -> str:
        if self.old is None:
            return "control_unavailable"
        return "discriminating" if self.new.passed and not self.old.passed else "non_discriminating"

    @property
    def summary(self) -> str:
        if self.old is None:
            return why_no_old_side(self.start) or "the check did not run to its end on the starting revision"
        old, new = ("passes" if run.passed else "fails" for run in (self.old, self.new))
        return f"the check {old} on the starting revision, and {new} on the work"

    def event_fields(self, task: str, criterion: str, seq: int) -> tuple[JsonObject, dict[str, str]]:
        """The event's own fields, and the text of each log that they cite."""
        logs = {}

        def leg(side: str, run: GateRun) -> JsonObject:
            logs[path := f"gates/{task}/{seq:03}-control-{criterion}-{side}.log"] = run.log_text()
            return {"outcome": "PASS" if run.passed else "FAIL", "log": path}

        return {
            "criterion": criterion,
            "check_artifacts": self.artifacts,
            "starting_fingerprint": self.start,
            "old_leg": {"available": True, **leg("old", self.old)} if self.old else {"available": False},
            "new_leg": leg("new", self.new),
            "verdict": self.verdict,
            "trust": "observed",
            "evidence_path": next(iter(logs)),
        }, logs
