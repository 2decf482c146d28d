"""What a person typed for a task: its text and its files."""

import os
from collections.abc import Sequence
from pathlib import Path

from dwp.cli.terminal import read_input
from dwp.plan.create.task_file import MAX_INSTRUCTION_CHARACTERS

_MAX_BYTES = 4 * MAX_INSTRUCTION_CHARACTERS + 4  # Whatever is cut off here is too long in any case.


def typed_text(argument: str) -> str:
    """`-` stands for standard input."""
    if argument != "-":
        return argument
    return read_input("the text", max_bytes=_MAX_BYTES).decode("utf-8-sig", errors="surrogateescape")


def from_the_top(paths: Sequence[str], repo_root: Path) -> list[str]:
    """As in git, a path starts at the current folder. Outside the repository, it starts at the top."""
    top = repo_root.resolve()
    start = Path.cwd() if Path.cwd().is_relative_to(top) else top
    return [os.path.relpath(start / each, top) if each[:1] != "~" else each for each in paths]
