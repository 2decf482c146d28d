"""Reading a patch that `git diff-tree` wrote, and dividing it into parts that a browser draws quickly."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

ROWS_IN_A_PART = 500
LONGEST_ROW = 2000
_CHARACTERS_IN_A_ROW = 200
_ROWS_IN_A_HEADING = 4
_HUNK = re.compile(r"@@ -(\d{1,18})(?:,\d+)? \+(\d{1,18})")
_ESCAPE = re.compile(rb'\\(?:[0-3][0-7]{2}|[abfnrtv"\\])')
_SPECIAL_MODES = {"100755": "executable", "120000": "symbolic link", "160000": "submodule"}


class Line(NamedTuple):
    kind: Literal["added", "removed", "same", "hunk", "note"]
    text: str
    old: int | None = None
    new: int | None = None
    is_continued: bool = False
    """It is a further piece of a very long line."""


@dataclass
class File:
    path: str
    notes: list[str] = field(default_factory=list)
    """What its lines do not show, such as that it is new, renamed or binary."""
    lines: list[Line] = field(default_factory=list)

    def count(self, kind: str) -> int:
        return sum(line.kind == kind and not line.is_continued for line in self.lines)


class Section(NamedTuple):
    """As much of a file as lies in one part."""

    number: int
    file: File
    lines: list[Line]
    is_continued: bool


def files_in(patch: str) -> list[File]:
    return [_file(each.removesuffix("\n")) for each in re.split(r"(?m)^diff --git ", patch)[1:]]


def parts_of(files: list[File]) -> list[list[Section]]:
    parts: list[list[Section]] = []
    room = 0
    for number, file in enumerate(files):
        if room <= _ROWS_IN_A_HEADING:
            parts.append([])
            room = ROWS_IN_A_PART
        parts[-1].append(Section(number, file, [], is_continued=False))
        room -= _ROWS_IN_A_HEADING
        for line in file.lines:
            if room <= 0:
                parts.append([Section(number, file, [], is_continued=True)])
                room = ROWS_IN_A_PART
            parts[-1][-1].lines.append(line)
            room -= 1 + len(line.text) // _CHARACTERS_IN_A_ROW
    return parts


def _file(text: str) -> File:
    head, hunk, body = text.partition("\n@@ ")
    names, *headers = head.partition("\nGIT binary patch")[0].split("\n")
    # Both names are equally long, unless a header gives the new one.
    file = File(_unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/"))
    for header in headers:
        match header.split(" ", 2):
            case ["rename", "from", name]:
                file.notes.append(f"renamed from {_unquoted(name)}")
            case ["rename", "to", name]:
                file.path = _unquoted(name)
            case ["new" | "deleted" as change, "file", mode]:
                file.notes.append(f"{change} {_SPECIAL_MODES.get(mode.removeprefix('mode '), 'file')}")
            case ["old", "mode", mode]:
                file.notes.append(f"mode {mode}")
            case ["new", "mode", mode] if file.notes:
                file.notes[-1] += f" → {mode}"
    if "\nGIT binary patch" in head or "\nBinary files " in head:
        file.notes.append("binary, not shown")
    if hunk:
        file.lines = [piece for line in _lines(f"@@ {body}") for piece in _pieces(line)]
    return file


def _unquoted(name: str) -> str:
    """Git quotes an odd name as C would."""
    if len(name) < 2 or not name[0] == name[-1] == '"':
        return name
    quoted = os.fsencode(name[1:-1])
    return os.fsdecode(_ESCAPE.sub(lambda found: found[0].decode("unicode_escape").encode("latin-1"), quoted))


def _lines(hunks: str) -> Iterator[Line]:
    old = new = 0
    for line in hunks.split("\n"):
        sign, text = line[:1], line[1:]
        if sign == "+":
            yield Line("added", text, None, new := new + 1)
        elif sign == "-":
            yield Line("removed", text, old := old + 1)
        elif sign in (" ", ""):
            yield Line("same", text, old := old + 1, new := new + 1)
        elif start := _HUNK.match(line):
            old, new = int(start[1]) - 1, int(start[2]) - 1
            yield Line("hunk", line)
        else:
            yield Line("note", line.removeprefix("\\ "))


def _pieces(line: Line) -> list[Line]:
    if len(line.text) <= LONGEST_ROW:
        return [line]
    return [
        line._replace(text=line.text[start : start + LONGEST_ROW], is_continued=start > 0)
        for start in range(0, len(line.text), LONGEST_ROW)
    ]
