"""A fast-forward of one branch, whatever its owner does meanwhile and wherever it is cut short. Blocks.

`git merge` moves whichever branch HEAD names by then, so it is not used. Under git's lock on the index,
the files move, then the index, and last the branch, by its name and only from the commit expected. In
that order no commit of the person's can revert a landing. A note on disk says what was under way, and
whoever finds one makes the checkout match its HEAD again.
"""

import fcntl
import os
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from dwp.supervisor.git import Checkout, Repository, RepositoryError
from dwp.supervisor.interrupted_git import repeating, was_interrupted
from dwp.supervisor.landing.checkout import files
from dwp.supervisor.landing.checkout.person import POLL_S, SWITCHES, WRITERS, PersonsCheckout
from dwp_transports.runner.util.durable import sync_files, write_atomic
from dwp_transports.runner.util.git import DURABLE

_REF_LOCKED_WITHIN_S = 10


class _Note(BaseModel):
    """Paths are in hex, because they need not be UTF-8."""

    version: Literal[1] = 1
    pid: int
    branch: str
    onto: str
    commit: str
    checkout: str
    writes_files: bool = False
    staged: list[str] = []  # the changed files that the person had staged already


class FastForward:
    def __init__(self, repo: Repository, branch: str) -> None:
        self._repo = repo
        self._branch = branch
        self._ref = f"refs/heads/{branch}"

    @property
    def _folder(self) -> Path:
        return self._repo.common_dir / "dwpd-landing"

    def move(self, commit: str, onto: str) -> None:
        """Raise `RepositoryError` or `OSError` if it may not have moved."""
        with self._sole_mover() as held:
            self._recover(held)
            checkout = self._checkout_at_risk()
            checkout.held = held
            note = _Note(
                pid=os.getpid(), branch=self._branch, onto=onto, commit=commit, checkout=_hex(checkout.path)
            )
            self._write(note)
            try:
                updated = self._move(checkout, note)
            except (RepositoryError, OSError):
                self._recover(held)
                raise
            self._forget()
        if updated:
            _run_post_merge_hook(checkout, onto)

    def recover(self) -> None:
        """Finish or undo a move that was cut short, of any branch of the repository."""
        if note := self._read():
            # A note of this process may be that of a move that is going well.
            with suppress(BlockingIOError), self._sole_mover(wait=note.pid != os.getpid()) as held:
                self._recover(held)

    def _move(self, checkout: PersonsCheckout, note: _Note) -> bool:
        """Return whether the checkout is on the branch."""
        changed = files.changes(self._repo, note.onto, note.commit)
        locked = checkout.lock()
        # On another branch, the lock only keeps the person from switching to this one.
        if not locked and (checkout.is_on(self._branch) or checkout.running(SWITCHES)):
            raise checkout.locked_out()
        if staged := _staged(checkout):  # A switch that has yet to write HEAD looks like this.
            checkout.let_commands_end()
            staged = _staged(checkout)
        self._refuse_if_being_rebased()
        if self._repo.tip(self._branch) != note.onto:
            raise RepositoryError(f"{self._branch} has moved")
        note.staged = [_hex(path) for path in staged if path in changed]
        if was_on_branch := locked and checkout.is_on(self._branch):
            self._update_files(checkout, note, changed)

        (self._folder / "moving-ref").touch()
        update = ("update-ref", "-m", "dwpd: land", self._ref, note.commit, note.onto)
        checkout.git(*update, config=DURABLE, hold=checkout.held)
        (self._folder / "moving-ref").unlink()

        checkout.let_commands_end()
        is_on_branch = checkout.is_on(self._branch)
        if is_on_branch != was_on_branch:
            if not checkout.lock():
                raise checkout.locked_out()
            files.match_head(checkout, changed, spare=staged, cut_short=False)
        checkout.unlock()
        self._repo.sync_ref(self._ref)
        if is_on_branch:
            sync_files(checkout.path / path for path in changed)
        return is_on_branch

    def _update_files(self, checkout: PersonsCheckout, note: _Note, changed: dict[str, files.Change]) -> None:
        checkout.refuse_if_in_mid_operation()
        files.refuse_if_untracked_in_the_way(checkout, changed)
        with checkout.changing_index():
            _refuse_if_edited(checkout, note, changed)
            note.writes_files = True
            self._write(note)
            checkout.on_draft("read-tree", "-m", "-u", note.onto, note.commit)

    def _recover(self, held: list[int]) -> None:
        repeating(lambda: self._finish_or_undo(held))

    def _finish_or_undo(self, held: list[int]) -> None:
        if (note := self._read()) is None:
            return
        checkout = PersonsCheckout(Path(_unhex(note.checkout)), self._repo.timeout_s)
        checkout.held = held
        if not (checkout.path / ".git").exists():  # The repository has been moved, or the worktree removed.
            checkout = PersonsCheckout(self._repo.path, self._repo.timeout_s)
            note.writes_files &= checkout.is_on(note.branch)
        try:
            self._remove_own_ref_locks(checkout, note)
            landed = self._repo.contains(note.branch, note.commit)
            touched = note.writes_files or (landed and checkout.is_on(note.branch))
            if touched and self._repo.has_commit(note.commit):
                if not checkout.lock():
                    raise checkout.locked_out()
                changed = files.changes(self._repo, note.onto, note.commit)
                spare = {*map(_unhex, note.staged)}
                files.match_head(checkout, changed, spare=spare, cut_short=note.writes_files)
            if landed:
                self._repo.sync_ref(f"refs/heads/{note.branch}")
        finally:
            checkout.unlock()
        self._forget()

    def _remove_own_ref_locks(self, checkout: PersonsCheckout, note: _Note) -> None:
        """A `git update-ref` that is killed leaves the branch's lock, and an empty one of HEAD."""
        if not (marker := self._folder / "moving-ref").exists():
            return
        for lock in self._repo.common_dir / f"refs/heads/{note.branch}.lock", checkout.git_dir / "HEAD.lock":
            with suppress(FileNotFoundError, NotADirectoryError):
                before, text = lock.stat(), lock.read_bytes().strip()
                made_then = 0 <= before.st_mtime - marker.stat().st_mtime < _REF_LOCKED_WITHIN_S
                abandoned = not text and made_then and not checkout.running(WRITERS)
                if (text == note.commit.encode() or abandoned) and lock.stat().st_mtime == before.st_mtime:
                    lock.unlink()
        marker.unlink()

    def _checkout_at_risk(self) -> PersonsCheckout:
        """The one that is on the branch, or else the plan's own, which may be switched to it."""
        repo = self._repo
        own = PersonsCheckout(repo.path, repo.timeout_s)
        if not own.is_on(self._branch) and (other := repo.list_refs(self._ref, "%(worktreepath)")):
            # Where `.git` is a file, git names the git directory in place of the first checkout.
            there = Checkout(Path(other), repo.timeout_s)
            if top := there.git("rev-parse", "--show-toplevel", allow=[128]):
                return PersonsCheckout(Path(top), repo.timeout_s)
            if Path(other) == repo.common_dir != own.git_dir and (
                there.git("config", "--type=bool", "core.bare", allow=[1]) != "true"
            ):
                raise RepositoryError(
                    f"{self._branch} is checked out in a folder that {other} does not name",
                    remedy="switch to another branch there",
                )
        return own

    def _refuse_if_being_rebased(self) -> None:
        """A branch under rebase is checked out nowhere, but moving it would break the rebase's last step."""
        for pattern in "rebase-*/head-name", "rebase-merge/update-refs":
            for file in (
                *self._repo.common_dir.glob(pattern),
                *self._repo.common_dir.glob(f"worktrees/*/{pattern}"),
            ):
                if os.fsencode(self._ref) in file.read_bytes().split():
                    raise RepositoryError(
                        f"{self._branch} is being rebased", remedy="finish or abort the rebase"
                    )

    @contextmanager
    def _sole_mover(self, *, wait: bool = True) -> Iterator[list[int]]:
        """Git inherits this lock, so a git that outlived its daemon is waited for."""
        self._folder.mkdir(exist_ok=True)
        folder, deadline = os.open(self._folder, os.O_RDONLY), time.monotonic() + self._repo.timeout_s
        try:
            while True:
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError as error:
                    if not wait:
                        raise
                    if time.monotonic() > deadline:
                        raise RepositoryError(
                            f"another landing is still under way in {self._repo.path}",
                            remedy="look for a hook or filter that waits",
                        ) from error
                    time.sleep(POLL_S)
            yield [folder]
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # Something that a hook started may still have it open.
            os.close(folder)

    def _write(self, note: _Note) -> None:
        write_atomic(self._folder / "move.json", note.model_dump_json().encode(), mode=0o666)

    def _read(self) -> _Note | None:
        path = self._folder / "move.json"
        try:
            return _Note.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise RepositoryError(
                f"{path} cannot be understood", remedy="see that `git status` is as you expect, and remove it"
            ) from error

    def _forget(self) -> None:
        (self._folder / "move.json").unlink()


def _refuse_if_edited(checkout: PersonsCheckout, note: _Note, changed: Container[str]) -> None:
    """A trial shows that none of these files holds an edit, so that they may be put back later."""
    trial = ("read-tree", "-n", "-m", "-u", note.onto, note.commit)
    try:
        checkout.on_draft(*trial)
        return
    except RepositoryError as error:
        if was_interrupted(error):
            raise
    # A file that was only touched fails it too. A refresh tells the two apart, but looks at every file.
    checkout.on_draft("update-index", "-q", "--unmerged", "--refresh", allow=[1])
    try:
        checkout.on_draft(*trial)
    except RepositoryError as error:
        if edited := [path for path in checkout.uncommitted(untracked=False) if path in changed]:
            raise files.edits_in_the_way(checkout, edited) from error
        raise


def _staged(checkout: Checkout) -> list[str]:
    return checkout.paths("diff", "--cached", "--name-only", "--no-renames")


def _run_post_merge_hook(checkout: Checkout, onto: str) -> None:
    """As after `git merge`, it finds the old tip in ORIG_HEAD, and its failure changes nothing."""
    with suppress(RepositoryError):
        if os.access(checkout.path / checkout.git("rev-parse", "--git-path", "hooks/post-merge"), os.X_OK):
            checkout.git("update-ref", "--no-deref", "ORIG_HEAD", onto)
            checkout.git("hook", "run", "post-merge", "--", "0")


def _hex(path: Path | str) -> str:
    return os.fsencode(path).hex()


def _unhex(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text))
