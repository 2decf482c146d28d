"""The text of a task file that dwpd writes, laid out so that a person can go on to edit it."""

import re
from collections.abc import Collection
from typing import Any

import tomlkit

from dwp.plan.create.task_file import TaskFile, task_id

MAX_NAME_LENGTH = 32


def as_toml(file: TaskFile) -> str:
    """Only the keys that were given are written, and `overlap`, whose default a new task could change."""
    file = file.model_copy(update={"overlap": file.overlap_or_default})
    return tomlkit.dumps(_laid_out(file.model_dump(exclude_unset=True, exclude_none=True)))


def name_for(title: str, taken: Collection[str] = ()) -> str:
    """A task's name, made of the first words of its title. `taken` holds other tasks' names or ids."""
    words = "-".join(re.findall("[a-z0-9]+", title.lower())) or "task"
    stem = words if len(words) <= MAX_NAME_LENGTH else words[: MAX_NAME_LENGTH + 1].rsplit("-", 1)[0]
    ids, name, number = set(map(task_id, taken)), stem, 1
    while task_id(name) in ids:
        name = f"{stem}-{(number := number + 1)}"
    return name


def _laid_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _laid_out(each) for key, each in value.items() if each != {}}
    if isinstance(value, str) and "\n" in value:
        return tomlkit.string(value, multiline=True)
    return value
