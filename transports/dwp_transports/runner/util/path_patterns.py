"""Whether a path is covered by an entry such as `src` or `**/*.lock`."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

Segments = tuple[str, ...]

WILDCARD = re.compile(r"[*?\[\]]")


def covers(entries: Iterable[str], path: str) -> bool:
    """Whether any entry covers `path`, which is relative to the repository root."""
    names = segments_of(path)
    if names[:1] in [("",), ("..",)]:
        return False
    return any(_covers(segments_of(entry), names) for entry in entries)


@lru_cache(maxsize=65536)
def segments_of(path: str) -> Segments:
    # macOS may spell an accented name decomposed where a contract has it composed.
    clean = posixpath.normpath(unicodedata.normalize("NFC", path))
    return () if clean == "." else tuple(clean.split("/"))


def is_literal(segment: str) -> bool:
    return not WILDCARD.search(segment)


def matches(pattern: str, name: str) -> bool:
    return pattern == name or (not is_literal(pattern) and fnmatchcase(name, pattern))


def _covers(patterns: Segments, names: Segments) -> bool:
    # Every depth that the patterns so far can reach, so that repeated `**` never backtracks.
    depths = [0]
    for pattern in patterns:
        if pattern == "**":
            depths = list(range(depths[0], len(names) + 1))
        else:
            depths = [depth + 1 for depth in depths if depth < len(names) and matches(pattern, names[depth])]
        if not depths:
            return False
    return True
