"""Keeps both sides of a changelog where both only added lines at one place. All of it blocks.

Git's union driver would also keep both versions of a line that the two sides changed differently.
"""

import difflib
import os
import posixpath
import re
import tempfile
from itertools import takewhile
from pathlib import Path

from dwp.record.format.options import PlanOptions
from dwp.record.format.surfaces import covers
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.merging import trees
from dwp.supervisor.landing.merging.trees import BASE, OURS, THEIRS, Entry, Merge

# A file called just `news` or `history` is more likely a program.
_CHANGELOG = re.compile(
    r"(?i:(changelog|changes|history|news|releases|release[-_]?notes)\.(md|markdown|rst|txt|adoc))"
    r"|(?i:changelog)|CHANGES|Changes|HISTORY|NEWS|RELEASES|RELEASE[-_]?NOTES"
)


def settle(repo: Repository, merge: Merge, options: PlanOptions, *, labels: tuple[str, str]) -> Merge:
    """The merge with fewer conflicts. `labels` name our side and theirs in the markers that remain."""
    paths = [
        path
        for path, stages in merge.conflicts.items()
        if _applies(options, path)
        and {OURS, THEIRS} <= stages.keys()
        and all(entry.is_file for entry in stages.values())
    ]
    if not paths:
        return merge
    conflicts, files = dict(merge.conflicts), {}
    for path, merged in trees.entries(repo, merge.tree, paths).items():
        stages = conflicts[path]
        # Git has merged no lines if the file is binary, or if its attributes or its driver forbid that.
        if merged.blob in (stages[OURS].blob, stages[THEIRS].blob):
            continue
        texts = dict(zip(stages, trees.read(repo, [each.blob for each in stages.values()]), strict=True))
        if any(b"\0" in text for text in texts.values()):
            continue
        text, is_clean = _merge(repo, texts.get(BASE, b""), texts[OURS], texts[THEIRS], labels)
        files[path] = Entry(merged.mode, repo.git("hash-object", "-w", "--stdin", stdin=os.fsdecode(text)))
        if is_clean:
            del conflicts[path]
    return Merge(trees.replaced(repo, merge.tree, files), conflicts) if files else merge


def take_back(repo: Repository, revert: Merge, options: PlanOptions) -> Merge:
    """A revert with fewer conflicts: lines that the commit only added go, whatever was added beside them."""
    conflicts, files = dict(revert.conflicts), {}
    for path, stages in revert.conflicts.items():
        if _applies(options, path) and len(stages) == 3 and all(each.is_file for each in stages.values()):
            now, after, before = trees.read(repo, [stages[each].blob for each in (OURS, BASE, THEIRS)])
            if (text := _without_added(now, before=before, after=after)) is not None:
                blob = repo.git("hash-object", "-w", "--stdin", stdin=os.fsdecode(text))
                files[path] = Entry(stages[OURS].mode, blob)
                del conflicts[path]
    return Merge(trees.replaced(repo, revert.tree, files), conflicts) if files else revert


def _without_added(now: bytes, *, before: bytes, after: bytes) -> bytes | None:
    """None unless the change only added lines, and each run of them is in `now` exactly once."""
    old, new, text = before.splitlines(keepends=True), after.splitlines(keepends=True), b"\n" + now
    for kind, _, _, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            added = b"\n" + b"".join(new[start:end])
            if kind != "insert" or not added.endswith(b"\n") or text.count(added) != 1:
                return None
            text = text.replace(added, b"\n")
    return text[1:]


def _applies(options: PlanOptions, path: str) -> bool:
    if covers(options.regenerate, path):
        return False
    if options.append_only is not None:
        return covers(options.append_only, path)
    return options.merges and bool(_CHANGELOG.fullmatch(posixpath.basename(path)))


def _merge(
    repo: Repository, base: bytes, ours: bytes, theirs: bytes, labels: tuple[str, str]
) -> tuple[bytes, bool]:
    """The merged text, and whether it is free of conflicts."""
    texts = (ours, base, theirs)
    newline = b"\r\n" if b"\r\n" in (ours if b"\n" in ours else theirs) else b"\n"
    # To git, adding to a file that has no final newline changes its last line.
    lacks = [bool(text) and not text.endswith(b"\n") for text in texts]
    ended = [text + newline if lack else text for text, lack in zip(texts, lacks, strict=True)]
    # No line of the text, such as the underline of a heading, may be taken for a marker.
    size = 7 + max(map(len, re.findall(rb"(?m)^[<|=>]+", b"".join(ended))), default=0)
    hunk = rb"(?ms)^<{%d} [^\n]*\n(.*?)^\|{%d} [^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d} [^\n]*\n" % ((size,) * 4)
    is_clean = True

    def settled(found: re.Match[bytes]) -> bytes:
        nonlocal is_clean
        our_lines, old_lines, their_lines = found.groups()
        if not old_lines:
            return _both(our_lines, their_lines, is_new_file=not base)
        is_clean = False
        start, end = f"<<<<<<< {labels[0]}".encode(), f">>>>>>> {labels[1]}".encode()
        return newline.join([start, our_lines + b"=======", their_lines + end, b""])

    text = re.sub(hunk, settled, _with_markers(repo, ended, size))
    ends_bare = lacks[0] if lacks[0] != lacks[1] else lacks[2]
    return text.removesuffix(newline) if ends_bare and is_clean else text, is_clean


def _with_markers(repo: Repository, texts: list[bytes], size: int) -> bytes:
    """Git's merge of our text, the base and theirs. Each conflict shows what the base had there."""
    with tempfile.TemporaryDirectory(prefix="dwpd-merge-") as scratch:
        files = [Path(scratch, name) for name in ("ours", "base", "theirs")]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text)
        # Its exit status counts the conflicts.
        repo.git("merge-file", "--diff3", f"--marker-size={size}", *map(str, files), allow=range(128))
        return files[0].read_bytes()


def _both(ours: bytes, theirs: bytes, *, is_new_file: bool) -> bytes:
    """Our lines and then theirs. Lines that two entries merely have in common stay in both."""
    for longer, shorter in ((ours, theirs), (theirs, ours)):
        if shorter.strip() and b"\n" + shorter in b"\n" + longer:
            return longer
    pairs = zip(ours.splitlines(keepends=True), theirs.splitlines(keepends=True), strict=False)
    shared = [line for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    if not is_new_file:
        shared = list(takewhile(lambda line: line.startswith(b"#") or line.isspace(), shared))
    heading = b"".join(shared)
    # Their lines need the heading again if ours go on to another.
    if heading.strip() and (is_new_file or not re.search(rb"(?m)^#", ours.removeprefix(heading))):
        return ours + theirs.removeprefix(heading)
    return ours + theirs
