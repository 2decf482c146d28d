"""`dwpd status --watch`: the status document on one screen, however much of it there is."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from math import ceil

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from dwp.cli.dwpd import display
from dwp.cli.dwpd.display import age, state, text
from dwp.cli.dwpd.following import on_change
from dwp.cli.terminal import interrupt_at_ending_signals
from dwp.control.wire import Json

REFRESH_S = 1
BAR = 12
NARROWEST_CELL = 25
WIDE = 110
_GAP = Text("  ")


def watch(gather: Callable[[], Json], *, as_json: bool) -> None:
    """Show the status until interrupted. Without a terminal, each refresh is printed below the last."""
    interrupt_at_ending_signals()  # Every signal must leave the terminal as it was.
    console = Console(highlight=False)
    is_live = console.is_terminal and not (console.is_dumb_terminal or as_json)
    with (
        suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) if is_live else nullcontext() as live,
    ):
        for status in _every_second(gather) if as_json else on_change(gather, pace_s=REFRESH_S):
            if as_json:
                print(json.dumps(status), flush=True)
            elif live:
                live.update(Group(*screen(status, console.width, console.height)), refresh=True)
            else:
                console.print(*screen(status, console.width, console.height), "", sep="\n")


def _every_second(gather: Callable[[], Json]) -> Iterator[Json]:
    while True:
        yield gather()
        time.sleep(REFRESH_S)


def screen(status: Json, width: int, height: int) -> list[Text]:
    """At most `height` lines of `width`. Delegates get the room that the rest leaves."""
    plans = sorted(status["plans"], key=lambda plan: plan["state"] == "completed")
    share = max(height // 6, 2)
    top = [
        _summary(status),
        *_first(share, [_plan(plan) for plan in plans]),
        *_first(share, list(_needs(plans))),
        *_first(share // 2, _hosts(status, width)),
    ]
    lines = [*top, *_delegates(status, width, height - len(top))][:height]
    for line in lines:
        line.plain = line.plain.replace("\n", " ").replace("\t", " ")
        line.truncate(width, overflow="ellipsis")
    return lines


def _first(most: int, lines: list[Text]) -> list[Text]:
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], text(f"… {len(lines) - most + 1} more lines in `dwpd status`", "dim")]


def _summary(status: Json) -> Text:
    running = sum(each["state"] == "launched" for each in status["delegations"])
    clock = time.strftime("%H:%M:%S", time.localtime(status["now"]))
    return _GAP.join([text(clock, "bold"), text(f"{running} at work"), text(display.source(status), "dim")])


def _plan(plan: Json) -> Text:
    counts, total = Counter(task["state"] for task in plan["tasks"]), len(plan["tasks"])
    done = BAR * counts["completed"] // max(total, 1)
    bar = text("█" * done, "green") + text("·" * (BAR - done), "dim")
    bar += text(f" {counts['completed']}/{total}")
    name = text(plan["plan"], "bold")
    name.truncate(28, overflow="ellipsis")
    facts = [f"{counts['landing']} landing"] if counts["landing"] else []
    facts += [f"{each['spent'] / each['limit']:.0%} of {each['unit']}" for each in _fullest_limit(plan)]
    return _GAP.join([name, bar, display.state(plan["state"]), text(", ".join(facts))])


def _fullest_limit(plan: Json) -> list[Json]:
    metered = (each for each in plan["limits"] if each["spent"] and each["limit"])
    return sorted(metered, key=lambda each: each["spent"] / each["limit"])[-1:]


def _needs(plans: list[Json]) -> Iterator[Text]:
    for plan in plans:
        for (reason, command), tasks in display.waits_of(plan).items():
            more = f" +{len(tasks) - 1}" if len(tasks) > 1 else ""
            yield text(f"! {tasks[0] if tasks else plan['plan']}{more}: ", "yellow") + text(reason)
            if command:
                yield text(f"    next: {command}", "bold")


def _hosts(status: Json, width: int) -> list[Text]:
    """Hosts in trouble come first, with as many to a line as fit. A pool's healthy workers are left out."""
    lines: list[Text] = []
    for host in sorted(status["hosts"], key=lambda host: host["state"] == "up"):
        if "/" in host["name"] and host["state"] == "up":
            continue
        workers = host["max_workers"] or 1
        use = f"{host['running'] or 0}/{host['slots'] * workers}" if host["slots"] else ""
        if gate_slots := host.get("gate_slots"):  # An older daemon does not send it.
            use = f"{use} checks {host['checking'] or 0}/{gate_slots * workers}".lstrip()
        entry = Text(" ").join([text(host["name"]), state(host["state"]), text(use)])
        if lines and lines[-1].cell_len + _GAP.cell_len + entry.cell_len <= width:
            lines[-1] += _GAP + entry
        else:
            lines.append(entry)
    return lines


def _delegates(status: Json, width: int, room: int) -> Iterator[Text]:
    """Each gets a line, or a cell of a grid if lines do not fit. Those that need a person come first."""
    flagged = {
        (plan["folder"], task["id"]) for plan in status["plans"] for task in plan["tasks"] if task["next"]
    }
    runs = [each for each in status["delegations"] if each["state"] == "launched"]
    runs.sort(key=lambda run: (run["folder"], run["task"]) not in flagged)
    if not runs or room < 2:
        return
    columns = min(ceil(len(runs) / (room - 1)), max(width // NARROWEST_CELL, 1))
    cell_width = min(width // columns, 80)
    # An action goes beside its run if the screen is wide, and else below it if there is room.
    is_beside = columns == 1 and width >= WIDE
    is_below = columns == 1 and not is_beside and 2 * len(runs) < room

    def cell(run: Json) -> Text:
        tokens = "-" if run["tokens"] is None else f"{run['tokens']:,}"
        lasted, quiet = age(status, run["launched_at"]), age(status, run["last_activity"])
        mark = "!" if (run["folder"], run["task"]) in flagged else " "
        name = run["id"] if columns == 1 else run["id"].rsplit("-", 2)[0]
        figures = _cell(cell_width, mark, name, run["host"] or "-", lasted, quiet, tokens)
        return figures + text(display.doing(run), "dim") if is_beside else figures

    cells = _first(columns * (room - 1), [cell(run) for run in runs])
    if len(cells) < len(runs):
        cells[-1] = text(f" … {len(runs) - len(cells) + 1} more", "dim")
    heading = _cell(cell_width, " ", "delegate", "host", "age", "quiet", "tokens")
    yield text(heading.plain * columns + ("doing" if is_beside else ""), "dim")
    if is_below:
        for run, figures in zip(runs, cells, strict=True):
            yield figures
            if action := display.doing(run):
                yield text(f"   {action}", "dim")
        return
    rows = ceil(len(cells) / columns)
    yield from (Text().join(cells[row::rows]) for row in range(rows))


def _cell(width: int, mark: str, name: str, host: str, lasted: str, quiet: str, tokens: str) -> Text:
    figures = f" {lasted:>4} {quiet:>5} {tokens:>11} " if width >= 60 else f" {lasted:>4} "
    host_width = (width - len(figures)) // 3
    names = f"{_fitted(name, width - len(figures) - host_width - 2)} {_fitted(host, host_width)}"
    return text(f"{mark}{names}{figures}", "yellow" if mark == "!" else "")


def _fitted(words: str, width: int) -> str:
    fitted = text(words)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted.plain
