"""Files that travel outside git: a listing for a frame's header, and their bytes for its payload."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 12 << 20
MAX_FILES = 2000
_RESULTS = "analysis_results"
_DAEMONS_OWN = ("delegations", "meters")

Listing = Sequence[tuple[str, int, bool]]


class File(NamedTuple):
    content: bytes
    executable: bool = False

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def read(root: Path, paths: Iterable[str]) -> dict[str, File]:
    """Those of `paths` that are files. Raises `OSError` past the limits."""
    files: dict[str, File] = {}
    room = MAX_BYTES
    for path in paths:
        if (file := root / path).is_file():
            with file.open("rb") as stream:
                files[path] = File(stream.read(room + 1), bool(file.stat().st_mode & stat.S_IXUSR))
            room -= len(files[path].content)
            if room < 0 or len(files) > MAX_FILES:
                raise OSError(f"{path!r} is past the limit of {MAX_BYTES >> 20} MiB and {MAX_FILES} files")
    return files


def pack(files: Mapping[str, File]) -> tuple[Listing, bytes]:
    listing = [(path, len(file.content), file.executable) for path, file in files.items()]
    return listing, b"".join(file.content for file in files.values())


def unpack(listing: Listing, payload: bytes) -> dict[str, File]:
    files, offset = {}, 0
    for path, size, executable in listing:
        files[path] = File(payload[offset : offset + size], executable)
        offset += size
    return files


def inside(root: Path, path: str) -> Path:
    """`root/path`, once it is known that neither its name nor a link on the way leads elsewhere."""
    parts = path.split("/")
    if "\0" in path or any(part.casefold() in ("", ".", "..", ".git") for part in parts):
        raise OSError(f"{path!r} is not a plain relative path")
    for depth in range(1, len(parts) + 1):
        if root.joinpath(*parts[:depth]).is_symlink():
            raise OSError(f"{path!r} is, or is behind, a symbolic link")
    return root / path


def is_plan_file(path: str) -> bool:
    """Whether a path in a plan's folder is one that its parent agent is lent."""
    first, *rest = path.split("/")
    return first == _RESULTS and rest[0].casefold() not in _DAEMONS_OWN if rest else first.endswith(".md")


def plan_files(folder: Path) -> Iterator[str]:
    """The lent paths of a plan's folder. No link is listed or followed."""
    for parent, folders, names in os.walk(folder):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        folders[:] = sorted(name for name in folders if is_plan_file(f"{prefix}{name}/_"))
        for name in sorted(names):
            if is_plan_file(prefix + name) and stat.S_ISREG(Path(parent, name).lstat().st_mode):
                yield prefix + name
