"""Running one check in a worktree where no agent ever works.

The result has `verdict`: `passed`, `failed`, `unprepared` or `refused`. Its `steps` are by command or hook.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

from ..run.directory import MARKER, RunDir
from ..sandbox import commands as sandbox
from ..util.commands import without_virtual_env
from ..util.git import Git, GitError
from ..util.json_lines import Json
from ..worktree import build_folders, git_worktree, litter
from ..worktree.excluded_files import ExcludedFiles
from ..worktree.setup import Unprepared, WorktreeInputs, prepare_checkout
from ..worktree.staging_fixes import is_only_converted
from . import store
from .commit_hooks import HOOK_FILES, HookRun
from .environment import TestsTheCheckout, gate_environment, without_logins
from .outputs import changes, tree_with
from .shell import TIMED_OUT, Shell, step


class CheckRun:
    def __init__(self, run: RunDir, request: Json, repo: Git, inputs: WorktreeInputs, shell: Shell) -> None:
        self._request, self._check, self._commit = request, request["check"], request["base"]
        self._repo, self._shell = repo, shell
        files = inputs.files.items()
        self._hook_files = {n.removeprefix(HOOK_FILES): f for n, f in files if n.startswith(HOOK_FILES)}
        self._inputs = replace(inputs, files={n: f for n, f in files if not n.startswith(HOOK_FILES)})
        self._path, built, was_unchanged = store.claim_worktree(run, self._check["owner"])
        self._last_commit = built if was_unchanged else None
        self._is_unchanged = False
        self._built = None if self._check["afresh"] else built
        self._git = repo.within(self._path)

    def run(self) -> Json:
        """Run each distinct command on a clean checkout of the commit, and hand the worktree on."""
        try:
            result = self._try_until_set_up()
        except TestsTheCheckout as error:
            result = {"verdict": "refused", "problem": str(error), "remedy": error.remedy}
        if tree := result.pop("tree", None):
            result.update(changes(self._git, self._repo, self._commit, tree))
        is_whole = result["verdict"] in ("passed", "failed") and not self._shell.stop.is_set()
        is_whole = is_whole and all(each["exit_code"] != TIMED_OUT for each in result["steps"].values())
        store.offer_worktree(self._path, self._commit if is_whole else None, is_unchanged=self._is_unchanged)
        return result

    def _try_until_set_up(self) -> Json:
        was_used, stop = self._path.exists(), self._shell.stop
        result = self._set_up_and_run(self._inputs)
        if result["verdict"] == "unprepared" and was_used and not stop.is_set():
            # What an earlier set-up left is not this commit's fault.
            git_worktree.remove(self._repo, self._path)
            result = self._set_up_and_run(self._inputs)
        if result["verdict"] == "unprepared" and self._check["outputs"] and not stop.is_set():
            git_worktree.remove(self._repo, self._path)
            # A set-up that does nothing still keeps the person's virtual environment out.
            result = self._set_up_and_run(replace(self._inputs, setup=["true"]))
        return result

    def _set_up_and_run(self, inputs: WorktreeInputs) -> Json:
        log, is_remote = bytearray(), "repository" in self._request
        env = gate_environment(
            os.environ,
            None if is_remote else self._repo,
            self._path,
            [*inputs.setup, *self._check["commands"]],
            has_setup=bool(inputs.setup),
            only=self._check["gate_env"],
            forge_tokens=self._check.get("forge_tokens", ()),
        )
        if sandbox.is_on(self._request) and self._check["gate_env"] is None:
            env = without_logins(env, self._request["env_names"])
        env.update({**self._request["env"], MARKER: self._request["marker"]})
        try:
            self._check_out()
            env = build_folders.made_private(self._path, env)
            excluded = prepare_checkout(
                self._git,
                self._commit,
                inputs,
                env=without_virtual_env(env),
                stop=self._shell.stop,
                log=log.extend,
                spawn=self._shell.spawn,
            )
        except Unprepared as error:
            said = log.decode(errors="replace")
            failure = step(
                error.command, self._path, inputs.setup_timeout_s, error.exit_code, said, str(error)
            )
            return {"verdict": "unprepared", "steps": {error.command: failure}}
        if trial := self._check["trial"]:
            return HookRun(self._git, self._commit, trial, self._hook_files, env, self._shell).run()
        result = self._make_outputs(env) if self._check["outputs"] else self._run_commands(env, excluded)
        if self._check.get("find_litter"):
            result["setup_litter"] = litter.rules_for(self._git, list(excluded.leftovers))
        return result

    def _run_commands(self, env: dict[str, str], excluded: ExcludedFiles) -> Json:
        spared = [f"--exclude={litter.rule_for(each)}" for each in (*excluded.lent, *excluded.leftovers)]
        names = ("-z", "--name-only", "--no-renames", "--ignore-submodules=dirty")
        steps: Json = {}
        rules: dict[str, list[str]] = {}
        # A later command must not see, or undo, what an earlier one changed.
        for command in dict.fromkeys(self._check["commands"]):
            if steps:
                self._git("clean", "-qffd", *spared)
            steps[command] = self._shell.run(command, self._path, env)
            if self._check.get("find_litter"):
                rules[command] = litter.rules_for(self._git, litter.find(self._git, excluded))
            differing = self._git.records("diff", *names, self._commit, "--")
            self._is_unchanged = not differing
            changed = [
                each
                for each in differing
                if not excluded.is_lent(each) and not is_only_converted(self._git, self._commit, each)
            ]
            if changed or self._shell.stop.is_set():
                return {"verdict": "failed", "steps": steps, "changed_files": changed, "litter": rules}
        has_failed = any(each["exit_code"] for each in steps.values())
        return {"verdict": "failed" if has_failed else "passed", "steps": steps, "litter": rules}

    def _make_outputs(self, env: dict[str, str]) -> Json:
        steps: Json = {}
        for command in dict.fromkeys(self._check["commands"]):
            steps[command] = self._shell.run(command, self._path, env)
            if steps[command]["exit_code"]:
                return {"verdict": "failed", "steps": steps}
        tree = tree_with(self._git, self._commit, self._check["outputs"])
        return {"verdict": "passed", "steps": steps, "tree": tree}

    def _check_out(self) -> None:
        built, last_commit = self._built, self._last_commit
        self._built = self._last_commit = None
        if self._path.exists():
            with suppress(GitError):
                # What was built from work that this commit lacks must not decide its checks.
                keep_ignored = built is not None and self._is_built_on(built)
                git_worktree.reuse(
                    self._repo, self._path, self._commit, last_commit=last_commit, keep_ignored=keep_ignored
                )
                return
        try:
            git_worktree.remove(self._repo, self._path)
            git_worktree.add(self._repo, self._path, self._commit)
        except GitError as error:  # A filter may have failed, for example.
            raise Unprepared(str(error)) from error

    def _is_built_on(self, earlier: str) -> bool:
        if earlier == self._commit:
            return True
        return self._repo.attempt("merge-base", "--is-ancestor", earlier, self._commit) is not None
