"""Keeps a forge from acting on the mentions and references to issues that it finds in text."""

import re

# The sign in an email address mentions nobody, and a trailer such as `Signed-off-by` needs it whole.
_REFERENCE = re.compile(
    r"((?<![a-z0-9])@(?=\w)|[#!](?=\d)|\bGH-(?=\d)|/(?:issues|pulls?)/(?=\d)"
    r"|\[(?=(?:skip|no|ci|actions) (?:ci|skip|actions)\]))",
    re.IGNORECASE | re.ASCII,
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def reference_to(issue: int | None) -> list[str]:
    """The line that links a commit or a pull request to an issue, if there is one. It closes nothing."""
    return [f"Refs: #{issue}"] if issue else []


def without_controls(text: str) -> str:
    return _CONTROLS.sub("", text)


def inert(text: str) -> str:
    """It reads the same, but mentions nobody, refers to no issue and skips no CI."""
    return _REFERENCE.sub("\\1\N{ZERO WIDTH SPACE}", without_controls(text.encode(errors="replace").decode()))
