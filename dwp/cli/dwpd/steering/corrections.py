"""`dwpd say` and `dwpd undo`."""

import secrets
from pathlib import Path

from dwp.cli.authority import ask_for_word, authority_in
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, report
from dwp.cli.dwpd.selection import find_task, how_to_go_on
from dwp.cli.dwpd.steering.runs import Told
from dwp.cli.terminal import read_input
from dwp.control.session import Session, refuse_delegates
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.files.folder import PlanFolder
from dwp.supervisor.launch.messages import MAX_MESSAGE_BYTES
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.steering.undo.steps import check_undoable
from dwp.supervisor.store import Store

_EFFECTS = {
    "interrupts": "The agent of {task} is interrupted. It keeps its work, and goes on with your message.",
    "sends_back": "{task} goes back to its agent with your message.",
    "follows_up": "{task} is open again, and its agent gets your message as a follow-up.",
    "first_brief": "{task} has not started, so your message goes into its brief.",
}


def say(name: str, text: str, plan: str | None, *, as_json: bool) -> None:
    refuse_delegates()
    ledger, task = find_task(name, plan)
    if text == "-":
        text = read_input("your message", max_bytes=MAX_MESSAGE_BYTES + 1).decode(errors="surrogateescape")
    with Session(state_directory()) as session:
        send(session, ledger.folder.path, task, text, as_json=as_json)


def send(session: Session, folder: Path, task: str, text: str, *, as_json: bool = False) -> None:
    """Hand a message to the daemon, and print what comes of it."""
    report(*with_next_step(folder, deliver(session, folder, task, text)), as_json=as_json)


def with_next_step(folder: Path, said: Told) -> Told:
    then = "" if said.document["driven"] else f"\n{how_to_go_on(folder)}"
    return said._replace(text=said.text + then)


def deliver(session: Session, folder: Path, task: str, text: str) -> Told:
    if len(text.encode(errors="replace")) > MAX_MESSAGE_BYTES:
        raise DwpError(
            f"the message is too long; the limit is about {MAX_MESSAGE_BYTES} bytes",
            remedy="move the long text to a file in the repository, and name that",
        )
    if text.encode(errors="replace").decode() != text:
        raise DwpError("the message is not text in UTF-8")
    said = session.ask("say", plan=str(folder), task=task, text=text, key=secrets.token_hex(8))
    return Told(said, _EFFECTS[said["effect"]].format(task=task))


def undo(name: str, plan: str | None, *, human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    ledger, task = find_task(name, plan)
    check_undoable(ledger.state, task)
    if not (marker := ask_for_word("An undo", human_note)):
        return NEEDS_A_PERSON
    with Session(state_directory()) as session:
        outcome, text = revert(session, ledger.folder, task, marker=marker)
    report(outcome, text, as_json=as_json)
    return 0 if outcome["undone"] else NEEDS_A_PERSON


def revert(session: Session, folder: PlanFolder, task: str, *, marker: str) -> Told:
    """Ask for an undo, and wait until it has landed or failed."""
    word = {"authority": authority_in(folder.repo_root), "marker": marker, "key": secrets.token_hex(8)}
    while not (outcome := session.ask("undo", plan=str(folder.path), task=task, **word)).pop("settled"):
        pass
    others = ", ".join(outcome["built_on"])
    if outcome["undone"]:
        names = {"plan": Store(state_directory()).selector_of(folder.path), "task": task}
        lines = [f"{task} is undone as of {outcome['commit'][:12]}, and is open again."]
        lines += [f"These tasks built on it, and are not undone: {others}"] if others else []
        lines += [
            "No agent works on it until you run one of these:",
            f"  {Next.SAY.spelt(**names)}",
            f"  {Next.RETRY.spelt(**names)}",
        ]
    else:
        lines = [f"{task} is not undone, and nothing has changed: {outcome['reason']}"]
        lines += (f"  | {line}" for line in (outcome["detail"] or "").splitlines())
        lines += [f"These tasks built on it, so you may have to undo them first: {others}"] if others else []
    return Told(outcome, "\n".join(lines))
