"""A run's meter: what its agent has used so far, kept on disk as it grows."""

from __future__ import annotations

import math
import time
from contextlib import suppress

from ..agents.usage import MAY_MATTER, Count, highest
from ..util.json_lines import Json, Lines, event_in
from .directory import RunDir
from .sessions import ClaudeSessions, CodexSessions, OpenCodeSessions

LOOK_EVERY_S = 0.5
PRICED_KINDS = ("claude", "opencode")
_SESSIONS: dict[str, type[ClaudeSessions | CodexSessions | OpenCodeSessions]] = {
    "claude": ClaudeSessions,
    "codex": CodexSessions,
    "opencode": OpenCodeSessions,
}
_PROVIDERS = ("azure", "glm", "xai")


def cli_of(kind: str) -> str | None:
    """The metered CLI behind a kind, such as `codex` for `codex-azure`."""
    cli, dash, provider = kind.partition("-")
    return cli if cli in _SESSIONS and (not dash or provider in _PROVIDERS) else None


class Meter:
    """Takes up from what is stored, so that a runner can finish the count for a keeper that died."""

    def __init__(self, run: RunDir, request: Json) -> None:
        self._run = run
        self._stored = run.read("usage") or {"usage": {}, "thread": None}
        self._lines = Lines()
        self._count = Count()
        self._count.thread = self._stored["thread"]
        cli = cli_of(request["kind"])
        # A command of the user's may wrap Codex, whose files are looked for only once it names a thread.
        self._sessions = _SESSIONS[cli or "codex"](request, self._count)
        # Behind another provider, a CLI still works out cost from its own maker's prices.
        self._trusts_cost = cli in (None, request["kind"])
        self._looked_at = -math.inf
        self.usage: Json = self._stored["usage"]

    def add(self, chunk: bytes) -> None:
        """Take some of the agent's output."""
        for line in self._lines.add(chunk):
            self._hear(line)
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

    def close(self) -> Json:
        """The final usage. Call it once the agent's processes are gone."""
        self._hear(self._lines.unfinished)
        self._sessions.read()
        self._store()
        return self.usage

    def _hear(self, line: bytes) -> None:
        if event := event_in(line, MAY_MATTER):
            self._count.hear(event)

    def _store(self) -> None:
        self.usage = highest(self.usage, self._count.usage)
        if not self._trusts_cost:
            self.usage.pop("cost_usd", None)
        document = {"usage": self.usage, "thread": self._count.thread}
        if document != self._stored:
            with suppress(OSError):  # On a full disk the allowance still holds.
                self._run.write("usage", document)
                self._stored = document
