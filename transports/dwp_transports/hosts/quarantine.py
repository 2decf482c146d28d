"""Letting a host's pack into the controller's repository, and its commit onto a branch. All of it blocks."""

import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from dwp_transports.errors import WorkRefused
from dwp_transports.runner.sync import packs
from dwp_transports.runner.util import own_refs
from dwp_transports.runner.util.git import DURABLE, HANDS_OFF, Git, GitError, GitInterrupted

MAX_OBJECTS = 500_000
MAX_OBJECT_BYTES = 512 << 20
MAX_UNPACKED_BYTES = 2 << 30

_CHECKPOINT = "dwp checkpoint"


class Tip(NamedTuple):
    commit: str | None
    is_checkpoint: bool = False


def open_repository(path: Path) -> Git:
    """The host drops its copy on our word, so what is written here has to be on the disk by then."""
    return Git(path, {"GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}, (*HANDS_OFF, *DURABLE))


def tip_of(repo: Git, branch: str) -> Tip:
    """The reflog tells our checkpoints from a person's commits, across restarts and with no second ref."""
    ref = f"refs/heads/{branch}"
    if (commit := repo.commit_at(ref)) is None:
        return Tip(None)
    latest = repo("log", "--walk-reflogs", "-1", "--no-show-signature", "--format=%H %gs", ref, "--")
    return Tip(commit, latest == f"{commit} {_CHECKPOINT}")


def move(repo: Git, branch: str, old: Tip, new: Tip) -> None:
    """Safe to repeat."""
    assert new.commit
    why = ("--create-reflog", "-m", _CHECKPOINT if new.is_checkpoint else "dwp retrieve")
    own_refs.unlock(repo.common_dir(), ref := f"refs/heads/{branch}")
    try:
        repo("update-ref", "--no-deref", *why, ref, new.commit, old.commit or "")
    except GitError:
        if tip_of(repo, branch) != new:
            raise


def contains(repo: Git, commit: str, ancestor: str) -> bool:
    return commit == ancestor or repo.attempt("merge-base", "--is-ancestor", ancestor, commit) is not None


def is_whole(repo: Git, branch: str) -> bool:
    """Whether no object is missing that only this branch needs."""
    ref = f"refs/heads/{branch}"
    return (
        repo.attempt("rev-list", "--quiet", "--objects", ref, "--not", f"--exclude={ref}", "--all")
        is not None
    )


def admit(repo: Git, pack: IO[bytes], commit: str, *, base: str, known: list[str]) -> None:
    """Take the objects that `commit` needs, and no others, once all are sound. Else raise `WorkRefused`."""
    if (count := packs.object_count(pack)) > MAX_OBJECTS:
        raise WorkRefused(f"it has {count} objects, over the limit of {MAX_OBJECTS}")
    objects = repo.common_dir() / "objects"
    if not packs.present(repo, [base]):
        raise WorkRefused(f"its base {base} is not in this repository")
    # `git gc` clears folders of this name, should we be killed.
    with (
        tempfile.TemporaryDirectory(prefix="tmp_objdir-dwp-", dir=objects) as folder,
        tempfile.TemporaryFile(dir=folder) as needed,
    ):
        for name in "info", "pack":
            Path(folder, name).mkdir()
        (alternates := Path(folder, "info/alternates")).write_text("..\n")
        # A few bytes of delta can ask for any amount of memory.
        apart = repo.within(repo.cwd, GIT_OBJECT_DIRECTORY=folder, GIT_ALLOC_LIMIT=str(MAX_OBJECT_BYTES))
        try:
            _examine(apart, pack, commit, base)
            packs.write(apart, needed, commit, known=[base, *known])
        except (GitError, WorkRefused) as error:
            if not alternates.exists():  # The work is not to blame, and the next try may succeed.
                raise GitError("a `git prune` removed the folder in which it was being checked") from error
            if isinstance(error, GitInterrupted | WorkRefused) or "could not start" in str(error):
                raise
            raise WorkRefused(f"it is not sound: {error}") from error
        packs.add_objects(repo, needed)


def _examine(apart: Git, pack: IO[bytes], commit: str, base: str) -> None:
    pack.seek(0)
    apart("index-pack", "--stdin", "--fix-thin", "--strict", stdin=pack)
    if not packs.present(apart, [commit]):
        raise WorkRefused(f"the commit {commit} was reported but not sent")
    if not contains(apart, commit, base):
        raise WorkRefused(f"the commit {commit} does not contain the base {base}")
    names = apart("rev-list", "--objects", "--no-object-names", commit, "--not", base)
    sizes = apart("cat-file", "--batch-check=%(objectsize)", stdin=names).split()
    if (total := sum(map(int, sizes))) > MAX_UNPACKED_BYTES:
        raise WorkRefused(f"it unpacks to {total} bytes, over the limit of {MAX_UNPACKED_BYTES >> 20} MiB")
