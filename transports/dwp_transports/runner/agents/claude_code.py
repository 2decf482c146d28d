"""The adapter for Claude Code."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from ..util.json_lines import Json, dig, text_of
from .adapter import HTTP_CAUSES, AgentAdapter, Result, Turn, options
from .sessions import GONE, MTIME_SLACK_S, GrowingFile, SessionFiles, SessionSearch, matches, written_since
from .steps import Step, edit, items_of, result_of, said, tool
from .usage import Count, sum_of

_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_MODEL_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_STREAM = ("--output-format", "stream-json", "--verbose")
_LONGEST_PROJECT_NAME = 200  # It cuts a longer one here, and adds a hash.


class ClaudeCode(AgentAdapter):
    name = program = "claude"
    login_variables = (
        *("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"),
        *("ANTHROPIC_FOUNDRY_API_KEY", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"),
        *("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    )
    plain_variables = (
        *("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH", "ANTHROPIC_BEDROCK_BASE_URL"),
        *("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE", "AWS_CA_BUNDLE"),
        *("AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        *("CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_SKIP_VERTEX_AUTH", "ANTHROPIC_VERTEX_BASE_URL"),
        *("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION", "CLOUDSDK_CONFIG"),
        *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"),
        *("CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_SKIP_FOUNDRY_AUTH", "ANTHROPIC_FOUNDRY_BASE_URL"),
        *(
            "ANTHROPIC_FOUNDRY_RESOURCE",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_MODEL",
            "ANTHROPIC_SMALL_FAST_MODEL",
        ),
        *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("OPUS", "SONNET", "HAIKU")),
    )
    hosts = ("api.anthropic.com", "claude.ai", "platform.claude.com")
    project_files = (
        *("CLAUDE.md", "CLAUDE.local.md", ".mcp.json", ".claude/CLAUDE.md"),
        *(".claude/settings.json", ".claude/settings.local.json", ".claude/rules", ".claude/hooks"),
        *(".claude/agents", ".claude/commands", ".claude/skills"),
    )
    profile_folders = MappingProxyType({"CLAUDE_CONFIG_DIR": ""})
    meters = frozenset({"meter_tokens", "meter_spend"})
    takes_budget = True
    prompt_on_stdin = False
    pane_flags = ()
    closing_types = ("result",)
    usage_marks = ("usage", "cost-state")

    def account_paths(self, env: Mapping[str, str], home: Path) -> list[Path]:
        chosen = env.get("CLAUDE_CONFIG_DIR")
        return [Path(chosen)] if chosen else [home / ".claude", home / ".claude.json"]

    def headless_argv(self, turn: Turn) -> list[str]:
        chosen = options({"--model": turn.model, "--effort": turn.effort, "--resume": turn.resume})
        chosen += options({"--max-budget-usd": turn.max_usd})
        return [self.program, "-p", turn.prompt, *_STREAM, *_permissions(turn.ask), *chosen]

    def interactive_argv(
        self, *, ask: bool, trust: Path | None, model: str = "", effort: str = ""
    ) -> list[str]:
        return [self.program, *_permissions(ask), *options({"--model": model, "--effort": effort})]

    def answer(self, event: Json, so_far: str | None) -> str | None:
        if event.get("type") == "result":
            return text if isinstance(text := event.get("result"), str) else so_far
        if event.get("type") not in ("system", "assistant"):
            return so_far
        # A run that is cut short has no result, and its whole stream would be no answer.
        messages = [step.text for step in self.steps(event) if step.kind == "message"]
        return messages[-1] if messages and not event.get("parent_tool_use_id") else so_far or ""

    def steps(self, event: Json) -> list[Step]:
        if result := self.result(event):
            return said("error", result.message) if result.failed else said("message", event.get("result"))
        blocks = items_of(dig(event, "message", "content"))
        if event.get("type") == "assistant":
            return [step for block in blocks for step in _steps_of(block)]
        if event.get("type") == "user":
            return [_tool_result(block) for block in blocks if dig(block, "type") == "tool_result"]
        return []

    def result(self, event: Json) -> Result | None:
        if event.get("type") != "result":
            return None
        if not event.get("is_error"):
            return Result(failed=event.get("subtype") != "success")
        if event.get("subtype") == "error_max_budget_usd":
            return Result(True, message="it reached its limit on money", over_budget=True)
        message = text_of(event.get("result")) or text_of(event.get("terminal_reason"))
        if event.get("terminal_reason") == "api_error" and message.startswith("Not logged in"):
            return Result(True, "login", message)
        return Result(True, HTTP_CAUSES.get(str(event.get("api_error_status")), "agent"), message)

    def reset_time(self, event: Json, *, after: float, utc_offset_s: float | None) -> float | None:
        from . import reset_times

        return reset_times.from_prose(text_of(event.get("result")), after=after, utc_offset_s=utc_offset_s)

    def count_usage(self, event: Json, count: Count) -> None:
        if event.get("type") in ("assistant", "result") and "session_id" in event:
            count.name_thread(event["session_id"])
        if event.get("type") == "assistant":
            count.report_step(dig(event, "message", "id"), sum_of(dig(event, "message", "usage"), *_TOKENS))
        elif event.get("type") == "result":
            count.report_session(event.get("session_id"), _total_tokens(event), event.get("total_cost_usd"))
        elif event.get("type") == "cost-state":
            count.report_session(event.get("sessionId"), _total_tokens(event), event.get("totalCostUSD"))

    def session_files(self, search: SessionSearch, count: Count) -> SessionFiles:
        home = search.home(self.name, self.profile_folders, "CLAUDE_CONFIG_DIR", ".claude")
        return _Sessions(self, home / "projects", search, count)


_SESSION_MARKS = (*ClaudeCode.usage_marks, "tool_result", "budget_usd")


class _Sessions:
    """The session that the run continues, those that began in its worktree, and their sub-agents'."""

    expected = True

    def __init__(self, claude: ClaudeCode, projects: Path, search: SessionSearch, count: Count) -> None:
        self._claude = claude
        self._projects = projects
        self._search = search
        self._count = count
        self._ours: dict[Path, GrowingFile] = {}
        # A session stays in the folder of the worktree in which it began.
        self._resumed = matches(projects, f"*/{search.resume}.jsonl") if search.resume else []

    def why_not_resumable(self) -> str | None:
        return None if self._resumed else GONE

    def read(self) -> None:
        for session in self._resumed:
            self._follow(session)
        for session in self._paths():
            if session not in self._resumed and (session in self._ours or self._began_here(session)):
                if not (self._count.thread or self._resumed):  # It may be killed before it prints its id.
                    self._count.name_thread(session.stem)
                self._follow(session)

    def _follow(self, session: Path) -> None:
        for path in session, *matches(session.with_suffix(""), "**/*.jsonl"):
            for event in self._ours.setdefault(path, GrowingFile(path)).events(*_SESSION_MARKS):
                self._claude.count_usage(event, self._count)
                # A resumed session begins with the events of earlier runs.
                if text_of(event.get("timestamp")) >= _timestamp(self._search.began_at):
                    self._take_news(event)

    def _take_news(self, event: Json) -> None:
        if dig(event, "attachment", "type") == "budget_usd":
            # Given a budget, it notes before each request what this run has spent.
            self._count.report_step("budget", None, dig(event, "attachment", "used") or None)
        elif self._claude.steps(event):
            self._search.tell({key: event.get(key) for key in ("type", "message", "timestamp")})

    def _paths(self) -> list[Path]:
        # One dash for each UTF-16 unit.
        name = re.sub(
            r"[^A-Za-z0-9]", lambda char: "--" if char[0] > "\uffff" else "-", self._search.worktree
        )
        if len(name) > _LONGEST_PROJECT_NAME:
            return matches(self._projects, f"{name[:_LONGEST_PROJECT_NAME]}*/*.jsonl")
        return matches(self._projects / name, "*.jsonl")

    def _began_here(self, session: Path) -> bool:
        """Different paths can give one folder name, so the folder alone does not tell."""
        if not written_since(session, self._search.started_at):
            return False
        first = next((event for event in GrowingFile(session).events("cwd") if "cwd" in event), {})
        # An earlier run's session, which began at the same path, grows while it is continued elsewhere.
        began, since = text_of(first.get("timestamp")), self._search.started_at - MTIME_SLACK_S
        return first.get("cwd") == self._search.worktree and (not began or began >= _timestamp(since))


def _timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03}Z"


def _steps_of(block: object) -> list[Step]:
    kind, name, given, call = (dig(block, key) for key in ("type", "name", "input", "id"))
    if kind != "tool_use":
        return said("message", dig(block, "text")) or said("thought", dig(block, "thinking"))
    if name == "Bash":
        return [Step("command", text_of(dig(given, "command")), call=text_of(call))]
    if name in ("Edit", "Write", "NotebookEdit"):
        new = dig(given, "new_string") or dig(given, "content") or dig(given, "new_source")
        path = dig(given, "file_path") or dig(given, "notebook_path")
        return [edit(path, dig(given, "old_string"), new, call=call)]
    return [tool(name, given, call=call)]


def _tool_result(block: object) -> Step:
    content = dig(block, "content")
    output = text_of(content) or "\n".join(text_of(dig(part, "text")) for part in items_of(content))
    return result_of(dig(block, "tool_use_id"), output, failed=dig(block, "is_error") is True)


def _permissions(ask: bool) -> list[str]:
    return ["--permission-mode", "default"] if ask else ["--dangerously-skip-permissions"]


def _total_tokens(event: Json) -> int | None:
    # `usage` leaves out sub-agents and side requests.
    models = event.get("modelUsage")
    each = [sum_of(one, *_MODEL_TOKENS) or 0 for one in models.values()] if isinstance(models, dict) else []
    own = sum_of(event.get("usage"), *_TOKENS)
    return max(own or 0, sum(each)) or own
