"""Finding the items of a markdown checklist, as people type one.

The markdown library says which lines make an item. An item's text is then taken from those lines themselves,
so that it reaches the agent as it was written.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

WRAP_COLUMN = 72  # Editors wrap no line that is shorter.
TAB = 4

_BULLET = r"(?:[-*+•◦▪\u2013\u2014]|\d{1,9}[.)])"
_MARK = r"(?P<mark>[xX]|[^\w\s\\\]]\ufe0f?)"
_NO_LINK = r"(?(mark)(?!\(|: *\S+$))"  # as in `[x](address)` and `[x]: address`
_BOX = rf"(?:\\?\[[ \t]*+{_MARK}?[ \t]*+\\?\]{_NO_LINK}|(?P<sign>[☐☑☒✅])\ufe0f?)"
_BOXED = re.compile(rf"(?P<indent>[ \t]*+){_BULLET}?[ \t]*+{_BOX}(?P<text>.*)")
_PLAIN = re.compile(rf"[ \t]*+{_BULLET}(?P<text>.*)")
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\n(?=(?:\n+[a-z])?[\w-]+ *[:=]).*?\n\1$", re.DOTALL | re.MULTILINE)
_CODE_OR_COMMENT = re.compile(r"(`[^`]*+`)|<!--.*?(?:-->|$)")
_SPACES = dict.fromkeys(map(ord, "\u00a0\u2007\u202f\u3000"), " ") | dict.fromkeys(map(ord, "\u200b\ufeff"))
_WHY_NO_ITEM = {
    "code_block": "it is indented so far that markdown takes it for code",
    "blockquote": "it is in a quotation",
}
_DONE_HEADING = re.compile(r"\W*(?:done|completed?|finished|shipped)\W*", re.IGNORECASE)
_TICKS = ("x", "X", "✓", "✔", "☑", "☒", "✅")


@dataclass(frozen=True)
class ListItem:
    line: int
    last_line: int  # of what is below it too
    text: str  # on one line
    body: str
    is_done: bool
    under: tuple[str, ...]  # the headings and the plain items above it, outermost first


class TaskList:
    def __init__(self, text: str) -> None:
        self.title: str | None = None
        self.items: list[ListItem] = []
        self.skipped: dict[int, str] = {}  # By line: why what may be meant as a task is none.
        self._lines = _lines_of(text)
        self._boxes = {n: box for n, line in enumerate(self._lines) if (box := _BOXED.match(line))}
        # Markdown knows neither `-[ ]` nor a box with no bullet, and a number cannot always begin a list.
        regular = (
            f"{box['indent']}- item" if (box := self._boxes.get(n)) else line
            for n, line in enumerate(self._lines)
        )
        tree = SyntaxTreeNode(MarkdownIt().disable("inline").parse("\n".join(regular)))
        self._literal = {n for node in tree.walk() if _is_literal(node) for n in _span(node)}
        self._starts = {_span(node).start for node in tree.walk() if node.type == "list_item"}
        self._has_boxes = bool(self._starts & self._boxes.keys())
        self._read(tree)

    def _read(self, tree: SyntaxTreeNode) -> None:
        headings: dict[str, str] = {}  # by tag
        for node in tree.children:
            if node.type == "heading":
                text = _one_line(node.children[0].content)
                if node.tag == "h1" and not (self.title or headings or self.items):
                    self.title = text
                else:
                    headings = {tag: each for tag, each in headings.items() if tag < node.tag}
                    headings[node.tag] = text
            else:
                self._read_block(node, tuple(filter(None, headings.values())))

    def _read_block(self, node: SyntaxTreeNode, under: tuple[str, ...]) -> None:
        if not node.type.endswith("_list"):
            for n in _span(node):
                if n not in self._literal and _BOXED.match(self._lines[n].lstrip("> ")):
                    self.skipped[n + 1] = _WHY_NO_ITEM.get(node.type, "it is not in a list")
            return
        is_checklist = any(_span(item).start in self._boxes for item in node.children)
        for item in node.children:
            first = _span(item).start
            if box := self._boxes.get(first):
                self._add(item, box["text"], (box["mark"] or box["sign"] or "☐")[0], under)
            elif plain := _PLAIN.match(self._lines[first]):
                if not self._has_boxes:
                    self._add_plain(item, plain["text"], under)
                    continue
                if is_checklist and not any(n in self._boxes for n in _span(item)):
                    self.skipped[first + 1] = "it has no box"
                for child in item.children:
                    self._read_block(child, (*under, _one_line(plain["text"]).removesuffix(":")))

    def _add_plain(self, item: SyntaxTreeNode, text: str, under: tuple[str, ...]) -> None:
        """With no box to tick, people move an item to another heading."""
        done = next(filter(_DONE_HEADING.fullmatch, under), None)
        if done:
            self.skipped[_span(item).start + 1] = f"it is under the heading {done}"
        self._add(item, text, "x" if done else "☐", under)

    def _add(self, item: SyntaxTreeNode, text: str, mark: str, under: tuple[str, ...]) -> None:
        span = _span(item)
        opening = _span(item.children[0]) if item.children else span[:1]
        wrapped = list(self._wrapped(opening))
        text = _one_line(" ".join([text, *wrapped]))
        below = span[1 + len(wrapped) :]
        is_done = mark != "☐" or bool(re.fullmatch("~~.*~~", text))
        if not text and not is_done:
            self.skipped[span.start + 1] = "it has no text beside its box"
            return
        if mark not in ("☐", *_TICKS):
            self.skipped[span.start + 1] = f"its box holds {mark}"
        for n in below if is_done else ():
            if n in self._starts and (box := self._boxes.get(n)) and not (box["mark"] or box["sign"]):
                self.skipped[n + 1] = "the item above it is ticked"
        last = max((n for n in span if self._lines[n]), default=span.start)
        self.items.append(ListItem(span.start + 1, last + 1, text, self._dedented(below), is_done, under))

    def _wrapped(self, paragraph: range) -> Iterator[str]:
        """The lines that go on with the first, because their first word did not fit on it."""
        for n in paragraph[1:]:
            above, line = self._lines[n - 1], self._lines[n].strip()
            is_full = len(above.expandtabs(TAB)) + 1 + len(line.partition(" ")[0]) > WRAP_COLUMN
            if not is_full or above.endswith(tuple(".!?:")) or line[:1].isupper() or n in self._boxes:
                return
            yield line

    def _dedented(self, span: range) -> str:
        depths = {n: _depth(self._lines[n]) for n in span}
        margin = min(filter(None, depths.values()), default=0)
        return "\n".join(
            # A tab in code may matter, as in a Makefile.
            _without_margin(self._lines[n], margin)
            if n in self._literal
            else " " * (depth - margin) + self._lines[n].lstrip(" \t")
            for n, depth in depths.items()
        ).strip("\n")


def _lines_of(text: str) -> Sequence[str]:
    """Without what differs between editors. Front matter is blanked, so lines keep their numbers."""
    text = unicodedata.normalize("NFC", text).translate(_SPACES)
    text = "\n".join(line.rstrip() for line in re.split("\r\n?|\n", text))
    return _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")


def _span(node: SyntaxTreeNode) -> range:
    return range(*node.map or (0, 0))


def _is_literal(node: SyntaxTreeNode) -> bool:
    return node.type == "fence" or (node.type == "html_block" and node.content.lstrip().startswith("<!--"))


def _one_line(text: str) -> str:
    """Without its HTML comments."""
    return " ".join(_CODE_OR_COMMENT.sub(r"\1", text).split())


def _depth(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(TAB))


def _without_margin(line: str, margin: int) -> str:
    column = 0
    for place, character in enumerate(line):
        if column >= margin or character not in " \t":
            return " " * (column - margin) + line[place:]
        column += 1 if character == " " else TAB - column % TAB
    return ""
