"""The git commands that the supervisor runs in a plan's repository. All of them block."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

from dwp.errors import DwpError
from dwp.record.format.encoding import OBJECT_ID
from dwp.supervisor.interrupted_git import RepeatingGit, repeating
from dwp_transports.runner.util import git as plumbing
from dwp_transports.runner.util import own_refs
from dwp_transports.runner.util.durable import sync_files, sync_folder
from dwp_transports.runner.util.git_files import loose_ref, may_have_ref

OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
_FOLDER = "040000"
_REMEMBERED = 64  # This outlasts a long merge train.
_MOST_CHANGES_REMEMBERED = 500

K = TypeVar("K")
V = TypeVar("V")


class RepositoryError(DwpError):
    """Something cannot be done in a plan's repository. Unlike a bare `GitError`, it says where."""


class Change(NamedTuple):
    """The mode of a side that lacks the path is all zeros."""

    path: str
    old_mode: str
    mode: str
    old_blob: str
    blob: str
    status: str


class _Commit(NamedTuple):
    tree: str
    parents: tuple[str, ...]


class _Recent(Generic[K, V]):
    """The latest answers that follow from object ids alone, and so never go out of date."""

    def __init__(self) -> None:
        self._answers: dict[K, V] = {}
        self._adding = threading.Lock()

    def get(self, key: K) -> V | None:
        return self._answers.get(key)

    def add(self, key: K, answer: V) -> None:
        with self._adding:
            self._answers[key] = answer
            if len(self._answers) > _REMEMBERED:
                del self._answers[next(iter(self._answers))]


class Checkout:
    """A working tree: a person's own, or one of dwpd's."""

    def __init__(self, path: Path, timeout_s: float = plumbing.TIMEOUT_S) -> None:
        self.path = path
        self.timeout_s = timeout_s

    def git(
        self,
        *arguments: str,
        allow: Sequence[int] = (),
        config: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        hold: Sequence[int] = (),
    ) -> str:
        """Run git as its user has configured it. Any exit status but 0 and those in `allow` is an error."""
        author = {
            name: os.environ[name]
            for name in os.environ
            if name.startswith(("GIT_AUTHOR_", "GIT_COMMITTER_"))
        }
        # No optional locks: merely looking must not make somebody's `git commit` fail.
        git = RepeatingGit(
            self.path, {**author, **(env or {}), "GIT_OPTIONAL_LOCKS": "0"}, config, self.timeout_s
        )
        try:
            return git(*arguments, allow=allow, stdin=stdin, hold=hold)
        except plumbing.GitTimeout as error:
            raise RepositoryError(
                f"{error} in {self.path}",
                remedy="look for a hook or signer that waits, or raise git_timeout_s",
            ) from error
        except plumbing.GitError as error:
            raise RepositoryError(f"in {self.path}, {error}") from error

    def current_branch(self) -> str | None:
        return self.git("symbolic-ref", "-q", "HEAD", allow=[1]).removeprefix("refs/heads/") or None

    def paths(self, command: str, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
        return [path for path in self.git(command, "-z", *arguments, env=env).split("\0") if path]

    def changed(self, *revisions: str) -> list[str]:
        return self.paths(
            "diff", "--name-only", "--no-renames", "--ignore-submodules=dirty", *revisions, "--"
        )

    def uncommitted(self, *, untracked: bool) -> list[str]:
        entries = self.paths("status", "--porcelain", "--no-renames", "-uall" if untracked else "-uno")
        return [entry[3:] for entry in entries]

    def ignores(self, path: str) -> bool:
        return bool(self.git("check-ignore", "--", path, allow=[1]))


class Repository(Checkout):
    def __init__(self, path: Path, timeout_s: float = plumbing.TIMEOUT_S) -> None:
        super().__init__(path, timeout_s)
        self._made = _Recent[str, _Commit]()
        self._compared = _Recent[tuple[str, str], list[Change]]()

    @classmethod
    def around(cls, path: Path) -> Self:
        """The repository that a folder is in."""
        if top := Checkout(path).git("rev-parse", "--show-toplevel", allow=[128]):
            return cls(Path(top))
        raise RepositoryError(
            f"{path} is not in a git repository", remedy="go to your repository, or `git init` one"
        )

    @cached_property
    def common_dir(self) -> Path:
        return Path(self.git("rev-parse", "--path-format=absolute", "--git-common-dir"))

    def check(self) -> None:
        """Refuse early what would otherwise fail in the middle of a run."""
        version = self.git("version").split()[2]
        if tuple(map(int, version.split(".")[:2])) < OLDEST_GIT:
            raise RepositoryError(
                f"git {version} is too old", remedy="install git {}.{} or later".format(*OLDEST_GIT)
            )
        if self.git("rev-parse", "--show-prefix"):
            raise RepositoryError(
                f"{self.path} is not the top of its repository", remedy="keep .dwp at the top"
            )

    def head(self) -> str:
        if commit := self.git("rev-parse", "-q", "--verify", "HEAD", allow=[1]):
            return commit
        raise RepositoryError(f"{self.path} has no commit yet", remedy="make one, for agents to start from")

    def find(self, branch: str) -> str | None:
        # A branch is a file that holds an id, unless it has been packed or is in a reftable.
        with suppress(OSError, ValueError):
            if OBJECT_ID.fullmatch(commit := loose_ref(self.common_dir, f"refs/heads/{branch}")):
                return commit
        return self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}", allow=[1]) or None

    def is_surely_empty(self, branch: str, *, base: str | None) -> bool:
        """Whether it is missing or still at `base`. It is False where only a git process could tell."""
        ref = f"refs/heads/{branch}"
        return loose_ref(self.common_dir, ref) == base or not may_have_ref(self.common_dir, ref)

    def is_new_branch(self, name: str) -> bool:
        """Whether a branch that a person named has yet to be made. A name that cannot be used is an error."""
        ref = f"refs/heads/{name}"
        plain = name.isprintable() and not name.startswith("-") and name not in ("HEAD", "dwp")
        if not plain or self.git("check-ref-format", "--normalize", ref, allow=[1]) != ref:
            raise RepositoryError(
                f"{name!r:.80} cannot be a plan's branch", remedy="give a name such as feature/search"
            )
        if self.find(name):
            return False
        # A new branch called origin/main would make that name ambiguous in all of the person's commands.
        if other := self.git("rev-parse", "-q", "--verify", "--symbolic-full-name", name, allow=[1, 128]):
            raise RepositoryError(
                f"{name} already means {other}, and a plan lands only on a local branch",
                remedy="give another name, such as feature/search",
            )
        return True

    def make_branch(self, name: str, commit: str) -> None:
        """It is on disk on return. A branch that exists already is an error."""
        ref = f"refs/heads/{name}"
        self.git("update-ref", "-m", "dwpd: branch", ref, commit, "", config=plumbing.DURABLE)
        self.sync_ref(ref)

    def delete_run_branch(self, name: str, tip: str) -> None:
        """Only if it is still at `tip`."""
        try:
            own_refs.delete_branch(self.common_dir, name, tip)
        except OSError as error:
            raise RepositoryError(f"{name} cannot be deleted: {error}") from error
        if may_have_ref(self.common_dir, f"refs/heads/{name}") and self.find(name):
            raise RepositoryError(f"{name} has just moved, or another git holds packed-refs.lock")

    def sync_ref(self, ref: str) -> None:
        """Git syncs a ref's content if it is told to, but never its name."""
        sync_files([self.common_dir / ref])

    def sync_objects(self, commit: str, *, beyond: str) -> None:
        """Git has synced only those that are in a pack."""
        if (made := self._made.get(commit)) and made.parents == (beyond,):
            changes = self._changes_with_folders(beyond, commit)
            names = [commit, made.tree, *(each.blob for each in changes if each.status != "D")]
        else:
            names = self.git("rev-list", "--objects", "--no-object-names", commit, "--not", beyond).split()
        objects = self.common_dir / "objects"
        sync_files(objects / name[:2] / name[2:] for name in set(names))
        sync_folder(objects)

    def tip(self, branch: str) -> str:
        if commit := self.find(branch):
            return commit
        problem = f"{self.path} has no commit on {branch}, the plan's branch"
        raise RepositoryError(problem, remedy=f"commit there, or make it again with `git branch {branch}`")

    def tree(self, commit: str) -> str:
        made = self._made.get(commit)
        return made.tree if made else self.git("rev-parse", f"{commit}^{{tree}}")

    def changes(self, old: str, new: str) -> list[Change]:
        """The files, links and submodules that differ between two commits or trees."""
        return _without_folders(self._changes_with_folders(old, new))

    def changes_on_the_way(self, old: str, new: str) -> list[Change]:
        """All of `changes`, and perhaps some that were undone. The steps between candidates are known."""
        steps, at = list[Change](), new
        while at != old:
            made = self._made.get(at)
            if not (made and made.parents and (step := self._compared.get((made.parents[0], made.tree)))):
                return self.changes(old, new)
            steps += step
            at = made.parents[0]
        return _without_folders(steps)

    def _changes_with_folders(self, old: str, new: str) -> list[Change]:
        if made := self._made.get(new):
            new = made.tree  # A candidate's tree is compared before it is committed.
        if (changes := self._compared.get((old, new))) is None:
            options = ("-r", "-t", "--no-renames", "--ignore-submodules=none")
            no_index = {"GIT_INDEX_FILE": f"{self.common_dir}/dwpd-no-index"}  # Git would read all of it.
            fields = self.paths("diff-tree", *options, old, new, "--", env=no_index)
            changes = [
                Change(path, *raw[1:].split()) for raw, path in zip(fields[::2], fields[1::2], strict=True)
            ]
            if (
                OBJECT_ID.fullmatch(old)
                and OBJECT_ID.fullmatch(new)
                and len(changes) <= _MOST_CHANGES_REMEMBERED
            ):
                self._compared.add((old, new), changes)
        return changes

    def known_history(self, commit: str) -> set[str]:
        """The commit, and those of its ancestors that are known without asking git."""
        history = {commit}
        while (made := self._made.get(commit)) and made.parents:
            history.add(commit := made.parents[0])
        return history

    def has_commit(self, name: str) -> bool:
        return bool(self.git("rev-parse", "-q", "--verify", f"{name}^{{commit}}", allow=[1]))

    def files(self, commit: str, paths: Sequence[str]) -> dict[str, str]:
        """The index entry of each of `paths` that is a file of `commit`."""
        entries = self.paths("ls-tree", "-r", commit, "--", *(f":(literal){path}" for path in paths))
        return {entry.partition("\t")[2]: entry for entry in entries}

    def overlay(self, base: str, source: str, paths: Sequence[str]) -> str:
        """A commit that is `base`, but with these files as `source` has them."""
        entries = "".join(f"{entry}\0" for entry in self.files(source, paths).values())
        tree = self.edited(base, "update-index", "--add", "--replace", "-z", "--index-info", stdin=entries)
        return self.commit(tree, [base], "Some files of another commit")

    def patched(self, commit: str, patch: str) -> str:
        """The tree of `commit` with a patch applied."""
        return self.edited(commit, "apply", "--cached", "--whitespace=nowarn", stdin=patch)

    def edited(self, commit: str, *command: str, stdin: str) -> str:
        """The tree that a git command makes of a scratch index that holds `commit`."""

        def edit() -> str:
            with tempfile.TemporaryDirectory() as scratch:
                index = {"GIT_INDEX_FILE": f"{scratch}/index"}
                git = plumbing.Git(self.path, index, timeout_s=self.timeout_s)
                git("read-tree", commit)
                git(*command, stdin=stdin)
                return git("write-tree")

        return repeating(edit)

    def contains(self, branch: str, commit: str) -> bool:
        if self.find(branch) == commit:
            return True
        # Status 128: the commit never landed, and has been collected since.
        return self.git("merge-base", f"refs/heads/{branch}", commit, allow=[1, 128]) == commit

    def commit(self, tree: str, parents: Sequence[str], message: str, *, signed: bool = False) -> str:
        """Make a commit that no branch points at. `signed` follows the repository's `commit.gpgSign`."""
        options = [word for parent in parents for word in ("-p", parent)]
        if signed and self.git("config", "--type=bool", "commit.gpgSign", allow=[1]) == "true":
            options.append("-S")
        commit = self.git("commit-tree", *options, "-m", message, tree, config=self._identity)
        if all(map(OBJECT_ID.fullmatch, (tree, *parents))):
            self._made.add(commit, _Commit(tree, tuple(parents)))
        return commit

    @cached_property
    def _identity(self) -> list[str]:
        known = self.git("var", "GIT_COMMITTER_IDENT", allow=[128])
        return [] if known else ["user.name=dwpd", "user.email=dwpd@localhost"]

    def list_refs(self, pattern: str, line: str) -> str:
        """`line` is a format of `for-each-ref`, which may ask where each ref is checked out."""
        return self.git("for-each-ref", f"--format={line}", pattern)

    def outside(self, tip: str) -> list[str]:
        """Files changed in this checkout that the commit `tip` does not have yet."""
        return self.uncommitted(untracked=True) + self.changed(f"{tip}...HEAD")


def _without_folders(changes: list[Change]) -> list[Change]:
    return [each for each in changes if _FOLDER not in (each.old_mode, each.mode)]
