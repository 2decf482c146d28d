"""The commands that lead up to a first run."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dwp.cli.dwpd.arguments import PLAN_HELP, AsJson, Yes
from dwp.cli.dwpd.completion import plan_names

app = typer.Typer()


@app.command()
def demo(
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="An empty or new folder.")] = None,
    web: Annotated[bool, typer.Option("--web", help="Watch and review it on the live page.")] = False,
) -> None:
    """Run a small plan with a scripted agent, in a new repository."""
    from dwp.cli.dwpd.demo import run_demo

    raise typer.Exit(run_demo(directory, web=web))


@app.command()
def init(
    agent: Annotated[str | None, typer.Option(metavar="KIND", help="codex, claude, opencode, ...")] = None,
    launcher: Annotated[str | None, typer.Option(metavar="AK", help="builtin, ak, or a path to ak.")] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable that agents get, such as a key. Repeatable."),
    ] = None,
    setup: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help="Readies a fresh worktree. Repeatable.")
    ] = None,
    check: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help="What all work must pass. Repeatable.")
    ] = None,
    trying: Annotated[bool, typer.Option("--try/--no-try", help="Try commands before saving them.")] = True,
    parent: Annotated[
        bool | None, typer.Option(help="Have an agent do the final review, and what delegates cannot.")
    ] = None,
    sandbox: Annotated[
        bool | None, typer.Option(help="Run agents, set-up and checks in the sandbox.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Set up this repository: its agent, set-up, check and .gitignore.

    It shows each change, and runs and writes nothing without your consent. Exits 3 if that is not given.
    """
    from dwp.cli.dwpd.init.choices import Choices
    from dwp.cli.dwpd.init.command import initialise

    flags = Choices(agent, launcher, env, setup, check, parent, sandbox)
    raise typer.Exit(initialise(flags, trying=trying, yes=yes, as_json=as_json))


@app.command()
def create(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="A task file or a checklist. By default tasks.toml, or with --amend the plan's own.",
        ),
    ] = None,
    issues: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Take the forge's open issues that have this label.")
    ] = None,
    check: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="What a checklist's or issues' tasks must pass. Repeatable."),
    ] = None,
    land: Annotated[
        Literal["branch", "pull-requests", "pull-request"] | None,
        typer.Option(help="How a checklist's or issues' tasks land. By default, on the branch."),
    ] = None,
    example: Annotated[bool, typer.Option("--example", help="Only print a file to start from.")] = False,
    review: Annotated[bool, typer.Option(help="End the plan with a final review.")] = True,
    amend: Annotated[
        str | None,
        typer.Option(
            metavar="PLAN", help="Change this plan, keeping what is done.", autocompletion=plan_names
        ),
    ] = None,
    human_note: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your decision to amend, where there is no terminal.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Make a plan from a short file of tasks, a checklist or a forge's issues.

    It shows the plan, and writes nothing without your approval. Exits 3 if that is not given.
    """
    from dwp.cli.dwpd.create.command import amend_from, create_from, print_example
    from dwp.cli.dwpd.create.reading import Request

    if file and issues is not None:
        raise typer.BadParameter("give a file or --issues, and not both")
    request = Request(file, issues, check, land, review)
    if example:
        print_example()
    elif amend is not None:
        raise typer.Exit(amend_from(request, amend, human_note=human_note, as_json=as_json))
    else:
        raise typer.Exit(create_from(request, yes=yes, as_json=as_json))


@app.command()
def doctor(
    plan: Annotated[
        str | None, typer.Argument(metavar="[PLAN]", help=PLAN_HELP, autocompletion=plan_names)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rehearse on every host, and give each failure's remedy.

    Each account does one task of one line, which spends tokens. With PLAN, its checks also run on
    its branch. Exits 1 if anything failed.
    """
    from dwp.cli.dwpd.doctor import diagnose

    raise typer.Exit(diagnose(plan, as_json=as_json))
