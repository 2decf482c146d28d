"""`dwp plans`: list, find and number the folders of plans."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.record.files.catalogue import allocate_plan, list_plans, resolve_plan

app = new_group()


@app.command()
def plans(
    verb: Literal["list", "resolve", "allocate"],
    name: Annotated[str | None, typer.Argument(help="resolve: the selector. allocate: the slug.")] = None,
    *,
    plans_dir: Annotated[Path, typer.Option(help="The folder of plans, such as .dwp/plans.")],
    max_words: Annotated[int, typer.Option(min=4, max=5, help="allocate: the slug's most words.")] = 5,
) -> None:
    """Find and name plans. Every refusal exits 2.

    list: their names, numbered ones first.

    resolve: the path of the plan that a name, a number, a slug or `latest` selects.

    allocate: make the next numbered folder for a slug such as add_search, and print its path.
    """
    if (name is None) != (verb == "list"):
        raise typer.BadParameter(
            f"`{verb}` {'needs one' if name is None else 'takes none'}", param_hint="NAME"
        )
    try:
        if name is None:
            for plan in list_plans(plans_dir):
                say(plan.name)
        elif verb == "resolve":
            say(str(resolve_plan(plans_dir, name)))
        else:
            say(str(allocate_plan(plans_dir, name, max_words=max_words)))
    except (DwpError, OSError) as error:
        complain(str(error))
        raise typer.Exit(2) from error
