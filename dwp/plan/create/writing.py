"""The text of a task file that dwpd writes, laid out so that a person can go on to edit it."""

import re
import unicodedata
from collections.abc import Collection, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from dwp.plan.create.task_file import TaskFile, task_id
from dwp.record.format.encoding import JsonObject, write_atomic

MAX_NAME_LENGTH = 32


def as_toml(file: TaskFile) -> str:
    return tomlkit.dumps(_laid_out(_keys_of(file)))


def rewrite(path: Path, file: TaskFile) -> None:
    """Make the task file at `path` say what `file` does. What is the same stays, with its comments."""
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    _update(document, _keys_of(file))
    write_atomic(path, tomlkit.dumps(document).encode())


def with_task(text: str, name: str, entry: JsonObject, *, ahead_of: Collection[str]) -> str:
    """A task file with one more task, which those named in `ahead_of` follow. All else stays as it is."""
    newline = "\r\n" if "\r\n" in text else "\n"
    document = tomlkit.parse(text if text.endswith("\n") else text + newline)
    tasks: Any = document["tasks"]
    for other in ahead_of:
        if isinstance(after := tasks[other].get("after"), list):
            after.append(name)
        elif after is None:
            tasks[other]["after"] = followed = tomlkit.item([name])
            followed.trivia.trail = newline
        else:
            tasks[other]["after"] = [after, name]
    if isinstance(tasks, InlineTable):  # No table can be added to it from outside.
        tasks[name] = entry
        return document.as_string()
    table = tomlkit.dumps({"tasks": {name: _laid_out(entry)}}).replace("\n", newline)
    return document.as_string() + newline + table


def name_for(title: str, taken: Collection[str] = ()) -> str:
    """A task's name, made of the first words of its title. `taken` holds other tasks' names or ids."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", title))  # without its accents
    words = "-".join(re.findall("[a-z0-9]+", plain.lower())) or "task"
    stem = words if len(words) <= MAX_NAME_LENGTH else words[: MAX_NAME_LENGTH + 1].rsplit("-", 1)[0]
    ids, name, number = set(map(task_id, taken)), stem, 1
    while task_id(name) in ids:
        name = f"{stem}-{(number := number + 1)}"
    return name


def _keys_of(file: TaskFile) -> dict[str, Any]:
    """Only those that were given, and `overlap`, whose default a new task could change."""
    file = file.model_copy(update={"overlap": file.overlap_or_default})
    return file.model_dump(exclude_unset=True, exclude_none=True)


def _update(table: MutableMapping[str, Any], wanted: dict[str, Any]) -> None:
    for key in table.keys() - wanted.keys():
        del table[key]
    for key, value in wanted.items():
        if isinstance(value, dict) and key in table:
            _update(table[key], value)
        elif value not in ({}, table.get(key), [table.get(key)]):  # One string may stand for a list.
            table[key] = _laid_out(value)


def _laid_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _laid_out(each) for key, each in value.items() if each != {}}
    if isinstance(value, str) and "\n" in value:
        return tomlkit.string(value, multiline=True)
    return value
