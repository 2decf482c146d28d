"""Checking submodules out from repositories that are at hand, so that no URL is ever fetched."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..util.file_bundle import inside
from ..util.git import GITLINK, Git, GitError
from . import git_worktree


class Submodule(NamedTuple):
    path: str
    commit: str
    source: Git | None  # None if the person has not initialised it.


def links_in(git: Git, commit: str) -> dict[str, str]:
    entries = (record.split("\t", 1) for record in git.records("ls-tree", "-rz", commit))
    return {path: details.split()[2] for details, path in entries if details.startswith(GITLINK)}


def recorded(repo: Git, commit: str, sources: Mapping[str, Path], prefix: str = "") -> Iterator[Submodule]:
    """The submodules of `commit`, each before those that it holds. `sources` has their repositories."""
    for name, linked in links_in(repo, commit).items():
        path = prefix + name
        source = repo.within(sources[path]) if path in sources else None
        yield Submodule(path, linked, source)
        if source and source.commit_at(linked):
            yield from recorded(source, linked, sources, f"{path}/")


def empty(worktree: Git, path: str) -> Path:
    folder = inside(worktree.cwd, path)
    git_worktree.delete(folder)
    folder.mkdir(parents=True)
    return folder


def check_out(worktree: Git, path: str, commit: str, source: Git) -> Git:
    """Make the submodule anew, as a repository that borrows the objects of `source`."""
    if source.commit_at(commit) is None:
        raise GitError(
            f"the submodule {path!r} lacks the commit {commit}; fetch it there, in the plan's checkout"
        )
    folder, lender = empty(worktree, path), source.common_dir()
    submodule = worktree.within(folder)
    object_format = source("rev-parse", "--show-object-format")
    submodule("init", "--quiet", "--template=", f"--object-format={object_format}")
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(lender / "objects") + b"\n")
    if (lender / "shallow").exists():
        shutil.copyfile(lender / "shallow", folder / ".git/shallow")
    submodule("config", "lfs.storage", str(lender / "lfs"))
    submodule("checkout", "--quiet", "--detach", commit)
    return submodule
