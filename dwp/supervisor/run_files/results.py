"""The files that say how a run ended. They are in its folder, within the plan's."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import pretty, write_atomic
from dwp.supervisor.state import paths
from dwp_transports.runs import Outcome, conversation_id


def keep(plan_folder: Path, run_id: str, outcome: Outcome, answer: str, redact: Callable[[str], str]) -> str:
    """Keep the launcher's envelope where the standard expects it, and the host's report beside it.

    Returns the envelope's path for the journal. Blocks.
    """
    folder = plan_folder / paths.results_of(run_id)
    PlanFolder(plan_folder).make_subfolder(folder)
    report = {
        "version": 1,
        "answer": redact(answer),
        **outcome.model_dump(exclude={"envelope", "final_events"}),
    }
    write_atomic(folder / "outcome.json", pretty(report))
    write_atomic(folder / "result.json", redact(outcome.envelope or "{}\n").encode(errors="replace"))
    return f"{paths.results_of(run_id)}/result.json"


def conversation_of(plan_folder: Path, run_id: str) -> str | None:
    """The id of the run's conversation, if its host reported one. Blocks."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        report = json.loads((plan_folder / paths.results_of(run_id) / "outcome.json").read_bytes())
        return conversation_id(report["conversation"])
    return None


def answer_of(plan_folder: Path, run_id: str) -> str:
    """What the agent said last. Blocks."""
    path = plan_folder / paths.results_of(run_id) / "outcome.json"
    return str(json.loads(path.read_bytes())["answer"]) if path.exists() else ""
