"""The git directory that a worktree has to itself.

It borrows the objects of a repository, the lender, and starts with a copy of its refs and settings. Its files
are written directly, which takes the same few git commands however many refs there are.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..util import own_refs
from ..util.git import DURABLE, Git, GitError
from ..util.git_files import loose_ref, read_or_empty
from ..util.pruning import write_despite_gc
from . import build_folders, git_settings

SUFFIX = ".git"
PINS = "refs/dwp/borrowed"
COPIED_REFS = "copied-refs"

_ALTERNATES = "objects/info/alternates"
_NAMESPACES = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
_COPIED_FILES = ("shallow", "info/exclude", "info/attributes", "info/grafts")
_PIN_AUTHOR = ("user.name=dwpd", "user.email=dwpd@localhost")


def of(worktree: Path) -> Path:
    """It lies beside the worktree, so it outlives whatever is deleted in there."""
    return worktree.with_name(worktree.name + SUFFIX)


def worktrees_in(folder: Path, pattern: str) -> list[Path]:
    """The worktrees that match, including those of which only the git directory is left."""
    return sorted({path.with_name(path.name.removesuffix(SUFFIX)) for path in folder.glob(pattern)})


def lender_of(git_dir: Path) -> Path | None:
    with suppress(OSError):
        if objects := (git_dir / _ALTERNATES).read_bytes().partition(b"\n")[0]:
            return Path(os.fsdecode(objects)).parent
    return None


def fill(repo: Git, git_dir: Path, commit: str) -> None:
    """Make a repository of a folder that has at most an index and dwpd's records. HEAD is `commit`."""
    lender = repo.common_dir()
    git_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in "objects/info", "objects/pack", "refs/heads", "refs/tags", "info":
        (git_dir / name).mkdir(parents=True)
    _borrow_objects(repo, git_dir)
    write_despite_gc(lender, lambda: _pin(repo, git_dir, commit, _copy_refs(repo, git_dir)))
    for name in _COPIED_FILES:
        with suppress(FileNotFoundError):
            shutil.copyfile(lender / name, git_dir / name)
    with (git_dir / "info/exclude").open("a") as rules:
        rules.write(f"\n/{build_folders.PRIVATE}/\n")
    git_settings.copy(repo, git_dir, is_sha256=len(commit) == 64)
    _write(git_dir / "HEAD", commit)


def start_branch(git_dir: Path, branch: str, commit: str) -> None:
    _write(git_dir / "refs/heads" / branch, commit)
    _write(git_dir / "HEAD", f"ref: refs/heads/{branch}")


def is_on_branch(git_dir: Path, branch: str, commit: str) -> bool:
    """Whether HEAD and the branch are as `start_branch` left them."""
    ref = f"refs/heads/{branch}"
    return (loose_ref(git_dir, "HEAD"), loose_ref(git_dir, ref)) == (f"ref: {ref}", commit)


def move_branch(git_dir: Path, branch: str, commit: str) -> None:
    """For a branch that `is_on_branch` has found. It moves in one step, as it would if git moved it."""
    _write(draft := git_dir / f"refs/heads/{branch}.lock", commit)
    draft.replace(git_dir / "refs/heads" / branch)


def unpin(repo: Git, git_dir: Path) -> None:
    """Let the lender drop what it kept for `git_dir`."""
    own_refs.delete(repo.common_dir(), _pin_of(git_dir))


def side_work(git_dir: Path) -> list[str]:
    """What its user stashed, or left on branches and tags of their own. It would go with the directory."""
    if not (git_dir / COPIED_REFS).exists():
        return []
    copied = read_or_empty(git_dir / COPIED_REFS)
    current = git_dir / os.fsdecode(read_or_empty(git_dir / "HEAD")).removeprefix("ref: ").strip()
    loose = (file for kind in ("heads", "tags") for file in (git_dir / "refs" / kind).rglob("*"))
    ids = [read_or_empty(file).strip() for file in (*loose, git_dir / "refs/stash") if file != current]
    ids += [
        word for line in read_or_empty(git_dir / "logs/refs/stash").splitlines() for word in line.split()[1:2]
    ]
    if (packed := read_or_empty(git_dir / "packed-refs")) != copied:
        lines = (line.partition(b" ") for line in set(packed.splitlines()) - set(copied.splitlines()))
        ids += [each for each, _, ref in lines if ref.startswith((b"refs/heads/", b"refs/tags/"))]
    return sorted({each.decode() for each in ids if each.isalnum() and each not in copied})


def repair(repo: Git, git_dir: Path, branch: str, *, after_crash: bool) -> None:
    """Undo what a killed git or a power cut leaves: a lock on the branch, and files that are empty."""
    if not git_dir.is_dir():
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        (git_dir / f"refs/heads/{branch}.lock").unlink()
    if not read_or_empty(git_dir / "HEAD"):
        _write(git_dir / "HEAD", f"ref: refs/heads/{branch}")
    if not read_or_empty(git_dir / _ALTERNATES):
        _borrow_objects(repo, git_dir)
    if not after_crash:
        return
    if not read_or_empty(git_dir / "config"):
        shutil.rmtree(git_dir / "hooks", ignore_errors=True)
        is_sha256 = repo("rev-parse", "--show-object-format") == "sha256"
        git_settings.copy(repo, git_dir, is_sha256=is_sha256)
    files = (*git_dir.glob("refs/**/*"), *git_dir.glob("objects/??/*"))
    for file in [each for each in files if each.is_file() and not each.stat().st_size]:
        file.unlink()
        if file.parents[1] == git_dir / "objects":
            (git_dir / "index").unlink(missing_ok=True)  # It would vouch for the object that is gone.


def restore_lender(repo: Git, git_dir: Path) -> None:
    """Cleaning up goes by `lender_of`, so a sandboxed run must not choose what that says."""
    if lender_of(git_dir) not in (None, repo.common_dir()):
        (git_dir / _ALTERNATES).unlink()
        _borrow_objects(repo, git_dir)


def _borrow_objects(repo: Git, git_dir: Path) -> None:
    _write(git_dir / _ALTERNATES, str(repo.common_dir() / "objects"))


def _copy_refs(repo: Git, git_dir: Path) -> set[str]:
    """Returns the tips of the lender's own branches."""
    packed, tips = ["# pack-refs with: sorted "], set()
    listing = repo("for-each-ref", "--format=%(objectname) %(refname) %(symref)", *_NAMESPACES)
    for target, ref, symbolic in (line.split(" ") for line in listing.split("\n") if line):
        if symbolic:
            _write(git_dir / ref, f"ref: {symbolic}")
            continue
        packed.append(f"{target} {ref}")
        if ref.startswith("refs/heads/") and not ref.startswith("refs/heads/dwp/"):
            tips.add(target)
    for name in "packed-refs", COPIED_REFS:
        _write(git_dir / name, "\n".join(packed))
    return tips


def _pin(repo: Git, git_dir: Path, commit: str, tips: set[str]) -> None:
    """The lender's `git gc` knows nothing of borrowers, so one ref of its own holds what they start with."""
    durable = Git(repo.cwd, repo.env, (*repo.settings, *DURABLE, *_PIN_AUTHOR), repo.timeout_s)
    if others := sorted(tips - {commit}):
        parents = (word for each in (commit, *others) for word in ("-p", each))
        message = f"Keep these commits while dwpd works in {git_dir.stem}\n"
        with suppress(GitError):  # A damaged branch of the lender's need not stop the work.
            commit = durable("commit-tree", "--no-gpg-sign", *parents, f"{commit}^{{tree}}", stdin=message)
    ref = _pin_of(git_dir)
    own_refs.unlock(repo.common_dir(), ref)
    durable("update-ref", "--no-deref", ref, commit)


def _pin_of(git_dir: Path) -> str:
    return f"{PINS}/{hashlib.sha256(bytes(git_dir.resolve())).hexdigest()[:16]}"


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(text + "\n"))
