"""Continuing a conversation, and starting afresh within the same run when the host finds that it cannot."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ..agents.launcher import FAILED, NOT_READY, USAGE
from ..agents.registry import read_result
from ..run.directory import RunDir
from ..run.meter import Meter
from ..util.json_lines import Json


def take_turn(run: RunDir, request: Json, meter: Meter, run_agent: Callable[[Json], Json]) -> Json:
    """Run the agent, in the conversation that the request names if possible. Returns its ending."""
    if not request.get("resume"):
        return run_agent(request)
    obstacle = meter.take_up(request["resume"])
    if not run.full_brief.exists():
        return run_agent(request)
    if not obstacle:
        ending = run_agent(request)
        if meter.close().get("tokens") or not _gave_up(ending):
            return ending
        (run.path / "ending.json").unlink(missing_ok=True)
        obstacle = "the agent or its launcher could not continue the conversation"
    with suppress(OSError):  # A full disk costs the explanation, not the run.
        run.write("afresh", {"reason": obstacle})
    run.full_brief.replace(run.prompt)
    meter.start_afresh()
    return run_agent({**request, "resume": ""})


def why_afresh(run: RunDir) -> str | None:
    return (run.read("afresh") or {}).get("reason")


def _gave_up(ending: Json) -> bool:
    """A limit or a failed login is no fault of the conversation, which is kept for later."""
    if ending["ending"] != "exited" or ending["exit_code"] not in (FAILED, USAGE, NOT_READY):
        return False
    readings = map(read_result, ending.get("final_events", ()))
    return all(reading is None or reading[1].cause == "agent" for reading in readings)
