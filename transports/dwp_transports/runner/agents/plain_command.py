"""The adapter for a plain command, which is an entry of the setting `commands`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..util.json_lines import Json
from .adapter import AgentAdapter, Result, Turn
from .codex import Codex
from .sessions import SessionFiles, SessionSearch
from .steps import Step
from .usage import Count

_PLACEHOLDER = "{prompt}"
_PLACEHOLDERS = r"\{prompt\}|(?<!\$)\{(?:model|effort)\}"  # `${model}` is a shell's variable.


class PlainCommand(AgentAdapter):
    """Its exit status says how it ended, and all that it prints is its answer.

    A command that is named after a known CLI `replaces` only that CLI's command line.
    """

    pane_flags = ()

    def __init__(self, name: str, argv: Sequence[str], replaces: AgentAdapter | None = None) -> None:
        self.name = name
        self.program = argv[0]
        self.prompt_on_stdin = not any(_PLACEHOLDER in word for word in argv)
        self.login_variables = replaces.login_variables if replaces else ()
        self.hosts = replaces.hosts if replaces else ()
        self.profile_folders = replaces.profile_folders if replaces else {}
        self.meters = replaces.meters if replaces else frozenset()
        self.closing_types = replaces.closing_types if replaces else ()
        self.usage_marks = replaces.usage_marks if replaces else ()
        self._argv = argv
        self._cli = replaces

    def headless_argv(self, turn: Turn) -> list[str]:
        if turn.resume:
            raise ValueError(f"the command {self.name!r} cannot continue a conversation")
        return self._filled(prompt=turn.prompt, model=turn.model, effort=turn.effort)

    def interactive_argv(
        self, *, ask: bool, trust: Path | None, model: str = "", effort: str = ""
    ) -> list[str]:
        if not self.prompt_on_stdin:
            raise ValueError(
                f"the command {self.name!r} has a {_PLACEHOLDER} argument, but an interactive agent reads its"
                f" terminal; use an entry of `commands` without {_PLACEHOLDER}"
            )
        return self._filled(model=model, effort=effort)

    def _filled(self, **values: str) -> list[str]:
        named = {found[1:-1] for word in self._argv for found in re.findall(_PLACEHOLDERS, word)}
        for key in "model", "effort":
            if values[key] and key not in named:
                raise ValueError(f"the command {self.name!r} has no {{{key}}} argument to take {values[key]}")
            if key in named and not values[key]:
                raise ValueError(
                    f"the command {self.name!r} has a {{{key}}} argument, but no {key} is chosen"
                )
        # In one pass, so that a prompt may speak of placeholders.
        return [re.sub(_PLACEHOLDERS, lambda found: values[found[0][1:-1]], word) for word in self._argv]

    def answer(self, event: Json, so_far: str | None) -> str | None:
        return self._cli.answer(event, so_far) if self._cli else so_far

    def steps(self, event: Json) -> list[Step]:
        return self._cli.steps(event) if self._cli else []

    def result(self, event: Json) -> Result | None:
        return self._cli.result(event) if self._cli else None

    def reset_time(self, event: Json, *, after: float, utc_offset_s: float | None) -> float | None:
        return self._cli.reset_time(event, after=after, utc_offset_s=utc_offset_s) if self._cli else None

    def count_usage(self, event: Json, count: Count) -> None:
        if self._cli:
            self._cli.count_usage(event, count)

    def session_files(self, search: SessionSearch, count: Count) -> SessionFiles:
        # Any command may wrap Codex, whose files are looked for only once it names a thread.
        return (self._cli or Codex()).session_files(search, count)
