"""Where the bars of a timeline go."""

from collections import defaultdict
from dataclasses import dataclass

from dwp.record.format.encoding import JsonObject
from dwp_transports.hosts import entry_of

FEWEST_TICKS = 4
PIXELS_PER_BAR, PIXELS_PER_TICK = 100, 250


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
    least_width: int  # in pixels, which leaves the bars of the fullest row room for their names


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
    width = PIXELS_PER_BAR * max(len(row) for rows in hosts.values() for row in rows)
    ticks = max(FEWEST_TICKS, width // PIXELS_PER_TICK)
    return Timeline(dict(hosts), [first + length * tick / ticks for tick in range(ticks + 1)], width)
