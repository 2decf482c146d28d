"""`dwp`: the record layer alone, with no daemon."""

import sys
from importlib import import_module

from dwp.cli.memory import collect_seldom
from dwp.cli.terminal import complain, say, say_version
from dwp.errors import DwpError

# Each group is the module of that name, with a typer `app`. Only the one that is called is imported.
GROUPS = {
    "ledger": "Write and read a plan's journal",
    "contract": "Validate contracts and journals, and compute ids",
    "config": "Show and change the addon and host configuration",
    "resources": "Limits, holds, reservations and effective abilities",
    "scheduler": "Which tasks are ready, and whether a proposal may go ahead",
    "outcomes": "Control pairs, closure, reviews and receipts",
    "views": "Render the plan's views, and reconcile edited ones",
    "context": "A task's context manifest, its freshness, and the accounting",
    "plans": "Find and name plans",
    "status": "Where a plan stands; writes nothing",
    "verify": "Check a plan's records; writes nothing",
    "resume": "Inspect, verify, project and render, and say what comes next",
    "migrate": "Take a v5 plan to v6, with a preview and a rollback",
}


def _usage() -> str:
    groups = "\n".join(f"  {name:<10} {summary}" for name, summary in GROUPS.items())
    return f"Usage: dwp GROUP ... | --version\n\nRead and write the records of a Deep Work Plan.\n\n{groups}"


def main() -> None:
    collect_seldom()
    group, *arguments = sys.argv[1:] or [""]
    if group in ("-h", "--help"):
        say(_usage())
        return
    if group == "--version":
        say_version("dwp")
        return
    if group not in GROUPS:
        complain(_usage())
        sys.exit(2)
    try:
        import_module(f"{__name__}.{group}").app(arguments, prog_name=f"dwp {group}")
    except (DwpError, OSError) as error:
        complain(f"ERROR: {error}")
        sys.exit(1)
