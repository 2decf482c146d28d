"""Writing an added task into the checklist that its plan was made from."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dwp.errors import DwpError
from dwp.plan.create.sources.checklist import checklist_in, read_checklist
from dwp.plan.create.sources.items import LastRead
from dwp.plan.create.sources.task_list import TaskList
from dwp.plan.create.task_file_edit import save
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import JsonObject


class Appended(NamedTuple):
    path: Path
    content: bytes
    read: LastRead  # It ties the item to its task, so that no amendment adds it again.

    def write(self, folder: PlanFolder) -> None:
        save(self.path, self.content)
        self.read.write(folder)


def appended(folder: PlanFolder, name: str, entry: JsonObject) -> Appended | None:
    """None if the plan has no checklist. Raises if that cannot take the item. This writes nothing."""
    last = LastRead.of(folder)
    if not last.checklist:
        return None
    path = folder.repo_root / last.checklist
    before, text = read_checklist(path, folder.repo_root).items, path.read_bytes().decode()
    if any(item.name for item in before):
        raise DwpError(f"the items of {path} have ids, which are not for dwpd to give")
    known = {task.get("title") for task in last.tasks.values()}
    for item in before:  # The person may have written it there first.
        if item.title == entry["title"] and not item.is_done and item.title not in known:
            return Appended(path, text.encode(), last.with_item(name, item))
    for longer in _with_item(text, entry):
        items = checklist_in(longer.removeprefix("\ufeff"), path, folder.repo_root).items
        new = [item for item in items if item not in before]
        if len(new) == 1 and len(items) == len(before) + 1 and not new[0].is_done:
            return Appended(path, longer.encode(), last.with_item(name, new[0]))
    raise DwpError(f"a new line in {path} would not be read as one more task")


def _with_item(text: str, entry: JsonObject) -> Iterator[str]:
    """Ways to write it below the last open item, since the file may end with what is done."""
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = re.findall(r"[^\r\n]*+(?:\r\n?|\n)", text if text.endswith("\n") else text + newline)
    items = TaskList(text.removeprefix("\ufeff")).items
    above = next((item for item in reversed(items) if not item.is_done), items[-1])
    found = re.match(r"[ \t]*[-*+]", lines[above.line - 1].removeprefix("\ufeff"))
    bullet = found[0] if found else "-"
    margin = bullet[:-1] + "  "
    body = f"\n{textwrap.indent(entry['instructions'], margin)}\n" if "instructions" in entry else ""
    for box in " [ ]", "":  # In a list that has no boxes, one box would make notes of all the rest.
        item = f"{bullet}{box} {entry['title']}\n{body}".replace("\n", newline)
        yield "".join([*lines[: above.last_line], item, *lines[above.last_line :]])
