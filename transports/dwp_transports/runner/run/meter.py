"""A run's meter: what its agent has used so far, and in which conversation, kept on disk as it grows."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress

from ..agents.registry import FORMATS, adapter_of, reports_true_cost
from ..agents.sessions import SessionSearch, any_string_of
from ..agents.usage import Count, highest
from ..util.json_lines import Json, Lines, event_in
from .command_line import agent_env
from .directory import RunDir

LOOK_EVERY_S = 0.5
_MAY_MATTER = any_string_of(*(mark for cli in FORMATS for mark in cli.usage_marks))


class Meter:
    """Takes up from what is stored, so that a runner can finish the count for a keeper that died."""

    def __init__(self, run: RunDir, request: Json) -> None:
        self._run = run
        self._stored = run.read("usage") or {"usage": {}, "thread": None}
        self.on_session_event: Callable[[Json], None] = lambda _: None
        self._lines = Lines()
        self._adapter = adapter_of(request["kind"], request["launcher"]["commands"])
        self._search = SessionSearch(
            worktree=request["worktree"],
            started_at=request["started_at"],
            in_pane=bool(request.get("interactive")),
            env=agent_env(request, os.environ),
            profile=request["profile"],
            began_at=request.get("began_at") or request["started_at"],
            tell=lambda event: self.on_session_event(event),
        )
        self._follow(
            self._stored.get("resume", ""), Count(self._stored["thread"], self._stored.get("earlier"))
        )
        self._trusts_cost = reports_true_cost(request["kind"])
        self._looked_at = -math.inf
        self.usage: Json = self._stored["usage"]

    @property
    def conversation(self) -> str | None:
        """The conversation that has received the run's prompt, if one is known to have."""
        return self._count.thread or (self._search.resume if self.usage.get("tokens") else None) or None

    def take_up(self, conversation: str) -> str | None:
        """Before the agent starts, note what a conversation has used. Returns why it cannot go on, if so."""
        self._follow(conversation, Count())
        if obstacle := self._sessions.why_not_resumable():
            return obstacle
        self._sessions.read()
        self._count.begin_here()
        self._store()
        return None

    def start_afresh(self) -> None:
        self._follow("", Count())
        self._store()

    def add(self, chunk: bytes) -> None:
        """Take some of the agent's output."""
        for line in self._lines.add(chunk):
            self._count_line(line)
        self._store()

    def look(self) -> float:
        """Read the session files if it is time to. Returns the seconds until it is time again."""
        if not self._sessions.expected:
            return math.inf
        if time.monotonic() >= self._looked_at + LOOK_EVERY_S:
            self._sessions.read()
            self._store()
            self._looked_at = time.monotonic()
        return max(self._looked_at + LOOK_EVERY_S - time.monotonic(), 0)

    def look_now(self) -> None:
        self._looked_at = -math.inf
        self.look()

    def close(self) -> Json:
        """The final usage. Call it once the agent's processes are gone."""
        self._count_line(self._lines.unfinished)
        self._sessions.read()
        self._store()
        return self.usage

    def _follow(self, resume: str, count: Count) -> None:
        self._count, self._search = count, self._search._replace(resume=resume)
        self._sessions = self._adapter.session_files(self._search, count)

    def _count_line(self, line: bytes) -> None:
        if event := event_in(line, _MAY_MATTER):
            for cli in FORMATS:  # A command of any name may wrap any of them.
                cli.count_usage(event, self._count)

    def _store(self) -> None:
        self.usage = highest(self.usage, self._count.usage)
        if not self._trusts_cost:
            self.usage.pop("cost_usd", None)
        document = {"usage": self.usage, "thread": self._count.thread}
        if self._search.resume:
            document.update(resume=self._search.resume, earlier=self._count.earlier)
        if document != self._stored:
            with suppress(OSError):  # On a full disk the allowance still holds.
                self._run.write("usage", document)
                self._stored = document
