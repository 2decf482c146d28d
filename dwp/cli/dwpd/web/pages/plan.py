"""A plan: its graph, its timeline and its tasks."""

from pathlib import Path

from dwp.cli.dwpd.report.graph import NARROW, graph
from dwp.cli.dwpd.report.timeline import timeline
from dwp.cli.dwpd.web.open_plans import current_plan
from dwp.cli.dwpd.web.pages.overview import needs_in
from dwp.cli.dwpd.web.visit import Visit
from dwp.errors import DwpError
from dwp.supervisor.views.report import outline


def draw(visit: Visit) -> str:
    status = visit.status_of_its_plan()
    (entry,) = status["plans"]
    if not entry["tasks"]:
        raise DwpError(entry["reason"])
    with current_plan(Path(entry["folder"])) as opened:
        plan = outline(opened.state, status) | {"as_of": status["now"]}
    return visit.render(
        "plan.html",
        plan=plan,
        needs=needs_in([plan]),
        graphs={"wide": graph(plan), "narrow": graph(plan, NARROW)},
        timeline=timeline(plan),
        known={each["folder"] for each in visit.status["plans"]},
    )
