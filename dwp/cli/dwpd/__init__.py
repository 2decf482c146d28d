"""`dwpd`: runs plans on coding agents.

Each command imports what it needs when it is called, so that `--help` and `status` start quickly.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dwp.cli.dwpd import daemon, delegates
from dwp.cli.dwpd.arguments import AsJson, OptionalPlan, Plan
from dwp.cli.terminal import complain
from dwp.control.client import RequestRefused
from dwp.errors import DwpError

REFUSED = 5  # as in `dwp ledger delegate`

app = typer.Typer(
    help="Run a Deep Work Plan on coding agents, and land only the work that passes its gates.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="An empty or new folder.")] = None,
) -> None:
    """Make a small repository and plan, and run it with a scripted agent."""
    from dwp.cli.dwpd.demo import run_demo

    raise typer.Exit(run_demo(directory))


@app.command()
def run(plan: Plan, as_json: AsJson = False) -> None:
    """Run a plan and show its progress: through the daemon if one is up, else as one.

    Exits 0 when the plan is complete, 3 when it needs a person, and 1 on an error. Ctrl-C leaves agents
    running, and running the plan again picks them up.
    """
    from dwp.cli.dwpd.run import run_plan
    from dwp.cli.dwpd.selection import find_plan

    raise typer.Exit(run_plan(find_plan(plan), as_json=as_json))


@app.command()
def status(plan: OptionalPlan = None, as_json: AsJson = False) -> None:
    """Show what needs a person, and where every task stands."""
    from dwp.cli.dwpd.status import show_status

    show_status(plan, as_json=as_json)


@app.command()
def gc(
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", help="In place of the setting keep_days.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the branches of landed work, old logs and leftovers. Unlanded work always stays."""
    from dwp.cli.dwpd.gc import collect

    collect(older_than_days=older_than, dry_run=dry_run, as_json=as_json)


app.add_typer(daemon.app)
app.add_typer(delegates.app)


def main() -> None:
    try:
        app(prog_name="dwpd")
    except RequestRefused as refusal:
        complain(f"refused: {refusal}")
        sys.exit(REFUSED)
    except (DwpError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
