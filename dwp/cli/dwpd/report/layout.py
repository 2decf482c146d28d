"""Where things go in the report's two pictures."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from dwp.record.format.encoding import JsonObject
from dwp_transports.hosts import entry_of

TICKS = 4
NODE_WIDTH, NODE_HEIGHT, COLUMN, ROW, MARGIN = 156, 44, 196, 58, 4


@dataclass(frozen=True)
class Bar:
    """In percent of the timeline, but `working` of the bar: the rest of it is the wait for a verdict."""

    run: JsonObject
    left: float
    width: float
    working: float


@dataclass(frozen=True)
class Timeline:
    hosts: dict[str, list[list[Bar]]]  # rows of bars that do not overlap
    ticks: list[float]


@dataclass(frozen=True)
class Graph:
    nodes: list[tuple[JsonObject, int, int]]
    edges: list[tuple[str, bool]]  # an SVG path, and whether it is critical
    width: int
    height: int
    node_size: tuple[int, int] = NODE_WIDTH, NODE_HEIGHT


def timeline(plan: JsonObject) -> Timeline | None:
    def moments(run: JsonObject) -> tuple[float, float, float]:
        # The journal's times are whole seconds, so a quick run may seem to take none.
        ended = max(run["ended_at"] or plan["as_of"], run["launched_at"] + 1)
        return run["launched_at"], ended, max(run["judged_at"] or 0, ended)

    runs = sorted((run for run in plan["runs"] if run["launched_at"]), key=moments)
    if not runs:
        return None
    first = runs[0]["launched_at"]
    length = max(moments(run)[2] for run in runs) - first
    hosts: dict[str, list[list[Bar]]] = defaultdict(list)
    for run in runs:
        launched, ended, judged = moments(run)
        rows = hosts[entry_of(run["host"]) if run["host"] else "launched by others"]
        row = next((row for row in rows if moments(row[-1].run)[2] <= launched), None)
        if row is None:
            rows.append(row := [])
        shares = (
            (launched - first) / length,
            (judged - launched) / length,
            (ended - launched) / (judged - launched),
        )
        row.append(Bar(run, *(round(100 * share, 3) for share in shares)))
    return Timeline(dict(hosts), [first + length * tick / TICKS for tick in range(TICKS + 1)])


def graph(plan: JsonObject) -> Graph:
    """A column for each depth, in which a task sits near those that it comes after."""
    after = {task["id"]: task["after"] for task in plan["tasks"]}
    depth: dict[str, int] = {}
    for name in TopologicalSorter(after).static_order():
        depth[name] = max((depth[other] + 1 for other in after[name]), default=0)
    columns = defaultdict(list)
    for name in after:
        columns[depth[name]].append(name)
    place: dict[str, tuple[int, int]] = {}
    for column, names in sorted(columns.items()):
        names.sort(key=lambda name: fmean([place[other][1] for other in after[name]] or [0]))
        place |= {name: (MARGIN + column * COLUMN, MARGIN + row * ROW) for row, name in enumerate(names)}

    critical = set(pairwise(plan["critical_path"]))
    return Graph(
        nodes=[(task, *place[task["id"]]) for task in plan["tasks"]],
        edges=[
            (_curve(place[one], place[name]), (one, name) in critical)
            for name in after
            for one in after[name]
        ],
        width=max(x for x, _ in place.values()) + NODE_WIDTH + MARGIN,
        height=max(y for _, y in place.values()) + ROW,
    )


def _curve(source: tuple[int, int], target: tuple[int, int]) -> str:
    """One that passes over a column runs between its rows."""
    x1, y1, x2, y2 = (
        source[0] + NODE_WIDTH,
        source[1] + NODE_HEIGHT // 2,
        target[0],
        target[1] + NODE_HEIGHT // 2,
    )
    gap = COLUMN - NODE_WIDTH

    def bend(x: int, y_from: int, y_to: int) -> str:
        return f"C{x + gap // 2},{y_from} {x + gap // 2},{y_to} {x + gap},{y_to}"

    if x2 - x1 == gap:
        return f"M{x1},{y1} {bend(x1, y1, y2)}"
    lane = y1 + ROW // 2
    return f"M{x1},{y1} {bend(x1, y1, lane)} H{x2 - gap} {bend(x2 - gap, lane, y2)}"
