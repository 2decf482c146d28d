"""The command that failed and the end of its output, short enough to show beside a task."""

import re
from pathlib import Path

LAST_LINES = 8
MAX_LINE = 300
MAX_READ_BYTES = 131_072  # The first log must fit whole, even if each of its characters takes four bytes.

_FIRST_LOG = re.compile(
    r"^```\n(\$ [^\n]*)\n(.*?)(?:\n```(?:\n\S+:\n```\n\$ |\n\n[^\n]*\Z|\s*\Z)|\Z)", re.M | re.S
)


def detail_of(log: Path) -> str | None:
    """`log` is the account of a rejection or a hold. The result is None if no command failed."""
    try:
        with log.open("rb") as file:
            found = _FIRST_LOG.search(file.read(MAX_READ_BYTES).decode(errors="replace"))
    except OSError:
        return None
    if found is None:
        return None
    lines = [found[1], *found[2].rstrip().splitlines()[-LAST_LINES:]]
    return "\n".join(line if len(line) <= MAX_LINE else line[:MAX_LINE] + "…" for line in lines)
