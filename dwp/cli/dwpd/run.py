"""`dwpd run`: hand a plan to a daemon, and watch it until it is complete or needs a person."""

import json
import time
from contextlib import suppress
from pathlib import Path

import typer
from rich.console import Console, Group
from rich.live import Live

from dwp.cli.dwpd import display
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON
from dwp.cli.dwpd.narration import Line, narrate
from dwp.cli.dwpd.selection import run_command
from dwp.cli.dwpd.steering.runs import run_unless_paused
from dwp.cli.terminal import complain, interrupt_at_ending_signals
from dwp.control.client import DaemonTooOld
from dwp.control.session import Session
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import JsonObject
from dwp.record.ledger import Ledger

INTERRUPTED = 130


def run_plan(folder: Path, *, branch: str | None = None, as_json: bool = False) -> int:
    console = display.new_console()
    console.quiet, began = as_json, time.monotonic()
    plan = run_until_idle(folder, console, branch=branch)
    if as_json:
        print(json.dumps(plan, indent=2))
    return conclude(plan, console, began=began)


def run_until_idle(folder: Path, console: Console, *, branch: str | None = None) -> JsonObject:
    """Show the plan's progress, and return its last status. An interrupt ends the command."""
    interrupt_at_ending_signals()
    try:
        with Session(state_directory()) as session:
            if branch is not None:
                session.ask("branch", plan=str(folder), branch=branch)
            return _follow(session, folder, console)
    except KeyboardInterrupt:
        complain(f"This does not stop running agents. To continue the plan: {run_command(folder)}")
        raise typer.Exit(INTERRUPTED) from None


def conclude(plan: JsonObject, console: Console, *, began: float) -> int:
    """Say where the plan stands, and return the exit status. `began` is a monotonic time."""
    if plan["state"] == "error":
        raise DwpError(plan["reason"])
    display.show(
        console,
        [display.headline(plan), *display.needs([plan]), display.totals(plan, time.monotonic() - began)],
    )
    return 0 if plan["state"] == "completed" else NEEDS_A_PERSON


def _follow(session: Session, folder: Path, console: Console) -> JsonObject:
    narrator = _Narrator(folder, console)
    for warning in session.ask("run", plan=str(folder))["warnings"]:
        complain(f"warning: {warning}")
    daemon, stall, cursor = session.daemon, None, None
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            with suppress(DaemonTooOld):  # Without the feed, the short wait of `progress` sets the pace.
                cursor = session.ask("events", since=cursor, plan=str(folder))["cursor"]
            plan = session.ask("progress", plan=str(folder), tasks=console.is_terminal)
            narrator.catch_up()
            if plan["stall"] not in (None, stall):
                complain(f"waiting: {(stall := plan['stall'])}")
            if session.daemon != daemon:  # We have taken over from another command.
                run_unless_paused(session, folder)
                daemon, cursor = session.daemon, None
            elif plan["idle"]:
                return plan
            elif console.is_terminal:
                active = display.at_work(plan, console.width)
                live.update(Group(display.headline(plan), active), refresh=True)


class _Narrator:
    """Tells the journal's news. It reads the journal itself, so it misses nothing and asks no daemon."""

    def __init__(self, folder: Path, console: Console) -> None:
        self._ledger = Ledger(PlanFolder(folder))
        self._console = console
        self._told = len(self._ledger.state.events)
        self._began = time.monotonic()
        self._tasks = self._ledger.state.contract.task_by_id

    def catch_up(self) -> None:
        with suppress(DwpError, OSError):  # The folder may be back soon. If it is not, the daemon says so.
            self._ledger.refresh()
        state, clock = self._ledger.state, f"{time.monotonic() - self._began:5.1f}s"
        added = [task for task in state.contract.tasks if task.id not in self._tasks]
        self._tasks = state.contract.task_by_id
        lines = [
            *(Line(task.id, "added", task.title) for task in added),
            *filter(None, (narrate(event, state) for event in state.events[self._told :])),
        ]
        width = max(map(len, self._tasks))
        drawn = (
            display.progress_line(clock, each.subject.ljust(width), each.verb, each.detail) for each in lines
        )
        display.show(self._console, drawn)
        self._told = max(self._told, len(state.events))
