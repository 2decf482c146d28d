"""Giving disk space back. Whatever cannot be shown to be unneeded stays, with the reason."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.runs import Run
from dwp.record.tally import epoch
from dwp.supervisor.gc import branches
from dwp.supervisor.jobs import describe
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.runs import log_archive
from dwp.supervisor.state import attempts, paths
from dwp_transports.errors import TransportError
from dwp_transports.hosts import sweeping
from dwp_transports.hosts.host import Host
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.util.processes import end_marked
from dwp_transports.runner.worktree import git_directory, git_worktree

DAY_S = 24 * 3600
HOST_TIMEOUT_S = 120
ERRORS_CAP = 1 << 20
_OLD_CHECK_MARKER = "DWP_GATEHOUSE"  # Earlier versions ran checks in `landing/`, with this variable.
_BEING_MADE_S = 60
_UNCLAIMED = "no readable plan of this state directory launched it"


@dataclass(frozen=True)
class CleanupItem:
    """Something that a cleanup removed, or kept for a reason."""

    kind: str
    name: str
    where: str  # a plan, a host or the state directory
    reason: str | None  # why it stays


class Cleanup:
    """One cleanup. Give it every plan first, since it removes a host's run only if a journal allows that."""

    def __init__(self, home: Path, *, older_than_days: float | None, dry_run: bool) -> None:
        self.items: list[CleanupItem] = []
        self._home = home
        self._days = older_than_days
        self._dry_run = dry_run
        self._runs: dict[tuple[str, str], str | None] = {}
        """By host and id, why a run must stay."""

    def skip(self, kind: str, name: str, reason: str) -> None:
        self.items.append(CleanupItem(kind, name, str(self._home), reason))

    async def plan(self, plan: PlanContext) -> None:
        identity = plan.actor.identity
        days = plan.settings.keep_days if self._days is None else self._days
        runs, now = list(plan.state.runs.values()), time.time()
        reasons_to_keep = {
            run.id: why for run in runs if (why := _why_journal_keeps(run, identity, days=days, now=now))
        }
        for run in runs:
            key = (run.host, run.id)
            # A copy of a plan's folder names the same runs, and either journal may still need one.
            self._runs[key] = self._runs.get(key) or reasons_to_keep.get(run.id)
        pruned = await run_sync(
            lambda: list(branches.prune(plan, runs, reasons_to_keep, dry_run=self._dry_run))
        )
        self.items += [CleanupItem("branch", name, plan.folder.name, reason) for name, reason in pruned]
        released = await run_sync(partial(branches.prune_candidates, plan, dry_run=self._dry_run))
        self.items += [CleanupItem("candidate", name, plan.folder.name, None) for name in released]
        fetched = await run_sync(partial(branches.prune_fetched, plan, dry_run=self._dry_run))
        self.items += [CleanupItem("ref", name, plan.folder.name, None) for name in fetched]

    async def host(self, host: Host, *, keep_days: float) -> None:
        older_than_s = (keep_days if self._days is None else self._days) * DAY_S
        try:
            with anyio.fail_after(HOST_TIMEOUT_S):
                present = await sweeping.list_runs(host)
                reasons = {run: self._why_keep(host, run) for run in present}
                self.items += [CleanupItem("run", run, host.name, why) for run, why in reasons.items() if why]
                unneeded = [run for run, why in reasons.items() if why is None]
                self._add(host, await sweeping.sweep_runs(host, unneeded, dry_run=self._dry_run))
                rest = await sweeping.sweep_leftovers(host, older_than_s=older_than_s, dry_run=self._dry_run)
                self._add(host, rest)
        except TimeoutError:
            self.skip("host", host.name, f"it did not finish within {HOST_TIMEOUT_S} s")
        except TransportError as error:
            self.skip("host", host.name, str(error))

    def _why_keep(self, host: Host, run: str) -> str | None:
        is_in_no_journal = run.startswith((paths.DOCTOR_PREFIX, paths.PLANNER_PREFIX))
        return None if is_in_no_journal else self._runs.get((host.name, run), _UNCLAIMED)

    def _add(self, host: Host, swept: Iterable[sweeping.Swept]) -> None:
        self.items += [CleanupItem(each.kind, each.name, host.name, each.kept) for each in swept]

    def landing_worktrees(self) -> None:
        """Remove those that a killed daemon of an earlier version left, and end their checks. Blocks."""
        for path in git_directory.worktrees_in(self._home / "landing", "*"):
            try:
                common_dir = _common_dir_of(path)
                if not (common_dir or _is_old(path)):
                    continue
                if not self._dry_run:
                    end_marked(_OLD_CHECK_MARKER, str(path))
                    if common_dir:
                        git_worktree.remove(Git(common_dir, {"GIT_DIR": "."}), path)
                    else:
                        git_worktree.delete(path)
                        git_worktree.delete(git_directory.of(path))
                self.items.append(CleanupItem("landing", path.name, str(self._home), None))
            except (DwpError, GitError, OSError) as error:
                self.skip("landing", path.name, describe(error))

    def archived_logs(self, *, keep_days: float) -> None:
        """Remove the old logs that were fetched from pools. Blocks."""
        oldest = time.time() - (keep_days if self._days is None else self._days) * DAY_S
        for log in log_archive.folder_of(self._home).glob("[!.]*"):
            if log.stat().st_mtime <= oldest:
                if not self._dry_run:
                    log.unlink()
                self.items.append(CleanupItem("log", log.name, str(self._home), None))

    def errors_log(self) -> None:
        """Keep the newest lines. It is cut in place, since this process may be appending to it. Blocks."""
        path = self._home / "errors.log"
        if not path.exists() or path.stat().st_size <= ERRORS_CAP:
            return
        if not self._dry_run:
            with path.open("r+b") as file:
                file.seek(-ERRORS_CAP // 4, os.SEEK_END)
                newest = file.read().partition(b"\n")[2]
                file.seek(0)
                file.write(newest)
                file.truncate()
        self.items.append(CleanupItem("old_errors", path.name, str(self._home), None))


def _why_journal_keeps(run: Run, identity: str, *, days: float, now: float) -> str | None:
    """The journal's reason, if it has one, to keep all that a run left."""
    if run.launched_by != identity:
        return "this state directory did not launch it"
    if run.end is None:
        return "it is open"
    if attempts.has_unconfirmed_end(run, identity):
        return "it was closed without its host's word, and its work is not home"
    if days and now - (epoch(run.end["ts"]) or now) < days * DAY_S:
        return f"it ended less than {days:g} days ago"
    return None


def _common_dir_of(worktree: Path) -> Path | None:
    """The repository that it was made from. An earlier version's is a linked worktree."""
    if (git_dir := git_directory.of(worktree)).exists():
        lender = git_directory.lender_of(git_dir)
        return lender if lender and lender.exists() else None
    try:
        return Git(worktree, {"GIT_DIR": ".git"}).common_dir()
    except GitError:
        return None


def _is_old(path: Path) -> bool:
    parts = (path, git_directory.of(path))
    return any(each.exists() and time.time() - each.stat().st_mtime > _BEING_MADE_S for each in parts)
