"""`dwpd`: runs plans on coding agents.

Each command imports what it needs when it is called, so that `--help` and `status` start quickly.
"""

import sys
from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import WITHOUT_PYDANTIC
from dwp.cli.dwpd.commands import daemon, delegations, hosts, lead, mcp, plans, sentences, setup, tasks, web
from dwp.cli.memory import collect_seldom
from dwp.cli.terminal import complain, say_version, spell_what_cannot_be_encoded
from dwp.control.client import RequestRefused
from dwp.errors import DwpError

REFUSED = 5  # as in `dwp ledger delegate`

app = typer.Typer(
    help="Run a Deep Work Plan on coding agents, and land only the work that passes its gates.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], **WITHOUT_PYDANTIC},
)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        say_version("dwpd")
        raise typer.Exit


for group in sentences, setup, plans, tasks, daemon, hosts, delegations, lead, mcp, web:
    app.add_typer(group.app)


def main() -> None:
    collect_seldom()
    spell_what_cannot_be_encoded()
    try:
        app(prog_name="dwpd")
    except RequestRefused as refusal:
        complain(f"refused: {refusal}")
        sys.exit(REFUSED)
    except (DwpError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
