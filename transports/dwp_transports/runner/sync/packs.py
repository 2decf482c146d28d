"""Git packs in open files, which is how commits travel. Both ends of a link use this."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO

from ..util.git import Git

CHUNK = 512 << 10
"""Bytes in one frame. Other requests wait behind one chunk at most."""

_LOOSE_BELOW = 100  # As `git fetch` does, or a pack for each commit would slow every git command.


def write(repo: Git, pack: IO[bytes], commit: str, *, known: Sequence[str]) -> None:
    """Pack what `commit` needs beyond the commits in `known`. Fails if any of that is missing."""
    revisions = "".join([f"{commit}\n", *(f"^{each}\n" for each in known)])
    # `--shallow` also leaves out the files of a known commit that is no ancestor, such as a checkpoint.
    options = ("--quiet", "--revs", "--thin", "--shallow", "--delta-base-offset", "--stdout")
    repo("pack-objects", *options, stdin=revisions, stdout=pack)


def add_objects(repo: Git, pack: IO[bytes]) -> None:
    """Add a trusted pack's objects to a repository."""
    pack.seek(0)
    if object_count(pack) < _LOOSE_BELOW:
        repo("unpack-objects", "-q", stdin=pack)
    else:
        repo("index-pack", "--stdin", "--fix-thin", stdin=pack)


def object_count(pack: IO[bytes]) -> int:
    return int.from_bytes(os.pread(pack.fileno(), 4, 8), "big")


def size(pack: IO[bytes]) -> int:
    return os.fstat(pack.fileno()).st_size


def read_chunk(pack: IO[bytes], offset: int) -> bytes:
    return os.pread(pack.fileno(), CHUNK, offset)


def write_chunk(pack: IO[bytes], offset: int, chunk: bytes) -> None:
    pack.seek(offset)
    pack.write(chunk)
    pack.flush()


def present(repo: Git, commits: Sequence[str]) -> list[str]:
    """Those of `commits` that a repository has."""
    if not commits:
        return []
    lines = repo("cat-file", "--batch-check", stdin="".join(f"{each}\n" for each in commits)).splitlines()
    return [words[0] for words in map(str.split, lines) if words[1] == "commit"]
