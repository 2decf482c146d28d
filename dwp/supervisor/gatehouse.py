"""The landing worktree of one branch, where gates run and no agent ever does."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread

from dwp.record.encoding import sha256_hex
from dwp.record.gates import GateRun, run_gate
from dwp.supervisor.git import Checkout, Repository
from dwp_transports.runner import worktrees
from dwp_transports.runner.git import HANDS_OFF, Git
from dwp_transports.runner.processes import end_marked

MARKER = "DWP_GATEHOUSE"
# With any of these inherited, say from a hook, a gate's git would work on another repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


@dataclass(frozen=True)
class Inspection:
    runs: dict[str, GateRun]  # by command
    altered: list[str]  # tracked files that the commands changed
    failed_setup: GateRun | None = None  # If there is one, no command ran.


class Gatehouse:
    """Whoever holds `queue` has the worktree, and is the only one here who moves the branch."""

    def __init__(self, home: Path, repo: Repository, branch: str) -> None:
        path = home / "landing" / sha256_hex(bytes(repo.common_dir / branch))[:16]
        self.queue = anyio.Lock()
        self._repo = Git(repo.path, {MARKER: str(path)})
        self._worktree = Checkout(path)
        self._usable = False

    async def inspect(
        self, commit: str, commands: Iterable[str], *, setup: Iterable[str], timeout_s: float
    ) -> Inspection:
        """Run each distinct command on a clean checkout of `commit`. Cancelling ends their processes."""
        stop = threading.Event()

        async def stop_when_cancelled() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                stop.set()

        async with anyio.create_task_group() as group:
            group.start_soon(stop_when_cancelled)
            inspection = await anyio.to_thread.run_sync(
                self._inspect, commit, commands, setup, timeout_s, stop
            )
            await anyio.lowlevel.checkpoint()  # a gate that we stopped has not failed
            group.cancel_scope.cancel()
        return inspection

    def _inspect(
        self,
        commit: str,
        commands: Iterable[str],
        setup: Iterable[str],
        timeout_s: float,
        stop: threading.Event,
    ) -> Inspection:
        self._check_out(commit)
        path = self._worktree.path
        inherited = {name: value for name, value in os.environ.items() if name not in _LOCATING}
        environment = inherited | {"PWD": str(path), MARKER: str(path)}
        for step in setup:
            if not (run := run_gate(step, cwd=path, timeout_s=timeout_s, env=environment, stop=stop)).passed:
                return Inspection({}, [], failed_setup=run)
        runs = {}
        for command in dict.fromkeys(commands):
            runs[command] = run_gate(command, cwd=path, timeout_s=timeout_s, env=environment, stop=stop)
            # After each one: a later command must not see, or undo, what an earlier one changed.
            if (altered := self._worktree.changed(commit)) or stop.is_set():
                return Inspection(runs, altered)
            self._worktree.git("clean", "-qffd")
        return Inspection(runs, [])

    def _check_out(self, commit: str) -> None:
        path = self._worktree.path
        usable, self._usable = self._usable, False
        if usable and path.exists():
            self._worktree.git("checkout", "-q", "--force", "--detach", commit, config=HANDS_OFF)
            self._worktree.git("clean", "-qffdx")
        else:
            self.clear()
            worktrees.add(self._repo, path, commit)
        self._usable = True

    async def vacate(self) -> None:
        """Give the disk back, unless the worktree is in use."""
        if self._usable and not self.queue.locked():
            async with self.queue:
                await anyio.to_thread.run_sync(self.clear)

    def clear(self) -> None:
        """Remove the worktree, and any gate that a killed daemon left running in it. Blocks."""
        self._usable = False
        end_marked(MARKER, str(self._worktree.path))
        worktrees.remove(self._repo, self._worktree.path)
