"""The files that a landing changes in a checkout: what is in their way, and putting them right. Blocks."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dwp.supervisor.git import Checkout, Repository, RepositoryError
from dwp.supervisor.landing.checkout.person import PersonsCheckout
from dwp.wording import listed
from dwp_transports.runner.util.git import GITLINK

_BLOCK = 512  # A kill or a full disk cuts a file at a multiple of this. An editor seldom does.
_PATHS_AT_ONCE = 200


class Entry(NamedTuple):
    mode: str
    blob: str


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


def changes(repo: Repository, onto: str, commit: str) -> dict[str, Change]:
    return {
        path: Change(
            Entry(old_mode, old) if int(old_mode) else None, Entry(new_mode, new) if int(new_mode) else None
        )
        for path, old_mode, new_mode, old, new, _ in repo.changes(onto, commit)
    }


def refuse_if_untracked_in_the_way(checkout: Checkout, changed: dict[str, Change]) -> None:
    """`git read-tree` would overwrite a file that is ignored."""
    taken = {_occupant(checkout.path, path) for path, change in changed.items() if not change.old}
    for some in _batches(sorted(filter(None, taken))):
        if mine := checkout.paths("ls-files", "--others", "--", *(f":(literal){path}" for path in some)):
            raise RepositoryError(
                f"in {checkout.path}, untracked files would be overwritten: {listed(mine)}",
                remedy="move or remove them",
            )


def edits_in_the_way(checkout: Checkout, paths: list[str]) -> RepositoryError:
    return RepositoryError(
        f"in {checkout.path}, your local changes would be overwritten: {listed(paths)}",
        remedy="commit or stash them",
    )


def _occupant(top: Path, path: str) -> str | None:
    """What stands at `path`, or in the place of one of its folders."""
    for parent in reversed(Path(path).parents[:-1]):
        if (top / parent).is_symlink() or (top / parent).is_file():
            return str(parent)
    return path if os.path.lexists(top / path) else None


def match_head(
    checkout: PersonsCheckout, changed: dict[str, Change], *, spare: Collection[str], cut_short: bool
) -> None:
    """Make the changed files what HEAD has, which finishes a landing or undoes it. Hold the index's lock.

    A file or an entry of the index that is neither side of its change is the person's, and stays.
    """
    head = _entries(checkout.paths("ls-tree", "-r", "HEAD"), blob_at=2)
    index = _entries(checkout.paths("ls-files", "--stage"), blob_at=1)
    ours = {
        path: change
        for path, change in changed.items()
        if path not in spare and head.get(path) in change and index.get(path) in change
    }
    if not ours:
        return
    # Removing comes first, because it makes room on a full disk.
    removed = _remove_wrong_files(checkout, ours, head, cut_short=cut_short)
    missing = [
        path
        for path in ours
        if path in head
        and (cut_short or path in removed or path not in index)
        and not _occupant(checkout.path, path)
    ]
    wrong = sorted((path for path in ours if index.get(path) != head.get(path)), key=head.__contains__)
    lines = (
        f"{' '.join(head[path]) if path in head else '0 ' + index[path].blob}\t{path}\0" for path in wrong
    )
    with checkout.changing_index():
        checkout.on_draft("update-index", "--add", "--replace", "-z", "--index-info", stdin="".join(lines))
        left_out = {each[2:] for each in checkout.paths("ls-files", "-t") if each[0] == "S"}  # It is sparse.
        wanted = "".join(f"{path}\0" for path in missing if path not in left_out)
        checkout.on_draft("checkout-index", "-u", "-z", "--stdin", stdin=wanted)
        checkout.on_draft("update-index", "-q", "--unmerged", "--refresh", allow=[1])


def _batches(paths: list[str]) -> Iterator[list[str]]:
    return (paths[at : at + _PATHS_AT_ONCE] for at in range(0, len(paths), _PATHS_AT_ONCE))


def _entries(lines: list[str], *, blob_at: int) -> dict[str, Entry]:
    split = (line.split("\t", 1) for line in lines)
    return {path: Entry(facts.split()[0], facts.split()[blob_at]) for facts, path in split}


def _remove_wrong_files(
    checkout: Checkout, changed: dict[str, Change], head: dict[str, Entry], *, cut_short: bool
) -> set[str]:
    top, removed = checkout.path, set()
    present = [path for path in changed if _occupant(top, path) == path]
    for path, blob in _blobs(checkout, present).items():
        sides = [side.blob for side in changed[path] if side and side.mode != GITLINK]
        if blob in sides:
            is_wrong = path not in head or blob != head[path].blob or sides.count(blob) == 2
        else:
            is_wrong = cut_short and any(_is_start_of(checkout, path, side) for side in sides)
        if is_wrong:
            (top / path).unlink()
            removed.add(path)
    for path in changed.keys() - head.keys():
        for folder in Path(path), *Path(path).parents[:-1]:
            with suppress(OSError):  # Only an empty folder goes.
                (top / folder).rmdir()
    return removed


def _blobs(checkout: Checkout, paths: list[str]) -> dict[str, str]:
    """The id that git would give each file or link."""
    top = checkout.path
    found = {
        path: checkout.git("hash-object", "--stdin", stdin=os.readlink(top / path))  # noqa: PTH115 - exact text
        for path in paths
        if (top / path).is_symlink()
    }
    files = [path for path in paths if path not in found and (top / path).is_file()]
    for some in _batches(files):
        found |= zip(some, checkout.git("hash-object", "--", *some).split(), strict=True)
    return found


def _is_start_of(checkout: Checkout, path: str, blob: str) -> bool:
    file = checkout.path / path
    if file.is_symlink() or file.stat().st_size % _BLOCK:
        return False
    # The wrapper drops a last line feed, and one too many does no harm here.
    whole = checkout.git("cat-file", "--filters", f"--path={path}", blob) + "\n"
    return os.fsencode(whole).startswith(file.read_bytes())
