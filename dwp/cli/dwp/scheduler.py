"""`dwp scheduler`: which tasks are ready, and whether a proposal may go ahead."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import say_json
from dwp.errors import DwpError
from dwp.plan import proposals, schedule
from dwp.plan.limits import Meters
from dwp.plan.refusal import Refusal
from dwp.record.files.folder import PlanFolder, UnusablePlan
from dwp.record.format.contract import InvalidContract
from dwp.record.format.encoding import MIB, JsonObject, UnreadableJson, parse_json, read_json
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState

REFUSED = 10
MAX_PROPOSAL_BYTES = MIB

app = new_group("Which tasks are ready, and whether a proposal may go ahead. Exits 10 on a refusal.")

Plan = Annotated[Path, Argument(metavar="PLAN", help="The plan's folder, or a file in it.")]


@app.command()
def ready(plan: Plan) -> None:
    """List the open tasks whose prerequisites are complete, longest wait first."""
    state = _whole_state(_open(plan))
    rows = [
        {
            "rank": rank,
            "waiting_since_seq": entry.since_seq,
            "waiting_events": entry.waiting_events,
            "aging": None,
        }
        | entry.selection(state)
        for rank, entry in enumerate(schedule.ready(state), start=1)
    ]
    say_json(rows)


@app.command()
def boosts(plan: Plan) -> None:
    """List the ready tasks that have waited past the contract's threshold."""
    state = _whole_state(_open(plan))
    say_json([entry.selection(state) for entry in schedule.ready(state) if entry.boosted])


@app.command()
def authorize(
    plan: Plan,
    json: Annotated[str | None, Option(help="The proposal.")] = None,
    file: Annotated[Path | None, Option(help="A file with the proposal, or - for standard input.")] = None,
    record: Annotated[bool, Option("--record", help="Also append the decision to the journal.")] = False,
) -> None:
    """Judge a proposal to select a task, or to split, reorder, insert, change strategy or retry."""
    proposal, ledger = _proposal(json, file), _open(plan)
    # Nothing is detected here, so each limit that is declared enforced is held against the journal's samples.
    meters = Meters(
        {"meter_spend", "meter_tokens"}, now=time.time() if ledger.state.open_delegations else None
    )
    if record:
        _answer(proposals.decide_and_record(ledger, proposal, meters))
    else:
        _answer(proposals.decide(_whole_state(ledger), proposal, meters))


def _proposal(text: str | None, file: Path | None) -> object:
    if text is not None:
        return parse_json(text, source="--json")
    if file is None:
        raise DwpError("there is no proposal", remedy="pass --json TEXT or --file PATH")
    if file != Path("-"):
        return read_json(file, limit=MAX_PROPOSAL_BYTES)
    data = sys.stdin.buffer.read(MAX_PROPOSAL_BYTES + 1)
    if len(data) > MAX_PROPOSAL_BYTES:
        raise DwpError(f"the proposal is over the limit of {MAX_PROPOSAL_BYTES:,} bytes", remedy="shorten it")
    return parse_json(data, source="standard input")


def _open(plan: Path) -> Ledger:
    folder = PlanFolder.at(plan)
    try:
        folder.live_contract()
    except (InvalidContract, UnreadableJson, UnusablePlan) as error:
        _answer(proposals.refused(Refusal("contract-invalid", str(error))))
    return Ledger(folder)


def _whole_state(ledger: Ledger) -> PlanState:
    if ledger.torn:
        raise DwpError(
            "the journal ends in a half-written line, which could change the answer",
            remedy="ask again; if it stays, `dwp ledger --plan DIR project` sets it aside",
        )
    return ledger.state


def _answer(answer: JsonObject) -> None:
    say_json(answer)
    if answer["decision"] == "refuse":
        raise typer.Exit(REFUSED)
