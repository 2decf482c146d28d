"""`dwpd report`: one page that needs no other file, no script and no network."""

import json
from itertools import groupby
from pathlib import Path

from dwp.cli.dwpd.display import waits_of
from dwp.cli.dwpd.report.graph import graph
from dwp.cli.dwpd.report.rendering import templates_of
from dwp.cli.dwpd.report.timeline import timeline
from dwp.cli.dwpd.status import gather
from dwp.cli.terminal import say
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.format.encoding import JsonObject
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.store import Store
from dwp.supervisor.views.report import history


def write_report(folder: Path, out: Path | None, *, as_json: bool) -> None:
    status = gather(str(folder))
    document = history(plan := PlanContext(folder, Store(state_directory())), status)
    if out or not as_json:
        plan.folder.refuse_as_output(out := out or folder / "report.html")
        try:
            out.write_text(page(document), encoding="utf-8")
        except OSError as error:
            remedy = "give --out a file in a folder that you may write to"
            raise DwpError(f"cannot write {out}: {error.strerror}", remedy=remedy) from error
    say(json.dumps(document, indent=2) if as_json else str(out))


def page(document: JsonObject) -> str:
    by_task = groupby(
        sorted(document["runs"], key=lambda run: run["task"] or ""), key=lambda run: run["task"]
    )
    template = templates_of(__name__).get_template("report.html")
    return template.render(
        plan=document,
        runs_of={task: list(runs) for task, runs in by_task},
        needs=waits_of(document),
        timeline=timeline(document),
        graph=graph(document),
    )
