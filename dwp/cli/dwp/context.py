"""`dwp context`: what one task needs to know, whether a summary still holds, and what the plan has cost."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import json_text, say_json
from dwp.cli.terminal import complain, inert, say
from dwp.errors import DwpError
from dwp.plan.accounting import accounting
from dwp.plan.context.manifest import SECTIONS, manifest
from dwp.plan.context.markdown import manifest_markdown
from dwp.plan.context.surface import freshness, inputs_fingerprint, surface_files
from dwp.record.evidence.fingerprints import inside
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import MIB, read_json, write_atomic
from dwp.record.ledger import Ledger
from dwp.record.rules.task_rules import declared_task

MAX_SUMMARY_BYTES = 64 * MIB

app = new_group()


# The verb is an argument of one command, so that every flag may come before or after it.
@app.command()
def context(
    verb: Literal["manifest", "freshness", "accounting"],
    *,
    plan: Annotated[Path, typer.Option(help="The plan's folder, or a file in it.")],
    task: Annotated[str | None, typer.Option(help="The task's id. accounting: by default the first.")] = None,
    sections: Annotated[str | None, typer.Option(help="manifest: section names, with commas.")] = None,
    out: Annotated[Path | None, typer.Option(help="manifest: a file for a copy.")] = None,
    md: Annotated[bool, typer.Option("--md", help="manifest: Markdown, for reading.")] = False,
    summary: Annotated[Path | None, typer.Option(help="freshness: the JSON summary to judge.")] = None,
    bundle: Annotated[list[str] | None, typer.Option(help="accounting: an instruction file.")] = None,
) -> None:
    """Derive a task's context from the records, which stay as they are.

    manifest: authority, rules, acceptance, dead ends and the next action of --task.

    freshness: exit 1 if --summary is stale for --task.

    accounting: instruction bytes, tokens, money and wall-clock time.
    """
    if task is None and verb != "accounting":
        raise typer.BadParameter(f"`{verb}` needs it", param_hint="--task")
    if summary is None and verb == "freshness":
        raise typer.BadParameter("`freshness` needs it", param_hint="--summary")
    ledger = Ledger(PlanFolder.at(plan))
    if ledger.torn:
        complain("WARNING: the journal's last line is torn and is left out; the next writer sets it aside")
    folder, state, contract = ledger.folder, ledger.state, ledger.state.contract
    chosen = contract.tasks[0] if task is None else declared_task(contract, task)
    if verb == "manifest":
        names = SECTIONS if sections is None else sections.replace(",", " ").split()
        document = manifest(folder, state, chosen.id, names)
        text = inert(manifest_markdown(document)) if md else json_text(document)
        if out:
            _save(folder, out, text)
        say(text)
    elif verb == "accounting":
        say_json(accounting(state, manifest(folder, state, chosen.id), bundle or ()))
    elif summary:
        current = inputs_fingerprint(contract, surface_files(folder.repo_root, chosen))
        verdict = freshness(read_json(summary, limit=MAX_SUMMARY_BYTES), current)
        say_json(verdict)
        raise typer.Exit(0 if verdict["verdict"] == "fresh" else 1)


def _save(folder: PlanFolder, out: Path, text: str) -> None:
    if inside(folder.path, out) and not inside(folder.path / "analysis_results", out):
        raise DwpError(
            f"{out} is among the plan's records", remedy="write outside the plan, or in its analysis_results/"
        )
    if out.exists() and not out.is_file():
        raise DwpError(f"{out} is not a regular file", remedy="give --out a file's path")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(out, f"{text}\n".encode())
