"""Following the files in which agents note usage that they print late, or never."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from ..util.json_lines import Json, Lines, event_in

MTIME_SLACK_S = 2
GONE = "the files of its conversation were not found"
_CHUNK = 1 << 16


class SessionFiles(Protocol):
    @property
    def expected(self) -> bool:
        """Whether there may be anything to read yet."""

    def read(self) -> None:
        """Count what is new. A file that is missing or damaged is passed over."""

    def why_not_resumable(self) -> str | None:
        """Why the CLI could not continue, in this worktree, the conversation that the search names."""


class SessionSearch(NamedTuple):
    """What tells one run's sessions from all the others on its host."""

    worktree: str
    started_at: float
    in_pane: bool
    env: Mapping[str, str]
    """The environment that the launcher was given."""
    profile: str
    resume: str = ""
    """The conversation that the run continues. Its files are read from their start, wherever they are."""
    began_at: float = 0
    """When the run began. `started_at` may be later, to rule out the files of a worktree's last user."""
    tell: Callable[[Json], None] = lambda _: None
    """Takes each event of this run that is found on disk and has steps, for a CLI that may not print it."""

    def home(self, kind: str, folders: Mapping[str, str], variable: str, usual: str) -> Path:
        """The folder that `variable` names for the agent, or else `usual` in the user's home."""
        env, profile = self.env, self.profile.removeprefix("@").lower()
        if profile not in ("default", "1"):
            return Path(profiles_of(kind, env), profile, folders[variable]).absolute()
        return Path(self.worktree, env.get(variable) or Path(env.get("HOME") or Path.home(), usual))


class GrowingFile:
    """A file of JSON lines that is appended to. Each line is given once, when it is whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._lines = Lines()

    def events(self, *marks: str) -> Iterator[Json]:
        """The new events that hold one of these strings."""
        wanted = any_string_of(*marks)
        with suppress(OSError):
            if (size := self._path.stat().st_size) <= self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                while self._offset < size and (chunk := file.read(_CHUNK)):
                    self._offset += len(chunk)
                    yield from filter(None, (event_in(line, wanted) for line in self._lines.add(chunk)))


def any_string_of(*marks: str) -> re.Pattern[bytes]:
    return re.compile(f'"({"|".join(map(re.escape, marks))})"'.encode())


def profiles_of(kind: str, environ: Mapping[str, str]) -> Path:
    data = Path(environ.get("AGENTKIT_HOME") or Path.home() / ".local/share/agentkit")
    return Path(environ.get("AGENTKIT_PROFILES_DIR") or data / "profiles") / kind


def matches(folder: Path, pattern: str) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.glob(pattern))
    return []


def written_since(path: Path, moment: float) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime >= moment - MTIME_SLACK_S
    return False
