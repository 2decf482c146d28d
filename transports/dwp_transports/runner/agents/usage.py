"""Counting what agents report. A figure that is missing or malformed is unknown, never 0."""

from __future__ import annotations

import re
from collections import OrderedDict
from typing import Any

from ..util.json_lines import Json, dig

FIGURES = ("tokens", "cost_usd")
REMEMBERED = 4096
MAY_MATTER = re.compile(rb'"(usage|step_start|step_finish|token_count|cost-state|thread\.started)"')
_CLAUDE_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_CLAUDE_MODEL_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_THREAD = re.compile(r"[\w.-]{1,200}", re.ASCII)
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
    """One run's usage, from events of Codex, Claude Code and OpenCode in any order."""

    def __init__(self) -> None:
        self.thread: str | None = None
        """The Codex thread or OpenCode session that the stream is about."""
        self._running = Tally()
        self._sessions = Tally()  # Totals, which overlap the messages and steps in `_running`.
        self._unnamed = 0

    @property
    def usage(self) -> Json:
        return highest(self._running.total, self._sessions.total)

    def hear(self, event: Json) -> None:
        """Take an event of the agent's output or of a Claude session."""
        kind = event.get("type")
        if kind in ("thread.started", "step_start"):
            thread = event.get("thread_id") or event.get("sessionID")
            self.thread = thread if isinstance(thread, str) and _THREAD.fullmatch(thread) else None
        elif kind == "turn.completed":
            self.hear_thread(self.thread, event.get("usage"))
        elif kind == "assistant":
            tokens = _sum(dig(event, "message", "usage"), _CLAUDE_TOKENS)
            self._running.report(self._name(dig(event, "message", "id")), tokens)
        elif kind == "result":
            tokens = _claude_total(event)
            self._sessions.report(event.get("session_id"), tokens, _cost(event.get("total_cost_usd"), tokens))
        elif kind == "cost-state":
            tokens = _claude_total(event)
            self._sessions.report(event.get("sessionId"), tokens, _cost(event.get("totalCostUSD"), tokens))
        elif kind == "step_finish":
            tokens = _opencode_total(dig(event, "part", "tokens"))
            cost = _cost(dig(event, "part", "cost"), tokens)
            self._running.report(self._name(dig(event, "part", "id")), tokens, cost)

    def hear_session(self, session: str, tokens: Json, cost: object) -> None:
        """Take an OpenCode session's running total."""
        total = _opencode_total(tokens)
        self._sessions.report(session, total, _cost(cost, total))

    def hear_thread(self, thread: str | None, usage: object) -> None:
        """Take a Codex thread's running total, in which input includes what was cached."""
        self._running.report(thread, _sum(usage, ("input_tokens", "output_tokens")))

    def _name(self, given: object) -> object:
        self._unnamed += 1
        return given or self._unnamed


def highest(*usages: Json) -> Json:
    known = {figure: [usage[figure] for usage in usages if figure in usage] for figure in FIGURES}
    return {figure: round(max(values), 9) for figure, values in known.items() if values}


def _claude_total(result: Json) -> int | None:
    # `usage` leaves out sub-agents and side requests.
    models = result.get("modelUsage")
    each = (
        [_sum(one, _CLAUDE_MODEL_TOKENS) or 0 for one in models.values()] if isinstance(models, dict) else []
    )
    own = _sum(result.get("usage"), _CLAUDE_TOKENS)
    return max(own or 0, sum(each)) or own


def _opencode_total(tokens: object) -> int | None:
    fresh, cached = (
        _sum(tokens, ("input", "output", "reasoning")),
        _sum(dig(tokens, "cache"), ("read", "write")),
    )
    return None if fresh is None else fresh + (cached or 0)


def _sum(usage: object, names: tuple[str, ...]) -> int | None:
    counts = [count for name in names if type(count := dig(usage, name)) is int and 0 <= count < _LARGEST]
    return sum(counts) if counts else None


def _cost(value: Any, tokens: int | None) -> float | None:
    if type(value) not in (int, float) or not 0 <= value < _LARGEST:
        return None
    # Tokens at no cost are what a CLI prints for a model whose price it does not know.
    return None if tokens and not value else float(value)
