"""Counting what agents report. A figure that is missing or malformed is unknown, never 0."""

from __future__ import annotations

import re
from collections import OrderedDict
from typing import Any

from ..util.json_lines import Json, dig

FIGURES = ("tokens", "cost_usd")
REMEMBERED = 4096
# An id becomes an argument and part of a file name, so it can be no option and no path.
CONVERSATION_ID = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}"
_LARGEST = 1 << 53


class Tally:
    """A sum over named things. Reports on one name replace each other, and the highest stands."""

    def __init__(self) -> None:
        self.total: Json = {}
        self._recent: OrderedDict[int, Json] = OrderedDict()

    def report(self, name: object, tokens: int | None, cost_usd: float | None = None) -> None:
        key = hash(repr(name))  # A name is the agent's, so it may be of any size and type.
        known = self._recent[key] = self._recent.pop(key, {})
        for figure, value in zip(FIGURES, (tokens, cost_usd)):
            if value is not None and value >= known.get(figure, 0):
                self.total[figure] = self.total.get(figure, 0) + (value - known.get(figure, 0))
                known[figure] = value
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)


class Count:
    """One run's usage, from reports that may come in any order and more than once."""

    def __init__(self, thread: str | None = None, earlier: Json | None = None) -> None:
        self.thread = thread
        """The CLI's own name for the conversation that the stream is about."""
        self.earlier = earlier or {"parts": {}, "sessions": {}}
        """What the conversation had used before this run. The CLI's totals and files include that."""
        self._parts = Tally()
        self._sessions = Tally()  # Totals, which overlap the parts.
        self._unnamed = 0

    @property
    def usage(self) -> Json:
        parts = _beyond(self.earlier["parts"], self._parts.total)
        return highest(parts, _beyond(self.earlier["sessions"], self._sessions.total))

    def begin_here(self) -> None:
        """All that has been reported so far was used by earlier runs."""
        self.earlier = {"parts": dict(self._parts.total), "sessions": dict(self._sessions.total)}

    def name_thread(self, name: object) -> None:
        is_safe = isinstance(name, str) and re.fullmatch(CONVERSATION_ID, name)
        self.thread = str(name) if is_safe else None

    def report_step(self, name: object, tokens: int | None, cost: object = None) -> None:
        """What one request to the model used. Steps without a name are all different."""
        self._unnamed += 1
        self._parts.report(name or self._unnamed, tokens, _cost(cost, tokens))

    def report_thread(self, name: object, tokens: int | None) -> None:
        """The running total of a conversation whose steps are not reported."""
        self._parts.report(name, tokens)

    def report_session(self, name: object, tokens: int | None, cost: object) -> None:
        """The running total of a conversation whose steps may be reported too."""
        self._sessions.report(name, tokens, _cost(cost, tokens))


def highest(*usages: Json) -> Json:
    known = {figure: [usage[figure] for usage in usages if figure in usage] for figure in FIGURES}
    return {figure: round(max(values), 9) for figure, values in known.items() if values}


def sum_of(usage: object, *names: str) -> int | None:
    counts = [count for name in names if type(count := dig(usage, name)) is int and 0 <= count < _LARGEST]
    return sum(counts) if counts else None


def _beyond(earlier: Json, total: Json) -> Json:
    """A total that has not grown says nothing of this run."""
    return {
        name: value - earlier.get(name, 0) for name, value in total.items() if value > earlier.get(name, -1)
    }


def _cost(value: Any, tokens: int | None) -> float | None:
    if type(value) not in (int, float) or not 0 <= value < _LARGEST:
        return None
    # Tokens at no cost are what a CLI prints for a model whose price it does not know.
    return None if tokens and not value else float(value)
