"""A worktree where gates run and no agent ever does. Everything here blocks."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dwp.record.evidence.gates import TIMED_OUT, GateRun, run_gate
from dwp.supervisor.gates.environment import gate_environment
from dwp.supervisor.git import Checkout, Repository
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.util.processes import end_marked
from dwp_transports.runner.worktree import git_worktree
from dwp_transports.runner.worktree.setup import Unprepared, WorktreeInputs, prepare_checkout

MARKER = "DWP_GATEHOUSE"


@dataclass(frozen=True)
class CheckRequest:
    commit: str
    commands: Sequence[str]
    worktree_inputs: WorktreeInputs
    timeout_s: float


@dataclass(frozen=True)
class CheckResult:
    runs: dict[str, GateRun]  # by command
    altered: list[str]  # tracked files that the commands changed
    failed_setup: GateRun | None = None  # If there is one, no command ran.


class LandingWorktree:
    def __init__(self, repo: Repository, path: Path) -> None:
        self.path = path
        self._repo = repo
        self._git_dir: Path | None = None
        self._built: str | None = None  # the commit whose checks, run to their end, made the ignored files

    def inspect(
        self, checks: CheckRequest, stop: threading.Event, on_output: Callable[[], None]
    ) -> CheckResult:
        """Run each distinct command on a clean checkout of the commit.

        Raises `DwpError` if the daemon's environment would have them test the person's checkout.
        """
        was_used = self._git_dir is not None
        inspection = self._inspect(checks, stop, on_output)
        if inspection.failed_setup and was_used and not stop.is_set():
            self.clear()  # What an earlier set-up left is not this commit's fault.
            inspection = self._inspect(checks, stop, on_output)
        finished = all(run.exit_code != TIMED_OUT for run in inspection.runs.values()) and not stop.is_set()
        self._built = checks.commit if finished and not inspection.failed_setup else None
        return inspection

    def _inspect(
        self, checks: CheckRequest, stop: threading.Event, on_output: Callable[[], None]
    ) -> CheckResult:
        path, setup, log = self.path, checks.worktree_inputs.setup, bytearray()
        env = gate_environment(self._repo, path, [*setup, *checks.commands], has_setup=bool(setup))
        env[MARKER] = str(path)
        try:
            self._check_out(checks.commit)
            withheld = prepare_checkout(
                self._git(path), checks.commit, checks.worktree_inputs, env=env, stop=stop, log=log.extend
            )
        except Unprepared as error:
            failure = GateRun(
                command=error.command,
                cwd=str(path),
                timeout_seconds=checks.worktree_inputs.setup_timeout_s,
                exit_code=error.exit_code,
                stdout=log.decode(errors="replace"),
                stderr=str(error),
            )
            return CheckResult({}, [], failed_setup=failure)
        spared = [f"--exclude=/{_escaped(each)}" for each in (*withheld.lent, *withheld.leftovers)]
        checkout = Checkout(path, self._repo.timeout_s)
        runs: dict[str, GateRun] = {}
        # A later command must not see, or undo, what an earlier one changed.
        for command in dict.fromkeys(checks.commands):
            if runs:
                checkout.git("clean", "-qffd", *spared)
            runs[command] = run_gate(
                command, cwd=path, timeout_s=checks.timeout_s, env=env, stop=stop, on_output=on_output
            )
            altered = [each for each in checkout.changed(checks.commit) if not withheld.is_lent(each)]
            if altered or stop.is_set():
                return CheckResult(runs, altered)
        return CheckResult(runs, [])

    def clear(self) -> None:
        """Remove it, and any gate that a killed daemon left running in it."""
        self._git_dir = None
        end_marked(MARKER, str(self.path))
        git_worktree.remove(self._git(self._repo.path), self.path)

    def _check_out(self, commit: str) -> None:
        built, self._built = self._built, None
        if self._git_dir:
            with suppress(GitError):
                git_worktree.reuse(worktree := self._git(self.path), self._git_dir, commit)
                # What was built from work that this commit lacks must not decide its checks.
                if not built or worktree.attempt("merge-base", "--is-ancestor", built, commit) is None:
                    worktree("clean", "-qffdx")
                return
        try:
            self.clear()
            self._git_dir = git_worktree.add(self._git(self._repo.path), self.path, commit)
        except GitError as error:  # Such as a filter that fails.
            raise Unprepared(str(error)) from error

    def _git(self, cwd: Path) -> Git:
        return Git(cwd, {MARKER: str(self.path)}, timeout_s=self._repo.timeout_s)


def _escaped(path: str) -> str:
    """The ignore pattern that matches just this path."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)
