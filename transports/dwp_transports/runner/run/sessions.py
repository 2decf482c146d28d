"""Following the files in which agents note usage that they print late, or never."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date
from pathlib import Path

from ..agents.launcher import AGENTS, profiles_of
from ..agents.usage import MAY_MATTER, Count
from ..util.json_lines import Json, Lines, dig, event_in
from .command_line import agent_env

_CHUNK = 1 << 16
_DAY_S = 24 * 3600
MTIME_SLACK_S = 2
_LONGEST_PROJECT_NAME = 200  # Claude cuts a longer one here, and adds a hash.
_THREAD_ID_SIZE = 36
_BUSY_S = 0.2
_FAMILY_TOTALS = """
    WITH RECURSIVE family(id) AS (
        SELECT ?
        UNION SELECT session.id FROM session JOIN family ON parent_id = family.id
    )
    SELECT id, cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write
    FROM session JOIN family USING (id)
"""
_HAS_CWD = re.compile(rb'"cwd"')
_IS_META = re.compile(rb'"session_meta"')


class Growing:
    """A file of JSON lines that is appended to. Each line is given once, when it is whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._lines = Lines()

    def events(self, wanted: re.Pattern[bytes]) -> Iterator[Json]:
        with suppress(OSError):
            if (size := self._path.stat().st_size) <= self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                while self._offset < size and (chunk := file.read(_CHUNK)):
                    self._offset += len(chunk)
                    yield from filter(None, (event_in(line, wanted) for line in self._lines.add(chunk)))


class CodexSessions:
    """The rollouts of the run's thread, and of the threads that descend from it."""

    def __init__(self, request: Json, count: Count) -> None:
        self._folder = _home(request, "codex", "CODEX_HOME", ".codex") / "sessions"
        self._started_at = request["started_at"]
        self._count = count
        self._ours: dict[str, Growing] = {}
        self._parents: dict[str, object] = {}
        self._pane_cwd = request["worktree"] if request.get("interactive") else None
        self._strangers: set[Path] = set()

    @property
    def expected(self) -> bool:
        return self._count.thread is not None or self._pane_cwd is not None

    def read(self) -> None:
        if self._count.thread is None and self._pane_cwd:
            self._count.thread = self._thread_in_pane()
        if self._count.thread is None:
            return
        for path in self._rollouts():
            self._consider(path, self._count.thread)
        for thread, rollout in self._ours.items():
            for event in rollout.events(MAY_MATTER):
                # The record is written with the response, and the count only after its tools have run.
                if event.get("type") == "token_usage_record":
                    record = event.get("payload")
                    self._count.hear_thread(dig(record, "thread_id"), dig(record, "thread_token_usage"))
                elif dig(event, "payload", "type") == "token_count":
                    self._count.hear_thread(thread, dig(event, "payload", "info", "total_token_usage"))

    def _thread_in_pane(self) -> str | None:
        """In a pane Codex prints no events, so its thread is the first that began in the worktree."""
        for path in self._rollouts():
            if path in self._strangers or not _written_since(path, self._started_at):
                continue
            if meta := next(Growing(path).events(_IS_META), None):
                if dig(meta, "payload", "cwd") == self._pane_cwd:
                    return path.stem[-_THREAD_ID_SIZE:]
                self._strangers.add(path)
        return None

    def _rollouts(self) -> Iterator[Path]:
        # A day more on each side, since the agent's time zone need not be ours.
        first, last = (date.fromtimestamp(at) for at in (self._started_at - _DAY_S, time.time() + _DAY_S))
        for day in map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1)):
            yield from _matches(self._folder / f"{day:%Y/%m/%d}", "rollout-*.jsonl")

    def _consider(self, path: Path, own: str) -> None:
        thread = own if path.stem.endswith(f"-{own}") else path.stem[-_THREAD_ID_SIZE:]
        if thread in self._ours:
            return
        if thread != own and thread not in self._parents:
            if not _written_since(path, self._started_at):
                self._parents[thread] = None
            elif meta := next(Growing(path).events(_IS_META), None):
                spawn = dig(meta, "payload", "source", "subagent", "thread_spawn")
                self._parents[thread] = dig(spawn, "parent_thread_id")
        if thread == own or self._parents.get(thread) in (own, *self._ours):
            self._ours[thread] = Growing(path)


class ClaudeSessions:
    """The sessions that began in the run's worktree, and those of their sub-agents."""

    expected = True

    def __init__(self, request: Json, count: Count) -> None:
        self._projects = _home(request, "claude", "CLAUDE_CONFIG_DIR", ".claude") / "projects"
        self._worktree = Path(request["worktree"])
        self._started_at = request["started_at"]
        self._count = count
        self._ours: dict[Path, Growing] = {}

    def read(self) -> None:
        for session in self._sessions():
            if session in self._ours or self._began_here(session):
                for path in session, *_matches(session.with_suffix(""), "**/*.jsonl"):
                    for event in self._ours.setdefault(path, Growing(path)).events(MAY_MATTER):
                        self._count.hear(event)

    def _sessions(self) -> list[Path]:
        # One dash for each UTF-16 unit.
        name = re.sub(r"[^A-Za-z0-9]", lambda char: "--" if char[0] > "\uffff" else "-", str(self._worktree))
        if len(name) > _LONGEST_PROJECT_NAME:
            return _matches(self._projects, f"{name[:_LONGEST_PROJECT_NAME]}*/*.jsonl")
        return _matches(self._projects / name, "*.jsonl")

    def _began_here(self, session: Path) -> bool:
        """Different paths can give one folder name, so the folder alone does not tell."""
        if not _written_since(session, self._started_at):
            return False
        first = next((event for event in Growing(session).events(_HAS_CWD) if "cwd" in event), {})
        return first.get("cwd") == str(self._worktree)


class OpenCodeSessions:
    """The run's session and those of its sub-agents, which OpenCode leaves out of its stream."""

    def __init__(self, request: Json, count: Count) -> None:
        self._database = _home(request, "opencode", "XDG_DATA_HOME", ".local/share") / "opencode/opencode.db"
        self._count = count

    @property
    def expected(self) -> bool:
        return self._count.thread is not None and _written_since(self._database, 0)

    def read(self) -> None:
        with suppress(ImportError):  # Python can be built without SQLite.
            if self.expected:
                self._query()

    def _query(self) -> None:
        import sqlite3

        address = f"{self._database.as_uri()}?mode=ro"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(address, uri=True, timeout=_BUSY_S)) as database,
        ):
            for name, cost, *counts in database.execute(_FAMILY_TOTALS, [self._count.thread]):
                tokens = dict(zip(("input", "output", "reasoning", "read", "write"), counts))
                if any(counts):  # A new session holds zeros, which are no report.
                    self._count.hear_session(name, {**tokens, "cache": tokens}, cost)


def _home(request: Json, cli: str, variable: str, usual: str) -> Path:
    env, profile = agent_env(request, os.environ), request["profile"].removeprefix("@").lower()
    if profile not in ("default", "1"):
        return Path(profiles_of(cli, env), profile, AGENTS[cli].homes[variable]).absolute()
    return Path(request["worktree"], env.get(variable) or Path(env.get("HOME") or Path.home(), usual))


def _matches(folder: Path, pattern: str) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.glob(pattern))
    return []


def _written_since(path: Path, moment: float) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime >= moment - MTIME_SLACK_S
    return False
