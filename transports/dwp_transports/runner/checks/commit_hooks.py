"""Runs a repository's commit hooks in a worktree that has been set up for checks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from ..util.file_bundle import File, inside
from ..util.git import Git, GitError
from ..util.json_lines import Json
from .shell import TIMED_OUT, Shell, step

PRE_COMMIT = "pre-commit"
COMMIT_MSG = "commit-msg"
# The hooks' own files travel among the lent ones, under a prefix that no path of a worktree can have.
HOOK_FILES = ".git/"
# One formatter's result may give another something to fix.
MAX_PRE_COMMIT_RUNS = 3
_SENT = "hooks/sent"


class HookRun:
    def __init__(
        self,
        git: Git,
        commit: str,
        trial: Json,
        files: Mapping[str, File],
        env: Mapping[str, str],
        shell: Shell,
    ) -> None:
        self._git, self._candidate, self._trial = git, commit, trial
        self._files, self._shell, self._stop = files, shell, shell.stop
        self._git_dir = Path(git("rev-parse", "--absolute-git-dir"))
        # With no folder, the hooks are out of this host's or this sandbox's reach, and `files` has them all.
        self._folder = trial["folder"] or str(self._git_dir / _SENT)
        # Git gives its hooks these.
        self._env = {
            **env,
            "GIT_INDEX_FILE": str(self._git_dir / "index"),
            "GIT_EDITOR": ":",
            "PATH": os.pathsep.join([git("--exec-path"), *os.get_exec_path(env)]),
        }

    def run(self) -> Json:
        try:
            self._copy_untracked_files()
            self._git("update-ref", "--no-deref", "HEAD", self._trial["parent"])
            result = self._commit()
            self._git("update-ref", "--no-deref", "HEAD", self._candidate)
        except (GitError, OSError) as error:
            action = "stage the change for the commit hooks"
            failure = step(action, self._git.cwd, self._git.timeout_s, 1, "", str(error))
            return {"verdict": "unprepared", "steps": {action: failure}}
        return result

    def _commit(self) -> Json:
        runs, names, message = {}, self._trial["names"], None
        if PRE_COMMIT in names:
            runs[PRE_COMMIT] = self._pre_commit()
            if runs[PRE_COMMIT]["exit_code"]:
                return {"verdict": "failed", "steps": runs}
        tree = self._git("write-tree")
        if COMMIT_MSG in names:
            runs[COMMIT_MSG], message = self._commit_msg()
            if runs[COMMIT_MSG]["exit_code"]:
                return {"verdict": "failed", "steps": runs}
        return {"verdict": "passed", "steps": runs, "tree": tree, "message": message}

    def _pre_commit(self) -> Json:
        """A hook that fixes files and then refuses is run again on its result, as a person would do."""
        tree = self._git("write-tree")
        for _ in range(MAX_PRE_COMMIT_RUNS):
            run, before = self._hook(PRE_COMMIT), tree
            if run["exit_code"] == TIMED_OUT or self._stop.is_set():
                break
            tree = self._stage_fixes()
            if run["exit_code"] == 0 or tree == before:
                break
        return run

    def _stage_fixes(self) -> str:
        """What a hook did to other files is in the commit only if the hook staged that itself."""
        git, names = self._git, ("-z", "--name-only", "--no-renames", "--ignore-submodules")
        staged = set(git.records("diff", *names, "--cached", "--"))
        if fixed := staged.intersection(git.records("diff", *names, "--")):
            git("update-index", "--remove", "-z", "--stdin", stdin="".join(f"{path}\0" for path in fixed))
        return git("write-tree")

    def _commit_msg(self) -> tuple[Json, str | None]:
        """The message is None if all were refused. The run is then the last refusal."""
        file = self._git_dir / "COMMIT_EDITMSG"
        for message in self._trial["messages"]:
            file.write_text(f"{message}\n", encoding="utf-8")
            run = self._hook(COMMIT_MSG, str(file))
            if run["exit_code"] == 0:
                return run, file.read_text(encoding="utf-8", errors="replace") if file.is_file() else message
            if run["exit_code"] == TIMED_OUT or self._stop.is_set():
                break
        return run, None

    def _hook(self, name: str, *arguments: str) -> Json:
        # The shell runs a script that has no `#!` line, as git does.
        command = shlex.join([f"{self._folder}/{name}", *arguments])
        return self._shell.run(command, self._git.cwd, self._env)

    def _copy_untracked_files(self) -> None:
        """They replace whatever the set-up made, since the work has a say in that."""
        for path, file in self._files.items():
            is_sent = not self._trial["folder"]
            target = inside(self._git_dir, f"{_SENT}/{path}") if is_sent else inside(self._git.cwd, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.touch(0o700 if file.executable else 0o600)
            target.write_bytes(file.content)
