"""A markdown checklist as the source of a plan's tasks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dwp.errors import DwpError
from dwp.plan.create.sources.items import Item, Source, shortened
from dwp.plan.create.sources.spec_kit import Step, is_spec_kit, steps_of
from dwp.plan.create.sources.task_list import TaskList
from dwp.plan.create.task_file import MAX_INSTRUCTION_CHARACTERS, InvalidTaskFile, text_of
from dwp.plan.origin import named_from
from dwp.record.format.fields import MAX_PROBLEMS_SHOWN

MAX_LINES = 50_000


def is_a_checklist(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown") or path.name.lower() in ("todo", "todo.txt")


def read_checklist(path: Path, repo_root: Path) -> Source:
    return checklist_in(_text(path), path, repo_root)


def checklist_in(text: str, path: Path, repo_root: Path) -> Source:
    found = TaskList(text)
    if not found.items:
        why = "".join(f"; line {n} is left out, as {why}" for n, why in list(found.skipped.items())[:1])
        raise DwpError(
            f"{path} has no tasks{why}", remedy="begin a line with each, as `- [ ] Add a search box`"
        )
    is_ordered = is_spec_kit(found.items)
    steps = steps_of(found.items) if is_ordered else list(map(Step, found.items))
    if problems := list(_problems(steps)):
        raise InvalidTaskFile(path, problems)
    first_at: dict[object, int] = {}
    skipped, items = dict(found.skipped), []
    for step in steps:
        item, line = _item(step), step.item.line
        key = item.name, item.title, item.instructions, item.is_done
        if first_at.setdefault(key, line) == line:
            items.append(item)
        elif not item.is_done:
            skipped[line] = f"it repeats line {first_at[key]}"
    warnings = [f"line {line} of {path} is left out: {why}" for line, why in sorted(skipped.items())]
    if (more := len(warnings) - MAX_PROBLEMS_SHOWN) > 0:
        warnings[MAX_PROBLEMS_SHOWN:] = [f"{more} more lines of {path} are left out"]
    title, place = shortened(found.title or "Checklist"), named_from(repo_root, path)
    goal = None
    if is_ordered and not place.is_absolute():
        goal = f"{title}. The documents beside {place} specify it."
    return Source(str(path), title, items, warnings, goal, checklist=str(place))


def _text(path: Path) -> str:
    text = text_of(path, if_missing="name a markdown file with lines such as `- [ ] Add a search box`")
    if "\0" in text:
        raise DwpError(
            f"{path} is not UTF-8 text: it has NUL bytes, as UTF-16 does", remedy="save it as UTF-8"
        )
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise DwpError(f"{path} is over the limit of {MAX_LINES:,} lines", remedy="split it")
    return text


def _item(step: Step) -> Item:
    listed, title = step.item, shortened(step.item.text)
    parts = [
        listed.text if title != listed.text else "",
        listed.body,
        f"In the checklist, this task is under: {' > '.join(listed.under)}" if listed.under else "",
    ]
    instructions = "\n\n".join(filter(None, parts))
    return Item(title, instructions, step.name, listed.is_done, step.stage, step.depends_on)


def _problems(steps: Sequence[Step]) -> Iterator[str]:
    first = {step.name: step for step in reversed(steps) if step.name}
    for step in steps:
        at = f"line {step.item.line}"
        if step.name and first[step.name] is not step:
            yield f"{at}: {step.name.capitalize()} is also on line {first[step.name].item.line}; renumber one"
        if step.item.is_done:
            continue
        if len(_item(step).instructions) > MAX_INSTRUCTION_CHARACTERS:
            yield f"{at}: its text is over the limit of {MAX_INSTRUCTION_CHARACTERS:,} characters; shorten it"
        for name in step.depends_on:
            if (other := first.get(name)) is None:
                yield f"{at}: it depends on {name.capitalize()}, which is not in the list; correct the id"
            elif not other.item.is_done and (other.stage or 0) > (step.stage or 0):
                yield f"{at}: it depends on {name.capitalize()}, which comes later; move it below that"
