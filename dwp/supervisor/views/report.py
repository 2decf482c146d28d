"""What happened in a plan, as one document: what `dwpd report --json` prints, and its page is drawn from.

Times are seconds since the epoch. It reads the plan's folder and repository, and writes nothing.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from dwp.record import notes
from dwp.record.format.encoding import JsonObject
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.tally import epoch
from dwp.supervisor.gc.branches import landed_candidate
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.landing.candidates import base_of
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.state import paths
from dwp_transports.runner.util.file_bundle import inside

VERSION = 1
LOG_BYTES = 16_000


def outline(state: PlanState, status: JsonObject) -> JsonObject:
    """The part of the history that the journal alone tells. `status` is that of this plan alone."""
    (entry,), contract = status["plans"], state.contract
    times = {event["seq"]: epoch(event["ts"]) for event in state.events}
    # The status may be a little older than the journal, and so may not know of an amendment.
    in_both = {each["id"] for each in entry["tasks"]} & contract.task_by_id.keys()

    def after(task: str) -> list[str]:
        return [each for each in contract.task_by_id[task].prerequisites if each in in_both]

    def judged_at(run: JsonObject) -> float | None:
        verdict = state.runs[run["id"]].marks.get(run["fate"])
        return times[verdict.seq] if verdict else None

    return {
        **entry,
        "version": VERSION,
        "title": contract.title or contract.outcome.statement,
        "tasks": [each | {"after": after(each["id"])} for each in entry["tasks"] if each["id"] in in_both],
        "runs": [
            each | {"judged_at": judged_at(each)}
            for each in status["delegations"]
            if each["id"] in state.runs
        ],
        "critical_path": critical_path(state),
    }


def gates_of(plan: PlanContext, task: str) -> list[JsonObject]:
    return [_gate(plan, event) for event in plan.state.of_type("gate_run") if event["task"] == task]


def history(plan: PlanContext, status: JsonObject) -> JsonObject:
    """The outline, with what each run changed and said, the checks' logs and the costs."""
    document = outline(plan.state, status)
    runs = [_run(plan, each) for each in document["runs"]]
    gates = defaultdict(list)
    for event in plan.state.of_type("gate_run"):
        gates[event["task"]].append(_gate(plan, event))
    tasks = [each | {"gates": gates[each["id"]]} for each in document["tasks"]]
    return document | {"tasks": tasks, "runs": runs, "costs": _costs(plan, runs)}


def critical_path(state: PlanState) -> list[str]:
    """From the task that was worked on last, back through the prerequisite that each waited for longest."""

    def last_seq(task: str) -> int:
        intents = state.contract.task_by_id[task].gate_intent
        gates = (run for each in intents for run in state.gate_runs(task, each.criterion))
        events = (*gates, *(run.latest for run in state.runs_of(task)))
        return max((int(event["seq"]) for event in events), default=state.start_seq(task))

    path: list[str] = []
    candidates: Sequence[str] = list(state.contract.task_by_id)
    while candidates and last_seq(latest := max(candidates, key=last_seq)):
        path.append(latest)
        candidates = state.contract.task_by_id[latest].prerequisites
    return path[::-1]


def revisions_of(plan: PlanContext, run: Run) -> list[str] | None:
    """What `git diff` must be given to show a run's work. None if there is none here."""
    if work := plan.repo.find(paths.branch_of(plan.state, run.id)):
        base = base_of(plan.repo, run, tip=plan.repo.tip(plan.branch), work=work)
        return [base, work] if base else None
    landed = landed_candidate(plan, run)
    return [landed.tip, landed.commit] if landed else None


def _run(plan: PlanContext, entry: JsonObject) -> JsonObject:
    run = plan.state.runs[entry["id"]]
    if entry["host"] is None:  # Somebody else launched it, so none of its files are ours.
        return entry | {"answer": "", "brief_bytes": None, "changes": None}
    brief = plan.folder.path / paths.brief_file(run.id)
    return entry | {
        "answer": answer_of(plan.folder.path, run.id),
        "brief_bytes": brief.stat().st_size if brief.exists() else None,
        "changes": _changes(plan, run),
    }


def _changes(plan: PlanContext, run: Run) -> list[JsonObject] | None:
    """A binary file has no counts."""
    with suppress(RepositoryError):  # Its commits may have been collected.
        if revisions := revisions_of(plan, run):
            rows = (
                row.split("\t", 2)
                for row in plan.repo.paths("diff", "--numstat", "--no-renames", *revisions, "--")
            )
            return [
                {"path": path, "added": _count(added), "removed": _count(removed)}
                for added, removed, path in rows
            ]
    return None


def _count(lines: str) -> int | None:
    return int(lines) if lines.isdecimal() else None


def _gate(plan: PlanContext, event: JsonObject) -> JsonObject:
    judged = notes.read_gated_run(event)
    return {
        **{key: event.get(key) for key in ("criterion", "command", "exit_code", "trust")},
        "run": judged if judged in plan.state.runs else None,
        "log": _log(plan, event) if event["trust"] == "observed" else None,
    }


def _log(plan: PlanContext, event: JsonObject) -> str | None:
    """Its end. A page may be passed on, so nothing is read from outside the plan's folder."""
    with suppress(OSError), inside(plan.folder.path, event.get("evidence_path", "")).open("rb") as file:
        skipped = file.seek(max(file.seek(0, os.SEEK_END) - LOG_BYTES, 0))
        text = plan.redacted(file.read().decode(errors="replace"))
        return f"[{skipped:,} earlier bytes are in {event['evidence_path']}]\n{text}" if skipped else text
    return None


def _costs(plan: PlanContext, runs: Sequence[JsonObject]) -> JsonObject:
    """Four separate figures. None is estimated, or converted from another."""

    def total(key: str, absent: str) -> JsonObject:
        known = [run[key] for run in runs if run[key] is not None]
        if not known:
            return {"value": None, "basis": absent if runs else "nothing has been launched"}
        return {"value": round(sum(known), 9), "basis": f"known for {len(known)} of {len(runs)} runs"}

    span = plan.state.tally.span
    return {
        "instruction_bytes": total("brief_bytes", "dwpd has kept no brief of these runs"),
        "tokens": total("tokens", "no agent reported its tokens"),
        "cost_usd": total("cost_usd", "no agent reported a cost"),
        "wall_clock_s": {
            "value": span[1] - span[0] if span else None,
            "basis": "from the journal's first event to its last" if span else "no event has a valid time",
        },
    }
