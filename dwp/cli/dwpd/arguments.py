"""What several commands take, and how they answer."""

import json
from typing import Annotated

import typer

from dwp.cli.terminal import say

NEEDS_A_PERSON = 3  # an exit status

PLAN_HELP = "A plan's folder, name or number, or `latest`."

Plan = Annotated[str, typer.Argument(metavar="PLAN", help=PLAN_HELP)]
DelegationId = Annotated[str, typer.Argument(metavar="ID", help="A delegation's id, or the start of one.")]
TaskId = Annotated[str, typer.Option("--task", metavar="T", help="The task's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def report(document: object, text: str, *, as_json: bool) -> None:
    say(json.dumps(document, indent=2) if as_json else text)
