"""The three fingerprints of a working tree: at a start, around a read-only delegate, and for a gate."""

import glob
import hashlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from dwp.record.errors import RecordError
from dwp.record.evidence.gates import Command
from dwp.record.format.encoding import JsonObject, compact, sha256_hex

NO_TREE = "none"
_GIT_TIMEOUT_S = 30
_GATE_ENV = ("PATH", "LANG", "LC_ALL", "PYTHONDONTWRITEBYTECODE", "TERM", "VIRTUAL_ENV", "PYTHONPATH")
_SKIPPED_FOLDERS = {".git", "__pycache__", ".ledger.lock"}
_WILDCARD = re.compile(r"[*?\[]")


def start_fingerprint(root: Path) -> JsonObject:
    head, status = _git(root, "rev-parse", "HEAD"), _git(root, "status", "--porcelain")
    if head and status is None:
        raise RecordError(
            f"`git status` fails in {root}, so the tree cannot be called clean or dirty",
            remedy="run it there to see why",
        )
    return {"revision": (head or NO_TREE).strip(), "dirty": (status or "").strip()}


def tree_mark(root: Path) -> str:
    """Covers the commit and the names of changed files, not their contents: the pack compares it too."""
    head, status = _git(root, "rev-parse", "HEAD"), _git(root, "status", "--porcelain=v1", "-uall")
    if head is None or status is None:
        return NO_TREE
    return sha256_hex(f"{head.strip()}\n{status.strip()}".encode())[:32]


def gate_fingerprint(root: Path, command: Command, surface: Iterable[str], selection: str = "") -> str:
    """Equal fingerprints mean that running the gate again would tell nothing new."""
    env = {name: os.environ.get(name, "") for name in _GATE_ENV}
    inputs = {
        "command": command,
        "cwd": root.name,
        "env": env | {"interpreter": Path(sys.executable).name},
        "toolchain": {"python": platform.python_version(), "platform": sys.platform},
        "selection": selection,
        "files": {entry: _surface_value(root, entry) for entry in surface},
        "tree": _tree(root),
    }
    return sha256_hex(compact(inputs))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def inside(base: Path, path: Path) -> bool:
    """Whether `path` is still under `base` once symlinks are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(base))


def _git(root: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            # Otherwise `status` takes the index lock, and can fail a commit that a person is making.
            ["git", "--no-optional-locks", *arguments],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace") if done.returncode == 0 else None


def _tree(root: Path) -> JsonObject | None:
    head = _git(root, "rev-parse", "HEAD")
    status = _git(root, "status", "--porcelain", "-z", "--untracked-files=all")
    if head is None or status is None:
        return None
    changed = []
    pieces = iter(status.split("\0"))
    for piece in pieces:
        if len(piece) >= 4:
            code, name = piece[:2], piece[3:]
            changed.append((code, name, file_digest(root / name) if _regular(root / name) else None))
            if code[0] in "RC":
                next(pieces, None)  # The name it had before.
    return {"head": head.strip(), "changed": sorted(changed, key=lambda item: item[:2])}


def _surface_value(root: Path, entry: str) -> str | None:
    path = root / entry
    if not inside(root, root / _WILDCARD.split(entry)[0]):
        return "outside-repository"
    if path.is_file():
        return file_digest(path)
    members = _folder_members(path) if path.is_dir() else _glob_members(root, entry)
    listing = "".join(f"{name}\0{value}\n" for name, value in members)
    return sha256_hex(os.fsencode(listing)) if listing else None


def _folder_members(top: Path) -> Iterator[tuple[str, str]]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = sorted(set(subfolders) - _SKIPPED_FOLDERS)
        for path in (Path(folder, name) for name in sorted(files)):
            if path.is_symlink():
                value = f"link:{path.readlink()}"
            else:
                value = file_digest(path) if path.is_file() else ""
            yield str(path.relative_to(top)), value


def _glob_members(root: Path, entry: str) -> Iterator[tuple[str, str]]:
    # Unlike Path.glob, this takes absolute patterns and leaves dot files out, as the pack does.
    for name in sorted(glob.glob(entry, root_dir=root, recursive=True)):  # noqa: PTH207
        if _regular(path := root / name) and inside(root, path):
            yield str(path), file_digest(path)


def _regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
