"""A worktree where gates run and no agent ever does. Everything here blocks."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dwp.record.evidence.gates import TIMED_OUT, GateRun, run_gate
from dwp.supervisor.gates.check_runner import CheckRequest, CheckResult, CouldNotRun, Failed, Passed
from dwp.supervisor.gates.commit_hooks import HookRun
from dwp.supervisor.gates.environment import gate_environment
from dwp.supervisor.gates.outputs import patch_of
from dwp.supervisor.git import Checkout, Repository
from dwp_transports.runner.util.commands import without_virtual_env
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.util.processes import end_marked
from dwp_transports.runner.worktree import git_worktree
from dwp_transports.runner.worktree.setup import Unprepared, prepare_checkout
from dwp_transports.runner.worktree.staging_fixes import is_only_converted

# Every process of a check has this variable, so that it can be found after its daemon has died.
MARKER = "DWP_GATEHOUSE"


class LandingWorktree:
    def __init__(self, repo: Repository, path: Path) -> None:
        self.path = path
        self._repo = repo
        self._lender = self._git(repo.path)
        self._git_dir: Path | None = None
        self._built: str | None = None  # the commit whose finished checks made the ignored files

    def run(self, request: CheckRequest, stop: threading.Event, on_output: Callable[[], None]) -> CheckResult:
        """Run each distinct command on a clean checkout of the commit.

        Raises `DwpError` if the daemon's environment would have them test the person's checkout.
        """
        if request.afresh:
            self._built = None
        was_used = self._git_dir is not None
        result = self._set_up_and_run(request, stop, on_output)
        if isinstance(result, CouldNotRun) and was_used and not stop.is_set():
            self.clear()  # What an earlier set-up left is not this commit's fault.
            result = self._set_up_and_run(request, stop, on_output)
        if isinstance(result, CouldNotRun) and request.outputs and not stop.is_set():
            self.clear()
            # A set-up that does nothing still keeps the person's virtual environment out.
            inputs = replace(request.worktree_inputs, setup=["true"])
            result = self._set_up_and_run(replace(request, worktree_inputs=inputs), stop, on_output)
        if isinstance(result, CouldNotRun) or stop.is_set():
            return result
        if all(run.exit_code != TIMED_OUT for run in result.runs.values()):
            self._built = request.commit
        return result

    def _set_up_and_run(
        self, request: CheckRequest, stop: threading.Event, on_output: Callable[[], None]
    ) -> CheckResult:
        path, setup, log = self.path, request.worktree_inputs.setup, bytearray()
        env = gate_environment(self._repo, path, [*setup, *request.commands], has_setup=bool(setup))
        env[MARKER] = str(path)
        try:
            self._check_out(request.commit)
            excluded = prepare_checkout(
                self._git(path),
                request.commit,
                request.worktree_inputs,
                env=without_virtual_env(env),
                stop=stop,
                log=log.extend,
            )
        except Unprepared as error:
            failure = GateRun(
                command=error.command,
                cwd=str(path),
                timeout_seconds=request.worktree_inputs.setup_timeout_s,
                exit_code=error.exit_code,
                stdout=log.decode(errors="replace"),
                stderr=str(error),
            )
            return CouldNotRun(failure)
        if request.trial:
            return HookRun(self._git(path), request, request.trial, env, stop, on_output).run()
        spared = [f"--exclude=/{_escaped(each)}" for each in (*excluded.lent, *excluded.leftovers)]
        checkout = Checkout(path, self._repo.timeout_s)
        runs: dict[str, GateRun] = {}
        # A later command must not see, or undo, what an earlier one changed.
        for command in dict.fromkeys(request.commands):
            if runs and not request.outputs:
                checkout.git("clean", "-qffd", *spared)
            runs[command] = run_gate(
                command, cwd=path, timeout_s=request.timeout_s, env=env, stop=stop, on_output=on_output
            )
            if request.outputs:
                if not runs[command].passed or stop.is_set():
                    return Failed(runs, [])
                continue
            changed = [each for each in checkout.changed(request.commit) if not excluded.is_lent(each)]
            changed = [
                each for each in changed if not is_only_converted(self._git(path), request.commit, each)
            ]
            if changed or stop.is_set():
                return Failed(runs, changed)
        if request.outputs:
            return Passed(runs, made=patch_of(self._git(path), request.commit, request.outputs))
        return Passed(runs) if all(run.passed for run in runs.values()) else Failed(runs, [])

    def clear(self) -> None:
        """Remove it, and any gate that a killed daemon left running in it."""
        self._git_dir = None
        end_marked(MARKER, str(self.path))
        git_worktree.remove(self._lender, self.path)

    def _check_out(self, commit: str) -> None:
        built, self._built = self._built, None
        if self._git_dir:
            with suppress(GitError):
                git_worktree.reuse(self._lender, self.path, commit)
                worktree = self._git(self.path)
                # What was built from work that this commit lacks must not decide its checks.
                if not built or worktree.attempt("merge-base", "--is-ancestor", built, commit) is None:
                    worktree("clean", "-qffdx")
                return
        try:
            self.clear()
            self._git_dir = git_worktree.add(self._lender, self.path, commit)
        except GitError as error:  # A filter may have failed, for example.
            raise Unprepared(str(error)) from error

    def _git(self, cwd: Path) -> Git:
        return Git(cwd, {MARKER: str(self.path)}, timeout_s=self._repo.timeout_s)


def _escaped(path: str) -> str:
    """The ignore pattern that matches just this path."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)
