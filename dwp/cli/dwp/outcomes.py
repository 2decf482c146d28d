"""`dwp outcomes`: control pairs, closure, reviews and receipts."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer
from typer import Option

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import say_json
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.plan.controls import run_control
from dwp.plan.outcomes import closure_report, receipt
from dwp.record.evidence.gates import DEFAULT_TIMEOUT_S
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import JsonObject, pretty, write_atomic
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.rules.task_rules import declared_task
from dwp.record.statements import REVIEW_STATES, Review

T = TypeVar("T")

app = new_group()


@app.command()
def outcomes(
    verb: Literal["closure", "receipt", "review", "control"],
    *,
    plan: Annotated[Path, Option(help="The plan's folder.")],
    task: Annotated[str | None, Option(help="closure, control: the task's id.")] = None,
    evaluator: Annotated[Literal["local", "fresh"], Option(help="receipt: how it is labelled.")] = "local",
    out: Annotated[Path | None, Option(help="receipt: the file to write.")] = None,
    state: Annotated[str | None, Option(help=f"review: {', '.join(REVIEW_STATES)}.")] = None,
    finding: Annotated[str, Option(help="review: what was found.")] = "",
    criterion: Annotated[str | None, Option(help="control: the criterion's id.")] = None,
    command: Annotated[str | None, Option(help="control: the check, for the shell.")] = None,
    artifact: Annotated[list[str] | None, Option(help="control: a file of the check. Repeat it.")] = None,
    setup: Annotated[list[str] | None, Option(help="control: a command that readies the old side.")] = None,
    timeout: Annotated[float, Option(min=0.001, max=30 * 86400, help="control: seconds for each side.")] = (
        DEFAULT_TIMEOUT_S
    ),
) -> None:
    """Exits 0 whatever the verdict.

    closure: whether each criterion is closed, and by what.

    receipt: the closure with its totals and digests.

    review: record the state of the plan's review. A critical one blocks the plan.

    control: run a check on the task's starting revision and on the checkout, and record the pair.
    """
    ledger = Ledger(PlanFolder.at(plan))
    match verb:
        case "closure":
            report = closure_report(ledger.state)
            if task is not None:
                declared_task(ledger.state.contract, task)
                report["criteria"] = [entry for entry in report["criteria"] if entry["task"] == task]
            say_json(report)
        case "receipt":
            if out:
                ledger.folder.refuse_as_output(out)
            _issue(receipt(ledger, evaluator), out)
        case "review":
            if state not in REVIEW_STATES:
                raise DwpError(f"--state is {state!r}", remedy=f"give one of {', '.join(REVIEW_STATES)}")
            event = ledger.observe(Review(state, finding.strip()), actor=Actor("agent", "dwp outcomes.py"))
            say(f"OK: review {state} recorded at seq {event['seq']}")
        case "control":
            event = run_control(
                ledger,
                _needed(task, "--task"),
                _needed(criterion, "--criterion"),
                _needed(command, "--command"),
                artifacts=_needed(artifact, "--artifact"),
                setup=setup or [],
                timeout_s=timeout,
            )
            say(f"OK: control pair verdict {event['verdict']} ({event['note']}) at seq {event['seq']}")


def _needed(value: T | None, flag: str) -> T:
    if not value:
        raise typer.BadParameter(f"control needs {flag}")
    return value


def _issue(document: JsonObject, out: Path | None) -> None:
    counts = "{satisfied}/{criteria} satisfied, {blocked} blocked".format(**document["totals"])
    summary = f"OK: receipt {out or 'stdout'} ({counts}) sha256 {document['receipt_sha256'][:16]}"
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(out, pretty(document))
        say(summary)
    else:
        say_json(document)
        complain(summary)
