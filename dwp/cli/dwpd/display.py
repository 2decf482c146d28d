"""Drawing the status document. Everything in it may come from an agent, so all of it passes `text`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import set_cell_size
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from dwp.cli.terminal import inert
from dwp.control.wire import Json
from dwp.wording import duration

_GAP = "  "
_NARROWEST = 10
_MOST_IDS = 8
_LONGEST_ACTION = 80
OPENINGS = {"command": "$ ", "edit": "edit ", "tool": "tool ", "error": "error: ", "thought": "thinking: "}
_STYLES = {
    "green": ("completed", "landed", "up", "ok"),
    "cyan": ("running", "landing", "launched"),
    "yellow": (
        "needs_parent",
        "retrying",
        "conflict",
        "blocked",
        "awaiting",
        "unchanged",
        "stopped",
        "cancelled",
        "paused",
        "warning",
    ),
    "red": ("error", "failed", "rejected", "refused", "unreachable", "exhausted"),
}
STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}


def new_console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # Lines that go to a pipe are never wrapped.
    return console


def text(value: object, style: str = "") -> Text:
    return Text(inert("" if value is None else str(value)), style=style)


def state_in_words(word: str) -> str:
    """A parent agent takes what it can by itself, so whatever is left as `needs_parent` is a person's."""
    return "needs you" if word == "needs_parent" else word.replace("_", " ")


def state(word: str) -> Text:
    return text(state_in_words(word), STYLE_OF.get(word, ""))


def progress_line(clock: str, subject: str, verb: str, detail: str) -> Text:
    return Text("  ").join(
        [text(clock, "dim"), text(subject), text(f"{verb:<9}", STYLE_OF.get(verb, "")), text(detail)]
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


def progress_of(plan: Json) -> str:
    counts = Counter(task["state"] for task in plan["tasks"])
    # Until a plan's one pull request is merged, its tasks are only on dwpd's own branch.
    is_on_base = plan["state"] == "completed" or any(
        task.get("pull_request") != plan.get("pull_request") for task in plan["tasks"]
    )
    branch = ((is_on_base or not counts["completed"]) and plan.get("base")) or plan["branch"]
    done = f"{counts['completed']} of {len(plan['tasks'])} tasks on {branch}" if plan["tasks"] else ""
    if idle := sum(bool(task.get("changed_nothing")) for task in plan["tasks"]):
        done = f"{counts['completed']} of {len(plan['tasks'])} tasks done: "
        done += f"{counts['completed'] - idle} on {branch}, and {idle} changed nothing"
    return done


def headline(plan: Json) -> Text:
    return Text("  ").join([text(plan["plan"], "bold"), state(plan["state"]), text(progress_of(plan))])


def doing(entry: Json) -> str:
    """The action of a run or a task, in one line. An older daemon reports none."""
    action = entry.get("action")
    return f"{OPENINGS.get(action['kind'], '')}{action['text']}" if action else ""


def at_work(plan: Json, width: int) -> RenderableType:
    """One line for each task that is running or landing."""
    active = [task for task in plan["tasks"] if task["state"] in ("running", "landing")]
    room = width - max((len(task["id"]) for task in active), default=0) - len("landing") - 3 * len(_GAP)

    def row(task: Json) -> list[Text]:
        news = text(_GAP.join(filter(None, [task["title" if _waits(task) else "reason"], doing(task)])))
        if doing(task):
            news.truncate(max(room, _NARROWEST), overflow="ellipsis")
        return [text(task["id"]), state(task["state"]), news]

    return _Rows(map(row, active))


def tasks(plan: Json) -> RenderableType:
    """The headline counts completed tasks, and `needs` has the reasons of those that wait for a person."""
    shown = (task for task in plan["tasks"] if task["state"] != "completed")
    return _Rows(
        [text(task["id"]), state(task["state"]), text(task["title" if _waits(task) else "reason"])]
        for task in shown
    )


def _children(plan: Json) -> RenderableType:
    """An older daemon reports none."""

    def row(child: Json) -> list[Text]:
        facts = [f"{child['done']} of {child['tasks']} tasks"] if child["tasks"] else []
        facts += (f"after {each}" for each in child["after"])
        return [*map(text, (f"child {child['plan']}", child["repository"], child["stage"], ", ".join(facts)))]

    return _Rows(map(row, plan.get("children", ())))


def _waits(task: Json) -> bool:
    return bool(task["state"] == "needs_parent" or task["next"])


def totals(plan: Json, seconds: float) -> Text:
    return text(f"Plan total: {usage(plan.get('used', {}))}. This run took {duration(seconds)}.")


def usage(used: Json) -> str:
    tokens, cost = used.get("tokens"), used.get("cost_usd")
    figures = (
        "tokens not reported" if tokens is None else f"{tokens:,} tokens",
        "cost not reported" if cost is None else f"${cost:,.2f}",
    )
    return ", ".join(figures)


def waits_of(plan: Json) -> dict[tuple[str, str | None], list[str]]:
    """The tasks that wait for a person, by reason and next command. Many may wait for one reason."""
    waiting: dict[tuple[str, str | None], list[str]] = {}
    if plan["reason"]:
        waiting[plan["reason"], plan["next"]] = []
    for task in plan["tasks"]:
        if _waits(task):
            waiting.setdefault((task["reason"], task["next"]), []).append(task["id"])
    return waiting


def needs_of(plan: Json) -> Iterator[tuple[str, str | None, list[str]]]:
    """Tasks with choices have output and commands of their own, even if their reasons read the same."""
    alone = {task["id"] for task in plan["tasks"] if task.get("choices")}
    for (reason, command), ids in waits_of(plan).items():
        for group in [[each] for each in ids] if alone.intersection(ids) else [ids]:
            yield reason, command, group


def needs(plans: Sequence[Json]) -> list[Text]:
    lines = []
    for plan in plans:
        by_id = {task["id"]: task for task in plan["tasks"]}
        for reason, command, ids in needs_of(plan):
            more = [f"and {len(ids) - _MOST_IDS} more"] if len(ids) > _MOST_IDS else []
            lines.append(text(f"  {' '.join([plan['plan'], *ids[:_MOST_IDS], *more])}: {reason}"))
            lines += _advice(by_id[ids[0]] if ids else {}, command)
    return [text("Needs a person", "bold yellow"), *lines] if lines else []


def _advice(task: Json, command: str | None) -> Iterator[Text]:
    for line in (task.get("detail") or "").splitlines():
        yield text(f"    | {line}")
    choices = task.get("choices") or [{"command": command, "effect": ""}] * bool(command)
    for number, choice in enumerate(choices):
        yield text(f"    {'  or' if number else 'next'}: {choice['command']}", "bold")
        if choice["effect"]:
            yield text(f"          {choice['effect']}", "dim")


def show(console: Console, parts: Iterable[RenderableType]) -> None:
    for part in parts:
        # A command must stay on one line to be copied.
        console.print(part, soft_wrap=True)


def age(status: Json, moment: float | None) -> str:
    if moment is None:
        return "-"
    seconds = max(int(status["now"] - moment), 0)
    unit, size = next(
        (each for each in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * each[1]), ("s", 1)
    )
    return f"{seconds // size}{unit}"


def use_of(limit: Json) -> str:
    spent = "unknown" if limit["spent"] is None else f"{limit['spent']:,.10g}"
    return f"{spent} of {limit['limit']:,.10g} {limit['unit']}"


def _limits(plan: Json) -> RenderableType:
    return _Rows(
        [
            text(f"limit {each['limit_id']}"),
            text(use_of(each)),
            state("exhausted") if each["held"] else text(each["effective_mode"]),
        ]
        for each in plan["limits"]
    )


def section(title: str, rows: Iterable[Sequence[Text]]) -> list[RenderableType]:
    return [text(title, "bold"), _Rows(rows), Text()]


def _cut(action: str) -> str:
    return action if len(action) <= _LONGEST_ACTION else f"{action[: _LONGEST_ACTION - 1]}…"


def _delegates(status: Json) -> Iterator[RenderableType]:
    if running := [each for each in status["delegations"] if each["state"] == "launched"]:
        heading = [
            text(word, "dim") for word in ("id", "host", "agent", "age", "quiet", "tokens", "heard", "doing")
        ]
        rows = (
            [
                *map(text, (each["id"], each["host"], agent_of(each))),
                *(text(age(status, each[moment])) for moment in ("launched_at", "last_activity")),
                text("-" if each["tokens"] is None else f"{each['tokens']:,}"),
                text(age(status, each["heard_at"]) + (", cancel pending" if each["fate"] else "")),
                text(_cut(doing(each)) or "-"),
            ]
            for each in running
        )
        yield from section("Delegates", [heading, *rows])
    if afresh := [each for each in running if each.get("afresh")]:
        yield from section("Started afresh", ([text(each["id"]), text(each["afresh"])] for each in afresh))
    # Only a task's latest attempt is shown, since it went on from those before it.
    latest = {(each["folder"], each["task"]): each for each in status["delegations"] if each["branch"]}
    if kept := [
        each
        for each in latest.values()
        if each["state"] != "launched" and each["fate"] not in ("landed", "unchanged")
    ]:
        rows = ([state(each["fate"] or each["state"]), text(each["branch"])] for each in kept)
        yield from section("Work that has not landed", rows)


def load_of(host: Json) -> list[str]:
    def use(used: int | None, most: int, what: str) -> str:
        return f"{most} {what}" if used is None else f"{used} of {most} {what}"

    facts = []
    if host["workers"] is not None:
        facts.append(use(host["workers"], host["max_workers"], "workers"))
    elif host["slots"]:
        facts.append(use(host["running"], host["slots"], "slots"))
    if gate_slots := host.get("gate_slots"):  # An older daemon does not send it.
        facts.append(use(host["checking"], gate_slots * (host["max_workers"] or 1), "check slots"))
    return facts


def _host(status: Json, host: Json) -> list[Text]:
    facts = (["drained"] if host.get("drained") else []) + load_of(host)
    if host["slots"]:
        facts.append(f"launcher {host['launcher']}")
    if host["reason"]:
        facts.insert(0, f"for {age(status, host['since'])}: {host['reason']}")
    elif host["abilities"] is not None:
        facts.append(
            f"{' '.join(host['abilities']) or 'no abilities'} ({age(status, host['detected_at'])} ago)"
        )
    return [text(host["name"]), state(host["state"]), text(", ".join(facts))]


def source(status: Json) -> str:
    daemon = status["daemon"]
    return (
        f"daemon {daemon['pid']}, up {age(status, daemon['started_at'])}"
        if daemon
        else "no daemon is running"
    )


def overview(status: Json) -> Iterator[RenderableType]:
    if lines := needs(status["plans"]):
        yield from [*lines, Text()]
    if not status["plans"]:
        yield Text("No plans. `dwpd do`, `plan` or `create` makes one, and `dwpd demo` shows one at work.\n")
    for plan in status["plans"]:
        yield headline(plan) + text(
            f", as of {age(status, plan['as_of'])} ago" if status["daemon"] else "", "dim"
        )
        yield from [tasks(plan), _children(plan), _limits(plan), Text()]
    yield from _delegates(status)
    yield text("Hosts", "bold") + text(f"  {source(status)}", "dim")
    yield _Rows(_host(status, host) for host in status["hosts"])


def agent_of(run: Json) -> str:
    return " ".join(filter(None, [run["agent"], run.get("model"), run.get("effort")]))
