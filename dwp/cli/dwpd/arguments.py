"""What several commands take, and how they answer."""

import json
import sys
from typing import Annotated

import typer

from dwp.cli.dwpd.completion import delegation_ids, plan_names
from dwp.cli.terminal import complain, say
from dwp.control.session import refuse_delegates

NEEDS_A_PERSON = 3  # an exit status

# Typer imports pydantic, which takes longer than all of `status`, for any value that is not a bool.
# So its own options are given defaults, and `status` takes its PLAN undeclared.
WITHOUT_PYDANTIC = {"default_map": dict.fromkeys(["help", "install_completion", "show_completion"], False)}

PLAN_HELP = "A plan's folder, name or number, or `latest`."

Plan = Annotated[str, typer.Argument(metavar="[PLAN]", help=PLAN_HELP, autocompletion=plan_names)]
DelegationId = Annotated[
    str,
    typer.Argument(
        metavar="ID", help="A delegation's id, or the start of one.", autocompletion=delegation_ids
    ),
]
TaskId = Annotated[str, typer.Option("--task", metavar="T", help="The task's name, with or without T-.")]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A task's name, or the id of one of its runs.")]
PlanOption = Annotated[
    str | None,
    typer.Option(metavar="PLAN", help=f"{PLAN_HELP} By default, the latest.", autocompletion=plan_names),
]
HumanNote = Annotated[
    str | None, typer.Option(metavar="FILE", help="Your decision in writing, where there is no terminal.")
]
Branch = Annotated[
    str | None, typer.Option(metavar="NAME", help="The branch to land on, which is made if need be.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree without being asked.")]


def report(document: object, text: str, *, as_json: bool) -> None:
    say(json.dumps(document, indent=2) if as_json else text)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def is_agreed(question: str, *, yes: bool, as_json: bool) -> bool:
    """Whether a person lets something be written. A delegate cannot speak for one."""
    refuse_delegates()
    if yes or (can_ask() and not as_json and typer.confirm(question)):
        return True
    complain("Nothing was written." + ("" if can_ask() and not as_json else " To agree, add --yes."))
    return False
