"""`dwp migrate`: take a v5 plan to v6, with a preview and a rollback."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.terminal import complain, say
from dwp.plan.migrate import forward
from dwp.plan.migrate.mapping import PREVIEW_PATH
from dwp.plan.migrate.rollback import rollback
from dwp.plan.migrate.source import MigrationRefused
from dwp.record.files.folder import PlanFolder

app = new_group()


# The verb is an argument of one command, so that every flag may come before or after it.
@app.command()
def migrate(
    verb: Literal["preview", "migrate", "rollback"],
    *,
    plan: Annotated[Path, typer.Option(help="The plan's folder, or a file in it.")],
    authority: Annotated[str, typer.Option(help="migrate: who approves.")] = "",
    note: Annotated[str | None, typer.Option(help="migrate: the approval's note.")] = None,
    force: Annotated[bool, typer.Option("--force", help="rollback: even over later work.")] = False,
) -> None:
    """Take a v5 plan to v6. If migrate or rollback is cut short, run it again.

    preview: show what each task becomes, and write only migration_v5/PREVIEW.json.

    migrate: back up the v5 files, then do what the preview showed.

    rollback: restore the v5 files, and set the v6 records aside.
    """
    folder = PlanFolder.at(plan)
    try:
        if verb == "preview":
            _preview(folder)
        elif verb == "migrate":
            _migrate(folder, authority, note)
        else:
            _rollback(folder, force=force)
    except MigrationRefused as refusal:
        complain(f"REFUSED: {refusal}")
        raise typer.Exit(1) from refusal


def _preview(folder: PlanFolder) -> None:
    preview = forward.preview(folder)
    rows = preview["task_mapping"]
    count = Counter(row["class"] for row in rows)
    say(
        f"OK: preview for {folder.name} ({len(rows)} tasks: {count['imported']} imported-closable, "
        f"{count['re_evidence']} re-evidence, {count['pending']} pending) - "
        f"contract {preview['contract_id'][:12]}"
    )
    for row in rows:
        reasons = f" ({'; '.join(row['reasons'])})" if row["reasons"] else ""
        say(f"  {row['v6_id']}: {row['class']}{reasons}")
    say(f"  details are in {PREVIEW_PATH}; to go ahead, run `dwp migrate --plan DIR migrate --authority WHO`")


def _migrate(folder: PlanFolder, authority: str, note: str | None) -> None:
    if not authority.strip():
        raise MigrationRefused("a migration needs a person's approval", remedy="name them with --authority")
    marker = forward.migrate(folder, authority=authority, note=note)
    say(
        f"OK: {folder.name} migrated to v6 "
        f"(contract {marker.contract_id[:12]}, phases {'+'.join(marker.completed)})"
    )
    say("  that contract grants nothing: amend it before real gates run")


def _rollback(folder: PlanFolder, *, force: bool) -> None:
    aside, objection = rollback(folder, force=force)
    if objection:
        say(f"WARNING: {objection}")
    kept = f" (its v6 records are in {aside.relative_to(folder.path)})" if aside.exists() else ""
    say(f"OK: {folder.name} rolled back to v5{kept}")
