"""`dwpd report`: one page that needs no other file, no script and no network."""

import json
from datetime import datetime
from itertools import groupby
from pathlib import Path

import jinja2
from markupsafe import Markup

from dwp.cli.dwpd.display import waits_of
from dwp.cli.dwpd.report.layout import graph, timeline
from dwp.cli.dwpd.status import gather
from dwp.cli.terminal import inert, say
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.format.encoding import JsonObject
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.store import Store
from dwp.supervisor.views.report import history
from dwp.wording import duration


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
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"moment": _moment, "duration": duration}
    by_task = groupby(
        sorted(document["runs"], key=lambda run: run["task"] or ""), key=lambda run: run["task"]
    )
    return templates.get_template("page.html").render(
        plan=document,
        runs_of={task: list(runs) for task, runs in by_task},
        needs=waits_of(document),
        timeline=timeline(document),
        graph=graph(document),
    )


def _as_text(value: object) -> object:
    """Escaping leaves controls that reorder text, and lone surrogates."""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime(form)
