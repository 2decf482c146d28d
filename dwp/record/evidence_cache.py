"""`evidence.jsonl`: which gate runs had which fingerprint.

It is only an index. Outcomes come from the journal, so losing it costs a run and forging it proves nothing.
"""

import json
from contextlib import suppress
from pathlib import Path

from dwp.record.encoding import JsonObject, compact
from dwp.record.gates import TIMED_OUT
from dwp.record.state import PlanState

_NAME = "evidence.jsonl"


def remember(plan: Path, run: JsonObject, fingerprint: str) -> None:
    entry = {key: run[key] for key in ("criterion", "exit_code", "seq", "task", "ts")}
    with (plan / _NAME).open("ab") as file:
        file.write(compact(entry | {"fingerprint": fingerprint, "log": run["evidence_path"]}) + b"\n")


def reusable(plan: Path, state: PlanState, task: str, criterion: str, fingerprint: str) -> JsonObject | None:
    """The latest run with this fingerprint in the evidence window, unless it timed out."""
    seqs, opens = _seqs_with(plan / _NAME, fingerprint), state.window(task, criterion)
    for run in reversed(state.gate_runs(task, criterion)):
        if opens is None or run["seq"] < opens:
            break
        if run["seq"] in seqs and run["trust"] == "observed":
            return None if run["exit_code"] == TIMED_OUT else run
    return None


def _seqs_with(path: Path, fingerprint: str) -> set[int]:
    seqs, needle = set(), fingerprint.encode()
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            if needle in line:
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    entry = json.loads(line)
                    if entry["fingerprint"] == fingerprint:
                        seqs.add(entry["seq"])
    return seqs
