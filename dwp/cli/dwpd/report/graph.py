"""Where the tasks of a graph go: on a grid of fixed width, so that a large plan only grows downwards.

Tasks of one depth share a row, or several if they are many. A chain of single tasks winds to and fro.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from dwp.record.format.encoding import JsonObject

WIDE, NARROW = 6, 2  # columns
WIDTH, HEIGHT, GAP, DEPTH_GAP = 150, 44, 18, 40
COLUMN = WIDTH + GAP

After = Mapping[str, Sequence[str]]


class Place(NamedTuple):
    column: int
    y: int

    @property
    def x(self) -> int:
        return GAP // 2 + 1 + self.column * COLUMN


class Edge(NamedTuple):
    source: str
    target: str
    path: str
    is_critical: bool


@dataclass(frozen=True)
class Graph:
    nodes: list[tuple[JsonObject, Place]]
    edges: list[Edge]
    width: int
    height: int
    node_size: tuple[int, int] = WIDTH, HEIGHT


def graph(plan: JsonObject, columns: int = WIDE) -> Graph:
    after = _direct({task["id"]: task["after"] for task in plan["tasks"]})
    places = _places(after, columns)
    critical = set(pairwise(plan["critical_path"]))
    edges = (
        Edge(one, name, _arrow(places[one], places[name]), (one, name) in critical)
        for name in after
        for one in after[name]
    )
    return Graph(
        nodes=[(task, places[task["id"]]) for task in plan["tasks"]],
        edges=sorted(edges, key=lambda edge: edge.is_critical),
        width=max(each.x for each in places.values()) + WIDTH + GAP // 2 + 1,
        height=max(each.y for each in places.values()) + HEIGHT + 2,
    )


def _direct(after: After) -> After:
    """Without the prerequisites that others imply, and with each task after those that it needs."""
    ancestors: dict[str, set[str]] = {}
    direct = {}
    for name in TopologicalSorter(after).static_order():
        implied = set[str]().union(*(ancestors[each] for each in after[name]))
        direct[name] = [each for each in after[name] if each not in implied]
        ancestors[name] = implied.union(after[name])
    return direct


def _by_depth(after: After) -> Iterator[list[str]]:
    depth: dict[str, int] = {}
    layers = defaultdict(list)
    for name, earlier in after.items():
        depth[name] = max((depth[each] + 1 for each in earlier), default=0)
        layers[depth[name]].append(name)
    yield from layers.values()


def _places(after: After, columns: int) -> dict[str, Place]:
    places: dict[str, Place] = {}

    def beneath_its_prerequisites(name: str) -> float:
        return fmean([places[each].column for each in after[name]] or [0])

    def in_reading_order(name: str) -> tuple[float, float]:
        return max((places[each].y for each in after[name]), default=0), beneath_its_prerequisites(name)

    y, step, alone = 2, 1, None
    for names in _by_depth(after):
        if alone and len(names) == 1:
            if 0 <= alone.column + step < columns:
                alone = places[names[0]] = Place(alone.column + step, alone.y)
                continue
            step = -step
        names.sort(key=in_reading_order)
        for first in range(0, len(names), columns):
            column, in_row = -1, names[first : first + columns]
            for index, name in enumerate(in_row):
                wanted = round(beneath_its_prerequisites(name))
                column = min(max(wanted, column + 1), columns - len(in_row) + index)
                places[name] = Place(column, y)
            y += HEIGHT + GAP
        y += DEPTH_GAP - GAP
        alone = places[names[0]] if len(names) == 1 else None
    return places


def _arrow(source: Place, target: Place) -> str:
    """An SVG path. One that passes a row runs between its columns, so that it crosses no task."""
    if source.y == target.y:
        way = 1 if target.x > source.x else -1
        start = source.x + (WIDTH if way > 0 else 0)
        return f"M{start},{source.y + HEIGHT // 2} h{way * GAP} m{-5 * way},-3 l{5 * way},3 l{-5 * way},3"
    x1, y1, x2, y2 = source.x + WIDTH // 2, source.y + HEIGHT, target.x + WIDTH // 2, target.y
    head = "m-3,-5 l3,5 l3,-5"
    if y2 - y1 == DEPTH_GAP:
        return f"M{x1},{y1} C{x1},{y2 - 10} {x2},{y1 + 4} {x2},{y2 - 5} V{y2} {head}"
    # It leaves by the side, or it would seem to lead to the task just below.
    way = -1 if x2 < x1 else 1
    side = f"{x1 + way * WIDTH // 2},{y1 - HEIGHT // 2}"
    return f"M{side} h{way * GAP // 2} V{y2 - GAP // 2} H{x2} V{y2} {head}"
