"""Drawing the status document. Everything in it may come from an agent, so all of it passes `_text`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from dwp.cli.terminal import inert

Json = dict[str, Any]

_STYLES = {
    "green": ("completed", "landed", "up"),
    "cyan": ("running", "landing", "launched"),
    "yellow": ("needs_parent", "retrying", "blocked", "awaiting", "stopped", "cancelled"),
    "red": ("error", "failed", "rejected", "refused", "unreachable"),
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


def _rows(rows: Iterable[Sequence[Text]]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(Text("  ") + row[0], *row[1:])
    for column in table.columns:
        column.overflow, column.no_wrap = "fold", column is not table.columns[-1]
    return table


def headline(plan: Json) -> Text:
    counts = Counter(task["state"] for task in plan["tasks"])
    done = f"{counts['completed']} of {len(plan['tasks'])} tasks on {plan['branch']}" if plan["tasks"] else ""
    return Text("  ").join([_text(plan["plan"], "bold"), _state(plan["state"]), _text(done)])


def tasks(plan: Json, states: Sequence[str] | None = None) -> RenderableType:
    shown = (task for task in plan["tasks"] if states is None or task["state"] in states)
    return _rows([_text(task["id"]), _state(task["state"]), _text(task["reason"])] for task in shown)


def needs(plans: Sequence[Json]) -> list[Text]:
    """What waits for a person, each with its next command. Tasks that wait for one thing share an entry."""
    waiting: dict[tuple[str, str, str | None], list[str]] = {}
    for plan in plans:
        if plan["reason"]:
            waiting[plan["plan"], plan["reason"], plan["next"]] = []
        for task in plan["tasks"]:
            if task["state"] == "needs_parent":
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
        console.print(part, soft_wrap=isinstance(part, Text))


def overview(status: Json) -> Iterator[RenderableType]:
    if lines := needs(status["plans"]):
        yield from [*lines, Text()]
    if not status["plans"]:
        yield Text("No plans here. `dwpd demo` shows one at work.\n")
    for plan in status["plans"]:
        yield from [headline(plan), tasks(plan), Text()]
    if unlanded := [each for each in status["delegations"] if each["fate"] != "landed"]:
        yield _text("Delegates whose work has not landed", "bold")
        yield _rows(
            [_text(each["id"]), _state(each["fate"] or each["state"]), _text(each["branch"])]
            for each in unlanded
        )
        yield Text()
    yield _text("Hosts", "bold")
    yield _rows(
        [
            _text(host["name"]),
            _state(host["state"]),
            _text(f"{host['slots']} slots, launcher {host['launcher']}"),
        ]
        for host in status["hosts"]
    )
