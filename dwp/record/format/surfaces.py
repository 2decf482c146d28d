"""Which files a surface covers, decided from names alone.

An entry is a path from the repository root, and covers what it names and everything below that. Within
one segment `*`, `?` and `[..]` are wildcards; a segment `**` stands for any number of folders. A segment
also always matches its own spelling, since frameworks name files like `app/[id].tsx`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile

from dwp_transports.runner.util.path_patterns import WILDCARD, Segments, is_literal, matches, segments_of
from dwp_transports.runner.util.path_patterns import covers as covers

ANYTHING = "."
# Entries that differ only beyond these are told apart by trying them.
_MAX_CLUE_DEPTH = 16
_MAX_CLUE_LENGTH = 60


def is_anything(entry: str) -> bool:
    """Whether the entry covers every file, and so says nothing of what a task will change."""
    return all(not segment.strip("*") for segment in segments_of(entry))


def overlap(entries_a: Iterable[str], entries_b: Sequence[str]) -> tuple[str, str] | None:
    """The first two entries that may cover a common path. None is certain; a pair may be a false alarm."""
    for a in entries_a:
        for b in entries_b:
            if _may_meet(segments_of(a), segments_of(b)):
                return a, b
    return None


def overlaps_all(entries: Iterable[str]) -> bool:
    """Whether these overlap every other entry, as `**/*.py` does, since any name may be a folder."""
    return any(segments_of(entry)[:1] in [(), ("**",)] for entry in entries)


class SurfaceIndex:
    """Finds the surfaces that may overlap a given one, without trying each. A set of them is a bit set."""

    def __init__(self, surfaces: Iterable[Sequence[str]] = ()) -> None:
        self._size = 0
        # Indexing waits for the first question, since most indexes are never asked one.
        self._unindexed = list(surfaces)
        # Entries are grouped by their number of clues, because a short one says nothing of deeper names.
        self._members: dict[int, int] = defaultdict(int)
        self._by_clue: dict[tuple[int, int], _PrefixIndex] = defaultdict(_PrefixIndex)

    def add(self, surface: Sequence[str]) -> None:
        self._unindexed.append(surface)

    def _index(self, surface: Sequence[str]) -> None:
        bit, self._size = 1 << self._size, self._size + 1
        for clues in map(_clues, surface):
            self._members[len(clues)] |= bit
            for place, clue in enumerate(clues):
                self._by_clue[len(clues), place].add(clue, bit)

    def near(self, surface: Sequence[str]) -> int:
        """Bit n is set if the nth surface that was added may overlap this one."""
        for each in self._unindexed:
            self._index(each)
        self._unindexed.clear()
        found = 0
        for clues in map(_clues, surface):
            for count, members in self._members.items():
                left = members & ~found
                for place, clue in enumerate(clues[:count]):
                    if not left:
                        break
                    left &= self._by_clue[count, place].agreeing_with(clue)
                found |= left
        return found


class _PrefixIndex:
    """Two texts agree if one begins the other."""

    def __init__(self) -> None:
        self._equal_to: dict[str, int] = defaultdict(int)
        self._beginning_with: dict[str, int] = defaultdict(int)

    def add(self, text: str, bit: int) -> None:
        self._equal_to[text] |= bit
        for length in range(len(text) + 1):
            self._beginning_with[text[:length]] |= bit

    def agreeing_with(self, text: str) -> int:
        found = self._beginning_with.get(text, 0)
        for length in range(len(text)):
            found |= self._equal_to.get(text[:length], 0)
        return found


def positions(bits: int) -> Iterator[int]:
    """The members of a bit set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


@lru_cache(maxsize=65536)
def _clues(entry: str) -> tuple[str, ...]:
    """For each segment before any `**`, its fixed beginning and its fixed ending, spelt backwards.

    Two entries can meet only if each clue agrees with the other's clue in the same place.
    """
    clues: list[str] = []
    for segment in takewhile("**".__ne__, segments_of(entry)[:_MAX_CLUE_DEPTH]):
        fixed = WILDCARD.split(f"/{segment}/")
        clues += fixed[0][1:][:_MAX_CLUE_LENGTH], fixed[-1][::-1][1:][:_MAX_CLUE_LENGTH]
    return tuple(clues)


def _may_meet(a: Segments, b: Segments) -> bool:
    # Any name may be a folder, so once either side ends or reaches `**`, it can hold the rest of the other.
    for one, other in zip(a, b, strict=False):
        if one == "**" or other == "**":
            return True
        if one != other and not _may_share_a_name(one, other):
            return False
    return True


@lru_cache(maxsize=65536)
def _may_share_a_name(one: str, other: str) -> bool:
    if is_literal(one) or is_literal(other):
        return matches(one, other) or matches(other, one)
    # Two wildcards: only their fixed beginnings and endings can rule a common name out.
    (start_a, *_, end_a), (start_b, *_, end_b) = WILDCARD.split(one), WILDCARD.split(other)
    starts_agree = start_a.startswith(start_b) or start_b.startswith(start_a)
    return starts_agree and (end_a.endswith(end_b) or end_b.endswith(end_a))
