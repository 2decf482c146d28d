"""`dwp status`: where a plan stands, by its contract and journal. It writes nothing."""

from typing import Annotated

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import say_json
from dwp.cli.selection import select_plan
from dwp.cli.terminal import say
from dwp.plan.resume import progress_report
from dwp.record.format.encoding import JsonObject
from dwp.record.ledger import Ledger

app = new_group()


@app.command()
def status_command(
    plan: Annotated[str, typer.Argument(help="A folder, a name, a number or `latest`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show where a plan stands, and write nothing."""
    report = progress_report(Ledger(select_plan(plan)))
    if as_json:
        say_json(report)
    else:
        show_progress(report)


def show_progress(report: JsonObject) -> None:
    tasks = report["tasks"]
    done = sum(task["status"] == "completed" for task in tasks)
    say(
        f"{report['plan']} (v{report['generation']}, revision {report['revision']}): "
        f"{done} of {len(tasks)} tasks completed"
        + ("" if report["approved"] else "; NOT APPROVED")
        + ("; TORN TAIL" if report["torn"] else "")
    )
    width = max(len(task["id"]) for task in tasks)
    for task in tasks:
        say(f"  {task['id']:<{width}}  {task['status']:<11}  {' '.join(task['title'].split())}")
    for criterion, reason in report["open_criteria"].items():
        say(f"  {criterion}: {reason}")
    for delegation in report["open_delegations"]:
        say(f"  delegation {delegation} is open")
