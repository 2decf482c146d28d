"""What a worktree's last successful set-up was made from, which tells whether it must run again."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..util.git import Git
from .excluded_files import signature

_RECORD = "dwp-setup-1.json"


class LastSetup(NamedTuple):
    recipe: str
    """A digest of the commands, the patterns and the lent files."""
    patterns: list[str]
    inputs: dict[str, str]
    """Signatures, not contents: whoever changed an input and put it back may have installed from it."""
    lent: dict[str, str]
    """The signatures of the lent files that the worktree has now."""
    products: list[str]
    """The ignored files and folders that were there afterwards."""

    @classmethod
    def of(cls, worktree: Git, recipe: str, patterns: Sequence[str]) -> LastSetup:
        ignored = worktree.records(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        products = [path for path in ignored if not path.startswith(".dwp/")]
        return cls(recipe, list(patterns), _inputs(worktree, patterns), {}, products)

    @classmethod
    def take(cls, git_dir: Path) -> LastSetup | None:
        """Remove the record, so that it outlives no failure. Whoever finds it true saves it again."""
        try:
            text = (git_dir / _RECORD).read_bytes()
            (git_dir / _RECORD).unlink()
            return cls(**json.loads(text))
        except (FileNotFoundError, ValueError):
            return None

    def save(self, worktree: Git, git_dir: Path, lent: Iterable[str] = ()) -> None:
        record = self._replace(lent=_signatures(worktree, lent))
        (git_dir / _RECORD).write_text(json.dumps(record._asdict()), "ascii")

    def is_undisturbed(self, worktree: Git) -> bool:
        return (
            bool(self.inputs)  # Patterns that match nothing are a mistake, and must not end all set-ups.
            and self.lent == _signatures(worktree, self.lent)
            and self.inputs == _inputs(worktree, self.patterns)
        )

    def serves(self, worktree: Git, recipe: str) -> bool:
        is_whole = all(_signatures(worktree, self.products).values())
        return recipe == self.recipe and is_whole and self.is_undisturbed(worktree)


def _inputs(worktree: Git, patterns: Sequence[str]) -> dict[str, str]:
    paths = worktree.records("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns)
    return _signatures(worktree, paths)


def _signatures(worktree: Git, paths: Iterable[str]) -> dict[str, str]:
    return {path: signature(worktree.cwd / path) for path in paths}
