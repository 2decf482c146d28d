"""Reading JSON objects, one to a line, from a stream that may hold anything."""

from __future__ import annotations

import json
import re
from typing import Any

Json = dict[str, Any]
MAX_LINE = 4 << 20


class Lines:
    """Cuts a stream into lines. One over `MAX_LINE` is cut short, though never to within the limit."""

    def __init__(self) -> None:
        self._line = bytearray()

    def add(self, chunk: bytes) -> list[bytes]:
        *lines, start = chunk.split(b"\n")
        if lines:
            lines[0] = self.unfinished + lines[0]
            self._line.clear()
        if len(self._line) <= MAX_LINE:
            self._line += start
        return lines

    @property
    def unfinished(self) -> bytes:
        return bytes(self._line)


def event_in(line: bytes, wanted: re.Pattern[bytes]) -> Json | None:
    """The JSON object that a line is. `wanted` spares the parsing of most lines."""
    if len(line) > MAX_LINE or not wanted.search(line):
        return None
    try:
        event = json.loads(line.decode(errors="replace"), parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def nests_within(value: object, depth: int) -> bool:
    """Just under Python's limit on recursion, a value can be parsed and yet not be written out again."""
    if not isinstance(value, (dict, list)):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(nests_within(each, depth - 1) for each in inner)


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_of(value: object) -> str:
    """A string, or else nothing. JSON can spell a lone surrogate, which no file or terminal could take."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
