"""The controller's own LFS objects, for carrying them in a file. All of it blocks."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

from dwp_transports.runner.sync import lfs
from dwp_transports.runner.util.git import Git


def needed_by(repo: Git, commits: Iterable[str]) -> dict[str, Path]:
    """The files of those that the repository has, by id."""
    store = lfs.Store(repo)
    if not store.folder.is_dir():
        return {}
    sizes = {oid: size for commit in commits for oid, size in lfs.in_tree(repo, commit).items()}
    return {oid: store.path_of(oid) for oid in sizes.keys() - store.lacking(sizes).keys()}


def add(repo: Git, oid: str, content: IO[bytes]) -> None:
    """Raises `ValueError` unless `oid` is the digest of the content."""
    try:
        lfs.Store(repo).add(oid, content)
    except lfs.Damaged as error:
        raise ValueError(str(error)) from error
