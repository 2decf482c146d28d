"""Finds the files that a set-up or a check leaves and git does not ignore, and rules to ignore them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ..util.git import Git
from .excluded_files import ExcludedFiles

MAX_RULES = 20
# A rule for every file of any other kind could hide one that an agent writes later.
_COMPILED = {".a", ".beam", ".class", ".elc", ".gcda", ".gcno", ".hi", ".o", ".pyc", ".so"}
_SERIAL_NUMBER = re.compile(r"(?<=[._-])\d{3,}|(?<=[^\W\d])\d{3,}")


def find(worktree: Git, excluded: ExcludedFiles) -> list[str]:
    """The path of a nested repository ends in a slash."""
    others = worktree.records("ls-files", "-z", "--others", "--exclude-standard")
    return [
        path for path in others if not excluded.is_lent(path) and path.rstrip("/") not in excluded.leftovers
    ]


def rule_for(path: str) -> str:
    """The line of `.gitignore` or `.worktreeinclude` that matches this path and no other."""
    return "/" + _escaped(path)


def rules_for(worktree: Git, paths: Sequence[str]) -> list[str]:
    """Lines for `.gitignore` that match these paths and their like, but nothing that is tracked."""
    tracked = _Tracked(worktree.records("ls-files", "-z")) if paths else _Tracked([])
    rules: dict[str, None] = {}
    for top in dict.fromkeys(map(tracked.top_of, paths)):
        rules[tracked.rule_sparing(top)] = None
        if len(rules) == MAX_RULES:
            break
    return list(rules)


class _Tracked:
    def __init__(self, paths: Sequence[str]) -> None:
        files = [PurePosixPath(path) for path in paths]
        self._folders = {folder for file in files for folder in file.parents}
        self._names = {name for file in files for name in file.parts}
        self._is_taken: dict[str, bool] = {}

    def top_of(self, path: str) -> str:
        """The outermost folder above `path` that has nothing tracked, with a slash, or else `path`."""
        new = [
            folder for folder in PurePosixPath(path).parents if folder not in self._folders and folder.name
        ]
        return f"{new[-1]}/" if new else path

    def rule_sparing(self, top: str) -> str:
        """The widest rule for `top` that matches no tracked name."""
        for pieces in self._patterns(PurePosixPath(top), is_folder=top.endswith("/")):
            rule = "*".join(map(_escaped, pieces))
            if rule not in self._is_taken:
                pattern = "*".join(re.sub(r"[*?\[]", r"[\g<0>]", piece) for piece in pieces)
                self._is_taken[rule] = any(fnmatchcase(name, pattern) for name in self._names)
            if not self._is_taken[rule]:
                return rule + "/" * top.endswith("/")
        return rule_for(top)

    def _patterns(self, path: PurePosixPath, *, is_folder: bool) -> Iterator[list[str]]:
        """Each is the pieces of a name, between which anything may stand."""
        if not is_folder and path.suffix in _COMPILED:
            yield ["", path.suffix]
        yield _SERIAL_NUMBER.split(path.name)
        yield [path.name]


def _escaped(text: str) -> str:
    return re.sub(r"[\\*?\[]|^[#!]| \Z", r"\\\g<0>", text).replace("\n", "?").replace("\r", "?")
