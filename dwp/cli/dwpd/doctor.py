"""`dwpd doctor`: the daemon does the trying, so that it is the daemon's environment that is tried."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from rich.text import Text

from dwp.cli.dwpd import display
from dwp.cli.dwpd.selection import find_plan
from dwp.cli.terminal import say
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.home import state_directory
from dwp.record.files.folder import PlanFolder
from dwp.supervisor.git import Repository

PARTS = {
    "repository": "Looking at the repository",
    "hosts": "Giving an agent on each host a task of one line",
    "plan": "Running the plan's checks on its branch",
}


def diagnose(selector: str | None, *, as_json: bool) -> int:
    folder = find_plan(selector) if selector else None
    repo = PlanFolder(folder).repo_root if folder else Repository.around(Path.cwd()).path
    console = display.new_console()
    console.quiet = as_json
    checks: list[Json] = []
    with Session(state_directory()) as session:
        for part, doing in PARTS.items():
            if part == "plan" and not folder:
                break
            with console.status(doing):
                found = session.ask("doctor", part=part, repo=str(repo), plan=folder and str(folder))[
                    "checks"
                ]
            checks += found
            for where, own in groupby(found, key=lambda check: check["where"]):
                display.show(console, display.section(where, _rows(own)))
            failures = {check["name"] for check in found if check["state"] == "failed"}
            if "git" in failures or (part == "repository" and "filter" in failures):
                break
    counts = Counter(check["state"] for check in checks)
    if as_json:
        say(json.dumps({"version": 1, "ready": not counts["failed"], "checks": checks}, indent=2))
    else:
        verdict = f"Not ready: {counts['failed']} failed" if counts["failed"] else "Ready"
        say(verdict + (f", with {counts['warning']} to look at." if counts["warning"] else "."))
    return 1 if counts["failed"] else 0


def _rows(checks: Iterable[Json]) -> Iterator[list[Text]]:
    for check in checks:
        yield [display.state(check["state"]), display.text(check["name"]), display.text(check["detail"])]
        if check["remedy"]:
            yield [Text(), Text(), display.text(f"next: {check['remedy']}", "bold")]
