"""When a keeper ends its run for what it has used.

The allowance always holds. The share, a run's part of what several may use, holds only while the
controller is silent: one that is there sees every run, and stops them itself.
"""

from __future__ import annotations

import math

from ..util.json_lines import Json

SILENCE_S = 10
_UNITS = {"tokens": "{:,.0f} tokens", "cost_usd": "{:g} USD", "seconds": "{:g} s"}


def overrun(used: Json, allowance: Json, share: Json, *, silent_s: float) -> str | None:
    """Why the run must end now, if it must. `used` has its `seconds` too."""
    if reached := _reached(used, allowance):
        return f"it reached its allowance of {reached}"
    if silent_s >= SILENCE_S and (reached := _reached(used, share)):
        return f"it reached its share of {reached} while dwpd was out of touch"
    return None


def safe_for_s(used: Json, allowance: Json, share: Json, *, silent_s: float) -> float:
    """How long time alone cannot bring an overrun."""
    to_share_s = 0 if _reached(used, share) else _seconds_left(used, share)
    return min(_seconds_left(used, allowance), max(to_share_s, SILENCE_S - silent_s))


def _reached(used: Json, bounds: Json) -> str | None:
    for figure, unit in _UNITS.items():
        if bounds.get(figure) is not None and used.get(figure, 0) >= bounds[figure]:
            return unit.format(bounds[figure])
    return None


def _seconds_left(used: Json, bounds: Json) -> float:
    return math.inf if bounds.get("seconds") is None else float(bounds["seconds"] - used["seconds"])
