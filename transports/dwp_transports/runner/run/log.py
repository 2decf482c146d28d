"""An agent's output: a capped log on disk, and the events in it that tell how the run ended."""

from __future__ import annotations

import json
import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..agents.registry import FORMATS
from ..util.commands import cut_mark
from ..util.json_lines import Json, Lines, event_in
from ..util.redaction import url_login_mask

FINAL_TYPES = sorted({kind for cli in FORMATS for kind in cli.closing_types})
MAX_EVENTS = 8
_MAX_EVENT = 64 << 10
_MAX_TEXT = 4000
_MAX_DEPTH = 8
_MAY_BE_FINAL = re.compile(rb'"type"\s*:\s*"(%s)"' % "|".join(FINAL_TYPES).encode())


class Log:
    """Keeps the head of a stream in `log`, and its tail in two files, named by offset, that take turns.

    All of it is on disk, so a keeper stays small and its death loses nothing. `log` only ever grows.
    """

    def __init__(self, folder: Path, cap: int) -> None:
        self._folder = folder
        self._part_size = max(cap // 8, 1)
        self._head_size = max(cap - 2 * self._part_size, 0)
        self._size = 0
        self.path = folder / "log"
        self.mask = url_login_mask(os.environ)

    def add(self, chunk: bytes) -> None:
        chunk = self.mask(chunk)
        while chunk:
            if self._size < self._head_size:
                file, room = self.path, self._head_size - self._size
            else:
                used = (self._size - self._head_size) % self._part_size
                file, room = self._part(self._size - used), self._part_size - used
                if not used:
                    self._part(self._size - 2 * self._part_size).unlink(missing_ok=True)
            # A full disk costs the log, not the run.
            with suppress(OSError), file.open("ab") as stream:
                stream.write(chunk[:room])
            self._size += min(len(chunk), room)
            chunk = chunk[room:]

    def join_tail(self) -> None:
        """Append the tail to the head. Can be repeated until `drop_tail`."""
        if offsets := sorted(int(part.suffix[1:]) for part in self._parts()):
            with suppress(OSError), self.path.open("r+b") as log:
                log.seek(self._head_size)
                if cut := offsets[0] - self._head_size:
                    log.write(cut_mark(cut))
                log.writelines(self._part(offset).read_bytes() for offset in offsets)

    def drop_tail(self) -> None:
        for part in self._parts():
            part.unlink()

    def _part(self, offset: int) -> Path:
        return self._folder / f"tail.{offset}"

    def _parts(self) -> list[Path]:
        return [self._folder / name for name in _names_in(self._folder) if name.startswith("tail.")]


def last_written(folder: Path) -> float:
    """When the log in a folder last grew, or 0."""
    latest = 0.0
    for name in _names_in(folder):
        if name == "log" or name.startswith("tail."):
            with suppress(FileNotFoundError):
                latest = max(latest, (folder / name).stat().st_mtime)
    return latest


def _names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return os.listdir(folder)  # noqa: PTH208 - paths cost more than this
    return []


class FinalEvents:
    """Picks the closing events out of a stream of lines, as it passes."""

    def __init__(self) -> None:
        self._events: deque[Json] = deque(maxlen=MAX_EVENTS)
        self._lines = Lines()

    def add(self, chunk: bytes) -> None:
        for line in self._lines.add(chunk):
            self._events.extend(_final_events_in(line))

    def so_far(self) -> list[Json]:
        return [*self._events, *_final_events_in(self._lines.unfinished)][-MAX_EVENTS:]


def _final_events_in(line: bytes) -> list[Json]:
    event = event_in(line, _MAY_BE_FINAL)
    if event is None or event.get("type") not in FINAL_TYPES:
        return []
    for depth in _MAX_DEPTH, 2, 1:
        if len(json.dumps(clipped := _clip(event, depth))) <= _MAX_EVENT:
            return [clipped]
    return [{"type": event["type"]}]


def _clip(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value[:_MAX_TEXT].encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_clip(key, 0): _clip(item, depth - 1) for key, item in value.items()} if depth else {}
    if isinstance(value, list):
        return [_clip(item, depth - 1) for item in value] if depth else []
    return value
