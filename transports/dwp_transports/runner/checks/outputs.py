"""Collects the files that a request's commands were run to make."""

from __future__ import annotations

from collections.abc import Sequence

from ..sync import hand_in, lfs
from ..util.git import Git
from ..util.json_lines import Json
from ..util.path_patterns import covers
from ..worktree import git_directory


def tree_with(git: Git, commit: str, outputs: Sequence[str]) -> str:
    """The tree of `commit`, with the worktree's changes to the files that `outputs` cover."""
    git("reset", "-q", commit, "--")  # A command may have staged other files.
    changed = git.records("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    paths = "".join(f"{path}\0" for path in changed if covers(outputs, path))
    git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=paths)
    return git("write-tree")


def changes(git: Git, repo: Git, commit: str, tree: str) -> Json:
    """How `tree` differs from `commit`. A patch has only pointers, so `repo` gets their LFS objects."""
    patch = git("diff-tree", "-p", "--binary", "--full-index", commit, tree)
    if not patch:
        return {}
    if sizes := lfs.added(git, tree, f"{commit}^{{tree}}"):
        hand_in.copy_lfs_objects(repo, git_directory.of(git.cwd), sizes)
    return {"patch": f"{patch}\n", "lfs_sizes": sizes}
