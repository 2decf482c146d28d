"""A task from a few words that a person typed."""

import re

from dwp.errors import DwpError
from dwp.plan.create.draft import is_a_review_title
from dwp.plan.create.task_file import MAX_INSTRUCTION_CHARACTERS
from dwp.record.format.encoding import JsonObject

MAX_SUBJECT_LENGTH = 72

_HEADING_OR_BULLET = re.compile(r"^(#+|[-*+>]|\d+[.)])\s+(\[ \]\s+)?")
# One letter before the stop is an abbreviation, as in "e.g. This".
_END_OF_SENTENCE = re.compile(r"(?<=[^\s.]{2}[.?!]) (?=[A-Z])")


def entry_for(text: str) -> JsonObject:
    """A task file's `title` for this text, and its `instructions` unless the title says it all."""
    text = checked_text(text, "task")
    title = _title_of(text)
    return {"title": title} if title == text else {"title": title, "instructions": text}


def checked_text(text: str, name: str) -> str:
    """A person's words, fit to be given to an agent. `name` is what an error calls them."""
    text = "\n".join(text.splitlines()).strip()
    if len(text) > MAX_INSTRUCTION_CHARACTERS:
        raise DwpError(
            f"the {name} is too long; the limit is {MAX_INSTRUCTION_CHARACTERS:,} characters",
            remedy="move the long text to a file in the repository, and name that",
        )
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise DwpError(f"the {name} is not text in UTF-8")
    return text


def _title_of(text: str) -> str:
    """The first sentence of the first line that has words, short enough for a commit's subject."""
    lines = (line for line in text.split("\n") if re.search(r"[^\W_]", line) and not line.startswith("```"))
    if (first := next(lines, None)) is None:
        raise DwpError("the task has no words", remedy='say what to do, such as "Fix the failing date test"')
    line = " ".join("".join(each if each.isprintable() else " " for each in first).split())
    title = _END_OF_SENTENCE.split(_HEADING_OR_BULLET.sub("", line))[0]
    title = re.sub(r"(?<=[^\s.])[.:]$", "", title)
    if is_a_review_title(title):  # It would be run as its plan's final review.
        title = f"Task: {title}"
    if len(title) <= MAX_SUBJECT_LENGTH:
        return title
    return title[:MAX_SUBJECT_LENGTH].rsplit(" ", 1)[0][: MAX_SUBJECT_LENGTH - 1].rstrip(",;:") + "…"
