"""From a planner's answer to a task file, with nothing in it that is not the planner's to choose."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from dwp.plan.create.draft import draft_of
from dwp.plan.create.drafts import SOURCE, drafted_document, invisible_characters
from dwp.plan.create.task_file import InvalidTaskFile, TaskFile, task_file_from

MAX_TASKS = 40
PLAN_KEYS = ("version", "title", "goal", "overlap", "check", "regenerate", "append_only", "protect", "tasks")
TASK_KEYS = ("title", "instructions", "files", "check", "after", "protect")

# The first opening and the last closing, since a task's instructions may hold code blocks of their own.
_OPENING = re.compile(r"^(`{3,})toml[ \t]*\r?\n", re.MULTILINE | re.IGNORECASE)


class Answer(NamedTuple):
    toml: str | None
    remarks: str


def split_answer(text: str) -> Answer:
    if not (opening := _OPENING.search(text)):
        return Answer(None, text.strip())
    toml, fence, after = text[opening.end() :].rpartition(f"\n{opening[1]}")
    if not fence:
        toml, after = after, ""
    return Answer(toml + "\n", f"{text[: opening.start()].strip()}\n\n{after.strip('`').strip()}".strip())


def drafted_file(answer: Answer, defaults: dict[str, Any], current: TaskFile | None) -> TaskFile:
    """Raises `DwpError` with what to tell the planner.

    The repository's `defaults` stay in force, and so does all that only a person can have put in `current`.
    """
    if answer.toml is None:
        raise InvalidTaskFile(SOURCE, ["your answer has no code block that opens with ```toml"])
    document = drafted_document(answer.toml)
    # The default checks are added here only because a file with no check at all is refused.
    written = task_file_from(
        defaults | document | {"check": document.get("check") or defaults["check"]}, SOURCE
    )
    drafted = _given(written)
    theirs = _given(current) if current else {"tasks": {}, **defaults}
    if problems := [*_overreach(drafted, theirs), *invisible_characters(written)]:
        raise InvalidTaskFile(SOURCE, problems)
    tasks = {
        name: task | _without(theirs["tasks"].get(name, {}), TASK_KEYS)
        for name, task in drafted["tasks"].items()
    }
    kept = [each for each in defaults["check"] if each in theirs.get("check", ())]
    own = drafted["check"] if document.get("check") else []
    settled = {
        "check": list(dict.fromkeys([*kept, *own])),
        "regenerate": drafted["regenerate"] | defaults["regenerate"],
        "tasks": tasks,
    }
    file = task_file_from({"overlap": "merge", **drafted, **_without(theirs, PLAN_KEYS), **settled}, SOURCE)
    _refuse_own_review(file, theirs["tasks"])
    return file


def _given(file: TaskFile) -> dict[str, Any]:
    return file.model_dump(exclude_unset=True, exclude_none=True)


def _without(table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _overreach(drafted: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    if len(drafted["tasks"]) > MAX_TASKS:
        yield f"tasks: there are {len(drafted['tasks'])}; nobody can review over {MAX_TASKS}, so plan less"
    tables: list[tuple[str, dict[str, Any], dict[str, Any]]] = [("", _without(drafted, PLAN_KEYS), theirs)]
    for name, task in drafted["tasks"].items():
        tables.append((f"tasks.{name}.", _without(task, TASK_KEYS), theirs["tasks"].get(name, {})))
    for place, table, chosen in tables:
        for key in (key for key, value in table.items() if chosen.get(key) != value):
            yield f"{place}{key}: only the person may set this; leave it out"


def _refuse_own_review(file: TaskFile, theirs: Collection[str]) -> None:
    """It would take the place of dwpd's, which looks for faults and must pass every check."""
    plan = draft_of(file, can_delegate=True)
    for name, task in zip(file.tasks, plan.tasks, strict=False):
        if plan.options.is_final_review(task) and name not in theirs:
            raise InvalidTaskFile(SOURCE, [f"tasks.{name}: dwpd adds the final review itself; leave it out"])
