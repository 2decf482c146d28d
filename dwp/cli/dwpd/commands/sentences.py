"""The commands that make a task of a person's words."""

from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import AsJson, Branch, HumanNote, PlanOption, Yes

app = typer.Typer()

Text = Annotated[str, typer.Argument(metavar="TEXT", help="What to do, or - to read standard input.")]
Files = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="All that the task may change. Give it once for each."),
]


@app.command()
def do(
    text: Text,
    check: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="In place of the default check. Give it once for each."),
    ] = None,
    files: Files = None,
    review: Annotated[
        list[str] | None, typer.Option(metavar="WHO", help="Have a `person` or an `agent` review it first.")
    ] = None,
    branch: Branch = None,
    agent: Annotated[str | None, typer.Option(metavar="KIND", help="In place of the usual agent.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="In place of the usual model.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Have an agent do one task now, and land it if it passes the check.

    Exits 0 once it has landed, 3 when it needs a person, and 1 on an error.
    """
    from dwp.cli.dwpd.sentences.do import do

    flags = {"review": review or None, "branch": branch, "agent": agent, "model": model}
    keys = {key: value for key, value in flags.items() if value is not None}
    raise typer.Exit(do(text, check=check or [], files=files or [], keys=keys, yes=yes, as_json=as_json))


@app.command()
def plan(
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What you want, or - to read standard input.")],
    review: Annotated[bool, typer.Option(help="End the plan with a final review.")] = True,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Have an agent study the repository and draft a plan.

    You can approve the draft, edit it, or ask for changes in words. It is saved as a task file in any
    case. Exits 3 if it is not approved.
    """
    from dwp.cli.dwpd.planning.command import plan

    raise typer.Exit(plan(goal, review=review, yes=yes, as_json=as_json))


@app.command()
def add(
    text: Text,
    plan: PlanOption = None,
    check: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="A check beside the plan's own. Give it once for each."),
    ] = None,
    after: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK", help="A task that must land first. Give it once for each."),
    ] = None,
    files: Files = None,
    human_note: HumanNote = None,
    as_json: AsJson = False,
) -> None:
    """Add a task to a plan, even one that is running or complete, and to its task file."""
    from dwp.cli.dwpd.sentences.add import add
    from dwp.supervisor.steering.add_task import NewTask

    new = NewTask(text, check=check or (), after=after or (), files=files or ())
    raise typer.Exit(add(new, plan, human_note=human_note, as_json=as_json))
