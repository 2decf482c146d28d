"""What a run has changed so far, whether or not its agent has committed it."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..util.git import Git
from ..util.json_lines import Json
from .capture import snapshot


def diff_so_far(request: Json, git_dir: Path, scratch: Path, *, stat: bool, limit: int) -> bytes:
    """At most `limit` bytes of it. The agent's index, refs and files stay as they are."""
    worktree, base = Git(Path(request["worktree"])), request["base"]
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Path(folder, "diff").open("w+b") as patch:
        index = Path(folder, "index")
        commit = snapshot(
            worktree, git_dir, index, base=base, branch=request["branch"], message="So far", previous=None
        )
        git = worktree.within(worktree.cwd, GIT_DIR=str(git_dir), GIT_INDEX_FILE=str(index))
        # Unlike `git diff`, this heeds none of the agent's settings for drawing a diff.
        form = ["--stat"] if stat else ["--patch", "--binary"]
        git("diff-tree", "-r", "--find-renames", *form, base, commit or base, stdout=patch)
        patch.seek(0)
        return patch.read(limit)
