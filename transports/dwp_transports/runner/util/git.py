"""Git commands that ask no question and have a deadline. By default they run no hook and start no daemon."""

from __future__ import annotations

import errno
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from . import own_tokens
from .processes import Tree

TIMEOUT_S = 600
GITLINK = "160000"

HANDS_OFF = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "user.useConfigOnly=true",
)
DURABLE = ("core.fsync=objects,reference", "core.fsyncMethod=batch")
# Any other GIT_ variable may point at another repository, index or object store.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)
_INTERRUPTIONS = (*map(os.strerror, SHORTAGES), "Out of diskspace", "died of signal")


class GitError(Exception):
    """A git command failed or could not start."""


class GitTimeout(GitError):
    """A git command was ended at its deadline."""


class GitInterrupted(GitError):
    """A git command was killed, or the machine was short of something. Another try may well succeed."""


class Guard(Protocol):
    """Puts what runs in a worktree, or in its git directory, into that worktree's sandbox."""

    def covers(self, cwd: Path) -> bool:
        """Whether `cwd` is in such a place."""

    def inherited(self) -> dict[str, str]:
        """The variables that dwpd's own commands get there."""

    def own_command(self, argv: Sequence[str], cwd: Path) -> list[str]:
        """For git, or a program of the runner."""

    def users_command(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[str]:
        """For a set-up, a hook or a check."""

    def tidy(self, cwd: Path) -> None:
        """Make the git directory safe to read and write from outside. Due after each command."""


class _Process(subprocess.Popen[bytes]):
    def wait(self, timeout: float | None = None) -> int:
        """With a deadline, Python polls, and sleeps a millisecond for a command that is about to exit."""
        if sys.platform == "linux" and timeout and timeout > 0 and self.poll() is None:
            with suppress(AttributeError, OSError):  # Some kernels and builds of Python lack the call.
                descriptor, exits = os.pidfd_open(self.pid), select.poll()
                try:
                    exits.register(descriptor, select.POLLIN)
                    timeout = timeout if exits.poll(timeout * 1000) else 0
                finally:
                    os.close(descriptor)
        return super().wait(timeout)


class Git:
    """Runs git in `cwd`, with `env` added to a cleaned environment and `settings` laid over the user's."""

    def __init__(
        self,
        cwd: Path,
        env: Mapping[str, str] | None = None,
        settings: Sequence[str] = HANDS_OFF,
        timeout_s: float = TIMEOUT_S,
        guard: Guard | None = None,
    ) -> None:
        self.guard = guard
        self.cwd = cwd
        self.env = dict(env or {})
        self.settings = settings
        self.timeout_s = timeout_s
        self._common_dir: Path | None = None

    def within(self, cwd: Path, **env: str) -> Git:
        return Git(cwd, {**self.env, **env}, self.settings, self.timeout_s, self.guard)

    def __call__(
        self,
        *arguments: str,
        stdin: str | IO[bytes] = "",
        stdout: IO[bytes] | None = None,
        hold: Sequence[int] = (),
        allow: Sequence[int] = (),
        warnings: list[bytes] | None = None,
    ) -> str:
        """The command's output, unless that goes to `stdout`, if its exit status is 0 or in `allow`.

        It inherits the locks in `hold`, which so last even if we die first.
        What it writes to standard error is added to `warnings`.
        """
        argv = ["git", *(word for setting in self.settings for word in ("-c", setting)), *arguments]
        name = f"git {arguments[0]}"
        return self.run(name, argv, stdin=stdin, stdout=stdout, hold=hold, allow=allow, warnings=warnings)

    def run(
        self,
        name: str,
        argv: Sequence[str],
        *,
        stdin: str | IO[bytes] = "",
        stdout: IO[bytes] | None = None,
        hold: Sequence[int] = (),
        allow: Sequence[int] = (),
        warnings: list[bytes] | None = None,
    ) -> str:
        """The same for any program that works on the repository. Errors call it `name`."""
        guard = self.guard if self.guard and self.guard.covers(self.cwd) else None
        environ = own_tokens.environment_without()
        inherited = {k: v for k, v in environ.items() if not k.startswith("GIT_") or k in _INHERITED}
        if guard:
            inherited = guard.inherited()
        marker = f"DWP_TREE_{os.urandom(8).hex()}"
        try:
            process = _Process(
                guard.own_command(argv, self.cwd) if guard else argv,
                cwd=self.cwd,
                env={**inherited, "GIT_TERMINAL_PROMPT": "0", **self.env, marker: "1"},
                stdin=subprocess.PIPE if isinstance(stdin, str) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                pass_fds=hold,
            )
        except (OSError, ValueError) as error:
            kind = GitInterrupted if getattr(error, "errno", None) in SHORTAGES else GitError
            raise kind(f"{name} could not start: {error}") from error
        with process:
            try:
                text = os.fsencode(stdin) if isinstance(stdin, str) else None
                output, complaint = process.communicate(text, self.timeout_s)
            except subprocess.TimeoutExpired as error:
                Tree(marker, "1", root=process.pid).end()
                raise GitTimeout(f"{name} timed out after {self.timeout_s:g} s") from error
        if guard:
            guard.tidy(self.cwd)
        if warnings is not None and complaint:
            warnings.append(complaint)
        if killed_by := _fatal_signal(process.returncode, is_sandboxed=guard is not None):
            raise GitInterrupted(f"{name} was killed by signal {killed_by}")
        if process.returncode and process.returncode not in allow:
            reason = " ".join(complaint[-2000:].decode(errors="replace").split())
            kind = GitInterrupted if any(words in reason for words in _INTERRUPTIONS) else GitError
            raise kind(f"{name} failed: {reason or f'exit {process.returncode}'}")
        return os.fsdecode(output or b"").removesuffix("\n")

    def attempt(self, *arguments: str) -> str | None:
        """The command's output, or None if git says no."""
        try:
            return self(*arguments)
        except (GitTimeout, GitInterrupted):
            raise
        except GitError:
            return None

    def records(self, *arguments: str) -> list[str]:
        """The output of a command that was given `-z`."""
        return self(*arguments).split("\0")[:-1]

    def commit_at(self, name: str) -> str | None:
        return self.attempt("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def resolve(self, *names: str) -> list[str | None]:
        """The id of each object, or None where there is none, for the price of one process."""
        lines = self("cat-file", "--batch-check=%(objectname)", stdin="".join(f"{name}\n" for name in names))
        return [None if " " in line else line for line in lines.split("\n")]

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", "--verify", f"{commit}^{{tree}}")

    def common_dir(self) -> Path:
        if self._common_dir is None:
            usual = self.cwd / self.env.get("GIT_DIR", ".git")
            found = usual if _is_whole_repository(usual) else self.cwd / self("rev-parse", "--git-common-dir")
            self._common_dir = found.resolve()
        return self._common_dir


def _is_whole_repository(git_dir: Path) -> bool:
    """Whether it is a git directory that shares nothing with another, as that of a linked worktree does."""
    with suppress(OSError):
        has_parts = all((git_dir / name).exists() for name in ("HEAD", "objects", "refs"))
        return has_parts and not (git_dir / "commondir").exists()
    return False


def _fatal_signal(status: int, *, is_sandboxed: bool) -> int | None:
    """A sandbox reports a signal as a shell does, by adding 128. Git itself exits with 128, 129 and 255."""
    if is_sandboxed and 129 < status < 128 + signal.NSIG:
        return status - 128
    return -status if status < 0 else None
