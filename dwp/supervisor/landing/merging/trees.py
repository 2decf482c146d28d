"""Git's merge of two commits, kept apart from whatever the person has checked out. All of it blocks."""

import os
import posixpath
import re
import tempfile
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from dwp.supervisor.git import Change, Checkout, Repository
from dwp_transports.runner.util.file_bundle import inside
from dwp_transports.runner.util.git import HANDS_OFF

BASE, OURS, THEIRS = 1, 2, 3  # These are git's stages.


class Entry(NamedTuple):
    mode: str
    blob: str

    @classmethod
    def listed_as(cls, line: str) -> Self:
        """From a line of `git ls-tree`."""
        mode, _, blob, *_ = line.split(maxsplit=3)
        return cls(mode, blob)

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


@dataclass(frozen=True)
class Merge:
    tree: str  # Files that conflict have markers in it.
    conflicts: dict[str, dict[int, Entry]]  # by path, and then by stage


def merge(repo: Repository, ours: str, theirs: str, *, base: str) -> Merge:
    """Apply the change from `base` to `theirs` to `ours`, by the merge attributes that `ours` has.

    History plays no part, so what has been dropped from `ours` since `base` stays dropped.
    """
    if ours == base:
        return Merge(repo.tree(theirs), {})
    sides = [ours, theirs]
    if repo.git("merge-base", "--all", *sides, allow=[1]) != base:
        # Only git 2.40 can be told the base, so each side is given a stand-in whose one parent that is.
        sides = [repo.commit(f"{side}^{{tree}}", [base], "One side of a merge") for side in sides]
    with tempfile.TemporaryDirectory(prefix="dwpd-merge-") as scratch:
        # Git reads attributes from its working tree and runs drivers there, so it is given one of ours.
        folder = Checkout(Path(scratch, "tree"), repo.timeout_s)
        folder.path.mkdir()
        (folder.path / ".git").symlink_to(repo.common_dir)  # A driver's script may be kept there.
        env = {
            "GIT_DIR": str(repo.common_dir),
            "GIT_WORK_TREE": str(folder.path),
            "GIT_INDEX_FILE": f"{scratch}/index",
            "GIT_ATTR_SOURCE": ours,  # A newer git would otherwise follow the person's `attr.tree`.
        }
        their_changes = repo.changes(base, theirs)
        if _may_meet_in_a_file(repo.changes_on_the_way(base, ours), their_changes):
            files = repo.files(ours, [])
            _write_attributes(repo, files, folder.path)
            if drivers := _drivers_among(repo, files):
                changed = "".join(f"{each.path}\0" for each in their_changes)
                named = folder.git("check-attr", "-z", "--stdin", "merge", stdin=changed, env=env)
                if drivers.intersection(named.split("\0")[2::3]):
                    folder.git("read-tree", "--reset", "-u", ours, env=env, config=HANDS_OFF)
        output = folder.git("merge-tree", "--write-tree", "--no-messages", "-z", *sides, allow=[1], env=env)
    tree, *lines = filter(None, output.split("\0"))
    conflicts: dict[str, dict[int, Entry]] = defaultdict(dict)
    for line in lines:
        fields, _, path = line.partition("\t")
        mode, blob, stage = fields.split()
        conflicts[path][int(stage)] = Entry(mode, blob)
    return Merge(tree, dict(conflicts))


def entries(repo: Repository, tree: str, paths: Sequence[str]) -> dict[str, Entry]:
    """Those of `paths` that the tree has."""
    return {path: Entry.listed_as(line) for path, line in repo.files(tree, paths).items()}


def read(repo: Repository, blobs: Sequence[str]) -> list[bytes]:
    """The content of each blob, for the price of one process."""
    if not blobs:
        return []
    output = os.fsencode(repo.git("cat-file", "--batch=%(objectsize)", stdin="\n".join([*blobs, ""])))
    contents, at = [], 0
    for _ in blobs:
        start = output.index(b"\n", at) + 1
        end = start + int(output[at:start])
        contents.append(output[start:end])
        at = end + 1
    return contents


def replaced(repo: Repository, tree: str, files: Mapping[str, Entry]) -> str:
    lines = "".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in files.items())
    return repo.edited(tree, "update-index", "-z", "--index-info", stdin=lines)


def _may_meet_in_a_file(ours: Sequence[Change], theirs: Sequence[Change]) -> bool:
    """Attributes and drivers matter only then, and finding them means listing every file."""
    if not {each.path for each in ours}.isdisjoint(each.path for each in theirs):
        return True
    # A file that one side adds follows a folder that the other renames, and may meet another file there.
    we, they = ({each.status for each in side} for side in (ours, theirs))
    return "A" in we & they and "D" in we | they


def _write_attributes(repo: Repository, files: Mapping[str, str], folder: Path) -> None:
    found = {
        path: entry.blob
        for path, line in files.items()
        if f"/{path}".endswith("/.gitattributes") and (entry := Entry.listed_as(line)).is_file
    }
    for path, content in zip(found, read(repo, list(found.values())), strict=True):
        file = inside(folder, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def _drivers_among(repo: Repository, files: Container[str]) -> set[str]:
    """The merge drivers whose command names a committed file. Only these are worth a whole checkout."""
    settings = repo.git("config", "-z", "--get-regexp", r"^merge\..*\.driver$", allow=[1])
    return {
        key.removeprefix("merge.").removesuffix(".driver")
        for key, _, command in (setting.partition("\n") for setting in settings.split("\0"))
        if any(posixpath.normpath(word).lstrip("/") in files for word in re.findall(r"[\w./@+-]+", command))
    }
