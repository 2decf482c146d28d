"""`dwpd review`: shows the work that waits for a person, and at a terminal takes their decision."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

import typer

from dwp.cli.dwpd.arguments import can_ask, report
from dwp.cli.dwpd.selection import find_plan, find_task
from dwp.cli.dwpd.steering import corrections, decisions
from dwp.cli.terminal import complain, inert, say
from dwp.control.session import Session, refuse_delegates
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.format.encoding import JsonObject
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.review.approval import run_to_approve
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.store import Store
from dwp.supervisor.views import review as view

_ANSWERS = {"a": "approve", "b": "send back", "s": "skip"}
_VERDICTS = {"pass": "passes it", "changes": "asks for changes", None: "gave no verdict"}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def review(name: str | None, selector: str | None, *, as_json: bool) -> int:
    store, folder = Store(state_directory()), find_plan(selector or "latest")
    plan = PlanContext(folder, store)
    runs = [run_to_approve(*find_task(name, str(folder)))] if name else view.waiting(plan)
    document = view.document(plan, runs)
    entries, plan_name = document["reviews"], store.selector_of(folder)
    if as_json or not entries:
        report(document, f"Nothing in {plan.folder.name} waits for your review.", as_json=as_json)
        return 0
    if not name:
        say("\n".join(f"{each['task']}  {each['change']}  {each['title']}" for each in entries))
    if can_ask():
        return max([_go_through(each, folder) for each in entries])
    if name:
        _show(each := entries[0])
        command = Next.APPROVE_CHANGE.spelt(plan=plan_name, task=each["task"], change=each["change"])
        say(f"\nTo let it land: {command}")
    else:
        say(f"\nTo read the first: {Next.READ_CHANGE.spelt(plan=plan_name, task=entries[0]['task'])}")
    return 0


def _go_through(entry: JsonObject, folder: Path) -> int:
    """A decision is about the change that was shown, whatever has happened while the person read it."""
    say("")
    _show(entry)
    task, change, answer = entry["task"], entry["change"], ""
    while answer not in _ANSWERS.values():
        typed = typer.prompt(f"\n{task}: approve (a), send back (b) or skip (s)?", default="skip")
        answer = _ANSWERS.get(typed.strip().lower(), typed.strip().lower())
    try:
        if answer == "approve":
            return decisions.approve(task, str(folder), change=change, human_note=None, as_json=False)
        if answer == "send back":
            _send_back(task, change, folder)
    except DwpError as error:
        complain(f"error: {error}")
        return 1
    return 0


def _send_back(task: str, change: str, folder: Path) -> None:
    refuse_delegates()
    text = typer.prompt("What should change?", prompt_suffix=" ")
    run_to_approve(*find_task(task, str(folder)), change)
    with Session(state_directory()) as session:
        corrections.send(session, folder, task, text)


def _show(entry: JsonObject) -> None:
    """The diff comes first, so that a long one does not push the warnings off the screen."""
    say(f"{entry['task']}: {entry['title']}\n")
    colour = False if os.environ.get("NO_COLOR") else None  # None leaves it to the terminal.
    for line in (entry["diff"].removesuffix("\n") or "It changes nothing.").split("\n"):
        typer.secho(inert(line), fg=_COLOURS.get(line[:1]), color=colour)
    say("")
    for label, text in _facts(entry):
        say(f"{label:<10}{textwrap.indent(text, ' ' * 10).lstrip()}")


def verdict_in_words(review: JsonObject) -> str:
    return f"{review['agent']} {_VERDICTS[review['verdict']]}, in {review['run']}"


def _facts(entry: JsonObject) -> Iterator[tuple[str, str]]:
    yield "change", f"{entry['change']}, from {entry['run']}"
    yield "summary", entry["summary"].strip() or "The agent gave none."
    yield from (("passed", each["command"]) for each in entry["checks"])
    if review := entry["agent_review"]:
        yield "reviewer", f"{verdict_in_words(review)}\n{review['findings']}".strip()
    yield from (("warning", each) for each in entry["warnings"])
    yield from (("you sign", f"{each['criterion']}: {each['statement']}") for each in entry["signs"])
