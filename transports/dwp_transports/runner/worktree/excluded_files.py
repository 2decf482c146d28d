"""Keeping what dwpd put in a worktree out of the commits that are made of it."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..util.git import Git

_RECORD = "dwp-withheld-1.json"
_REPLACED_HEADERS = re.compile(r"^(tree|parent|gpgsig\S*|mergetag) .*\n( .*\n)*", re.MULTILINE)


class ExcludedFiles(NamedTuple):
    lent: list[str]
    """Files and folders that no commit may change."""
    leftovers: dict[str, str]
    """The signatures of the files that set-up left and git does not ignore."""

    @classmethod
    def load(cls, git_dir: Path) -> ExcludedFiles:
        try:
            return cls(**json.loads((git_dir / _RECORD).read_bytes()))
        except FileNotFoundError:
            return cls([], {})

    def save(self, git_dir: Path) -> None:
        (git_dir / _RECORD).write_text(json.dumps(self._asdict()), "ascii")

    @staticmethod
    def saved_at_ns(git_dir: Path) -> int:
        """When the worktree was made ready. Whatever is older is not the agent's doing."""
        try:
            return (git_dir / _RECORD).stat().st_mtime_ns
        except FileNotFoundError:
            return 0

    def is_lent(self, path: str) -> bool:
        return any(path == each or path.startswith(f"{each}/") for each in self.lent)

    def untouched(self, git: Git) -> list[str]:
        """The leftovers that the agent has neither written to nor added to the index."""
        added = set(git.records("ls-files", "-z")) if self.leftovers else set()
        same = (path for path, was in self.leftovers.items() if signature(git.cwd / path) == was)
        return [path for path in same if path not in added]

    def scrub(self, git: Git, commit: str, base: str) -> str:
        """`commit`, with its history since `base` rewritten if that has lent files. Always the same one."""
        if not self.lent or commit == base:
            return commit
        literal = git.within(git.cwd, GIT_LITERAL_PATHSPECS="1")
        if not literal("rev-list", "-1", "--full-history", commit, f"^{base}", "--", *self.lent):
            return commit
        rewritten: dict[str, str] = {}
        history = git("rev-list", "--reverse", "--topo-order", "--parents", commit, f"^{base}")
        with tempfile.TemporaryDirectory() as scratch:
            git = git.within(git.cwd, GIT_INDEX_FILE=f"{scratch}/index")
            for old, *parents in map(str.split, history.splitlines()):
                git("read-tree", old)
                restore(git, base, self.lent)
                links = "".join(f"parent {rewritten.get(each, each)}\n" for each in parents)
                start, text = f"tree {git('write-tree')}\n{links}", git("cat-file", "commit", old)
                if not text.startswith(start):
                    headers, _, message = f"{text}\n".partition("\n\n")
                    text = start + _REPLACED_HEADERS.sub("", f"{headers}\n") + f"\n{message}"
                    rewritten[old] = git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text)
        return rewritten.get(commit, commit)


def restore(git: Git, commit: str, paths: Sequence[str]) -> None:
    """Make the index have `paths` as `commit` does, which is mostly not at all."""
    if paths:
        pathspecs = "".join(f":(literal){path}\0" for path in paths)
        git("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", commit, stdin=pathspecs)


def signature(file: Path) -> str:
    try:
        facts = file.lstat()
    except OSError:
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns}"
