"""`dwp resume`: inspect, verify, project, render, and say what comes next."""

from dataclasses import asdict
from typing import Annotated

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import say_json
from dwp.cli.dwp.status import show_progress
from dwp.cli.dwp.verify import show_findings
from dwp.cli.selection import select_plan
from dwp.cli.terminal import say
from dwp.errors import DwpError
from dwp.plan.resume import next_steps, progress_report
from dwp.plan.security_review import reword
from dwp.plan.verify import MISREAD, findings
from dwp.plan.views import Rendered, render
from dwp.record.export import Sources
from dwp.record.format.encoding import JsonObject
from dwp.record.ledger import Ledger

# Nothing is written on top of records that fail one of these.
_HALTING = {"contract", "manifest", "journal"}

app = new_group()


@app.command()
def resume_command(
    plan: Annotated[str, typer.Argument(help="A folder, a name, a number or `latest`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Inspect, verify, project and render, and say what comes next. Exits 1 if a failure remains."""
    ledger = Ledger(folder := select_plan(plan))
    if Sources(folder).export:
        raise DwpError(f"{folder.path} is an export", remedy="resume the plan that it was made from")
    found = findings(ledger)
    resumed = not any(each.level == "failure" and each.check in _HALTING for each in found)
    steps: list[JsonObject] = []
    views = Rendered()
    if resumed:
        reword(folder, ledger.state)
        views = render(ledger)  # It projects first.
        # Those writes have mended the tail and the snapshot.
        found = [each for each in found if each.check not in ("tail", "snapshot")]
        found = [each for each in found if each.message != MISREAD]
        steps = next_steps(ledger)
    report = progress_report(ledger)
    if as_json:
        outcome = {"resumed": resumed, "edited_views": list(map(str, views.edited)), "next": steps}
        say_json(report | outcome | {"findings": list(map(asdict, found))})
    else:
        show_progress(report)
        show_findings(found)
        if views.edited:
            say(f"EDITED: {views.divergence}")
        for step in steps:
            say(f"NEXT {step['task']}: {step['action']}")
        if not steps:
            say(
                "No task has a next step"
                if resumed
                else "STOPPED: nothing was written; mend the failures first"
            )
    raise typer.Exit(1 if any(each.level == "failure" for each in found) else 0)
