"""Task files that an agent has drafted: how one is read, and where it waits for a person."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

from dwp.errors import DwpError
from dwp.plan.create.invisible import is_invisible
from dwp.plan.create.task_file import MAX_BYTES, TaskFile, document_in
from dwp.plan.create.writing import name_for
from dwp.record.format.encoding import MIB, JsonObject

SOURCE = "the draft"


def drafted_document(toml: str) -> JsonObject:
    if len(toml.encode(errors="replace")) > MAX_BYTES:
        raise DwpError(f"{SOURCE} is over the limit of {MAX_BYTES // MIB} MiB", remedy="split the plan")
    return document_in(toml.removeprefix("\ufeff"), SOURCE)


def invisible_characters(file: TaskFile) -> list[str]:
    """A mistake to report for each one. JSON escapes the plain controls, which a preview spells out."""
    characters = sorted(set(json.dumps(file.model_dump(), ensure_ascii=False)))
    return [
        f"it has the invisible character U+{ord(each):04X}; remove that"
        for each in filter(is_invisible, characters)
    ]


def drafts_folder(repo: Path) -> Path:
    return repo / ".dwp" / "drafts"


def is_a_draft(repo: Path, task_file: Path) -> bool:
    return task_file.resolve().is_relative_to(drafts_folder(repo).resolve())


def save_new_draft(repo: Path, title: str, content: bytes) -> Path:
    """The file is named after the title, and never takes the place of another."""
    folder, numbers = drafts_folder(repo), count(2)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name_for(title)}.toml"
    while True:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
        path = folder / f"{name_for(title)}-{next(numbers)}.toml"
    path.write_bytes(content)
    return path
