"""`dwpd`: runs plans on coding agents.

Each command imports what it needs when it is called, so that `--help` and `status` start quickly.
"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from dwp.cli.terminal import complain
from dwp.errors import DwpError

app = typer.Typer(
    help="Run a Deep Work Plan on coding agents, and land only the work that passes its gates.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PLAN_HELP = "A plan's folder, name or number, or `latest`."
Plan = Annotated[str, typer.Argument(metavar="PLAN", help=_PLAN_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def demo(
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="An empty or new folder.")] = None,
) -> None:
    """Make a small repository and plan, and run it with a scripted agent."""
    from dwp.cli.dwpd.demo import run_demo

    raise typer.Exit(run_demo(directory))


@app.command()
def run(plan: Plan, as_json: AsJson = False) -> None:
    """Run a plan and show its progress.

    Exits 0 when the plan is complete, 3 when it needs a person, and 1 on an error. Ctrl-C leaves agents
    running, and running the plan again picks them up.
    """
    from dwp.cli.dwpd.run import run_plan
    from dwp.cli.dwpd.selection import find_plan

    _refuse_delegates()
    raise typer.Exit(run_plan(find_plan(plan), as_json=as_json))


@app.command()
def status(
    plan: Annotated[str | None, typer.Argument(metavar="[PLAN]", help=_PLAN_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    """Show what needs a person, and where every task stands."""
    from dwp.cli.dwpd.status import show_status

    show_status(plan, as_json=as_json)


def _refuse_delegates() -> None:
    if delegation := os.environ.get("DWP_DELEGATION"):
        raise DwpError(
            f"this is the delegate {delegation}, and a delegate launches nothing", remedy="do the task here"
        )


def main() -> None:
    try:
        app(prog_name="dwpd")
    except (DwpError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
