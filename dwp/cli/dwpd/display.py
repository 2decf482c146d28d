"""Drawing the status document. Everything in it may come from an agent, so all of it passes `_text`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.cells import set_cell_size
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from dwp.cli.terminal import inert

Json = dict[str, Any]

_GAP = "  "
_NARROWEST = 10
_STYLES = {
    "green": ("completed", "landed", "up"),
    "cyan": ("running", "landing", "launched"),
    "yellow": ("needs_parent", "retrying", "blocked", "awaiting", "stopped", "cancelled", "paused"),
    "red": ("error", "failed", "rejected", "refused", "unreachable", "exhausted"),
}
STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}


def new_console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a pipe gets one fact a line
    return console


def _text(value: object, style: str = "") -> Text:
    return Text(inert("" if value is None else str(value)), style=style)


def _state(word: str) -> Text:
    return _text(word.replace("_", " "), STYLE_OF.get(word, ""))


def progress_line(clock: str, subject: str, verb: str, detail: str) -> Text:
    return Text("  ").join(
        [_text(clock, "dim"), _text(subject), _text(f"{verb:<9}", STYLE_OF.get(verb, "")), _text(detail)]
    )


class _Rows:
    """Indented columns, of which the last wraps. Rich's own table takes a millisecond a row."""

    def __init__(self, rows: Iterable[Sequence[Text]]) -> None:
        self._rows = list(rows)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        widths = [max(cell.cell_len for cell in column) for column in zip(*self._rows, strict=True)][:-1]
        margin = sum(widths) + len(_GAP) * (len(widths) + 1)
        room = max(options.max_width - margin, _NARROWEST)
        for *cells, last in self._rows:
            yield Segment(_GAP)
            for cell, width in zip(cells, widths, strict=True):
                yield Segment(set_cell_size(cell.plain, width) + _GAP, console.get_style(cell.style))
            fits = last.cell_len <= room and last.plain.isprintable()
            lines = [last] if fits else last.wrap(console, room, overflow="fold")
            for number, line in enumerate(lines):
                yield Segment(" " * (margin if number else 0) + line.plain, console.get_style(last.style))
                yield Segment.line()


def headline(plan: Json) -> Text:
    counts = Counter(task["state"] for task in plan["tasks"])
    done = f"{counts['completed']} of {len(plan['tasks'])} tasks on {plan['branch']}" if plan["tasks"] else ""
    return Text("  ").join([_text(plan["plan"], "bold"), _state(plan["state"]), _text(done)])


def tasks(plan: Json, states: Sequence[str] | None = None) -> RenderableType:
    shown = (task for task in plan["tasks"] if states is None or task["state"] in states)
    return _Rows([_text(task["id"]), _state(task["state"]), _text(task["reason"])] for task in shown)


def needs(plans: Sequence[Json]) -> list[Text]:
    """What waits for a person, each with its next command. Tasks that wait for one thing share an entry."""
    waiting: dict[tuple[str, str, str | None], list[str]] = {}
    for plan in plans:
        if plan["reason"]:
            waiting[plan["plan"], plan["reason"], plan["next"]] = []
        for task in plan["tasks"]:
            if task["state"] == "needs_parent" or task["next"]:
                waiting.setdefault((plan["plan"], task["reason"], task["next"]), []).append(task["id"])
    lines = [_text("Needs a person", "bold yellow")] if waiting else []
    for (name, reason, command), ids in waiting.items():
        lines.append(_text(f"  {' '.join([name, *ids])}: {reason}"))
        if command:
            lines.append(_text(f"    next: {command}", "bold"))
    return lines


def show(console: Console, parts: Iterable[RenderableType]) -> None:
    for part in parts:
        # A command must stay on one line to be copied.
        console.print(part, soft_wrap=True)


def _age(status: Json, moment: float | None) -> str:
    if moment is None:
        return "-"
    seconds = max(int(status["now"] - moment), 0)
    unit, size = next(
        (each for each in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * each[1]), ("s", 1)
    )
    return f"{seconds // size}{unit}"


def _limits(plan: Json) -> RenderableType:
    def use(limit: Json) -> str:
        spent = "unknown" if limit["spent"] is None else f"{limit['spent']:,.10g}"
        return f"{spent} of {limit['limit']:,.10g} {limit['unit']}"

    return _Rows(
        [
            _text(f"limit {each['limit_id']}"),
            _text(use(each)),
            _state("exhausted") if each["held"] else _text(each["effective_mode"]),
        ]
        for each in plan["limits"]
    )


def _section(title: str, rows: Iterable[Sequence[Text]]) -> list[RenderableType]:
    return [_text(title, "bold"), _Rows(rows), Text()]


def _delegates(status: Json) -> Iterator[RenderableType]:
    if running := [each for each in status["delegations"] if each["state"] == "launched"]:
        heading = [_text(word, "dim") for word in ("id", "host", "agent", "age", "quiet", "tokens", "heard")]
        rows = (
            [
                *map(_text, (each["id"], each["host"], each["agent"])),
                *(_text(_age(status, each[moment])) for moment in ("launched_at", "last_activity")),
                _text("-" if each["tokens"] is None else f"{each['tokens']:,}"),
                _text(_age(status, each["heard_at"]) + (", cancel pending" if each["fate"] else "")),
            ]
            for each in running
        )
        yield from _section("Delegates", [heading, *rows])
    # Only the latest attempt at a task, since it went on from those before it.
    latest = {(each["folder"], each["task"]): each for each in status["delegations"] if each["branch"]}
    if kept := [each for each in latest.values() if each["state"] != "launched" and each["fate"] != "landed"]:
        rows = ([_state(each["fate"] or each["state"]), _text(each["branch"])] for each in kept)
        yield from _section("Work that has not landed", rows)


def _host(status: Json, host: Json) -> list[Text]:
    use = (
        f"{host['slots']} slots" if host["running"] is None else f"{host['running']} of {host['slots']} slots"
    )
    if host["workers"] is not None:
        use = f"{host['workers']} of {host['max_workers']} workers"
    facts = [use, f"launcher {host['launcher']}"]
    if host["reason"]:
        facts.insert(0, f"for {_age(status, host['since'])}: {host['reason']}")
    elif host["abilities"] is not None:
        facts.append(
            f"{' '.join(host['abilities']) or 'no abilities'} ({_age(status, host['detected_at'])} ago)"
        )
    return [_text(host["name"]), _state(host["state"]), _text(", ".join(facts))]


def overview(status: Json) -> Iterator[RenderableType]:
    if lines := needs(status["plans"]):
        yield from [*lines, Text()]
    if not status["plans"]:
        yield Text("No plans. `dwpd demo` shows one at work.\n")
    for plan in status["plans"]:
        yield headline(plan) + _text(
            f", as of {_age(status, plan['as_of'])} ago" if status["daemon"] else "", "dim"
        )
        yield from [tasks(plan), _limits(plan), Text()]
    yield from _delegates(status)
    daemon = status["daemon"]
    source = (
        f"daemon {daemon['pid']}, up {_age(status, daemon['started_at'])}"
        if daemon
        else "no daemon is running"
    )
    yield _text("Hosts", "bold") + _text(f"  {source}", "dim")
    yield _Rows(_host(status, host) for host in status["hosts"])
