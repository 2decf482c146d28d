"""The adapter for Codex."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType

from ..util.json_lines import Json, dig, text_of
from .adapter import HTTP_CAUSES, AgentAdapter, FailureCause, Result, Turn, options
from .sessions import GONE, GrowingFile, SessionFiles, SessionSearch, matches, written_since
from .steps import Step, edit, items_of, result_of, said, tool
from .usage import Count, Tally, sum_of

# Codex reports a failed turn in prose only. What follows these openings may quote a server.
_STATUS = r"(?:exceeded retry limit, last status:|unexpected status) (\d{3})\b"
_LIMIT = r"You.ve hit your usage limit|Quota exceeded"
_RETRY = r"Reconnecting\.\.\. \d+/\d+ \("
_NO_KEY = "Missing environment variable"
_THREAD_ID_SIZE = 36
_LONGEST_UNQUOTED = 20_000  # `shlex` is slow.
_DAY_S = 24 * 3600


class Codex(AgentAdapter):
    name = program = "codex"
    login_variables = ("CODEX_API_KEY", "AZURE_OPENAI_API_KEY")
    plain_variables = (
        *("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_CA_CERTIFICATE"),
        *("OPENAI_BASE_URL", "OPENAI_ORGANIZATION", "OPENAI_PROJECT"),
    )
    hosts = ("api.openai.com", "auth.openai.com", "chatgpt.com")
    mistaken_keys = ("OPENAI_API_KEY",)
    project_files = (
        *("AGENTS.md", "AGENTS.override.md", ".agents/skills"),
        *(".codex/config.toml", ".codex/hooks.json", ".codex/rules", ".codex/skills"),
    )
    profile_folders = MappingProxyType({"CODEX_HOME": ""})
    meters = frozenset({"meter_tokens"})
    prompt_on_stdin = False
    # Its shared background server would run its commands outside the run's tree and environment.
    pane_flags = ("--no-daemon",)
    closing_types = ("error", "turn.failed", "turn.completed")
    usage_marks = ("usage", "thread.started")

    def account_paths(self, env: Mapping[str, str], home: Path) -> list[Path]:
        extra = [Path(env["CODEX_SQLITE_HOME"])] if env.get("CODEX_SQLITE_HOME") else []
        return [Path(env.get("CODEX_HOME") or home / ".codex"), *extra]

    def headless_argv(self, turn: Turn) -> list[str]:
        # Without `-C`, it runs a resumed conversation's commands in the worktree where that began.
        resume = ["-C", ".", "resume", turn.resume] if turn.resume else []
        chosen = [*_choice(turn.model, turn.effort), *resume]
        return [self.program, "exec", "--json", *_permissions(turn.ask), *chosen, turn.prompt]

    def interactive_argv(
        self, *, ask: bool, trust: Path | None, model: str = "", effort: str = ""
    ) -> list[str]:
        return [
            self.program,
            *_permissions(ask),
            *(_trust_flags(trust) if trust else ()),
            *_choice(model, effort),
        ]

    def answer(self, event: Json, so_far: str | None) -> str | None:
        if dig(event, "item", "type") != "agent_message":
            return so_far
        return text if isinstance(text := event["item"].get("text"), str) else None

    def steps(self, event: Json) -> list[Step]:
        if result := self.result(event):
            return said("error", result.message)
        if event.get("type") == "item.started":
            return _begun(event.get("item"))
        return _completed(event.get("item")) if event.get("type") == "item.completed" else []

    def result(self, event: Json) -> Result | None:
        if event.get("type") == "turn.completed":
            return Result(
                failed=False, clears_errors=True
            )  # Any error before it was a reconnect that worked.
        if event.get("type") == "turn.failed":
            message = text_of(dig(event, "error", "message"))
            return Result(True, _cause_of(message), message)
        if event.get("type") == "error":
            message = text_of(event.get("message"))
            return Result(True, _cause_of(re.sub(_RETRY, "", message, count=1)), message, may_recover=True)
        return None

    def reset_time(self, event: Json, *, after: float, utc_offset_s: float | None) -> float | None:
        from . import reset_times

        result = self.result(event)
        return reset_times.from_prose(
            result.message if result else "", after=after, utc_offset_s=utc_offset_s
        )

    def count_usage(self, event: Json, count: Count) -> None:
        if event.get("type") == "thread.started":
            count.name_thread(event.get("thread_id"))
        elif event.get("type") == "turn.completed":
            count.report_thread(count.thread, _tokens(event.get("usage")))

    def session_files(self, search: SessionSearch, count: Count) -> SessionFiles:
        home = search.home(self.name, self.profile_folders, "CODEX_HOME", ".codex")
        return _Rollouts(home / "sessions", search, count)


class _Rollouts:
    """The files of the run's thread, and of the threads that descend from it."""

    def __init__(self, folder: Path, search: SessionSearch, count: Count) -> None:
        self._folder = folder
        self._search = search
        self._count = count
        self._ours: dict[str, GrowingFile] = {}
        self._parents: dict[str, object] = {}
        self._not_ours: set[Path] = set()
        self._responses: dict[str, Tally] = {}
        self._resumed = matches(folder, f"*/*/*/rollout-*-{search.resume}.jsonl") if search.resume else []

    @property
    def expected(self) -> bool:
        return self._count.thread is not None or self._search.in_pane

    def why_not_resumable(self) -> str | None:
        # Codex takes an id that is no UUID for a name, and silently starts a new conversation.
        is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", self._search.resume)
        return None if is_uuid and self._resumed else GONE

    def read(self) -> None:
        if self._count.thread is None and self._search.in_pane:
            self._count.thread = self._thread_in_pane()
        if not (own := self._count.thread or self._search.resume):
            return
        for path in self._paths():
            self._consider(path, own)
        for thread, rollout in self._ours.items():
            for event in rollout.events("token_usage_record", "token_count"):
                payload = event.get("payload")
                # The record is written with the response, and the count only after its tools have run.
                if event.get("type") == "token_usage_record":
                    self._count_record(payload)
                elif dig(payload, "type") == "token_count":
                    self._count.report_thread(thread, _tokens(dig(payload, "info", "total_token_usage")))

    def _count_record(self, record: object) -> None:
        """A thread's own total can forget the last response before a kill, so responses are added up too."""
        thread = dig(record, "thread_id")
        responses = self._responses.setdefault(repr(thread), Tally())
        responses.report(dig(record, "response_id"), _tokens(dig(record, "usage")))
        self._count.report_thread(thread, responses.total.get("tokens"))
        self._count.report_thread(thread, _tokens(dig(record, "thread_token_usage")))

    def _thread_in_pane(self) -> str | None:
        """In a pane Codex prints no events, so its thread is the first that began in the worktree."""
        for path in self._paths():
            if path in self._not_ours or not written_since(path, self._search.started_at):
                continue
            if meta := next(GrowingFile(path).events("session_meta"), None):
                if dig(meta, "payload", "cwd") == self._search.worktree:
                    return path.stem[-_THREAD_ID_SIZE:]
                self._not_ours.add(path)
        return None

    def _paths(self) -> Iterator[Path]:
        if self._resumed:
            first = self._resumed[0].parent
            for folder in matches(self._folder, "*/*/*"):
                yield from matches(folder, "rollout-*.jsonl") if folder >= first else ()
            return
        # A day more on each side, since the folders are named in the agent's time zone.
        for day in range(int(self._search.started_at // _DAY_S) - 1, int(time.time() // _DAY_S) + 2):
            folder = self._folder / time.strftime("%Y/%m/%d", time.gmtime(day * _DAY_S))
            yield from matches(folder, "rollout-*.jsonl")

    def _consider(self, path: Path, own: str) -> None:
        thread = own if path.stem.endswith(f"-{own}") else path.stem[-_THREAD_ID_SIZE:]
        if thread in self._ours:
            return
        if thread != own and thread not in self._parents:
            if not (self._resumed or written_since(path, self._search.started_at)):
                self._parents[thread] = None
            elif meta := next(GrowingFile(path).events("session_meta"), None):
                spawn = dig(meta, "payload", "source", "subagent", "thread_spawn")
                self._parents[thread] = dig(spawn, "parent_thread_id")
        if thread == own or self._parents.get(thread) in (own, *self._ours):
            self._ours[thread] = GrowingFile(path)


def _begun(item: object) -> list[Step]:
    kind, call = dig(item, "type"), text_of(dig(item, "id"))
    if kind == "command_execution":
        return [Step("command", _without_shell(text_of(dig(item, "command"))), call=call)]
    return [tool(dig(item, "tool"), dig(item, "arguments"), call=call)] if kind == "mcp_tool_call" else []


def _completed(item: object) -> list[Step]:
    kind, call, failed = dig(item, "type"), dig(item, "id"), dig(item, "status") in ("failed", "declined")
    if kind == "command_execution":
        output = dig(item, "aggregated_output")
        return [result_of(call, output, exit_code=dig(item, "exit_code"), failed=failed)]
    if kind in ("file_change", "mcp_tool_call"):
        edits = [edit(dig(change, "path"), call=call) for change in items_of(dig(item, "changes"))]
        return [*edits, result_of(call, dig(item, "error", "message"), failed=failed)]
    if kind == "web_search":
        return [tool("search", item, call=call)]
    if kind == "error":
        return said("error", dig(item, "message"))
    if kind in ("agent_message", "reasoning"):
        return said("thought" if kind == "reasoning" else "message", dig(item, "text"))
    return []


def _without_shell(command: str) -> str:
    """Codex reports what the model asked for as the quoted argument of a shell."""
    import shlex

    if len(command) <= _LONGEST_UNQUOTED and re.match(r"\S*sh -l?c ", command):
        with suppress(ValueError):
            _, _, script = shlex.split(command)
            return script
    return command


def _choice(model: str, effort: str) -> list[str]:
    return options({"-m": model, "-c": effort and f"model_reasoning_effort={json.dumps(effort)}"})


def _permissions(ask: bool) -> list[str]:
    return ["--sandbox", "workspace-write"] if ask else ["--dangerously-bypass-approvals-and-sandbox"]


def _trust_flags(folder: Path) -> list[str]:
    """Trusts a folder for one session. A dotted key would be split at each dot of the path."""
    return ["-c", f'projects={{{json.dumps(str(folder), ensure_ascii=False)}={{trust_level="trusted"}}}}']


def _cause_of(message: str) -> FailureCause:
    if re.match(_LIMIT, message):
        return "usage_limit"
    if message.startswith(_NO_KEY):
        return "login"
    status = re.match(_STATUS, message)
    return HTTP_CAUSES.get(status[1], "agent") if status else "agent"


def _tokens(usage: object) -> int | None:
    """Its input includes what was cached."""
    return sum_of(usage, "input_tokens", "output_tokens")
