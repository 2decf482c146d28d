"""Moving work from a run's own git directory to the repository whose objects that borrows."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..util import own_refs
from ..util.durable import sync_folder
from ..util.git import DURABLE, Git, GitError
from ..util.pruning import write_despite_gc
from . import lfs, packs


def hand_in(repo: Git, git_dir: Path, branch: str, commit: str, *, base: str) -> None:
    def write() -> None:
        copy_objects(repo, git_dir, commit, base=base)
        put_on_branch(repo, branch, commit)

    write_despite_gc(repo.common_dir(), write)


def copy_objects(repo: Git, git_dir: Path, commit: str, *, base: str) -> None:
    """Give `repo` what `commit` needs beyond `base`, on disk."""
    if commit == base:
        return
    with tempfile.TemporaryFile(dir=git_dir) as pack:
        own = repo.within(git_dir, GIT_DIR=".", GIT_NO_REPLACE_OBJECTS="1")
        packs.write(own, pack, commit, known=[base])
        packs.add_objects(_durable(repo), pack)
    for file in git_dir.glob("lfs/objects/??/??/*"):
        if not (repo.common_dir() / file.relative_to(git_dir)).exists():
            try:
                _copy_lfs_object(repo, file)
            except ValueError:
                if file.name in lfs.added(repo, commit, base):  # A stray file loses nothing.
                    raise


def copy_lfs_objects(repo: Git, git_dir: Path, sizes: Mapping[str, int]) -> None:
    """Give `repo` these objects, or raise `ValueError`."""
    store = lfs.Store(repo)
    for oid in store.lacking(sizes):
        with suppress(FileNotFoundError):
            _copy_lfs_object(repo, git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid)
    if lacking := store.lacking(sizes):
        raise ValueError(f"a file points at the LFS object {min(lacking)}, which is missing")


def put_on_branch(repo: Git, branch: str, commit: str) -> None:
    """Make `branch`, or move it on from an earlier capture. It is on disk on return."""
    ref, top = f"refs/heads/{branch}", repo.common_dir()
    own_refs.unlock(top, ref)
    try:
        _durable(repo)("update-ref", "--no-deref", ref, commit, "")
    except GitError:
        tip = repo.commit_at(ref)
        if tip is None or repo.attempt("merge-base", "--is-ancestor", tip, commit) is None:
            raise
        _durable(repo)("update-ref", "--no-deref", ref, commit, tip)
    # Git syncs a ref's content, but not its name.
    for folder in list(Path(ref).parents)[:-2]:
        with suppress(FileNotFoundError, NotADirectoryError):  # The ref is packed, or in a reftable.
            sync_folder(top / folder)


def _durable(repo: Git) -> Git:
    return Git(repo.cwd, repo.env, (*repo.settings, *DURABLE), repo.timeout_s)


def _copy_lfs_object(repo: Git, file: Path) -> None:
    """A run may have put a link there, so only content that has the digest in its name is taken."""
    store = lfs.Store(repo)
    if not store.path_of(file.name).exists():
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as content:
            if stat.S_ISREG(os.fstat(content.fileno()).st_mode):
                store.add(file.name, content)
