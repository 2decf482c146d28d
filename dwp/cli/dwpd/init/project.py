"""A folder of the repository as it is committed, which is all that a fresh worktree has."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from dwp.errors import DwpError
from dwp.supervisor.git import Repository

_PARSERS: dict[str, Callable[[str], Any]] = {"json": json.loads, "toml": tomllib.loads, "lock": tomllib.loads}


class Unreadable(DwpError):
    """A manifest is not in its format."""


@dataclass(frozen=True)
class Project:
    repo: Repository
    commit: str
    folder: str = ""  # It ends in a slash, unless it is the top.

    @cached_property
    def files(self) -> set[str]:
        return set(self.repo.paths("ls-tree", "-r", "--name-only", f"{self.commit}:{self.folder}"))

    def within(self, name: str) -> Self:
        return replace(self, folder=f"{self.folder}{name}/")

    def has(self, *names: str) -> bool:
        return not self.files.isdisjoint(names)

    def matching(self, pattern: str) -> list[str]:
        return sorted(filter(re.compile(pattern).fullmatch, self.files))

    def text(self, name: str) -> str:
        """Empty if there is no such file."""
        if not self.has(name):
            return ""
        return self.repo.git("cat-file", "blob", f"{self.commit}:{self.folder}{name}").removeprefix("\ufeff")

    def table(self, name: str, *keys: str) -> dict[str, Any]:
        """What a JSON or TOML file has under these keys. Empty unless that is a table."""
        try:
            value = _PARSERS[name.rpartition(".")[2]](self.text(name)) if self.has(name) else {}
        except ValueError as error:
            raise Unreadable(f"{self.folder}{name} cannot be read: {error}") from error
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, dict) else {}

    def mentions(self, pattern: str, *pathspecs: str) -> bool:
        """Whether a line of those files matches an extended regular expression."""
        tree = f"{self.commit}:{self.folder}"
        return bool(self.repo.git("grep", "-lE", "-e", pattern, tree, "--", *pathspecs, allow=[1]))
