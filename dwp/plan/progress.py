"""What others read of a plan's progress: `state.json`, and the boxes of the README's task list."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from dwp.plan.markdown import MAX_MARKDOWN_BYTES
from dwp.record.format.contract import Task
from dwp.record.format.encoding import write_atomic
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark

# An item counts only if it begins with the task's name. Older lists of dwpd's have links and no boxes.
_ITEM_OR_FENCE = re.compile(
    rb"^[ \t]*(?:(?P<fence>```|~~~)|[-*+] (?P<box>\[[ xX]\] |(?=\[(T-[a-z0-9-]+)\]\(\3\.md\): ))[*_`\[ ]*"
    rb"(?:(?P<id>T-[a-z0-9-]+)|[Tt]ask +(?P<number>[0-9]{1,9})\b))",
    re.MULTILINE,
)
_COUNT = re.compile(rb"(Plan Status:[* ]*)[0-9]+( */ *)[0-9]+")


def write(ledger: Ledger) -> None:
    """It costs as much as the plan is long."""
    with ledger.locked():
        ledger.project()
        with suppress(FileNotFoundError, PermissionError):  # A README is the person's to remove or lock.
            _update_readme(ledger.folder.path / "README.md", ledger.state)


def _update_readme(path: Path, state: PlanState) -> None:
    facts = path.lstat()
    if not stat.S_ISREG(facts.st_mode) or facts.st_size > MAX_MARKDOWN_BYTES:
        return
    # A person may save the file at any moment, and takes no lock.
    while (new := _ticked(old := path.read_bytes(), state)) != old:
        with path.open("r+b") as file:
            if file.read() != old:
                continue
            if len(new) != len(old):
                write_atomic(path, new, mode=stat.S_IMODE(facts.st_mode))
                return
            for offset in (offset for offset, byte in enumerate(new) if byte != old[offset]):
                os.pwrite(file.fileno(), new[offset : offset + 1], offset)
            return


def _ticked(text: bytes, state: PlanState) -> bytes:
    tasks = state.contract.tasks
    done = {task.id for task in tasks if _is_done(state, task)}
    unseen, fenced = {task.id for task in tasks}, False

    def tick(item: re.Match[bytes]) -> bytes:
        nonlocal fenced
        fenced ^= bool(item["fence"])
        number = int(item["number"] or 0)
        task = tasks[number - 1].id if 0 < number <= len(tasks) else (item["id"] or b"").decode()
        if fenced or task not in unseen:
            return item[0]
        unseen.remove(task)
        box = b"[x] " if task in done else b"[ ] "
        if item["box"].lower() == box:
            return item[0]
        return text[item.start() : item.start("box")] + box + text[item.end("box") : item.end()]

    count = rb"\g<1>%d\g<2>%d" % (len(done), len(tasks))
    return _COUNT.sub(count, _ITEM_OR_FENCE.sub(tick, text), count=1)


def _is_done(state: PlanState, task: Task) -> bool:
    if state.status(task.id) != "completed":
        return False
    runs = [run for run in state.runs_of(task.id) if run.role.writes]
    if task.gate_intent or not runs:
        return True
    # The ledger counts a task with no gate as complete once it has started.
    ends = runs[-1].marks.get(Mark.LANDED), state.marks_of(task.id).get(Mark.COMMITTED)
    return any(end and end.seq > state.start_seq(task.id) for end in ends)
