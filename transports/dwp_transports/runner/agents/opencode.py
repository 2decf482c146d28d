"""The adapter for OpenCode."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..util.json_lines import Json, dig, text_of
from .adapter import HTTP_CAUSES, AgentAdapter, Result, Turn, options
from .sessions import GONE, SessionFiles, SessionSearch, written_since
from .steps import Step, edit, result_of, said, tool
from .usage import Count, sum_of

_BUSY_S = 0.2
_FAMILY_TOTALS = """
    WITH RECURSIVE family(id) AS (
        SELECT ?
        UNION SELECT session.id FROM session JOIN family ON parent_id = family.id
    )
    SELECT id, cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write
    FROM session JOIN family USING (id)
"""


class OpenCode(AgentAdapter):
    name = program = "opencode"
    login_variables = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "OPENCODE_CONFIG_CONTENT")
    plain_variables = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR")
    hosts = ("opencode.ai", "models.dev")
    project_files = (
        *("AGENTS.md", "opencode.json", "opencode.jsonc"),
        *(".opencode/opencode.json", ".opencode/opencode.jsonc"),
        *(
            f".opencode/{kind}{plural}"
            for kind in ("agent", "command", "plugin", "skill", "tool")
            for plural in ("", "s")
        ),
    )
    profile_folders = MappingProxyType(
        {f"XDG_{part.upper()}_HOME": part for part in ("config", "data", "state", "cache")}
    )
    meters = frozenset({"meter_tokens", "meter_spend"})
    prompt_on_stdin = False
    pane_flags = ()
    closing_types = ("error",)
    usage_marks = ("step_start", "step_finish")

    def account_paths(self, env: Mapping[str, str], home: Path) -> list[Path]:
        usual = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}
        return [Path(env.get(f"XDG_{part}_HOME") or home / usual[part], "opencode") for part in usual]

    def headless_argv(self, turn: Turn) -> list[str]:
        chosen = options({"-m": turn.model, "--variant": turn.effort, "--session": turn.resume})
        return [self.program, "run", "--format", "json", turn.prompt, *_permissions(turn.ask), *chosen]

    def interactive_argv(
        self, *, ask: bool, trust: Path | None, model: str = "", effort: str = ""
    ) -> list[str]:
        if effort:
            raise ValueError("OpenCode takes no effort in a pane")
        return [self.program, *_permissions(ask), *options({"-m": model})]

    def answer(self, event: Json, so_far: str | None) -> str | None:
        if event.get("type") != "text" or not isinstance(event.get("part"), dict):
            return so_far
        return text if isinstance(text := event["part"].get("text"), str) else None

    def steps(self, event: Json) -> list[Step]:
        kind, part = event.get("type"), event.get("part")
        if result := self.result(event):
            return said("error", result.message)
        if kind in ("text", "reasoning"):
            return said("message" if kind == "text" else "thought", dig(part, "text"))
        return _finished_call(part) if kind == "tool_use" and isinstance(part, dict) else []

    def result(self, event: Json) -> Result | None:
        if event.get("type") != "error":
            return None
        data = dig(event, "error", "data")
        cause = HTTP_CAUSES.get(str(dig(data, "statusCode")), "agent")
        return Result(True, cause, text_of(dig(data, "message")))

    def reset_time(self, event: Json, *, after: float, utc_offset_s: float | None) -> float | None:
        from . import reset_times

        data = dig(event, "error", "data")
        if isinstance(headers := dig(data, "responseHeaders"), dict):
            return reset_times.from_headers(headers, after=after)
        return reset_times.from_prose(text_of(dig(data, "message")), after=after, utc_offset_s=utc_offset_s)

    def count_usage(self, event: Json, count: Count) -> None:
        if event.get("type") == "step_start":
            count.name_thread(event.get("sessionID"))
        elif event.get("type") == "step_finish":
            part = event.get("part")
            count.report_step(dig(part, "id"), _total_tokens(dig(part, "tokens")), dig(part, "cost"))

    def session_files(self, search: SessionSearch, count: Count) -> SessionFiles:
        data = search.home(self.name, self.profile_folders, "XDG_DATA_HOME", ".local/share")
        return _Database(data / "opencode/opencode.db", search, count)


class _Database:
    """The run's session and those of its sub-agents, which OpenCode leaves out of its stream."""

    def __init__(self, path: Path, search: SessionSearch, count: Count) -> None:
        self._path = path
        self._search = search
        self._count = count

    @property
    def expected(self) -> bool:
        return self._count.thread is not None and written_since(self._path, 0)

    def why_not_resumable(self) -> str | None:
        rows = self._query("SELECT directory FROM session WHERE id = ?", self._search.resume)
        if not rows:
            return GONE
        # From anywhere else, it would run its tools in the old directory and never exit.
        is_here = rows[0][0] == self._search.worktree
        return None if is_here else "OpenCode continues a conversation only in the directory where it began"

    def read(self) -> None:
        for name, cost, *counts in self._query(_FAMILY_TOTALS, self._count.thread or self._search.resume):
            tokens = dict(zip(("input", "output", "reasoning", "read", "write"), counts))
            if any(counts):  # A new session holds zeros, which are no report.
                self._count.report_session(name, _total_tokens({**tokens, "cache": tokens}), cost)

    def _query(self, query: str, session: str) -> list[Any]:
        if not session:
            return []
        with suppress(ImportError):  # Python can be built without SQLite.
            import sqlite3

            address = f"{self._path.as_uri()}?mode=ro"
            with (
                suppress(sqlite3.Error),
                closing(sqlite3.connect(address, uri=True, timeout=_BUSY_S)) as database,
            ):
                return database.execute(query, [session]).fetchall()
        return []


def _finished_call(part: Json) -> list[Step]:
    """OpenCode prints a call only once it has its result."""
    name, call, state = part.get("tool"), text_of(part.get("callID")), part.get("state")
    given = dig(state, "input")
    if name == "bash":
        step = Step("command", text_of(dig(given, "command")), call=call)
    elif name in ("edit", "write"):
        new = dig(given, "newString") or dig(given, "content")
        step = edit(dig(given, "filePath"), dig(given, "oldString"), new, call=call)
    else:
        step = tool(name, given, call=call)
    output, failed = dig(state, "output") or dig(state, "error"), dig(state, "status") == "error"
    return [step, result_of(call, output, exit_code=dig(state, "metadata", "exit"), failed=failed)]


def _permissions(ask: bool) -> list[str]:
    return [] if ask else ["--auto"]


def _total_tokens(tokens: object) -> int | None:
    fresh = sum_of(tokens, "input", "output", "reasoning")
    return None if fresh is None else fresh + (sum_of(dig(tokens, "cache"), "read", "write") or 0)
