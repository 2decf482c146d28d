"""Collects the files that a request's commands were run to make."""

from __future__ import annotations

from collections.abc import Sequence

from ..util.git import Git
from ..util.path_patterns import covers


def patch_of(git: Git, commit: str, outputs: Sequence[str]) -> str:
    """What has changed in the worktree since `commit`, among the files that `outputs` cover."""
    git("reset", "-q", commit, "--")  # A command may have staged other files.
    changed = git.records("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    paths = "".join(f"{path}\0" for path in changed if covers(outputs, path))
    git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=paths)
    patch = git("diff-index", "--cached", "-p", "--binary", "--full-index", commit, "--")
    return patch and f"{patch}\n"
