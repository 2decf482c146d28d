"""What a run has changed so far, whether or not its agent has committed it.

The agent's index, refs and files stay as they are.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..util.git import Git
from .capture import snapshot


def commit_so_far(
    worktree: Git, git_dir: Path, scratch: Path, *, base: str, branch: str, message: str, previous: str | None
) -> str | None:
    with _folder_in(scratch) as folder:
        index = Path(folder, "index")
        return snapshot(
            worktree, git_dir, index, base=base, branch=branch, message=message, previous=previous
        )


def diff_so_far(
    worktree: Git, git_dir: Path, scratch: Path, *, base: str, branch: str, stat: bool, limit: int
) -> str:
    """At most `limit` bytes of it, as Latin-1, which keeps every byte."""
    with _folder_in(scratch) as folder, Path(folder, "diff").open("w+b") as patch:
        index = Path(folder, "index")
        commit = snapshot(worktree, git_dir, index, base=base, branch=branch, message="So far", previous=None)
        git = worktree.within(worktree.cwd, GIT_DIR=str(git_dir), GIT_INDEX_FILE=str(index))
        # Unlike `git diff`, this heeds none of the agent's settings for drawing a diff.
        form = ["--stat"] if stat else ["--patch", "--binary"]
        git("diff-tree", "-r", "--find-renames", *form, base, commit or base, stdout=patch)
        patch.seek(0)
        return patch.read(limit).decode("latin-1")


def _folder_in(scratch: Path) -> tempfile.TemporaryDirectory[str]:
    """A sandbox does not have the host's scratch folder, but has a /tmp of its own."""
    return tempfile.TemporaryDirectory(dir=scratch if scratch.is_dir() else None)
