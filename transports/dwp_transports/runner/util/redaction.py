"""Finding secrets in text: by value, from an environment, and by shape."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from . import own_tokens

SECRET_SUFFIXES = ("_API_KEY", "_TOKEN", "_SECRET", "_SECRET_KEY", "_ACCESS_KEY", "_PASSWORD")
URL_SUFFIXES = ("_PROXY", "_BASE_URL")
SHORTEST_VALUE = 8  # Shorter values turn up in ordinary text.


def _word_starting(prefix: str, rest: str) -> re.Pattern[str]:
    """As `\\b` before `prefix`, but `re` skips quickly through text only to a literal that comes first."""
    return re.compile(rf"{prefix}(?<!\w{prefix}){rest}", re.ASCII)


_KEY_HEADER = r"-----BEGIN [A-Z ]*PRIVATE KEY-----"
_KEY_FOOTER = r"-----END [A-Z ]*-----"

SHAPES = [
    # The header is what tells, but the body is what must be hidden.
    ("a private key", re.compile(rf"{_KEY_HEADER}(?s:.*?)(?:{_KEY_FOOTER}|\Z)")),
    ("a GitHub token", _word_starting("gh", r"[pousr]_[A-Za-z0-9]{36}\b")),
    ("a GitHub token", _word_starting("github_pat_", r"\w{40,}\b")),
    ("an Anthropic key", _word_starting("sk-ant-", r"[\w-]{20,}")),
    ("an OpenAI key", _word_starting("sk-", r"(?:proj-)?[A-Za-z0-9]{32,}\b")),
    ("a Slack token", _word_starting("xox", r"[abposr]-[A-Za-z0-9-]{10,}")),
    ("an AWS access key", _word_starting("AKIA", r"[A-Z0-9]{16}\b")),
]


def find_secret(text: str, environ: Mapping[str, str], names: Collection[str] = ()) -> str | None:
    """Name a secret that `text` holds, by its variable or its shape and never by its value.

    `names` are variables to treat as secret whatever they are called.
    """
    return next((name for _, _, name in _occurrences(text, _patterns(environ, names))), None)


def redact(text: str, environ: Mapping[str, str], names: Collection[str] = ()) -> str:
    """Put `[redacted: NAME]` in the place of each secret. Secrets that overlap go as one."""
    return redactor(environ, names)(text)


def redactor(environ: Mapping[str, str], names: Collection[str] = ()) -> Callable[[str], str]:
    """`redact` for many texts. Searching the environment takes longer than searching a short text."""
    patterns = _patterns(environ, names)

    def redacted(text: str) -> str:
        pieces, hidden_to = [], 0
        for start, end, name in sorted(_occurrences(text, patterns), key=lambda at: (at[0], -at[1])):
            if start >= hidden_to:
                pieces += [text[hidden_to:start], f"[redacted: {name}]"]
            hidden_to = max(hidden_to, end)
        return "".join([*pieces, text[hidden_to:]])

    return redacted


def unfinished_lines(text: str, environ: Mapping[str, str], names: Collection[str] = ()) -> int:
    """How many of the whole lines at the end of `text` begin a secret that more lines may finish."""
    starts = [len(text)]
    if key := re.search(_KEY_HEADER, re.split(_KEY_FOOTER, text)[-1]):
        starts.append(len(text) - len(key.string) + key.start())
    for _, value in _values(environ, names):
        ends = (line_end.end() for line_end in re.finditer("\n", value))
        starts += [len(text) - end for end in ends if text.endswith(value[:end])]
    return text.count("\n", min(starts))


def url_login_mask(environ: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """A function that stars out the user and password of each proxy and base URL in a program's output.

    Those variables pass unasked, and programs print them in their errors.
    """
    logins = [login.encode(errors="surrogateescape") for _, login in _url_logins(environ)]

    def mask(output: bytes) -> bytes:
        for login in logins:
            output = output.replace(login + b"@", b"*" * len(login) + b"@")
        return output

    return mask


def _url_logins(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What stands before the `@`. It is hidden only there, since a password may be an ordinary word."""
    for name in environ:
        if name.upper().endswith(URL_SUFFIXES):
            login = environ[name].split("://", 1)[-1].rpartition("@")[0]
            if ":" in login or len(login) >= SHORTEST_VALUE:
                yield name, login


def _values(environ: Mapping[str, str], names: Collection[str]) -> list[tuple[str, str]]:
    """A line feed at either end of a value is no part of the secret, and may not be printed with it."""
    named = [
        (name, value.strip("\n"))
        for name, value in sorted(environ.items())
        if name in names or name.upper().endswith(SECRET_SUFFIXES)
    ]
    return [(name, value) for name, value in [*named, *own_tokens.by_name()] if len(value) >= SHORTEST_VALUE]


def _patterns(environ: Mapping[str, str], names: Collection[str]) -> list[tuple[str, re.Pattern[str]]]:
    values = [(name, re.compile(re.escape(value))) for name, value in _values(environ, names)]
    values += [(name, re.compile(re.escape(login) + "(?=@)")) for name, login in _url_logins(environ)]
    return values + SHAPES


def _occurrences(text: str, patterns: list[tuple[str, re.Pattern[str]]]) -> Iterator[tuple[int, int, str]]:
    for name, pattern in patterns:
        for match in pattern.finditer(text):
            yield match.start(), match.end(), name
