"""The commands with which a person decides about one task."""

from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import AsJson, HumanNote, PlanOption, TaskName

app = typer.Typer()


@app.command()
def review(
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="The one task to show.")] = None,
    plan: PlanOption = None,
    as_json: AsJson = False,
) -> None:
    """Show the work that waits for you. At a terminal, approve it, send it back or skip it."""
    from dwp.cli.dwpd.steering import review

    raise typer.Exit(review.review(task, plan, as_json=as_json))


@app.command()
def approve(
    task: TaskName,
    plan: PlanOption = None,
    change: Annotated[
        str | None, typer.Option(metavar="ID", help="Approve only the change with this id.")
    ] = None,
    human_note: HumanNote = None,
    as_json: AsJson = False,
) -> None:
    """Let reviewed work land, or accept that a task needed no change. Exits 3 if it does not complete."""
    from dwp.cli.dwpd.steering import decisions

    raise typer.Exit(decisions.approve(task, plan, change=change, human_note=human_note, as_json=as_json))


@app.command()
def done(
    task: TaskName,
    plan: PlanOption = None,
    findings: Annotated[
        str, typer.Option(metavar="TEXT", help="What you found. The final review needs it.")
    ] = "",
    since: Annotated[str, typer.Option(metavar="COMMIT", help="The commit that your work began from.")] = "",
    human_note: HumanNote = None,
    as_json: AsJson = False,
) -> None:
    """Complete a task that you did yourself, if its checks pass on the branch. Exits 3 if it does not."""
    from dwp.cli.dwpd.steering.done import complete

    raise typer.Exit(
        complete(task, plan, findings=findings, since=since, human_note=human_note, as_json=as_json)
    )


@app.command()
def recheck(
    task: TaskName,
    plan: PlanOption = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="First let the task change this file. Give it once for each."),
    ] = None,
    human_note: HumanNote = None,
    as_json: AsJson = False,
) -> None:
    """Check a task's kept work again with no agent, and land it if it passes. Exits 3 if it does not."""
    from dwp.cli.dwpd.steering import decisions

    raise typer.Exit(decisions.recheck(task, plan, allow=allow or [], human_note=human_note, as_json=as_json))


@app.command()
def say(
    task: TaskName,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Your message, or - to read standard input.")],
    plan: PlanOption = None,
    as_json: AsJson = False,
) -> None:
    """Tell a task's agent something, whether it is running, waiting, rejected or landed."""
    from dwp.cli.dwpd.steering import corrections

    corrections.say(task, text, plan, as_json=as_json)


@app.command()
def undo(
    task: TaskName, plan: PlanOption = None, human_note: HumanNote = None, as_json: AsJson = False
) -> None:
    """Land a checked revert of a task's work, and open the task again. Exits 3 if it cannot."""
    from dwp.cli.dwpd.steering import corrections

    raise typer.Exit(corrections.undo(task, plan, human_note=human_note, as_json=as_json))
