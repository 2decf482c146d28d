"""Committing whatever an agent left in its worktree. Safe to repeat after a crash at any step."""

from __future__ import annotations

import binascii
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..util.git import GITLINK, Git, GitError, GitInterrupted, GitTimeout
from ..util.git_files import read_or_empty
from .excluded_files import ExcludedFiles, restore
from .git_directory import is_on_branch, move_branch, side_work
from .staging_fixes import correct_index, grant_access, make_readable, staged_changes
from .submodules import links_in

# Files that name commits which only an unfinished merge or rebase still refers to.
_UNFINISHED = (
    "MERGE_HEAD",
    "MERGE_AUTOSTASH",
    "rebase-merge/orig-head",
    "rebase-merge/autostash",
    "rebase-apply/orig-head",
    "rebase-apply/autostash",
)
# In the output of `ls-files -z -v --stage --others`, which is too long to go through entry by entry.
_LINKS = re.compile(rf"\0[^?] {GITLINK} \w+ \d\t([^\0]+)")
_HIDDEN = re.compile(rf"\0[hSs] (?!{GITLINK})\d+ \w+ \d\t([^\0]+)")
_UNTRACKED_REPOSITORIES = re.compile(r"\0\? ([^\0]+)/(?=\0)")
_FALLBACK_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "dwpd"), ("EMAIL", "dwpd@localhost"))
}


class Captured(NamedTuple):
    commit: str
    changed: bool
    unsaved_submodules: list[str]  # Submodules with work that no commit of this repository can hold.
    unreadable: list[str]

    @classmethod
    def checked(cls, fields: Any) -> Captured:
        """From a sandbox, where the run's own filters could have forged it."""
        with suppress(TypeError, ValueError):
            commit, changed, *lists = fields
            return cls(checked_commit(commit), bool(changed), *([*map(str, each)] for each in lists))
        raise GitError("capture gave no valid answer")


def checked_commit(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", value):
        return value
    raise GitError("capture named no commit")


def index_checksum(git_dir: Path) -> int:
    return binascii.crc32(read_or_empty(git_dir / "index"))


def capture(
    worktree: Git,
    git_dir: Path,
    *,
    base: str,
    branch: str,
    message: str,
    read_only: bool,
    named_files: Sequence[str] = (),
    first_index: int | None = None,
) -> Captured:
    """Put everything on `branch`. Call it only once all of the run's processes are gone.

    `first_index` is the checksum of the index that the agent was given.
    """
    ref = f"refs/heads/{branch}"
    index = git_dir / "index.capture"
    has_files = worktree.cwd.is_dir()
    grant_access(worktree.cwd)
    cwd = worktree.cwd if has_files else git_dir
    # Named outright, because the agent may have deleted or replaced the worktree's `.git`.
    git = worktree.within(cwd, GIT_DIR=str(git_dir), GIT_WORK_TREE=str(cwd), GIT_INDEX_FILE=str(index))
    for lock in [*git_dir.glob("*.lock"), git_dir.parents[1] / f"{ref}.lock"]:
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()

    is_at_base = is_on_branch(git_dir, branch, base)
    if has_files and is_at_base and first_index and first_index == index_checksum(git_dir):
        # The agent has neither staged nor committed, so git need not be asked.
        shutil.copy2(git_dir / "index", index)
        tip = head = base
        base_tree = head_tree = staged_tree = f"{base}^{{tree}}"
    else:
        tip, head, head_tree, base_tree = _where_it_stands(git, ref, base)
        staged_tree = _copy_index(git, git_dir / "index", index, head) or head_tree
    excluded = ExcludedFiles.load(git_dir)
    unsaved_submodules: list[str] = []
    unreadable: list[str] = []
    if has_files:
        unsaved_submodules, unreadable = _stage_all_that_can_be_read(git, worktree, base, excluded)
        staged = staged_changes(git, base)
        if any(each.new_mode == GITLINK != each.old_mode for each in staged.values()):
            # Git gives no warning of a repository that has taken the place of a tracked file.
            unsaved_submodules = _stage_everything(git, worktree, base, excluded, skipped=unreadable)
            staged = staged_changes(git, base)
        tree = git("write-tree") if correct_index(git, git_dir, base, staged, named_files) else base_tree
    else:
        restore(git, base, excluded.lent)
        tree = git("write-tree")

    # A file that was staged and then edited again has two versions.
    if staged_tree not in (head_tree, tree):
        head, head_tree = _commit(git, staged_tree, [head], message), staged_tree
    if (clean := excluded.scrub(git, head, base)) != head:
        head, head_tree = clean, git.tree_of(clean)
    others = [excluded.scrub(git, each, base) for each in (tip, base, *_unfinished(git, git_dir))]
    parents = _independent(git, [head, *others])
    commit = head if (parents, tree) == ([head], head_tree) else _commit(git, tree, parents, message)
    if is_at_base:
        move_branch(git_dir, branch, commit)
    elif not (read_only and commit == base):
        git("update-ref", "--no-deref", ref, commit)
    index.replace(git_dir / "index")
    return Captured(commit, tree != base_tree, unsaved_submodules, unreadable)


def snapshot(
    worktree: Git, git_dir: Path, index: Path, *, base: str, branch: str, message: str, previous: str | None
) -> str | None:
    """Commit a worktree that is in use. None if that adds nothing to `previous`, or else to `base`.

    Only objects and the scratch file `index` are written, so the agent's git never meets a lock of ours.
    """
    worktree = worktree.within(worktree.cwd, GIT_OPTIONAL_LOCKS="0")
    git = worktree.within(
        worktree.cwd, GIT_DIR=str(git_dir), GIT_WORK_TREE=str(worktree.cwd), GIT_INDEX_FILE=str(index)
    )
    tip = git.commit_at(f"refs/heads/{branch}") or base
    head = git.commit_at("HEAD") or tip
    _copy_index(git, git_dir / "index", index, head)
    excluded = ExcludedFiles.load(git_dir)
    _stage_everything(git, worktree, base, excluded)
    correct_index(git, git_dir, base, staged_changes(git, base))
    tree, known = git("write-tree"), previous or base
    head, *others = (
        excluded.scrub(git, each, base) for each in (head, tip, base, *_unfinished(git, git_dir))
    )
    parents = _independent(git, [head, *others])
    if tree == git.tree_of(known) and _independent(git, [known, *parents]) == [known]:
        return None
    return head if (parents, tree) == ([head], git.tree_of(head)) else _commit(git, tree, parents, message)


def _where_it_stands(git: Git, ref: str, base: str) -> tuple[str, str, str, str]:
    """The commits of the branch and of HEAD, and the trees of HEAD and of `base`."""
    tip, head, head_tree, base_tree = git.resolve(
        f"{ref}^{{commit}}", "HEAD^{commit}", "HEAD^{tree}", f"{base}^{{tree}}"
    )
    if not (head and head_tree):
        head = tip or base
        head_tree = git.tree_of(head)
    return tip or base, head, head_tree, base_tree or git.tree_of(base)


def _copy_index(git: Git, original: Path, copy: Path, head: str) -> str | None:
    """Returns the tree that was staged. An index that is in conflict, damaged or gone has none."""
    try:
        # With its time stamp, by which git knows which entries are too fresh to trust.
        shutil.copy2(original, copy)
        if tree := git.attempt("write-tree"):
            return tree
        git("ls-files", "--unmerged")
    except GitInterrupted:
        raise
    except (FileNotFoundError, GitError):
        copy.unlink(missing_ok=True)
        git("read-tree", head)
    return None


def _stage_all_that_can_be_read(
    git: Git, worktree: Git, base: str, excluded: ExcludedFiles
) -> tuple[list[str], list[str]]:
    """Returns the submodules whose work had to be left out, and the paths that could not be read.

    Git only warns of a folder that it cannot read, and of a nested repository. Looking for those is slow, so
    it waits for such a sign.
    """
    warnings: list[bytes] = []
    try:
        expect_nested = bool(excluded.leftovers) or (git.cwd / ".gitmodules").exists()
        unsaved_submodules = _stage_everything(
            git, worktree, base, excluded, find_nested=expect_nested, warnings=warnings
        )
        if not warnings:
            return unsaved_submodules, []
    except (GitInterrupted, GitTimeout):
        raise
    except (GitError, PermissionError):
        pass  # If it has another cause, it comes again below.
    unreadable = make_readable(git)
    # A repository with no commit fails `git add`, and is not listed if it took a tracked file's place.
    gone = git.records("diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules")
    _open_nested_repositories(git, {path for path in gone if os.path.lexists(git.cwd / path / ".git")})
    return _stage_everything(git, worktree, base, excluded, skipped=unreadable), unreadable


def _stage_everything(
    git: Git,
    worktree: Git,
    base: str,
    excluded: ExcludedFiles,
    *,
    skipped: Sequence[str] = (),
    find_nested: bool = True,
    warnings: list[bytes] | None = None,
) -> list[str]:
    """Stage every file that is not ignored. Returns the submodules whose work had to be left out."""
    leftovers = excluded.untouched(git)
    others = ("--others", "--exclude-standard") if find_nested else ()
    listing = "\0" + git("ls-files", "-z", "-v", "--stage", *others, warnings=warnings)
    links = _LINKS.findall(listing)
    hidden = [f"{path}\0" for path in _HIDDEN.findall(listing) if (git.cwd / path).exists()]
    if hidden:
        for flag in "--no-assume-unchanged", "--no-skip-worktree":
            git("update-index", flag, "-z", "--stdin", stdin="".join(hidden))

    inherited = links_in(git, base) if links else {}
    submodules = {*inherited, *_declared_submodules(git)} if links else set()
    nested = [path for path in links if path not in submodules]
    _open_nested_repositories(git, {*nested, *_UNTRACKED_REPOSITORIES.findall(listing)})
    git("add", "--all", *(f":(exclude,literal){path}" for path in skipped), warnings=warnings)
    restore(git, base, leftovers)
    return [
        path
        for path in links
        if path in submodules and _holds_own_work(worktree.within(git.cwd / path), inherited.get(path))
    ]


def _open_nested_repositories(git: Git, folders: set[str]) -> None:
    """Make `git add` take the files of nested repositories, not just a commit id that would dangle.

    Git enters any folder that has an entry in the index, and `add --all` then drops the placeholder.
    """
    opened: set[str] = set()
    while folders:
        empty = git("hash-object", "-w", "--stdin")
        entries = "".join(f"100644 {empty}\t{folder}/.dwp-placeholder\0" for folder in folders)
        git("update-index", "--add", "--replace", "-z", "--index-info", stdin=entries)
        opened |= folders
        folders = set(_untracked_repositories(git)) - opened


def _untracked_repositories(git: Git) -> list[str]:
    others = git.records("ls-files", "-z", "--others", "--exclude-standard")
    return [path[:-1] for path in others if path.endswith("/")]


def _declared_submodules(git: Git) -> list[str]:
    found = git.attempt("config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    return [record.partition("\n")[2] for record in (found or "").split("\0")]


def _holds_own_work(submodule: Git, commit_in_base: str | None) -> bool:
    if not (submodule.cwd / ".git").exists():
        return submodule.cwd.is_dir() and any(submodule.cwd.iterdir())
    known = ["--remotes", *([commit_in_base] if commit_in_base else [])]
    unpublished = submodule.attempt(
        "rev-list", "-1", "--ignore-missing", "HEAD", "--branches", "--not", *known
    )
    return unpublished != "" or submodule.attempt("status", "--porcelain", "--untracked-files") != ""


def _unfinished(git: Git, git_dir: Path) -> Iterator[str]:
    yield from filter(None, map(git.commit_at, side_work(git_dir)))
    for file in (git_dir / name for name in _UNFINISHED):
        if file.is_file():
            yield from filter(None, map(git.commit_at, file.read_text("ascii", "replace").split()))


def _independent(git: Git, commits: list[str]) -> list[str]:
    """Those of `commits` that no other contains, in their order."""
    distinct = list(dict.fromkeys(commits))
    needed = git("merge-base", "--independent", *distinct).split() if len(distinct) > 1 else distinct
    return [commit for commit in distinct if commit in needed]


def _commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    arguments = ["commit-tree", "--no-gpg-sign", *(word for each in parents for word in ("-p", each)), tree]
    text = message.replace("\0", "").rstrip("\n") + "\n"
    try:
        return git(*arguments, stdin=text)
    except GitInterrupted:
        raise
    except GitError:
        return git.within(git.cwd, **_FALLBACK_IDENTITY)(*arguments, stdin=text)
