"""Finding what a plan's markdown says about one task, and about all of them.

A task has a file (`T-parser.md` or `3.task_parser.md`), or a section of README.md whose heading
has its id or its number. A task's number is its place in the contract.
"""

import re
from functools import lru_cache
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.format.contract import Contract, Task

MAX_MARKDOWN_BYTES = 4 << 20

_HEADING_OR_FENCE = re.compile(r"^(?:(?P<fence>```|~~~)|(?P<marks>#{1,6}) (?P<title>.*))", re.MULTILINE)
_NAME = re.compile(r"[\w-]+")
_NUMBERED = re.compile(r"^Task [0-9]+\b")
_ABOUT_A_TASK = re.compile(r"(?<![\w-])T-[a-z0-9]|^\W*Task [0-9]+\b")
# A brief has these from the contract, or they are about the other tasks.
_NO_RULES = re.compile(
    r"[\W\d]*(goal|tasks|task (list|index)|(plan )?status|progress|budget|shared files"
    r"|checks that every task must pass)\s*($|[:/(&].*)",
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(
    r"^([-*+] \[[ xX]\] \W*(T-[a-z0-9]|Task [0-9]).*|\W*Plan Status\b.*)\n?", re.MULTILINE
)


def task_markdown(folder: Path, contract: Contract, task: Task) -> str:
    number = 1 + contract.position_of[task.id]
    slug = task.id.removeprefix("T-").replace("-", "_")
    names = [path.name for path in folder.iterdir() if path.name.endswith(".md")]
    by_slug, by_number = f".task_{slug}.md", f"{number}.task_"
    if files := (
        [name for name in names if name == f"{task.id}.md"]
        or [name for name in names if name.endswith(by_slug)]
        or [name for name in names if name.startswith(by_number)]
    ):
        return _read(folder / min(files)).strip()
    readme = folder / "README.md"
    text = _read(readme) if readme.is_file() else ""
    sections = _sections(text)
    return text[sections.get(task.id) or sections.get(f"Task {number}") or slice(0)].strip()


def plan_rules(folder: Path) -> str:
    """All that the README says beside its goal, its task list and its sections on single tasks."""
    readme = folder / "README.md"
    return _rules(_read(readme)) if readme.is_file() else ""


def added_sections(old: str, known: str) -> str:
    """The second-level sections of the README `old` whose headings are not in the markdown `known`."""
    titles = {each["title"].strip() for each in _headings(known)}
    headings = [each for each in _headings(old) if len(each["marks"]) <= 2]
    ends = [*(each.start() for each in headings[1:]), len(old)]
    return "".join(
        f"\n{old[each.start() : end].rstrip()}\n"
        for each, end in zip(headings, ends, strict=False)
        if each["marks"] == "##" and each["title"].strip() not in titles
    )


@lru_cache(maxsize=4)
def _rules(text: str) -> str:
    headings = _headings(text)
    starts = [*(each.start() for each in headings), len(text)]
    kept, skipped_level = [text[: starts[0]]], 7
    for heading, end in zip(headings, starts[1:], strict=True):
        level, title = len(heading["marks"]), heading["title"]
        if level <= skipped_level:
            is_title = level == 1 and heading is headings[0]
            is_skipped = not is_title and (_ABOUT_A_TASK.search(title) or _NO_RULES.fullmatch(title))
            skipped_level = level if is_skipped else 7
            if not is_skipped:
                # The headings go below the brief's own.
                kept.append(("" if is_title else f"### {title}") + text[heading.end() : end])
    return _BOOKKEEPING.sub("", "".join(kept)).strip()


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_MARKDOWN_BYTES:
        raise DwpError(f"{path} is larger than {MAX_MARKDOWN_BYTES} bytes", remedy="shorten it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DwpError(f"{path} is not UTF-8 text", remedy="save it as UTF-8") from error


def _headings(text: str) -> list[re.Match[str]]:
    headings: list[re.Match[str]] = []
    fenced = False
    for line in _HEADING_OR_FENCE.finditer(text):
        if line["fence"]:
            fenced = not fenced
        elif not fenced:
            headings.append(line)
    return headings


@lru_cache(maxsize=16)
def _sections(text: str) -> dict[str, slice]:
    """For each name: from the first heading that has it, to the next one of the same or a higher level."""
    sections, ends = {}, dict.fromkeys(range(1, 7), len(text))
    for heading in reversed(_headings(text)):
        level, title = len(heading["marks"]), heading["title"]
        for name in (*_NAME.findall(title), *_NUMBERED.findall(title)):
            sections[name] = slice(heading.start(), ends[level])
        ends |= dict.fromkeys(range(level, 7), heading.start())
    return sections
