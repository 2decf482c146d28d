"""Where a plan's checks run, and what those that wait for a slot wait for."""

from pathlib import Path
from typing import NamedTuple

from dwp.supervisor.capacity.check_slots import CheckSlots


class Whereabouts(NamedTuple):
    words: str
    is_cut_off: bool = False
    """Whether it waits for a host that is away."""


def whereabouts(slots: CheckSlots, plan: Path) -> dict[str, Whereabouts]:
    """By task. It is empty while checks run on the controller."""
    found, waits = {}, dict[str | None, Whereabouts]()
    for claim in slots.of_plan(plan):
        if claim.host:
            away = slots.why_away(claim.host)
            words = (
                f"its checks wait for their host: {away}" if away else f"its checks run on {claim.host.name}"
            )
            found[claim.task] = Whereabouts(words, bool(away))
            continue
        if claim.pin not in waits:
            why = slots.why_waiting(claim.pin)
            waits[claim.pin] = Whereabouts(f"its checks wait for a slot: {why}", slots.is_cut_off(claim.pin))
        found[claim.task] = waits[claim.pin]
    return found
