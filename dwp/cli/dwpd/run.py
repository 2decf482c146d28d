"""`dwpd run`: supervise one plan until it is complete or needs a person."""

import json
import signal
import time
from pathlib import Path

import anyio
import structlog
from rich.console import Group
from rich.live import Live

from dwp.cli.dwpd import display
from dwp.cli.dwpd.narration import narrate
from dwp.cli.terminal import complain
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.encoding import JsonObject
from dwp.supervisor.lane import Lane
from dwp.supervisor.status import of_lane
from dwp.supervisor.supervisor import supervising

EXIT_CODES = {"completed": 0, "needs_parent": 3}
INTERRUPTED = 130


def run_plan(folder: Path, *, as_json: bool = False) -> int:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    for hangup in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(hangup, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        plan = anyio.run(_supervise, folder, as_json)
    except* KeyboardInterrupt:
        complain(f"Agents go on working. To pick them up: dwpd run {folder.name}")
        raise SystemExit(INTERRUPTED) from None
    except* (DwpError, OSError) as errors:
        raise errors.exceptions[0] from None
    if as_json:
        print(json.dumps(plan, indent=2))
    if plan["state"] == "error":
        raise DwpError(plan["reason"])
    if not as_json:
        display.show(display.new_console(), [display.headline(plan), *display.needs([plan])])
    return EXIT_CODES[plan["state"]]


async def _supervise(folder: Path, quiet: bool) -> JsonObject:
    async with supervising(state_directory()) as supervisor:
        lane = await supervisor.submit(folder)
        for warning in lane.plan.warnings:
            complain(f"warning: {warning}")
        await _watch(lane, quiet)
        return of_lane(lane)


async def _watch(lane: Lane, quiet: bool) -> None:
    console = display.new_console()
    console.quiet = quiet
    told, began = len(lane.plan.state.events), time.monotonic()
    width = max(len(task.id) for task in lane.plan.state.contract.tasks)
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            state = lane.plan.state
            for line in filter(None, (narrate(event, state) for event in state.events[told:])):
                clock = f"{time.monotonic() - began:5.1f}s"
                display.show(
                    console, [display.progress_line(clock, line.subject.ljust(width), line.verb, line.detail)]
                )
            told = len(state.events)
            if lane.idle:
                return
            if console.is_terminal:
                plan = of_lane(lane)
                live.update(
                    Group(display.headline(plan), display.tasks(plan, ["running", "landing"])), refresh=True
                )
            await anyio.sleep(0.05)
