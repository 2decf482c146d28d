"""`dwpd`: runs plans on coding agents.

Each command imports what it needs when it is called, so that `--help` and `status` start quickly.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dwp.cli.dwpd import daemon, delegates
from dwp.cli.dwpd.arguments import PLAN_HELP, AsJson, Plan
from dwp.cli.memory import collect_seldom
from dwp.cli.terminal import complain
from dwp.control.client import RequestRefused
from dwp.errors import DwpError

REFUSED = 5  # as in `dwp ledger delegate`

# Typer imports pydantic, which takes longer than all of `status`, for any value that is not a bool.
# So `--help` is given a default, and `status` takes its PLAN undeclared.
_WITHOUT_PYDANTIC = {"default_map": {"help": False}}

app = typer.Typer(
    help="Run a Deep Work Plan on coding agents, and land only the work that passes its gates.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], **_WITHOUT_PYDANTIC},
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


@app.command(
    context_settings={"allow_extra_args": True, **_WITHOUT_PYDANTIC},
    options_metavar="[OPTIONS] [PLAN]",
    epilog=f"PLAN: {PLAN_HELP}",
)
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show what needs a person, and where every task stands."""
    from dwp.cli.dwpd.status import show_status

    if len(context.args) > 1:
        context.fail("Name one plan, or none to see them all.")
    show_status(context.args[0] if context.args else None, as_json=as_json)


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
    collect_seldom()
    try:
        app(prog_name="dwpd")
    except RequestRefused as refusal:
        complain(f"refused: {refusal}")
        sys.exit(REFUSED)
    except (DwpError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
