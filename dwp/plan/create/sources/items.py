"""From the items of a checklist or a forge to the tasks of a task file, at first and when they change.

A plan keeps a note of what its items last said. An amendment takes over only what they have changed since,
so whatever else has been written in the plan's task file stays.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from pydantic import ValidationError

from dwp.errors import DwpError
from dwp.plan.create.task_file import MAX_TASKS, task_id
from dwp.plan.create.writing import name_for
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import MAX_TITLE_LENGTH
from dwp.record.format.encoding import JsonObject, pretty, write_atomic
from dwp.record.format.fields import Closed

_NOTE = ".items.json"  # It is hidden, so that an export leaves out a path of this machine.

Tasks = dict[str, JsonObject]  # as in a task file, by name


@dataclass(frozen=True)
class Item:
    title: str
    instructions: str = ""
    name: str | None = None  # Without one, the item is known by its title.
    is_done: bool = False
    stage: int | None = None  # It follows the items of the stage before.
    depends_on: Sequence[str] = ()
    issue: int | None = None


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    title: str
    items: Sequence[Item]
    warnings: Sequence[str] = field(default_factory=list)
    goal: str | None = None
    checklist: str | None = None  # its path, from the top of the repository if it is inside


class LastRead(Closed):
    version: Literal[1] = 1
    checklist: str | None = None
    tasks: Tasks = {}  # noqa: RUF012

    @classmethod
    def of(cls, folder: PlanFolder) -> "LastRead":
        try:
            return cls.model_validate_json((folder.path / _NOTE).read_bytes())
        except FileNotFoundError:
            return cls()
        except (OSError, ValidationError) as error:
            raise DwpError(
                f"cannot read {folder.path / _NOTE}", remedy="amend the plan from its tasks.toml, by name"
            ) from error

    def with_item(self, name: str, item: Item) -> "LastRead":
        return self.model_copy(update={"tasks": self.tasks | {name: _entry(item, [])}})

    def write(self, folder: PlanFolder) -> None:
        write_atomic(folder.path / _NOTE, pretty(self.model_dump()))


class Merged(NamedTuple):
    tasks: Tasks
    read: LastRead
    withdrawn: list[str]  # the ids of the tasks that stay, although their items are ticked or gone


def shortened(title: str) -> str:
    """To the length that a title may have, and at the end of a word if there is one."""
    if len(title) <= MAX_TITLE_LENGTH:
        return title
    return title[: MAX_TITLE_LENGTH - 1].rsplit(" ", 1)[0] + "…"


def merged(source: Source, tasks: Tasks, last: LastRead, begun: Collection[str]) -> Merged:
    """Bring a plan's `tasks` up to date with its source. `begun` holds the ids of those that must stay."""
    if (count := sum(not item.is_done for item in source.items)) > MAX_TASKS:
        raise DwpError(f"{source.name} has {count} tasks, and the limit is {MAX_TASKS}", remedy="split it")
    items = dict(_named(source.items, last.tasks, taken=tasks))
    wanted = {name for name, item in items.items() if not item.is_done}
    withdrawn = [name for name in last.tasks if name not in wanted and name in tasks]
    kept = [name for name in withdrawn if task_id(name) in begun]
    dropped = set(withdrawn) - set(kept)
    # A task that a person has deleted from the task file stays out.
    present = {name for name in wanted if name in tasks or name not in last.tasks} | set(kept)
    after = _order({name: item for name, item in items.items() if name in present})
    result = {name: entry for name, entry in tasks.items() if name not in dropped}
    read = {name: last.tasks[name] for name in kept}
    for name, item in items.items():
        if name in wanted:
            read[name] = _entry(item, after.get(name, []))
            if name in present:
                result[name] = _updated(tasks.get(name, {}), last.tasks.get(name, {}), read[name])
    gone = set(map(task_id, dropped))
    return Merged(
        {name: _no_longer_after(gone, entry) for name, entry in result.items()},
        LastRead(checklist=source.checklist, tasks=read),
        [task_id(name) for name in kept],
    )


def _named(items: Sequence[Item], last: Tasks, taken: Collection[str]) -> Iterator[tuple[str, Item]]:
    """An item keeps its task's name wherever it moves. A ticked item that is no task gets none."""
    names = {place: item.name for place, item in enumerate(items) if item.name}
    # Of several items with one title, those whose text is unchanged are recognized first.
    for keys in ("title", "instructions"), ("title",):
        used, free = set(names.values()), dict[tuple[str, ...], list[str]]()
        for name in (each for each in last if each not in used):
            free.setdefault(tuple(last[name].get(key, "") for key in keys), []).append(name)
        for place, item in enumerate(items):
            if place not in names and (found := free.get(tuple(getattr(item, key) for key in keys))):
                names[place] = found.pop(0)
    used = {*taken, *last, *names.values()}
    for place, item in enumerate(items):
        if place not in names and not item.is_done:
            names[place] = name_for(item.title, used)
            used.add(names[place])
        if place in names:
            yield names[place], item


def _order(items: Mapping[str, Item]) -> dict[str, list[str]]:
    after, before = {}, list[str]()
    for stage, group in groupby(items, key=lambda name: items[name].stage):
        names = list(group)
        for name in names:
            named = (each for each in items[name].depends_on if each in items)
            after[name] = list(dict.fromkeys([*before, *named]))
        before = [] if stage is None else names
    return after


def _entry(item: Item, after: list[str]) -> JsonObject:
    keys = {"title": item.title, "instructions": item.instructions, "after": after, "issue": item.issue}
    return {key: value for key, value in keys.items() if value}


def _updated(entry: JsonObject, old: JsonObject, new: JsonObject) -> JsonObject:
    changed = {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
    return {key: value for key, value in (entry | changed).items() if value is not None}


def _no_longer_after(gone: Collection[str], entry: JsonObject) -> JsonObject:
    if "after" not in entry:
        return entry
    return entry | {"after": [each for each in entry["after"] if task_id(each) not in gone]}
