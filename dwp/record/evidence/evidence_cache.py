"""`evidence.jsonl`: which gate runs had which fingerprint.

It is only an index. Outcomes come from the journal, so losing it costs a run and forging it proves nothing.
"""

import json
from contextlib import suppress
from pathlib import Path

from dwp.record.evidence.fingerprints import inside
from dwp.record.evidence.gates import TIMED_OUT
from dwp.record.format.encoding import JsonObject, compact
from dwp.record.state import PlanState

_NAME = "evidence.jsonl"


def remember(plan: Path, run: JsonObject, fingerprint: str) -> None:
    entry = {key: run[key] for key in ("criterion", "exit_code", "seq", "task", "ts")}
    with (plan / _NAME).open("ab") as file:
        file.write(compact(entry | {"fingerprint": fingerprint, "log": run["evidence_path"]}) + b"\n")


def reusable(plan: Path, state: PlanState, task: str, criterion: str, fingerprint: str) -> JsonObject | None:
    """The latest run with this fingerprint in the evidence window, unless it timed out."""
    known, opens = fingerprints(plan), state.window(task, criterion)
    for run in reversed(state.gate_runs(task, criterion)):
        if opens is None or run["seq"] < opens:
            break
        if known.get(run["seq"]) == fingerprint and run["trust"] == "observed":
            return None if run["exit_code"] == TIMED_OUT else run
    return None


def fingerprints(plan: Path) -> dict[int, str]:
    """By `seq`. A bad line is skipped."""
    path, found = plan / _NAME, {}
    if inside(plan, path) and path.is_file():
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError, RecursionError):
                    match json.loads(line):
                        case {"seq": int(seq), "fingerprint": str(fingerprint)}:
                            found[seq] = fingerprint
    return found
