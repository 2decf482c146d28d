"""Removing what a host no longer needs.

Only a controller knows that a run's end is recorded, so a run goes only when one names it. The host still
has the last word on whether its work is safe.
"""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .checks import store
from .herdr.workspace import Workspace
from .keeper import lifecycle
from .keeper.run_worktree import worktree_of
from .run.directory import RequestRefused, RunDir, make_root
from .util.commands import ProbeFailed, probe
from .util.git import Git, GitError
from .util.json_lines import Json
from .util.locks import folder_lock
from .worktree import spares, trash
from .worktree.git_directory import PINS

PAGE = 200
_LATE_S = 3600  # Nothing that a runner began is still on its way after this long.
_DAY_S = 24 * 3600
_MOST_LOOSE_OBJECTS = 500
_MOST_PACKS = 30


def sweep(root: Path, order: Json) -> Json:
    make_root(root)
    if order["step"] == "list":
        names = (path.name for path in (root / "runs").iterdir())
        return {"runs": sorted(name for name in names if name > order["after"])[:PAGE]}
    sweeper = _Sweeper(root, dry_run=order["dry_run"])
    if order["step"] == "runs":
        sweeper.runs(order["runs"])
    else:
        sweeper.leftovers(order["older_than_s"])
    return {"findings": sweeper.findings[:PAGE]}


class _Sweeper:
    def __init__(self, root: Path, *, dry_run: bool) -> None:
        self.findings: list[Json] = []
        self._root = root
        self._dry_run = dry_run

    def runs(self, names: list[str]) -> None:
        starting = {request.get("id") for request in _requests(self._root / "staging")}
        for name in names:
            run = RunDir.of(self._root, name)
            try:
                reason = "a start of it is still under way" if name in starting else _why_needed(run)
            except (RequestRefused, OSError) as error:
                reason = str(error)
            link = self._root / "worktrees" / name
            if reason is None and not self._dry_run and link.is_symlink():
                link.unlink(missing_ok=True)  # A person removed the worktree that it led to.
            self._remove_unless("run", run.path, reason)

    def leftovers(self, older_than_s: float) -> None:
        for staged in (self._root / "staging").iterdir():
            if staged.is_dir() and _age_s(staged) > _LATE_S:
                self._remove_unless("staging", staged, None)
        if not self._dry_run:
            spares.discard(self._root, idle_s=min(older_than_s, spares.IDLE_S))
            trash.empty(self._root)
            self._old_checks()
        self._panes()
        self._runners()
        self._repositories(max(older_than_s, _DAY_S))

    def _old_checks(self) -> None:
        """A check holds no work, so one whose result nobody has fetched for a day can go."""
        old = [run for run in store.held(self._root, "") if _age_s(run.path) > _DAY_S]
        for run in old:
            with suppress(RequestRefused, OSError):
                lifecycle.release(run)
        if old:
            store.discard_worktrees(self._root)

    def _panes(self) -> None:
        for folder in (self._root / "panes").iterdir():
            with suppress(RequestRefused, OSError):
                run = RunDir.of(self._root, folder.name)
                workspace = Workspace(run)
                # A pane is opened before its run exists.
                if run.path.exists() or not (workspace.record().get("closed") or _age_s(folder) > _LATE_S):
                    continue
                if not self._dry_run:
                    workspace.close_if_over()
                is_open = workspace.record() and not workspace.record().get("closed")
                self._remove_unless(
                    "pane", folder, "Herdr has yet to close its workspace" if is_open else None
                )

    def _runners(self) -> None:
        ours = Path(__file__).resolve().parent
        others = [each for each in self._root.glob("runner/*") if each != ours and _age_s(each) > _LATE_S]
        with suppress(ProbeFailed):
            # A keeper is a fork of its runner, so it shows that runner's folder too.
            commands = _command_lines() if others else b""
            for folder in others:
                in_use = os.fsencode(f"/runner/{folder.name}/") in commands
                self._remove_unless(
                    "runner", folder, "a run or another controller uses it" if in_use else None
                )

    def _repositories(self, idle_s: float) -> None:
        for path in (self._root / "repositories").iterdir():
            repo = Git(path, {"GIT_DIR": ".git"})
            try:
                if _age_s(path / ".git") > idle_s and not self._has_runs(path):
                    with folder_lock(path.parent):
                        self._remove_unless("repository", path, _why_kept(repo))
                elif not self._dry_run:
                    _compact(repo)
            except (GitError, OSError) as error:
                self._remove_unless("repository", path, str(error))

    def _has_runs(self, repository: Path) -> bool:
        requests = (
            each for folder in ("staging", "runs", "checks") for each in _requests(self._root / folder)
        )
        return any(request.get("repository") == repository.name for request in requests)

    def _remove_unless(self, kind: str, path: Path, reason: str | None) -> None:
        """Remove `path`, unless there is a reason to keep it."""
        if reason is None and not self._dry_run:
            # Renamed first, so that nobody ever finds half of it.
            aside = self._root / "staging" / os.urandom(16).hex()
            try:
                path.rename(aside)
            except OSError as error:
                reason = str(error)
            shutil.rmtree(aside, ignore_errors=True)
        self.findings.append({"kind": kind, "name": path.name, "kept": reason and reason[:1000]})


def _why_needed(run: RunDir) -> str | None:
    request, outcome = run.request(), run.read("outcome")
    if outcome is None:
        return "it has not ended"
    if outcome["ending"] == "never_started":
        return None if _age_s(run.path) > _LATE_S else "for an hour it bars its id against a late start"
    if not run.read("released") and os.path.lexists(path := worktree_of(run)):
        return f"its worktree {path} may hold work that exists nowhere else"
    commit = outcome.get("commit")
    is_home = commit in (None, request["base"]) or run.read("retrieved") == {"commit": commit}
    return None if is_home or "repository" not in request else "its work has not come home"


def _why_kept(repo: Git) -> str | None:
    refs = repo("for-each-ref", "--format=%(refname)").split()
    if any(ref.startswith(PINS) for ref in refs) or any(repo.cwd.glob(".git/worktrees/*")):
        return "it has a worktree"
    own = next((ref for ref in refs if not ref.startswith("refs/dwp/bases/")), None)
    return own and f"{own} may be the last ref to some work"


def _compact(repo: Git) -> None:
    """Every transfer leaves files of its own. No object is dropped, so a live run cannot miss one."""
    counts = dict(line.split(": ", 1) for line in repo("count-objects", "-v").split("\n"))
    if int(counts["count"]) > _MOST_LOOSE_OBJECTS or int(counts["packs"]) > _MOST_PACKS:
        repo("repack", "-a", "-d", "-q", "-n", "--keep-unreachable")


def _requests(folder: Path) -> Iterator[Json]:
    for path in folder.iterdir():
        with suppress(RequestRefused, OSError):
            yield RunDir(path).read("request") or {}


def _command_lines() -> bytes:
    if sys.platform == "linux":
        lines = []
        for file in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                lines.append((file / "cmdline").read_bytes())
        return b"\n".join(lines)
    listing = probe(["ps", "-axww", "-o", "args="], timeout_s=30, cap=64 << 20)
    if listing.exit_code or listing.truncated:
        raise ProbeFailed("ps did not list every process")
    return listing.stdout


def _age_s(path: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0
