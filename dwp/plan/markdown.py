"""Finding what a plan's markdown says about one task.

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


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_MARKDOWN_BYTES:
        raise DwpError(f"{path} is larger than {MAX_MARKDOWN_BYTES} bytes", remedy="shorten it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DwpError(f"{path} is not UTF-8 text", remedy="save it as UTF-8") from error


@lru_cache(maxsize=16)
def _sections(text: str) -> dict[str, slice]:
    """For each name: from the first heading that has it, to the next one of the same or a higher level."""
    headings: list[re.Match[str]] = []
    fenced = False
    for line in _HEADING_OR_FENCE.finditer(text):
        if line["fence"]:
            fenced = not fenced
        elif not fenced:
            headings.append(line)
    sections, ends = {}, dict.fromkeys(range(1, 7), len(text))
    for heading in reversed(headings):
        level, title = len(heading["marks"]), heading["title"]
        for name in (*_NAME.findall(title), *_NUMBERED.findall(title)):
            sections[name] = slice(heading.start(), ends[level])
        ends |= dict.fromkeys(range(level, 7), heading.start())
    return sections
