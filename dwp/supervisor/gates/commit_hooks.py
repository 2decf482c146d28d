"""Runs a repository's commit hooks in a worktree that has been set up for checks. Everything here blocks."""

import os
import shlex
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from dwp.record.evidence.gates import TIMED_OUT, GateRun, run_gate
from dwp.supervisor.gates.check_runner import (
    COMMIT_MSG,
    PRE_COMMIT,
    CheckRequest,
    CheckResult,
    Committed,
    CouldNotRun,
    Failed,
    Passed,
    TrialCommit,
)
from dwp_transports.runner.util.file_bundle import inside
from dwp_transports.runner.util.git import Git, GitError

# One formatter's result may give another something to fix.
MAX_PRE_COMMIT_RUNS = 3


class HookRun:
    def __init__(
        self,
        git: Git,
        request: CheckRequest,
        trial: TrialCommit,
        env: Mapping[str, str],
        stop: threading.Event,
        on_output: Callable[[], None],
    ) -> None:
        self._git, self._request, self._trial = git, request, trial
        self._stop, self._on_output = stop, on_output
        self._git_dir = Path(git("rev-parse", "--absolute-git-dir"))
        # Git gives its hooks these.
        self._env = {
            **env,
            "GIT_INDEX_FILE": str(self._git_dir / "index"),
            "GIT_EDITOR": ":",
            "PATH": os.pathsep.join([git("--exec-path"), *os.get_exec_path(env)]),
        }

    def run(self) -> CheckResult:
        try:
            self._copy_untracked_files()
            self._git("update-ref", "--no-deref", "HEAD", self._trial.parent)
            result = self._commit()
            self._git("update-ref", "--no-deref", "HEAD", self._request.commit)
        except (GitError, OSError) as error:
            step = GateRun(
                command="stage the change for the commit hooks",
                cwd=str(self._git.cwd),
                timeout_seconds=self._git.timeout_s,
                exit_code=1,
                stdout="",
                stderr=str(error),
            )
            return CouldNotRun(step)
        return result

    def _commit(self) -> Passed | Failed:
        runs, names, message = {}, self._trial.hooks.names, None
        if PRE_COMMIT in names:
            runs[PRE_COMMIT] = self._pre_commit()
            if not runs[PRE_COMMIT].passed:
                return Failed(runs, [])
        tree = self._git("write-tree")
        if COMMIT_MSG in names:
            runs[COMMIT_MSG], message = self._commit_msg()
            if not runs[COMMIT_MSG].passed:
                return Failed(runs, [])
        patch = self._git("diff-tree", "-p", "--binary", "--full-index", self._request.commit, tree)
        return Passed(runs, Committed(patch and f"{patch}\n", message))

    def _pre_commit(self) -> GateRun:
        """A hook that fixes files and then refuses is run again on its result, as a person would do."""
        tree = self._git("write-tree")
        for _ in range(MAX_PRE_COMMIT_RUNS):
            run, before = self._hook(PRE_COMMIT), tree
            if run.exit_code == TIMED_OUT or self._stop.is_set():
                break
            tree = self._stage_fixes()
            if run.passed or tree == before:
                break
        return run

    def _stage_fixes(self) -> str:
        """What a hook did to other files is in the commit only if the hook staged that itself."""
        git, names = self._git, ("-z", "--name-only", "--no-renames", "--ignore-submodules")
        staged = set(git.records("diff", *names, "--cached", "--"))
        if fixed := staged.intersection(git.records("diff", *names, "--")):
            git("update-index", "--remove", "-z", "--stdin", stdin="".join(f"{path}\0" for path in fixed))
        return git("write-tree")

    def _commit_msg(self) -> tuple[GateRun, str | None]:
        """The message is None if all were refused. The run is then the last refusal."""
        file = self._git_dir / "COMMIT_EDITMSG"
        for message in self._trial.messages:
            file.write_text(f"{message}\n", encoding="utf-8")
            run = self._hook(COMMIT_MSG, str(file))
            if run.passed:
                return run, file.read_text(encoding="utf-8", errors="replace") if file.is_file() else message
            if run.exit_code == TIMED_OUT or self._stop.is_set():
                break
        return run, None

    def _hook(self, name: str, *arguments: str) -> GateRun:
        # The shell runs a script that has no `#!` line, as git does.
        command = shlex.join([f"{self._trial.hooks.folder}/{name}", *arguments])
        return run_gate(
            command,
            cwd=self._git.cwd,
            timeout_s=self._request.timeout_s,
            env=self._env,
            stop=self._stop,
            on_output=self._on_output,
        )

    def _copy_untracked_files(self) -> None:
        """They replace whatever the set-up made, since the work has a say in that."""
        for path, file in self._trial.hooks.untracked.items():
            target = inside(self._git.cwd, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.touch(0o700 if file.executable else 0o600)
            target.write_bytes(file.content)
