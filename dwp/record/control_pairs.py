"""Control pairs: a check that fails on a task's starting revision, and passes on its work."""

from pydantic import BaseModel

from dwp.record.encoding import JsonObject
from dwp.record.gates import GateRun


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
