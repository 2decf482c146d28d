"""`dwp views`: render a plan's views, and reconcile the ones that someone has edited."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from dwp.cli.authority import human_marker
from dwp.cli.dwp.group import new_group
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.plan.views import DEFAULT_VIEWS, Decision, Mode, render
from dwp.plan.views_text import BODIES
from dwp.record.files.folder import PlanFolder
from dwp.record.files.lock import PlanLock
from dwp.record.ledger import Ledger

DIVERGED = 5

app = new_group()


# The verb is an argument of one command, so that every flag may come before or after it.
@app.command()
def views(
    _verb: Annotated[Literal["render"], typer.Argument(metavar="render")],
    *,
    plan: Annotated[Path, Option(help="The plan's folder, or a file in it.")],
    view: Annotated[str, Option(help=f"Some of {','.join(BODIES)}.")] = ",".join(DEFAULT_VIEWS),
    every: Annotated[bool, Option("--all", help="Render every view.")] = False,
    out: Annotated[Path | None, Option(help="A folder to use in place of the plan's views/.")] = None,
    reconcile: Annotated[Mode | None, Option(help="Which text an edited view ends up with.")] = None,
    authority: Annotated[str, Option(help="Who decided on --reconcile.")] = "",
    human_note: Annotated[str | None, Option(help="A file with that person's decision.")] = None,
    force: Annotated[bool, Option("--force", help="Break the plan's lock first. Edits stay safe.")] = False,
) -> None:
    """Render the plan's views. Exits 5, with no view written, if one has been edited."""
    names = list(BODIES) if every else [name.strip() for name in view.split(",")]
    if unknown := [name for name in names if name not in BODIES]:
        raise typer.BadParameter(f"{unknown[0]!r} is none of {', '.join(BODIES)}", param_hint="--view")
    if reconcile and not authority.strip():
        raise DwpError("a reconciliation records who decided it", remedy="pass --authority WHO")
    marker = human_marker(human_note) if reconcile else None
    ledger = Ledger(PlanFolder.at(plan))
    if force:
        PlanLock(ledger.folder.path).force_open()
    done = render(
        ledger, names, out=out, decision=Decision(reconcile, authority, marker) if reconcile else None
    )
    if done.edited:
        complain(f"DIVERGENCE: {done.divergence}")
        raise typer.Exit(DIVERGED)
    for path in done.kept:
        complain(f"NOTE: {path} keeps its edit; the current view is {path.stem}.generated.md")
    changed = [
        f"{name} (reconciled: {done.reconciled[name]})" if name in done.reconciled else name
        for name in done.written
    ]
    say(f"OK: rendered {', '.join(changed)}" if changed else "OK: no view changed")
