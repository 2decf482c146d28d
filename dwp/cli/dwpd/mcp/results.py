"""The text of a tool's result: what a command would show a person, in pages that suit a model."""

import io
from collections.abc import Callable, Iterable

from rich.console import Console, RenderableType

from dwp.cli.dwpd import display
from dwp.errors import DwpError

PAGE_CHARACTERS = 10_000
LAST_PAGE = -1
_UNWRAPPED = 10_000


def captured(draw: Callable[[Console], None]) -> str:
    output = io.StringIO()
    draw(Console(file=output, width=_UNWRAPPED, force_terminal=False, highlight=False))
    return "\n".join(line.rstrip() for line in output.getvalue().split("\n")).strip("\n")


def drawn(parts: Iterable[RenderableType]) -> str:
    return captured(lambda console: display.show(console, parts))


def page_of(text: str, number: int) -> str:
    """Pages count from 1. They are cut from the start, so a page stays the same while a log grows."""
    pages = _pages(text)
    number = len(pages) if number == LAST_PAGE else number
    if not 1 <= number <= len(pages):
        raise DwpError(f"there is no page {number}", remedy=f"ask for one from 1 to {len(pages)}")
    if len(pages) == 1:
        return text
    return f"[Page {number} of {len(pages)}. Pass `page` for another.]\n{pages[number - 1]}"


def shortened(text: str) -> str:
    """For a result without pages. Its start says what happened, and its end what to do next."""
    if len(text) <= PAGE_CHARACTERS:
        return text
    half = PAGE_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out here.]\n{text[-half:]}"


def _pages(text: str) -> list[str]:
    pages, start = [], 0
    while len(text) - start > PAGE_CHARACTERS:
        end = text.rfind("\n", start, start + PAGE_CHARACTERS) + 1 or start + PAGE_CHARACTERS
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]
