"""The forge tokens that this process signs in with. Its git and its notifiers do not inherit them.

They are kept for the whole process, as its environment is. Only the daemon has any.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

_variables: frozenset[str] = frozenset()
_values: frozenset[str] = frozenset()


def add_variables(names: Iterable[str]) -> None:
    global _variables
    _variables |= set(names)


def add_value(token: str) -> None:
    """For a token that no variable holds."""
    global _values
    _values |= {token}


def in_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _variables if name in os.environ}


def by_name() -> list[tuple[str, str]]:
    """Each token, with the words that stand for it in redacted text."""
    return [*in_variables().items(), *(("a forge's token", value) for value in _values)]


def environment_without() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _variables}
