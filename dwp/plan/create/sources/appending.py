"""Writing an added task into the checklist that its plan was made from."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from dwp.errors import DwpError
from dwp.plan.create.sources.checklist import checklist_in, read_checklist
from dwp.plan.create.sources.items import LastRead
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
    newline = "\r\n" if "\r\n" in text else "\n"
    text += "" if text.endswith("\n") else newline
    body = f"\n{textwrap.indent(entry['instructions'], '  ')}\n" if "instructions" in entry else ""
    for bullet in "- [ ]", "-":  # In a list that has no boxes, one box would make notes of all the rest.
        longer = text + f"{bullet} {entry['title']}\n{body}".replace("\n", newline)
        *others, item = checklist_in(longer.removeprefix("\ufeff"), path, folder.repo_root).items
        if others == list(before):
            return Appended(path, longer.encode(), last.with_item(name, item))
    raise DwpError(f"a line at the end of {path} would not be read as one more task")
