"""Adding worktrees to a repository that others use too, using them again, and removing them."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..util.file_bundle import inside
from ..util.git import GITLINK, Git, GitError, GitTimeout
from .excluded_files import ExcludedFiles
from .mtime_guard import Change, visible_by_mtime
from .setup_cache import LastSetup

_RETRY_DELAYS_S = (0.05, 0.2, 0.8)
# What a worktree's git directory has when nothing is under way or set up in it, and what ordinary use adds.
_PLAIN = re.compile(r"HEAD|commondir|gitdir|index|refs|reftable|sharedindex\.\w+|dwp-.*")
_TRACES = {"AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "logs"}


def add(repo: Git, path: Path, commit: str) -> Path:
    """Check `commit` out, detached, in a new worktree. Returns that worktree's own git directory."""
    # A person's own `git worktree` commands do not take our lock, and can still trip ours.
    for delay_s in _RETRY_DELAYS_S:
        try:
            _register(repo, path, commit)
            break
        except GitTimeout:
            raise
        except GitError:
            time.sleep(delay_s)
    else:
        _register(repo, path, commit)
    repo.within(path)("reset", "--hard", "--quiet")
    return git_dir_of(path)


def git_dir_of(path: Path) -> Path:
    """The git directory that a worktree's `.git` names."""
    link = os.fsdecode((path / ".git").read_bytes())
    return (path / link.removeprefix("gitdir: ").removesuffix("\n")).resolve()


def reuse(worktree: Git, git_dir: Path, commit: str, *, is_staged: bool = False) -> None:
    """Make a used worktree what `add` would give, except that the files which `commit` ignores stay.

    Raises `GitError` if anything is unusual. The worktree is then fit only for `remove`.
    `is_staged` says that the index has every edit, as after a capture, which saves a look at each file.
    """
    try:
        clear(worktree, git_dir)
        with visible_by_mtime(worktree.cwd, git_dir, _changes(worktree, commit, is_staged)):
            worktree("checkout", "--quiet", "--force", "--detach", commit)
        _check_index(worktree)
        # An untracked `.gitignore` would hide the next user's work. What it shields goes in the next pass.
        while ".gitignore" in worktree("clean", "-ffd", "--exclude=!.gitignore"):
            pass
    except (OSError, ValueError) as error:
        raise GitError(f"{worktree.cwd} cannot be used again: {error}") from error


def clear(worktree: Git, git_dir: Path) -> None:
    """Remove what a worktree was lent and its last user's traces. Raises if it is in an unusual state."""
    top, names = worktree.cwd, {entry.name for entry in git_dir.iterdir()}
    if git_dir_of(top) != git_dir.resolve() or not _registers(git_dir, top):
        raise GitError(f"{top} is no longer the worktree of {git_dir}")
    unusual = [name for name in names - _TRACES if not _PLAIN.fullmatch(name)]
    if unusual := unusual or [ref.name for ref in git_dir.glob("refs/*/*")]:
        raise GitError(f"{git_dir} has {unusual[0]!r}")
    if (last := LastSetup.take(git_dir)) and last.is_undisturbed(worktree):
        last.save(worktree, git_dir)
    for path in ExcludedFiles.load(git_dir).lent:
        delete(inside(top, path))
    ExcludedFiles([], {}).save(git_dir)
    if os.path.lexists(top / ".dwp"):  # Records are their writer's, though git ignores them.
        worktree("clean", "-qffdx", "--", ".dwp")
    for name in names & _TRACES:
        delete(git_dir / name)


def _changes(worktree: Git, commit: str, is_staged: bool) -> dict[str, Change]:
    """The files that checking `commit` out will write or remove."""
    scope = "--cached" if is_staged else "--ignore-submodules=dirty"
    records = worktree.records("diff-index", "-z", "--raw", scope, commit, "--")
    changes = {}
    for details, path in zip(records[::2], records[1::2]):
        new_mode, old_mode, new, old, _ = details[1:].split()
        # Git would neither empty a former submodule, nor convert unchanged files by new attributes.
        if old_mode == GITLINK != new_mode or path.rpartition("/")[2] == ".gitattributes":
            raise GitError(f"{path!r} differs in {commit}")
        changes[path] = Change(old, new)
    return changes


def _check_index(worktree: Git) -> None:
    entries = worktree.records("ls-files", "-z", "-v")
    if hidden := [entry[2:] for entry in entries if entry[0] != "H"]:
        raise GitError(f"git has been told to overlook {hidden[0]!r}")
    for folder in {entry.rpartition("/")[0][2:] for entry in entries} - {""}:
        if os.path.lexists(f"{worktree.cwd}/{folder}/.git"):
            raise GitError(f"{folder!r} has become a repository")


def remove(repo: Git, path: Path) -> None:
    """Remove a worktree in any state: whole, half made, half removed or gone.

    `git worktree remove` refuses most of those, and `prune` would take other people's entries too.
    """
    delete(path)
    common_dir = repo.common_dir()
    with registry_lock(common_dir):
        for entry in _entries_of(path, common_dir / "worktrees"):
            unregister(entry, path)
    delete(_aside(common_dir, path))  # Freeing blocks can be slow, so nobody waits for it.


def _entries_of(path: Path, registry: Path) -> list[Path]:
    """Git names an entry after its folder where it can, with a number if need be. That saves reading all."""
    names = os.listdir(registry) if registry.is_dir() else []  # noqa: PTH208 - paths cost more than this
    namesakes = (registry / name for name in names if name.startswith(path.name))
    found = [entry for entry in namesakes if _registers(entry, path)]
    return found or [registry / name for name in names if _registers(registry / name, path)]


def unregister(entry: Path, path: Path) -> Path:
    """Take a git directory off the list in one step, as any command that lists worktrees dies on half of one.

    Returns where it is now. After a crash, `remove` finds it there by the worktree's `path`.
    """
    aside = _aside(entry.parents[1], path)
    delete(aside)
    return entry.rename(aside)


def _aside(common_dir: Path, path: Path) -> Path:
    return common_dir / f"dwp-discarded-{hashlib.sha256(bytes(path)).hexdigest()[:16]}"


def _register(repo: Git, path: Path, commit: str) -> None:
    with registry_lock(repo.common_dir()) as lock:
        repo("worktree", "add", "--quiet", "--no-checkout", "--detach", "--", str(path), commit, hold=[lock])


@contextmanager
def registry_lock(common_dir: Path) -> Iterator[int]:
    """Git does not lock its list of worktrees, and dies if that changes while it reads it.

    Locking the folder itself leaves no file in it.
    """
    folder = os.open(common_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(folder)


def _registers(entry: Path, path: Path) -> bool:
    with suppress(OSError):
        if target := os.fsdecode((entry / "gitdir").read_bytes()).rstrip("\n"):
            return (entry / target).resolve() == path.resolve() / ".git"
    # Git was killed before it wrote down whose entry this is.
    return entry.name == path.name


def delete(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        # Some build tools leave folders that nobody may write to.
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
