"""The TEXT of a command."""

import sys

from dwp.cli.terminal import complain
from dwp.plan.create.task_file import MAX_INSTRUCTION_CHARACTERS

_MAX_BYTES = 4 * MAX_INSTRUCTION_CHARACTERS + 4  # Whatever is cut off here is too long in any case.


def text_of(argument: str) -> str:
    """`-` stands for standard input."""
    if argument != "-":
        return argument
    if sys.stdin.isatty():
        complain("Type the task, and end it with Ctrl-D on a line of its own.")
    return sys.stdin.buffer.read(_MAX_BYTES).decode("utf-8-sig", errors="surrogateescape")
