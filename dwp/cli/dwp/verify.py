"""`dwp verify`: check a plan's records, or an export of them. It writes nothing."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import say_json
from dwp.cli.selection import select_plan
from dwp.cli.terminal import say
from dwp.plan.verify import Finding, verify

app = new_group()


@app.command()
def verify_command(
    plan: Annotated[str, typer.Argument(help="A folder, a name, a number or `latest`; or an export.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check a plan's records, and write nothing. Exits 0 if they are sound, 1 if not."""
    folder = select_plan(plan)
    findings = verify(folder)
    failures = sum(finding.level == "failure" for finding in findings)
    if as_json:
        report = {"folder": str(folder.path), "ok": not failures, "findings": list(map(asdict, findings))}
        say_json(report)
    else:
        show_findings(findings)
        say(f"FAILED: {folder.name} has {failures} failure(s)" if failures else f"OK: {folder.name} is sound")
    raise typer.Exit(1 if failures else 0)


def show_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        say(f"{'FAIL' if finding.level == 'failure' else 'NOTE'} {finding.check}: {finding.message}")
