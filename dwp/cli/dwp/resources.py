"""`dwp resources`: what the host and the addons make possible."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from dwp.abilities import local_abilities
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.record.folder import PlanFolder
from dwp_addons.abilities import checked_caps
from dwp_addons.errors import AddonError
from dwp_addons.vocabulary import ABILITIES

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_CAPS_REMEDY = """give an object such as '{"subagents": true}'"""


# The verb is an argument of one command, so that every flag may come before or after it.
@app.command()
def resources(
    verb: Literal["capabilities", "abilities"],
    plan: Annotated[Path | None, typer.Option(help="The plan folder.")] = None,
    caps: Annotated[str, typer.Option(help="The host's abilities, as a JSON object of booleans.")] = "{}",
    host_only: Annotated[bool, typer.Option("--host-only", help="Leave the addons out.")] = False,
) -> None:
    """Report abilities.

    capabilities: those that --caps states, and nothing else.

    abilities: those of the host and of the enabled addons, each with its sources. Needs --plan.
    """
    declared = _parse_caps(caps)
    if verb == "capabilities":
        _print(dict.fromkeys(ABILITIES, False) | declared)
        return
    if plan is None:
        raise typer.BadParameter(f"`{verb}` needs a plan folder", param_hint="--plan")
    folder = PlanFolder.at(plan)
    folder.live_contract()  # Refuse a folder that holds no plan before running anything for it.
    abilities = local_abilities(folder.dwp_root, caps=declared, host_only=host_only)
    for warning in abilities.warnings:
        complain(f"WARNING: {warning}")
    _print(abilities.as_json())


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
