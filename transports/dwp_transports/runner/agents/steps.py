"""What an agent does, in the same terms for every CLI."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..util.json_lines import dig, text_of

StepKind = Literal["message", "thought", "command", "edit", "tool", "result", "error", "output"]
_SUBJECTS = ("file_path", "filePath", "pattern", "path", "url", "query", "description")


class Step(NamedTuple):
    """All its text is the agent's, so whoever shows it must redact and escape it."""

    kind: StepKind
    """A `result` is what a command, edit or tool gave. `output` is a printed line that is no event."""
    text: str
    """The words, the command line, the edited path, the tool and its subject, or what came back."""
    detail: str = ""
    """For an edit, its lines marked with - and +. For a result, how it failed."""
    failed: bool = False
    call: str = ""
    """The CLI's name for a command, edit or tool call, which its result has too."""


def said(kind: StepKind, words: object) -> list[Step]:
    """One step, or none if there are no words."""
    return [Step(kind, text)] if (text := text_of(words).strip()) else []


def edit(path: object, old: object = "", new: object = "", *, call: object = "") -> Step:
    lines = [sign + line for sign, text in (("-", old), ("+", new)) for line in text_of(text).splitlines()]
    return Step("edit", text_of(path), "\n".join(lines), call=text_of(call))


def tool(name: object, arguments: object, *, call: object = "") -> Step:
    subject = next(filter(None, (text_of(dig(arguments, key)) for key in _SUBJECTS)), "")
    return Step("tool", f"{text_of(name)} {subject}".strip(), call=text_of(call))


def result_of(call: object, output: object, *, exit_code: object = None, failed: bool = False) -> Step:
    detail = f"exit {exit_code}" if type(exit_code) is int and exit_code else ""
    return Step("result", text_of(output), detail, failed or bool(detail), text_of(call))


def items_of(value: object) -> list[object]:
    return value if isinstance(value, list) else []
