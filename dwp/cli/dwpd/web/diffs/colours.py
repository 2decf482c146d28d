"""Syntax colours. Only the classes come from Pygments, so the text is escaped like any other."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_for_filename
from pygments.token import Comment, Keyword, Literal, Name, String, _TokenType

from dwp.cli.dwpd.web.diffs.patch import Line, Section
from dwp.cli.terminal import inert

Spans = list[tuple[str, str]]
"""Each is a class, which may be empty, and its text."""

LONGEST_COLOURED = 400  # Some lexers take quadratic time over a line.
_CLASSES = {
    Comment: "comment",
    Keyword: "keyword",
    String: "string",
    Literal: "constant",
    Name.Attribute: "constant",
    Name.Builtin: "constant",
    Name.Class: "name",
    Name.Decorator: "name",
    Name.Function: "name",
    Name.Tag: "name",
}


def coloured(section: Section) -> Iterator[tuple[Line, Spans]]:
    """Each side of a hunk is read as a whole, since a string or a comment may span lines."""
    lexer = _lexer_for(PurePosixPath(section.file.path))
    for _, group in groupby(section.lines, key=lambda line: line.kind == "hunk"):
        lines = list(group)
        code = [line for line in lines if len(line.text) <= LONGEST_COLOURED and not line.is_continued]
        spans: dict[Line, Spans] = {}
        if lexer:
            spans |= _spans(lexer, [line for line in code if line.old])
            spans |= _spans(lexer, [line for line in code if line.new])
        for line in lines:
            plain = [("", _shown(line))]
            found = spans.get(line, plain)
            # A lexer that drops or alters text must not hide it from a reviewer.
            yield line, found if "".join(text for _, text in found) == plain[0][1] else plain


def _shown(line: Line) -> str:
    return inert(line.text.removesuffix("\r"))


def _spans(lexer: Lexer, lines: list[Line]) -> dict[Line, Spans]:
    rows: list[Spans] = [[]]
    tokens = lexer.get_tokens("".join(f"{_shown(line)}\n" for line in lines))
    for name, group in groupby(tokens, key=lambda token: _class_of(token[0])):
        first, *others = "".join(text for _, text in group).split("\n")
        rows[-1].append((name, first))
        rows += [[(name, text)] for text in others]
    return dict(zip(lines, rows, strict=False))


@cache
def _class_of(token: _TokenType) -> str:
    return next((name for kind, name in _CLASSES.items() if kind in token.split()), "")


def _lexer_for(path: PurePosixPath) -> Lexer | None:
    """Asking Pygments about each of thousands of names would take too long."""
    known = [pattern for pattern in (path.name, f"*{path.suffix}") if pattern in _patterns()]
    return _lexer_matching(known[0]) if known else None


@cache
def _patterns() -> frozenset[str]:
    """Those that match themselves, which one with a set of letters does not."""
    lexers = get_all_lexers(plugins=False)
    return frozenset(pattern for _, _, patterns, _ in lexers for pattern in patterns if "[" not in pattern)


@cache
def _lexer_matching(pattern: str) -> Lexer:
    return get_lexer_for_filename(pattern, stripnl=False)
