"""Git LFS objects, found by their pointers. Both ends of a link use this, and it needs no git-lfs."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from ..util.durable import sync_folder
from ..util.git import Git
from .packs import CHUNK

_OID = re.compile(r"[0-9a-f]{64}")
_POINTER = re.compile(
    r"^[0-9a-f]+ blob \d+\nversion https://\S+\r?\n(?:ext-.*\n)*"
    r"oid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\r?$",
    re.MULTILINE | re.ASCII,
)
_POINTER_BYTES = range(100, 1024)
_BLOBS_AT_ONCE = 20_000


class Damaged(ValueError):
    """An object's content is not what its name says."""


class Store:
    """A repository's LFS objects. Each is named by the SHA-256 of its content, its oid."""

    def __init__(self, repo: Git) -> None:
        self.folder = repo.common_dir() / (repo.attempt("config", "lfs.storage") or "lfs") / "objects"

    def path_of(self, oid: str) -> Path:
        if not _OID.fullmatch(oid):
            raise ValueError(f"{oid[:80]!r} does not name an LFS object")
        return self.folder / oid[:2] / oid[2:4] / oid

    def lacking(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {oid: size for oid, size in sizes.items() if not self._has(oid, size)}

    def add(self, oid: str, content: IO[bytes]) -> None:
        """Store an object durably, or raise `Damaged` and store nothing."""
        target, digest = self.path_of(oid), hashlib.sha256()
        drafts = self.folder.with_name("tmp")  # Git LFS clears this folder, should we be killed.
        drafts.mkdir(parents=True, exist_ok=True)
        draft = drafts / f"dwp{os.urandom(8).hex()}"
        try:
            with draft.open("xb") as file:
                content.seek(0)
                while chunk := content.read(CHUNK):
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            if digest.hexdigest() != oid:
                raise Damaged(f"the LFS object {oid} is damaged: its content has another digest")
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        for folder in list(target.parents)[:4]:
            sync_folder(folder)

    def _has(self, oid: str, size: int) -> bool:
        path = self.path_of(oid)
        return path.is_file() and path.stat().st_size == size


def in_tree(repo: Git, commit: str) -> dict[str, int]:
    """The size of each object that a checkout of `commit` needs, by its oid."""
    entries = (record.partition("\t")[0].split() for record in repo.records("ls-tree", "-rlz", commit))
    return _pointed_at(repo, (entry[1:] for entry in entries))


def added(repo: Git, commit: str, base: str) -> dict[str, int]:
    """The same for what is new in any commit since `base`."""
    names = repo("rev-list", "--objects", "--no-object-names", commit, "--not", base)
    listing = repo("cat-file", "--batch-check=%(objecttype) %(objectname) %(objectsize)", stdin=names)
    return _pointed_at(repo, map(str.split, listing.splitlines()))


def _pointed_at(repo: Git, objects: Iterable[list[str]]) -> dict[str, int]:
    small = sorted({name for kind, name, size in objects if kind == "blob" and int(size) in _POINTER_BYTES})
    sizes: dict[str, int] = {}
    for start in range(0, len(small), _BLOBS_AT_ONCE):
        contents = repo("cat-file", "--batch", stdin="\n".join(small[start : start + _BLOBS_AT_ONCE]))
        sizes.update((oid, int(size)) for oid, size in _POINTER.findall(contents) if int(size))
    return sizes
