"""Making a checkout ready to use, for an agent or a gate: submodules, filters, lent files, set-up."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import parcels, submodules, worktrees
from .commands import run_bounded
from .git import Git, GitError
from .last_setup import LastSetup
from .parcels import File
from .withholding import Withheld, signature

_OUTPUT_CAP = 256 << 10
_QUOTED = 1500


@dataclass(frozen=True)
class Provisions:
    """What a checkout needs beyond its commit. Paths are relative to its top."""

    setup: Sequence[str] = ()
    setup_inputs: Sequence[str] = ()
    """The files that alone decide what the set-up makes. With none named, any file may."""
    setup_timeout_s: float = 600
    files: Mapping[str, File] = field(default_factory=dict, repr=False)
    """Copied in, and never committed."""
    plan_path: str | None = None
    """The plan's folder, if it is among `files`. Nothing in it is committed."""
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


def provision(
    worktree: Git,
    commit: str,
    provisions: Provisions,
    *,
    env: Mapping[str, str],
    stop: threading.Event,
    log: Callable[[bytes], object],
    is_remote: bool = False,
) -> Withheld:
    """Make ready a worktree whose tracked files are those of `commit`. Raises `Unprepared`.

    It may have been provisioned before: submodules are made anew, files replaced, and set-up run again
    unless `setup_inputs` shows that there is no need.
    """

    def say(line: str) -> None:
        log(f"[dwpd] {line}\n".encode(errors="backslashreplace"))

    for note in provisions.notes:
        say(note)
    try:
        _check_filters(worktree, provisions.filters, is_remote)
        has_submodules = (worktree.cwd / ".gitmodules").exists()
        found = submodules.recorded(worktree, commit, provisions.submodules) if has_submodules else ()
        for path, linked, source in found:
            if source is None:
                submodules.empty(worktree, path)
                say(f"the submodule {path!r} is left empty: it is not initialised in the plan's checkout")
            else:
                submodule = submodules.check_out(worktree, path, linked, source)
                _check_filters(submodule, provisions.filters, is_remote)
        git_dir = worktrees.git_dir_of(worktree.cwd)
        lent = _lend(worktree, git_dir, provisions)
        last, recipe = LastSetup.take(git_dir), _recipe(provisions)
        if last and last.serves(worktree, recipe):
            say("set-up: not run again, as its inputs have not changed")
            last.save(worktree, git_dir, provisions.files)
            return Withheld(lent, {})
        for command in provisions.setup:
            say(f"set-up: {command}")
            _set_up(command, worktree.cwd, provisions.setup_timeout_s, env, stop, log)
        left = _leftovers(worktree, commit, Withheld(lent, {})) if provisions.setup else []
        # Leftovers, and whatever it made in a submodule, will be gone by the next time.
        if provisions.setup and provisions.setup_inputs and not (left or has_submodules):
            LastSetup.of(worktree, recipe, provisions.setup_inputs).save(worktree, git_dir, provisions.files)
        if left:
            say(f"set-up left files that git does not ignore: {_listed(left)}; add them to .gitignore")
        withheld = Withheld(lent, {path: signature(worktree.cwd / path) for path in left})
        withheld.save(git_dir)
        return withheld
    except (GitError, OSError, ValueError) as error:
        raise Unprepared(str(error)) from error


def _recipe(provisions: Provisions) -> str:
    files = {path: (file.digest, file.executable) for path, file in provisions.files.items()}
    parts = [list(provisions.setup), list(provisions.setup_inputs), files]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _check_filters(git: Git, wanted: Sequence[str], is_remote: bool) -> None:
    """Git passes over a filter that nobody has defined, and so hands out pointers or commits plain text."""
    for name in sorted({"lfs", *wanted}):
        if not (users := git.records("ls-files", "-z", "--", f":(attr:filter={name})")):
            continue
        if name == "lfs" and is_remote:
            raise Unprepared(
                f"{_listed(users)} use Git LFS, whose objects do not travel between hosts; "
                "run this task on the local host"
            )
        if not git.attempt("config", "--get-regexp", rf"^filter\.{name}\.(process|smudge|clean)$"):
            remedy = "install git-lfs and run `git lfs install`" if name == "lfs" else "define it there"
            raise Unprepared(f"the git filter {name} of {_listed(users)} is missing on this host; {remedy}")


def _lend(worktree: Git, git_dir: Path, provisions: Provisions) -> list[str]:
    """Copy the files in, but never over a tracked one outside the plan. Returns the paths to withhold."""
    plan = Withheld([provisions.plan_path] if provisions.plan_path else [], {})
    tracked = set(worktree.records("ls-files", "-z")) if provisions.files else set()
    paths = [path for path in provisions.files if plan.is_lent(path) or path not in tracked]
    lent = [*plan.lent, *(path for path in paths if not plan.is_lent(path))]
    Withheld(lent, {}).save(git_dir)  # First, so that they are taken back even if a later step fails.
    for path in paths:
        file, target = provisions.files[path], parcels.inside(worktree.cwd, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.touch(0o700 if file.executable else 0o600)
        target.write_bytes(file.content)
    return lent


def _set_up(
    command: str,
    cwd: Path,
    timeout_s: float,
    env: Mapping[str, str],
    stop: threading.Event,
    log: Callable[[bytes], object],
) -> None:
    argv = ["/bin/sh", "-c", 'exec /bin/sh -c "$0" 2>&1', command]  # One stream keeps the lines in order.
    done = run_bounded(argv, cwd=cwd, env=env, timeout_s=timeout_s, cap=_OUTPUT_CAP, stop=stop)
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


def _leftovers(worktree: Git, commit: str, withheld: Withheld) -> list[str]:
    changed = worktree.records("diff", "-z", "--name-only", "--ignore-submodules=dirty", commit, "--")
    if altered := [path for path in changed if not withheld.is_lent(path)]:
        raise Unprepared(
            f"the set-up changes tracked files: {_listed(altered)}; commit them, or make it change none"
        )
    others = worktree.records("ls-files", "-z", "--others", "--exclude-standard")
    left = [path.rstrip("/") for path in others if not withheld.is_lent(path)]
    if len(left) > parcels.MAX_FILES:
        raise Unprepared(
            f"the set-up leaves files that git does not ignore: {_listed(left)}; add them to .gitignore"
        )
    return left


def _listed(paths: Sequence[str], most: int = 5) -> str:
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(map(repr, paths[:most])) + more
