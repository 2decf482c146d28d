"""The `tasks.md` of spec-kit: a checklist whose items have ids, and are in the order to do them in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dwp.plan.create.sources.task_list import ListItem

_ID = r"T\d{3,6}[a-z]?\b"
_START = re.compile(
    rf"[*\\\[]*+(?:(?P<id>{_ID})|TXXX)[*\\\]:.]*+"  # It may be bold, or in brackets.
    r"(?P<tags>(?: ?\\?\[(?:P|US\d+)\\?\])*+)"
    r" *(?:[-\u2013\u2014:] )?(?=\S)"
)
_DEPENDS_ON = re.compile(rf"\b[Dd]epends on:?((?:[ ,&\u2013-]|and|to|through|{_ID})++)")
_ID_OR_RANGE = re.compile(rf"({_ID})(?: ?(?:[-\u2013]|to|through) ?({_ID}))?")


class Step(NamedTuple):
    item: ListItem  # without its id and tags
    name: str | None = None
    stage: int | None = None
    depends_on: Sequence[str] = ()


def is_spec_kit(items: Sequence[ListItem]) -> bool:
    return 2 * sum(bool(_START.match(item.text)) for item in items) > len(items)


def steps_of(items: Sequence[ListItem]) -> list[Step]:
    """Neighbours under one heading that are marked [P] share a stage. Any other item has its own."""
    starts = [_START.match(item.text) for item in items]
    names = [start["id"].lower() if start and start["id"] else None for start in starts]
    steps, stage, shared_under = [], 0, None
    for item, start, name in zip(items, starts, names, strict=True):
        is_parallel = start and "[P" in start["tags"]
        stage += not (is_parallel and item.under == shared_under)
        shared_under = item.under if is_parallel else None
        needed = [each for each in _dependencies(f"{item.text}\n{item.body}", names) if each != name]
        steps.append(Step(replace(item, text=item.text[start.end() if start else 0 :]), name, stage, needed))
    return steps


def _dependencies(text: str, names: Sequence[str | None]) -> Iterator[str]:
    for clause in _DEPENDS_ON.findall(text):
        for first, last in _ID_OR_RANGE.findall(clause):
            yield first.lower()
            if last:
                yield from (name for name in names if name and first.lower() < name <= last.lower())
