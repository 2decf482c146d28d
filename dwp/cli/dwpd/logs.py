"""`dwpd logs`: a run's steps drawn for a person, or its output as it is."""

import base64
import codecs
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from dwp.cli.dwpd.display import OPENINGS, new_console, text
from dwp.cli.terminal import complain, inert
from dwp.control.client import DaemonTooOld
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.home import state_directory
from dwp_transports.runner.agents.steps import Step

FOLLOW_POLL_S = 0.2
MOST_LINES = 12
LONGEST_LINE = 400
_STYLES = {"command": "bold cyan", "edit": "bold yellow", "tool": "cyan", "error": "red", "thought": "dim"}


def show_logs(folder: Path, run_id: str, *, readable: bool, follow: bool) -> None:
    with Session(state_directory()) as session:
        if readable:
            try:
                return draw_steps(new_console(), session, folder, run_id, follow=follow)
            except DaemonTooOld:
                complain("warning: the daemon is too old to give more than the raw log; restart it")
        return _print_raw(session, folder, run_id, follow=follow)


def _print_raw(session: Session, folder: Path, run_id: str, *, follow: bool) -> None:
    decoder, offset = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace"), 0
    while True:
        chunk = session.ask("logs", plan=str(folder), id=run_id, offset=offset)
        data = base64.b64decode(chunk["data"])
        offset += len(data)
        over = not data and (chunk["ended"] or not follow)
        print(inert(decoder.decode(data, final=over)), end="", flush=True)
        if over:
            return
        if not data:
            time.sleep(FOLLOW_POLL_S)


def _steps(session: Session, folder: Path, run_id: str, *, follow: bool) -> Iterator[Step]:
    offset = 0
    while True:
        answer = session.ask("steps", plan=str(folder), id=run_id, offset=offset)
        yield from steps_in_answer(answer)
        is_caught_up, offset = answer["offset"] == offset, answer["offset"]
        if answer["ended"] or (is_caught_up and not follow):
            return
        if is_caught_up:
            time.sleep(FOLLOW_POLL_S)


def steps_in_answer(answer: Json) -> list[Step]:
    return [Step(*(step[name] for name in Step._fields)) for step in answer["steps"]]


def words_of(step: Step) -> str | None:
    """A CLI's closing event repeats the words of its last message or error, which need showing only once."""
    return step.text if step.kind in ("message", "error") else None


def draw_steps(console: Console, session: Session, folder: Path, run_id: str, *, follow: bool) -> None:
    quiet_calls, last_words = set(), None
    for step in _steps(session, folder, run_id, follow=follow):
        if step.kind in ("edit", "tool"):
            quiet_calls.add(step.call)
        elif step.kind == "command":
            quiet_calls.discard(step.call)
        is_repeat = last_words is not None and words_of(step) == last_words
        # What a tool read is of little interest.
        if is_repeat or (step.kind == "result" and not step.failed and step.call in quiet_calls):
            continue
        last_words = words_of(step)
        if step.kind == "output":
            print(
                inert(step.text), file=console.file, flush=True
            )  # There may be megabytes, and Rich is slow.
        elif lines := list(_lines_of(step)):
            console.print(Text("\n").join(lines), soft_wrap=True)


def _lines_of(step: Step) -> Iterator[Text]:
    if step.kind == "result":
        yield from (text(f"  | {line}", "dim") for line in _shortened(step.text))
        if step.failed:
            yield text(f"  {step.detail or 'failed'}", "red")
        return
    opening, style = OPENINGS.get(step.kind, ""), _STYLES.get(step.kind, "")
    yield text(opening + step.text.replace("\n", "\n" + " " * len(opening)), style)
    for line in _shortened(step.detail):
        yield text(f"  {line}", {"+": "green", "-": "red"}.get(line[:1], "dim"))


def _shortened(words: str) -> list[str]:
    """The start and the end, which is where a command says how it went."""
    lines, half = words.rstrip().splitlines(), MOST_LINES // 2
    if len(lines) > MOST_LINES + 1:
        lines[half:-half] = [f"… {len(lines) - MOST_LINES:,} more lines"]
    return [line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…" for line in lines]
