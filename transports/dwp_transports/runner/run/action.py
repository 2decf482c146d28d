"""What a run's agent is doing, kept in a small file so that nobody has to read its log to know."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..agents.registry import steps_in
from ..agents.sessions import any_string_of
from ..agents.steps import Step, said
from ..util.json_lines import Json, Lines, event_in
from .directory import RunDir

MAX_CHARACTERS = 200
_SEARCHED_FOR_SECRETS = 8000
_EVENT = any_string_of("type")


class Action:
    """The latest step that is not a result. Plain output counts only for an agent that prints no events."""

    def __init__(self, run: RunDir, redact: Callable[[str], str]) -> None:
        self.streams = False
        """Whether the agent prints events while it works."""
        self._file = run.path / "action.json"
        self._redact = redact
        self._lines = Lines()
        self._stored: Json = {}

    def add(self, chunk: bytes) -> None:
        """Take some of the agent's output."""
        lines = self._lines.add(chunk)
        for line in reversed(lines):
            if line.startswith(b"{") and (event := event_in(line, _EVENT)):
                self.streams = self.streams or event.get("type") != "result"
                if self.note(steps_in(event)):
                    return
        if not self.streams:
            printed = b"\n".join(lines)[-_SEARCHED_FOR_SECRETS:].decode(errors="replace")
            self.note(said("output", self._redact(printed).rstrip().rpartition("\n")[2]))

    def note(self, steps: Iterable[Step]) -> bool:
        """False if none of them is an action."""
        if not (actions := [step for step in steps if step.kind != "result"]):
            return False
        words = self._redact(actions[-1].text[:_SEARCHED_FOR_SECRETS]).split()
        action = {"kind": actions[-1].kind, "text": " ".join(words)[:MAX_CHARACTERS]}
        if action != self._stored:
            # It is not worth a sync, nor the run, if the disk is full.
            with suppress(OSError):
                (draft := self._file.with_suffix(".new")).write_text(json.dumps(action))
                draft.replace(self._file)
                self._stored = action
        return True


def action_of(run: RunDir) -> Json | None:
    with suppress(OSError, ValueError):
        return dict(json.loads((run.path / "action.json").read_bytes()))
    return None
