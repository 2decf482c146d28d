"""`dwp resources`: what the host and the addons make possible, and what a plan's limits allow."""

import json
import time
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from dwp.abilities import local_abilities
from dwp.cli.dwp.group import new_group
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.plan import limit_records, limits, schedule
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import JsonObject
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp_addons.abilities import Abilities, checked_caps
from dwp_addons.errors import AddonError
from dwp_addons.vocabulary import ABILITIES

app = new_group()

_T = TypeVar("_T")

_CAPS_REMEDY = """give an object such as '{"subagents": true}'"""


# The verb is an argument of one command, so that every flag may come before or after it.
@app.command()
def resources(
    verb: Literal["capabilities", "abilities", "report", "routing", "hold", "exhaust", "recover", "settle"],
    *,
    plan: Annotated[Path | None, typer.Option(help="The plan folder.")] = None,
    caps: Annotated[str, typer.Option(help="The host's abilities, as a JSON object of booleans.")] = "{}",
    host_only: Annotated[bool, typer.Option("--host-only", help="Leave the addons out.")] = False,
    limit: Annotated[str | None, typer.Option(help="The limit's id.")] = None,
    key: Annotated[str | None, typer.Option(help="The reservation: seq-<its adaptation's seq>.")] = None,
    disposition: Annotated[str | None, typer.Option(help="released or committed.")] = None,
    detail: Annotated[str, typer.Option(help="A line to keep with the record.")] = "",
) -> None:
    """Report abilities and limits, and record what becomes of limits. All but capabilities need --plan.

    capabilities: the abilities that --caps states, and nothing else.

    abilities: those of the host and of the enabled addons, each with its sources.

    report: each limit with its mode, and what is spent and pending.

    routing: whether the model may be switched, and work run in parallel.

    hold: exit 1 if an exhausted limit holds dispatch.

    exhaust, recover: start or lift the hold of --limit.

    settle: give the reservation --key its --disposition.
    """
    declared = _parse_caps(caps)
    if verb == "capabilities":
        _print(dict.fromkeys(ABILITIES, False) | declared)
        return
    folder = PlanFolder.at(_required(plan, "--plan", verb))
    match verb:
        case "abilities":
            folder.live_contract()  # Refuse a folder that holds no plan before running anything for it.
            _print(_detect(folder, declared, host_only).as_json())
        case "report":
            _print(_report(Ledger(folder).state, _detect(folder, declared, host_only)))
        case "routing":
            contract = folder.live_contract()
            sources = _present(_detect(folder, declared, host_only))
            _print(schedule.routing(contract, sources) | {"ability_sources": sources})
        case "hold":
            _hold(Ledger(folder).state)
        case "exhaust":
            limit = _required(limit, "--limit", verb)
            _recorded("exhaustion", limit_records.exhaust(Ledger(folder), limit, detail))
        case "recover":
            limit = _required(limit, "--limit", verb)
            _recorded("recovery", limit_records.recover(Ledger(folder), limit, detail))
        case "settle":
            key, disposition = _required(key, "--key", verb), _required(disposition, "--disposition", verb)
            _recorded("settlement", limit_records.settle(Ledger(folder), key, disposition, detail))


def _required(value: _T | None, flag: str, verb: str) -> _T:
    if value is None:
        raise typer.BadParameter(f"`{verb}` needs it", param_hint=flag)
    return value


def _detect(folder: PlanFolder, declared: dict[str, bool], host_only: bool) -> Abilities:
    abilities = local_abilities(folder.dwp_root, caps=declared, host_only=host_only)
    for warning in abilities.warnings:
        complain(f"WARNING: {warning}")
    return abilities


def _present(abilities: Abilities) -> dict[str, list[str]]:
    return {ability: sources for ability, sources in abilities.sources.items() if sources}


def _report(state: PlanState, abilities: Abilities) -> JsonObject:
    # With nothing running the clock stops at the last event, so a finished plan's report never changes.
    now = time.time() if state.open_delegations else None
    rows = limits.report(state, limits.Meters(_present(abilities), now=now))
    refusals = ({"rule": "limit-exhausted", "detail": row.excess} for row in rows if row.over_ceiling)
    return {
        "limits": [row.as_json() for row in rows],
        "refusal": next(refusals, None),
        "host_capabilities": abilities.abilities,
        "unsupported_counters": [row.limit.id for row in rows if row.family is None],
    }


def _hold(state: PlanState) -> None:
    if held := limits.holds(state):
        limit_id, reason, seq = held[0]
        say(f"HOLD: limit {limit_id} (via seq {seq}) {reason}".rstrip())
        raise typer.Exit(1)
    say("OK: no resource hold")


def _recorded(what: str, event: JsonObject) -> None:
    say(f"OK: {what} recorded at seq {event['seq']}")


def _parse_caps(text: str) -> dict[str, bool]:
    try:
        caps = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DwpError(f"--caps is not JSON ({error})", remedy=_CAPS_REMEDY) from error
    if not isinstance(caps, dict):
        raise DwpError("--caps is not a JSON object", remedy=_CAPS_REMEDY)
    try:
        return checked_caps(caps)
    except AddonError as error:
        raise DwpError(f"--caps: {error}") from error


def _print(document: object) -> None:
    say(json.dumps(document, indent=2, sort_keys=True))
