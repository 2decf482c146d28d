"""The check runner that uses this machine, with one landing worktree for each gate slot."""

import threading
from collections.abc import Callable
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.record.format.encoding import sha256_hex
from dwp.supervisor.gates.check_runner import CheckRequest, CheckResult
from dwp.supervisor.gates.worktree import MARKER, LandingWorktree
from dwp.supervisor.git import Repository
from dwp_transports.runner.util import activity
from dwp_transports.runner.worktree import git_directory


class LocalCheckRunner:
    """A `CheckRunner`. Its worktrees are named after the branch, so the next daemon finds what is left."""

    def __init__(self, home: Path, repo: Repository, branch: str) -> None:
        self._repo = repo
        self._folder = home / "landing"
        self._name = sha256_hex(bytes(repo.common_dir / branch))[:16]
        self._slots = anyio.CapacityLimiter(1)
        self._clearing = anyio.Lock()
        self._free: list[LandingWorktree] = []
        self._made = 0

    async def run(
        self, request: CheckRequest, *, slots: int, on_quiet: Callable[[float], None]
    ) -> CheckResult:
        self._slots.total_tokens = slots
        async with self._slots:
            worktree = await self._take()
            try:
                return await _run_and_watch(worktree, request, on_quiet)
            finally:
                self._free.append(worktree)

    async def free_disk(self) -> None:
        async with self._clearing:
            if self._made and len(self._free) == self._made:
                await run_sync(self.close)

    def close(self) -> None:
        self._free, self._made = [], 0
        for path in git_directory.worktrees_in(self._folder, f"{self._name}-*"):
            LandingWorktree(self._repo, path).clear()

    async def _take(self) -> LandingWorktree:
        async with self._clearing:
            if self._free:
                return self._free.pop()
            if not self._made:
                await run_sync(self.close)
            self._made += 1
            return LandingWorktree(self._repo, self._folder / f"{self._name}-{self._made}")


async def _run_and_watch(
    worktree: LandingWorktree, request: CheckRequest, on_quiet: Callable[[float], None]
) -> CheckResult:
    stop = threading.Event()
    watch = activity.Watch(MARKER, str(worktree.path), worktree.path)

    async def watch_until_cancelled() -> None:
        try:
            while True:
                await anyio.sleep(activity.SAMPLE_EVERY_S)
                on_quiet(await run_sync(watch.quiet_for_s, abandon_on_cancel=True))
        finally:
            stop.set()

    async with anyio.create_task_group() as group:
        group.start_soon(watch_until_cancelled)
        # It gets a thread of its own, so that long checks cannot use up those that git commands run in.
        own = anyio.CapacityLimiter(1)
        result = await run_sync(worktree.run, request, stop, watch.note_output, limiter=own)
        await anyio.lowlevel.checkpoint()  # A check that we stopped has not failed, so it has no result.
        group.cancel_scope.cancel()
    return result
