"""Waiting for runs, and cancelling or retrying them. Servers share this, so it prints nothing."""

from pathlib import Path
from typing import NamedTuple

from dwp.cli.dwpd.selection import run_command
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.record.vocabulary import Mark
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.state import paths
from dwp.supervisor.views.failure import detail_of


class Told(NamedTuple):
    """What came of a request, for a program and in words."""

    document: Json
    text: str


def wait(session: Session, folder: Path, run_id: str) -> Json:
    """Return the run once dwpd has done all that it can for it."""
    while (run := settled(session, folder, run_id)) is None:
        pass
    return run


def settled(session: Session, folder: Path, run_id: str) -> Json | None:
    """Like `wait`, but it gives None after a few seconds."""
    run = session.ask("wait", plan=str(folder), id=run_id)
    return run if run.pop("settled") else None


def run_unless_paused(session: Session, folder: Path) -> None:
    """Have a daemon that has taken over from another go on with the plan."""
    if session.ask("progress", plan=str(folder))["state"] != "paused":
        session.ask("run", plan=str(folder))


def with_answer(folder: Path, run: Json) -> Told:
    """How a run ended, and what its agent said last."""
    answer = answer_of(folder, run["id"])
    verdict = ": ".join(filter(None, [f"{run['id']} {run['fate'] or run['state']}", run["reason"]]))
    return Told(run | {"answer": answer}, f"{verdict}\n\n{answer}".strip())


def account_of(folder: Path, run: Json) -> Path | None:
    """The file that says why a run's work was rejected or held."""
    account = {Mark.REJECTED: paths.rejection_file, Mark.HELD: paths.hold_file}.get(run["fate"])
    return folder / account(run["id"]) if account else None


def failure_of(folder: Path, run: Json) -> list[str]:
    """The lines of output that show why a run's work was rejected or held."""
    detail = detail_of(account) if (account := account_of(folder, run)) else None
    return [f"  | {line}" for line in (detail or "").splitlines()]


def retry(session: Session, folder: Path, task: str) -> Told:
    answer = session.ask("retry", plan=str(folder), task=task)
    then = "" if answer["driven"] else f"; `{run_command(folder)}` launches it"
    return Told(answer, f"{task} is ready again{then}")


def cancel(session: Session, folder: Path, run_id: str | None, *, abandon: bool = False) -> Told:
    """Cancel one run, or else all of the plan's."""
    answer = session.ask("cancel", plan=str(folder), id=run_id, abandon=abandon)
    lines = list(map(_abandoned if abandon else _cancelled, answer["delegations"]))
    if run_id is None and not abandon:
        lines.append(f"{folder.name} is paused")
    return Told(answer, "\n".join(lines))


def _abandoned(run: Json) -> str:
    return f"{run['id']} is abandoned; if {run['host']} returns, its work is fetched but never lands"


def _cancelled(run: Json) -> str:
    if run["state"] == "launched":
        return f"{run['id']}: the cancellation is pending until {run['host']} confirms it"
    return f"{run['id']} is cancelled" + (f"; its work is on {run['branch']}" if run["branch"] else "")
