"""Finding what a plan's markdown says about one task.

A task has a file (`T-parser.md` or `3.task_parser.md`), or a section of README.md whose heading
has its id or its number. A task's number is its place in the contract.
"""

import re
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.contract import Contract, Task

MAX_MARKDOWN_BYTES = 4 << 20

_HEADING_OR_FENCE = re.compile(r"^(?:(?P<fence>```|~~~)|(?P<marks>#{1,6}) (?P<title>.*))", re.MULTILINE)


def task_markdown(folder: Path, contract: Contract, task: Task) -> str:
    number = 1 + [each.id for each in contract.tasks].index(task.id)
    slug = task.id.removeprefix("T-").replace("-", "_")
    for pattern in (f"{task.id}.md", f"*.task_{slug}.md", f"{number}.task_*.md"):
        if files := sorted(folder.glob(pattern)):
            return _read(files[0]).strip()
    readme = folder / "README.md"
    text = _read(readme) if readme.is_file() else ""
    return _section(text, rf"(?<![\w-]){task.id}(?![\w-])") or _section(text, rf"^Task {number}\b")


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_MARKDOWN_BYTES:
        raise DwpError(f"{path} is larger than {MAX_MARKDOWN_BYTES} bytes", remedy="shorten it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DwpError(f"{path} is not UTF-8 text", remedy="save it as UTF-8") from error


def _section(text: str, title: str) -> str:
    """From the first heading that matches `title` to the next one of the same or a higher level."""
    opening: re.Match[str] | None = None
    fenced = False
    for line in _HEADING_OR_FENCE.finditer(text):
        if line["fence"]:
            fenced = not fenced
        elif fenced:
            continue
        elif opening and len(line["marks"]) <= len(opening["marks"]):
            return text[opening.start() : line.start()].strip()
        elif not opening and re.search(title, line["title"]):
            opening = line
    return text[opening.start() :].strip() if opening else ""
