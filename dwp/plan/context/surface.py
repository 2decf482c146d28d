"""The contents of a task's surface, and whether a summary of them is still fresh."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from dwp.record.evidence.fingerprints import file_digest, inside
from dwp.record.format.contract import Contract, Task
from dwp.record.format.encoding import JsonObject, compact, sha256_hex
from dwp.record.format.surfaces import covers

# These change with no change to the work: the records themselves would make every summary stale.
_SKIPPED = {".git", ".dwp", "__pycache__"}
_WILDCARD = re.compile(r"[*?\[]")


def surface_files(root: Path, task: Task) -> dict[str, str | None]:
    """The digest of each file that the surface covers. None: no regular file inside the repository."""
    names: list[str] = []
    for entry in task.touched_surface:
        names += list(_covered(root, entry)) or [entry]
    return {name: file_digest(root / name) if is_file_in(root, name) else None for name in sorted(set(names))}


def inputs_fingerprint(contract: Contract, files: Mapping[str, str | None]) -> str:
    return sha256_hex(compact({"contract_id": contract.id, "files": files}))


def freshness(summary: object, current: str) -> JsonObject:
    """Judge a summary that has its fingerprint at the top level, or a whole saved manifest."""
    match summary:
        case {"inputs_fingerprint": str(stored)} | {"freshness": {"inputs_fingerprint": str(stored)}}:
            reason = "" if stored == current else "the contract or a file of the task's surface has changed"
            verdict = "stale" if reason else "fresh"
            return {"verdict": verdict, "stored": stored, "current": current, "reason": reason}
    reason = "the summary has no inputs_fingerprint"
    return {"verdict": "stale", "stored": None, "current": current, "reason": reason}


def is_file_in(base: Path, name: str) -> bool:
    # Unlike Path.is_file, this is false for a name too long for any file, as prose can be.
    return _is_inside(base, name) and os.path.isfile(base / name)  # noqa: PTH113


def _is_inside(base: Path, name: str) -> bool:
    try:
        return inside(base, base / name)
    except ValueError:  # A NUL or a lone surrogate, which no path has.
        return False


def _covered(root: Path, entry: str) -> Iterator[str]:
    if is_file_in(root, entry):
        yield entry
        return
    pattern = posixpath.relpath(entry, root) if posixpath.isabs(entry) else entry
    top = "/".join(takewhile(lambda segment: not _WILDCARD.search(segment), pattern.split("/")))
    if not _is_inside(root, top):
        return
    for folder, subfolders, files in os.walk(root / top):
        subfolders[:] = set(subfolders) - _SKIPPED
        names = (os.path.relpath(Path(folder, name), root) for name in set(files) - _SKIPPED)
        yield from (name for name in names if covers([pattern], name))
