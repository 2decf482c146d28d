"""Making a checkout ready to use, for an agent or a gate: submodules, filters, lent files, set-up."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..util import file_bundle
from ..util.commands import Finished, run_bounded
from ..util.file_bundle import File
from ..util.git import Git, GitError
from . import build_folders, git_worktree, litter, submodules
from .excluded_files import ExcludedFiles, signature
from .setup_cache import LastSetup
from .staging_fixes import is_only_converted

_OUTPUT_CAP = 256 << 10
_QUOTED = 1500
_LITTER = "set-up left files that git does not ignore; add to .gitignore: "


@dataclass(frozen=True)
class WorktreeInputs:
    """What a checkout needs beyond its commit. Paths are relative to its top."""

    setup: Sequence[str] = ()
    setup_inputs: Sequence[str] = ()
    """The files that alone decide what the set-up makes. With none named, any file may."""
    setup_timeout_s: float = 600
    files: Mapping[str, File] = field(default_factory=dict, repr=False)
    """Copied in, and never committed."""
    plan_path: str | None = None
    """The plan's folder, if it is among `files`. Nothing in it is committed."""
    withheld: Sequence[str] = ()
    """Other folders in which nothing is committed, and which no later user of the worktree finds."""
    submodules: Mapping[str, Path] = field(default_factory=dict)
    """The repository that has the commits of each."""
    filters: Sequence[str] = ()
    """The git filters that must be set up if a file uses them. LFS always must."""
    notes: Sequence[str] = ()
    """Lines for the log."""


class Unprepared(Exception):
    """A checkout is not ready, for the reason given."""

    def __init__(self, reason: str, *, command: str = "prepare the worktree", exit_code: int = 1) -> None:
        super().__init__(reason)
        self.command = command
        self.exit_code = exit_code


def prepare_checkout(
    worktree: Git,
    commit: str,
    inputs: WorktreeInputs,
    *,
    env: Mapping[str, str],
    stop: threading.Event,
    log: Callable[[bytes], object],
    spawn: Callable[..., Finished] = run_bounded,
) -> ExcludedFiles:
    """Make ready a worktree whose tracked files are those of `commit`. Raises `Unprepared`.

    It may have been provisioned before: submodules are made anew, files replaced, and set-up run again
    unless `setup_inputs` shows that there is no need.
    """

    def say(line: str) -> None:
        log(f"[dwpd] {line}\n".encode(errors="backslashreplace"))

    for note in inputs.notes:
        say(note)
    try:
        _check_filters(worktree, inputs.filters)
        has_submodules = (worktree.cwd / ".gitmodules").exists()
        found = submodules.recorded(worktree, commit, inputs.submodules) if has_submodules else ()
        for path, linked, source in found:
            if source is None:
                submodules.empty(worktree, path)
                say(f"the submodule {path!r} is left empty: it is not initialised in the plan's checkout")
            else:
                submodule = submodules.check_out(worktree, path, linked, source)
                _check_filters(submodule, inputs.filters)
        git_dir = git_worktree.git_dir_of(worktree.cwd)
        lent = _lend(worktree, git_dir, inputs)
        last, recipe = LastSetup.take(git_dir), _recipe(inputs)
        if last and last.serves(worktree, recipe):
            say("set-up: not run again, as its inputs have not changed")
            last.save(worktree, git_dir, inputs.files)
            return ExcludedFiles(lent, {})
        names_ports = any("DWP_PORT" in command for command in inputs.setup)  # The next run has others.
        is_cached = bool(inputs.setup and inputs.setup_inputs) and not names_ports
        env = build_folders.made_private(worktree.cwd, env)  # The commit may have settings of its own.
        git_state = _git_state(worktree, git_dir) if is_cached else None
        for command in inputs.setup:
            say(f"set-up: {command}")
            _set_up(command, worktree, inputs.setup_timeout_s, env, stop, log, spawn)
        left = _leftovers(worktree, commit, ExcludedFiles(lent, {})) if inputs.setup else []
        # Leftovers, and whatever it made in a submodule or the git directory, will be gone by the next time.
        if is_cached and not (left or has_submodules) and git_state == _git_state(worktree, git_dir):
            LastSetup.of(worktree, recipe, inputs.setup_inputs).save(worktree, git_dir, inputs.files)
        if left:
            say(_LITTER + json.dumps(litter.rules_for(worktree, left)))
        excluded = ExcludedFiles(lent, {path.rstrip("/"): signature(worktree.cwd / path) for path in left})
        excluded.save(git_dir)
        return excluded
    except (GitError, OSError, ValueError) as error:
        raise Unprepared(str(error)) from error


def is_about_the_set_up(reason: str) -> bool:
    """Whether an `Unprepared` blames the set-up's commands, and not the checkout that came before them."""
    return reason.startswith("the set-up ")


def litter_rules_in(log: str) -> list[str]:
    """The ignore rules that `prepare_checkout` has asked for in a log."""
    with suppress(ValueError, TypeError):
        return list(map(str, json.loads(log.partition(f"[dwpd] {_LITTER}")[2].partition("\n")[0])))
    return []


def _recipe(inputs: WorktreeInputs) -> str:
    # The plan's files differ from task to task, and no set-up is made from them.
    lent = (each for each in inputs.files.items() if not each[0].startswith(f"{inputs.plan_path}/"))
    files = {path: (file.digest, file.executable) for path, file in lent}
    parts = [list(inputs.setup), list(inputs.setup_inputs), files]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _git_state(worktree: Git, git_dir: Path) -> tuple[str, dict[Path, bytes]]:
    """The settings, hooks and ignore rules, which every user of a worktree gets afresh."""
    files = (file for folder in ("hooks", "info") for file in (git_dir / folder).rglob("*") if file.is_file())
    return worktree("config", "--local", "--list", "-z"), {file: file.read_bytes() for file in files}


def _check_filters(git: Git, wanted: Sequence[str]) -> None:
    """Git passes over a filter that nobody has defined, and so hands out pointers or commits plain text."""
    for name in sorted({"lfs", *wanted}):
        if not (users := git.records("ls-files", "-z", "--", f":(attr:filter={name})")):
            continue
        if not git.attempt("config", "--get-regexp", rf"^filter\.{name}\.(process|smudge|clean)$"):
            remedy = "install git-lfs and run `git lfs install`" if name == "lfs" else "define it there"
            raise Unprepared(f"the git filter {name} of {_listed(users)} is missing on this host; {remedy}")


def _lend(worktree: Git, git_dir: Path, inputs: WorktreeInputs) -> list[str]:
    """Copy the files in, but never over a tracked one outside the plan. Returns the paths to withhold."""
    plan = ExcludedFiles([inputs.plan_path] if inputs.plan_path else [], {})
    has_others = not all(map(plan.is_lent, inputs.files))  # Asking git may cost the start of a sandbox.
    tracked = set(worktree.records("ls-files", "-z")) if has_others else set()
    paths = [path for path in inputs.files if plan.is_lent(path) or path not in tracked]
    lent = [*plan.lent, *inputs.withheld, *(path for path in paths if not plan.is_lent(path))]
    ExcludedFiles(lent, {}).save(git_dir)  # First, so that they are taken back even if a later step fails.
    for path in paths:
        file, target = inputs.files[path], file_bundle.inside(worktree.cwd, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.touch(0o700 if file.executable else 0o600)
        target.write_bytes(file.content)
    return lent


def _set_up(
    command: str,
    worktree: Git,
    timeout_s: float,
    env: Mapping[str, str],
    stop: threading.Event,
    log: Callable[[bytes], object],
    spawn: Callable[..., Finished],
) -> None:
    argv = ["/bin/sh", "-c", 'exec /bin/sh -c "$0" 2>&1', command]  # One stream keeps the lines in order.
    if guard := worktree.guard:
        argv = guard.users_command(argv, worktree.cwd, env)
    done = spawn(argv, cwd=worktree.cwd, env=env, timeout_s=timeout_s, cap=_OUTPUT_CAP, stop=stop)
    if guard:
        guard.tidy(worktree.cwd)
    log(done.stdout)
    if done.timed_out:
        problem = f"timed out after {timeout_s:g} s"
    elif stop.is_set():
        problem = "was stopped"
    elif done.exit_code:
        problem = f"failed (exit {done.exit_code})"
    else:
        return
    said = done.stdout[-_QUOTED:].decode(errors="replace").strip()
    reason = f"the set-up `{command}` {problem}" + (f": {said}" if said else "")
    raise Unprepared(reason, command=command, exit_code=done.exit_code or 1)


def _leftovers(worktree: Git, commit: str, excluded: ExcludedFiles) -> list[str]:
    changed = worktree.records("diff", "-z", "--name-only", "--ignore-submodules=dirty", commit, "--")
    changed = [path for path in changed if not is_only_converted(worktree, commit, path)]
    if altered := [path for path in changed if not excluded.is_lent(path)]:
        raise Unprepared(
            f"the set-up changes tracked files: {_listed(altered)}; commit them, or make it change none"
        )
    left = litter.find(worktree, excluded)
    if len(left) > file_bundle.MAX_FILES:
        rules = _listed(litter.rules_for(worktree, left))
        raise Unprepared(f"the set-up leaves files that git does not ignore; add {rules} to .gitignore")
    return left


def _listed(paths: Sequence[str], most: int = 5) -> str:
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(map(repr, paths[:most])) + more
