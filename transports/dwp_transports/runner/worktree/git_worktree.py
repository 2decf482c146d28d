"""Making worktrees, each with a git directory of its own, using them again, and removing them."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..util.file_bundle import inside
from ..util.git import GITLINK, Git, GitError
from . import git_directory
from .excluded_files import ExcludedFiles
from .mtime_guard import Change, visible_by_mtime
from .setup_cache import LastSetup

# Only what describes the worktree's files is handed from one user of a git directory to the next.
_HANDED_ON = re.compile(r"index|sharedindex\.\w+|dwp-.*")
# What else it has when nothing is under way or set up in it.
_PLAIN = {"HEAD", "config", "hooks", "info", "lfs", "logs", "objects", "packed-refs", "refs", "shallow"}
_PLAIN |= {"AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", git_directory.COPIED_REFS}
_CONVERSIONS = re.compile(rb"^\s*(?:autocrlf|eol|symlinks|smudge|process) *=.*", re.MULTILINE | re.IGNORECASE)
_CONVERSIONS_RECORD = "dwp-conversions-1"


def add(repo: Git, path: Path, commit: str) -> Path:
    """Check `commit` out, detached, in a new worktree. Returns that worktree's own git directory."""
    git_dir = git_directory.of(path)
    try:
        git_directory.fill(repo, git_dir, commit)
        (git_dir / _CONVERSIONS_RECORD).write_bytes(_conversions(git_dir))
        path.mkdir()
        (path / ".git").write_bytes(b"gitdir: " + bytes(git_dir.resolve()) + b"\n")
    except OSError as error:
        raise GitError(f"{path} cannot be made: {error}") from error
    try:
        repo.within(path)("reset", "--hard", "--quiet")
    except GitError as error:
        if "smudge filter lfs failed" not in str(error):
            raise
        raise type(error)(
            f"an LFS object is missing; run `git lfs fetch` in the plan's checkout: {error}"
        ) from error
    return git_dir


def git_dir_of(path: Path) -> Path:
    """The git directory that a worktree's `.git` names."""
    link = os.fsdecode((path / ".git").read_bytes())
    return (path / link.removeprefix("gitdir: ").removesuffix("\n")).resolve()


def reuse(
    repo: Git,
    path: Path,
    commit: str,
    *,
    is_cleared: bool = False,
    last_commit: str | None = None,
    keep_ignored: bool = True,
) -> None:
    """Make a used worktree what `add` would give, except that the files which `commit` ignores may stay.

    Raises `GitError` if anything is unusual. The worktree is then fit only for `remove`.
    `is_cleared` says that `clear` followed a capture. The index then has every edit, so no file is read.
    Nor is one if its tracked files are known to be those of `last_commit`.
    """
    worktree, git_dir = repo.within(path), git_directory.of(path)
    try:
        if not is_cleared:
            clear(repo, path)
        git_directory.fill(repo, git_dir, commit)
        _check_conversions(git_dir)
        with visible_by_mtime(path, git_dir, _changes(worktree, commit, last_commit, is_staged=is_cleared)):
            worktree("checkout", "--quiet", "--force", "--detach", commit)
        _check_index(worktree)
        if not keep_ignored:
            worktree("clean", "-qffdx")
        # An untracked `.gitignore` would hide the next user's work. What it shields goes in the next pass.
        while keep_ignored and ".gitignore" in worktree("clean", "-ffd", "--exclude=!.gitignore"):
            pass
    except (OSError, ValueError) as error:
        raise GitError(f"{worktree.cwd} cannot be used again: {error}") from error


def clear(repo: Git, top: Path) -> None:
    """Remove what a worktree was lent, and all git state but the index. Raises if anything is unusual."""
    worktree, git_dir = repo.within(top), git_directory.of(top)
    if worktree.guard:
        worktree.guard.tidy(top)
    if git_dir_of(top) != git_dir.resolve():
        raise GitError(f"{top} is not the worktree of {git_dir}")
    names = {entry.name for entry in git_dir.iterdir() if not _HANDED_ON.fullmatch(entry.name)}
    if unusual := names - _PLAIN:
        raise GitError(f"{git_dir} has {min(unusual)!r}")
    _check_conversions(git_dir)
    worktree = worktree.within(top, GIT_WORK_TREE=str(top))  # Whatever its last user has set.
    if (last := LastSetup.take(git_dir)) and last.is_undisturbed(worktree):
        last.save(worktree, git_dir)
    for path in ExcludedFiles.load(git_dir).lent:
        delete(inside(top, path))
    ExcludedFiles([], {}).save(git_dir)
    if os.path.lexists(top / ".dwp"):  # Records are their writer's, though git ignores them.
        worktree("clean", "-qffdx", "--", ".dwp")
    # The pin goes first, because a half-deleted git directory no longer says which repository has it.
    git_directory.unpin(repo, git_dir)
    for name in names:
        delete(git_dir / name)


def _conversions(git_dir: Path) -> bytes:
    """The settings that decide what a checkout writes. Git does not write files again when they change."""
    attributes = git_dir / "info/attributes"
    lines = _CONVERSIONS.findall((git_dir / "config").read_bytes())
    return b"\n".join([*lines, attributes.read_bytes() if attributes.exists() else b""])


def _check_conversions(git_dir: Path) -> None:
    if _conversions(git_dir) != (git_dir / _CONVERSIONS_RECORD).read_bytes():
        raise GitError("the settings that convert files have changed")


def _changes(worktree: Git, commit: str, last_commit: str | None, *, is_staged: bool) -> dict[str, Change]:
    """The files that checking `commit` out will write or remove."""
    scope = "--cached" if is_staged else "--ignore-submodules=dirty"
    if last_commit:
        records = worktree.records("diff-tree", "-z", "--raw", "-r", scope, commit, last_commit, "--")
    else:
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


def remove(repo: Git, path: Path, discard: Callable[[Path], None] | None = None) -> None:
    """Remove a worktree in any state: whole, half made, half removed or gone.

    `discard` takes its folders away, in place of `delete`.
    """
    git_dir, discard = git_directory.of(path), discard or delete
    discard(path)
    git_directory.unpin(repo, git_dir)
    if not git_dir.exists():
        _unregister(repo.common_dir(), path)
    discard(git_dir)


def _unregister(common_dir: Path, path: Path) -> None:
    """Earlier versions made linked worktrees. `git worktree prune` would take other people's entries too."""
    for link in list(common_dir.glob("worktrees/*/gitdir")):
        with suppress(OSError):
            target = os.fsdecode(link.read_bytes()).rstrip("\n")
            if (link.parent / target).resolve() == path.resolve() / ".git":
                # It leaves in one step, as any command that lists worktrees dies on half of an entry.
                delete(link.parent.rename(common_dir / f"dwp-discarded-{os.urandom(8).hex()}"))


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
