"""The adapter for an entry of `commands` that speaks the Agent Client Protocol, through `client.py`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType

from ...util.json_lines import Json, dig, text_of
from ..adapter import AgentAdapter, Result, Turn
from ..sessions import SessionFiles, SessionSearch
from ..steps import Step, edit, items_of, result_of, said, tool
from ..usage import Count, sum_of

MARK = "{acp}"
"""The first word of such an entry."""
_AUTHENTICATION_REQUIRED = -32000
# The protocol has no code for a limit. This is looked for only in an error, never in the agent's answer.
_LIMIT = r"(?i)\b(usage limit|rate.?limit|quota exceeded|too many requests)"
_TOKENS = ("inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")


class Acp(AgentAdapter):
    login_variables = ()
    profile_folders = MappingProxyType({})
    meters = frozenset()  # Usage is optional, and comes only at the end of a turn.
    prompt_on_stdin = True
    pane_flags = ()
    closing_types = ("acp.result",)
    usage_marks = ("acp.session", "acp.result")

    def __init__(self, name: str = "acp", argv: Sequence[str] = ()) -> None:
        self.name = name
        self.program = argv[0] if argv else ""
        self._argv = argv

    def headless_argv(self, turn: Turn) -> list[str]:
        if not self._argv:
            raise ValueError(f"the command {self.name!r} names no program after {MARK}")
        settings = {"ask": turn.ask, "model": turn.model, "effort": turn.effort, "resume": turn.resume}
        runner = Path(__file__).parents[2] / "__main__.py"
        return [sys.executable, "-I", "-S", str(runner), "acp", json.dumps(settings), *self._argv]

    def interactive_argv(
        self, *, ask: bool, trust: Path | None, model: str = "", effort: str = ""
    ) -> list[str]:
        raise ValueError(f"the command {self.name!r} speaks ACP, but an agent in a pane reads its terminal")

    def answer(self, event: Json, so_far: str | None) -> str | None:
        if event.get("type") == "acp.message":
            return text_of(event.get("text"))
        return (so_far or "") if event.get("type") == "acp.result" else so_far

    def steps(self, event: Json) -> list[Step]:
        kind, call = event.get("type"), event.get("call")
        if result := self.result(event):
            return said("error", result.message)
        if kind in ("acp.message", "acp.thought"):
            return said("message" if kind == "acp.message" else "thought", event.get("text"))
        if kind == "acp.called":
            output = "\n".join(
                text_of(dig(each, "content", "text")) for each in items_of(dig(call, "content"))
            )
            return [result_of(dig(call, "toolCallId"), output, failed=dig(call, "status") == "failed")]
        return _steps_of(call) if kind == "acp.call" else []

    def result(self, event: Json) -> Result | None:
        if event.get("type") != "acp.result":
            return None
        if event.get("stop") == "end_turn":
            return Result(failed=False)
        message = text_of(event.get("error")) or f"the agent stopped early: {text_of(event.get('stop'))}"
        if re.search(_LIMIT, message):
            return Result(True, "usage_limit", message)
        return Result(True, "login" if event.get("code") == _AUTHENTICATION_REQUIRED else "agent", message)

    def reset_time(self, event: Json, *, after: float, utc_offset_s: float | None) -> float | None:
        from .. import reset_times

        return reset_times.from_prose(text_of(event.get("error")), after=after, utc_offset_s=utc_offset_s)

    def count_usage(self, event: Json, count: Count) -> None:
        if event.get("type") == "acp.session":
            count.name_thread(event.get("session"))
        elif event.get("type") == "acp.result":
            tokens = sum_of(event.get("usage"), "totalTokens") or sum_of(event.get("usage"), *_TOKENS)
            count.report_step("turn", tokens, event.get("cost"))

    def session_files(self, search: SessionSearch, count: Count) -> SessionFiles:
        return _NoFiles()


class _NoFiles:
    """Where the agent keeps its sessions is its own business."""

    expected = False

    def read(self) -> None:
        pass

    def why_not_resumable(self) -> str | None:
        return None  # Only the agent can say, when it is asked to load the session.


def _steps_of(call: object) -> list[Step]:
    name, given, title = text_of(dig(call, "toolCallId")), dig(call, "rawInput"), text_of(dig(call, "title"))
    if dig(call, "kind") == "execute":
        return [Step("command", text_of(dig(given, "command")) or title, call=name)]
    diffs = [each for each in items_of(dig(call, "content")) if dig(each, "type") == "diff"]
    edits = [edit(dig(each, "path"), dig(each, "oldText"), dig(each, "newText"), call=name) for each in diffs]
    if not edits and dig(call, "kind") == "edit":
        edits = [edit(dig(each, "path"), call=name) for each in items_of(dig(call, "locations"))]
    return edits or [tool(title, given, call=name)]
