"""A person's checkout: its index lock, and the git commands that they are running there. All of it blocks."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from dwp.supervisor.git import Checkout, RepositoryError
from dwp_transports.runner.util.durable import sync_folder, write_atomic
from dwp_transports.runner.util.git_files import read_or_empty

PATIENCE_S = 2
POLL_S = 0.005
SWITCHES = frozenset({"switch", "checkout", "rebase", "bisect"})
WRITERS = SWITCHES | {"commit", "reset", "merge", "stash", "cherry-pick", "revert", "am", "update-ref"}
_LOCK_TEXT = b"dwpd is landing a commit. If it was killed, it removes this file when it next runs the plan.\n"
_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "rebase-apply": "rebase or `git am`",
    "rebase-merge": "rebase",
    "BISECT_START": "bisect",
}
_QUIET = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "submodule.recurse=false", "core.fsync=index")


class PersonsCheckout(Checkout):
    held: Sequence[int] = ()
    """Locks that git inherits, so that they last as long as it does."""

    @cached_property
    def git_dir(self) -> Path:
        if (self.path / ".git/HEAD").is_file():
            return (self.path / ".git").resolve()
        return Path(self.git("rev-parse", "--absolute-git-dir"))

    def is_on(self, branch: str) -> bool:
        """Git is asked unless HEAD names the branch outright, as it does not in a reftable."""
        if read_or_empty(self.git_dir / "HEAD") == os.fsencode(f"ref: refs/heads/{branch}\n"):
            return True
        return self.current_branch() == branch

    @property
    def index_lock(self) -> Path:
        return self.git_dir / "index.lock"

    @property
    def _draft(self) -> Path:
        return self.git_dir / "dwpd-index"

    def refuse_if_in_mid_operation(self) -> None:
        for name, operation in _OPERATIONS.items():
            if (self.git_dir / name).exists():
                raise RepositoryError(
                    f"a {operation} is in progress in {self.path}", remedy="finish or abort it"
                )

    def lock(self) -> bool:
        """Take git's own lock on the index. Its text tells it from a lock of anyone else's."""
        deadline = time.monotonic() + PATIENCE_S
        while not self._is_locked_by_dwpd():
            if not os.path.lexists(self.index_lock):
                write_atomic(self.index_lock, _LOCK_TEXT, mode=0o666, replace=False)
            elif time.monotonic() > deadline:
                return False
            else:
                time.sleep(POLL_S)
        return True

    def locked_out(self) -> RepositoryError:
        return RepositoryError(
            f"{self.index_lock} exists", remedy="let your git command end, or remove the file if none runs"
        )

    def unlock(self) -> None:
        if self._is_locked_by_dwpd():
            self.index_lock.unlink()

    def _is_locked_by_dwpd(self) -> bool:
        try:
            with self.index_lock.open("rb") as file:
                return file.read(len(_LOCK_TEXT)) == _LOCK_TEXT
        except FileNotFoundError:
            return False

    @contextmanager
    def changing_index(self) -> Iterator[None]:
        """`on_draft` works on a copy, which becomes the index if all goes well. The index stays locked."""
        index = self.git_dir / "index"
        self._draft.with_suffix(".lock").unlink(missing_ok=True)
        self._draft.unlink(missing_ok=True)
        try:
            # Git never writes an index in place, and a link keeps the time that it compares files with.
            with suppress(FileNotFoundError):
                os.link(index, self._draft)
            yield
            self._draft.replace(index)
            sync_folder(self.git_dir)
        finally:
            self._draft.unlink(missing_ok=True)

    def on_draft(self, *arguments: str, stdin: str = "", allow: Sequence[int] = ()) -> str:
        env = {"GIT_INDEX_FILE": str(self._draft)}
        return self.git(*arguments, stdin=stdin, allow=allow, config=_QUIET, env=env, hold=self.held)

    def running(self, commands: frozenset[str]) -> list[psutil.Process]:
        found, top = [], self.path.resolve()
        for pid in _maybe_in(top):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.name() == "git" and commands & {*process.cmdline()} and Path(process.cwd()) == top:
                    found.append(process)
        return found

    def let_commands_end(self) -> None:
        """Git reads HEAD before it locks the index, and writes HEAD after, so the lock alone is not enough.

        Such a command soon ends or meets the lock. One that waits for an editor or a hook is past that.
        """
        deadline = time.monotonic() + PATIENCE_S
        for process in self.running(WRITERS):
            with suppress(psutil.Error):
                while time.monotonic() < deadline and process.status() != psutil.STATUS_ZOMBIE:
                    if process.children():
                        break
                    time.sleep(POLL_S)


def _maybe_in(folder: Path) -> Iterator[int]:
    """Describing every process is slow. On Linux, one system call rules out each that is elsewhere."""
    wanted = str(folder)
    for pid in psutil.pids():
        with suppress(OSError):
            if sys.platform != "linux" or os.readlink(f"/proc/{pid}/cwd") == wanted:  # noqa: PTH115 - speed
                yield pid
