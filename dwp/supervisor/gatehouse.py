"""The landing worktree of one branch, where gates run and no agent ever does."""

import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread

from dwp.record.encoding import sha256_hex
from dwp.record.gates import GateRun, run_gate
from dwp.supervisor.gate_environment import gate_environment
from dwp.supervisor.git import Checkout, Repository
from dwp_transports.runner import activity, worktrees
from dwp_transports.runner.git import Git, GitError
from dwp_transports.runner.processes import end_marked
from dwp_transports.runner.provisioning import Provisions, Unprepared, provision

MARKER = "DWP_GATEHOUSE"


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
        self._checkout = repo
        self._worktree = Checkout(path)
        self._usable = False

    async def inspect(
        self,
        commit: str,
        commands: Iterable[str],
        *,
        provisions: Provisions,
        timeout_s: float,
        on_quiet: Callable[[float], None],
    ) -> Inspection:
        """Run each distinct command on a clean checkout of `commit`. Cancelling ends their processes.

        `on_quiet` is told now and then for how many seconds they have shown no sign of life.
        Raises `DwpError` if the daemon's environment would have them test the person's checkout.
        """
        stop = threading.Event()
        watch = activity.Watch(MARKER, str(self._worktree.path), self._worktree.path)

        async def watch_until_cancelled() -> None:
            try:
                while True:
                    await anyio.sleep(activity.SAMPLE_EVERY_S)
                    on_quiet(await anyio.to_thread.run_sync(watch.quiet_for_s))
            finally:
                stop.set()

        async with anyio.create_task_group() as group:
            group.start_soon(watch_until_cancelled)
            inspection = await anyio.to_thread.run_sync(
                self._inspect, commit, list(commands), provisions, timeout_s, stop, watch
            )
            await anyio.lowlevel.checkpoint()  # a gate that we stopped has not failed
            group.cancel_scope.cancel()
        return inspection

    def _inspect(
        self,
        commit: str,
        commands: list[str],
        provisions: Provisions,
        timeout_s: float,
        stop: threading.Event,
        watch: activity.Watch,
    ) -> Inspection:
        path, log = self._worktree.path, bytearray()
        environment = gate_environment(
            self._checkout, path, [*provisions.setup, *commands], has_setup=bool(provisions.setup)
        ) | {MARKER: str(path)}
        try:
            self._check_out(commit)
            withheld = provision(
                self._repo.within(path), commit, provisions, env=environment, stop=stop, log=log.extend
            )
        except Unprepared as error:
            failure = GateRun(
                command=error.command,
                cwd=str(path),
                timeout_seconds=provisions.setup_timeout_s,
                exit_code=error.exit_code,
                stdout=log.decode(errors="replace"),
                stderr=str(error),
            )
            return Inspection({}, [], failed_setup=failure)
        spared = [f"--exclude=/{_escaped(each)}" for each in (*withheld.lent, *withheld.leftovers)]
        runs = {}
        for command in dict.fromkeys(commands):
            runs[command] = run_gate(
                command,
                cwd=path,
                timeout_s=timeout_s,
                env=environment,
                stop=stop,
                on_output=watch.note_output,
            )
            # After each one: a later command must not see, or undo, what an earlier one changed.
            altered = [each for each in self._worktree.changed(commit) if not withheld.is_lent(each)]
            if altered or stop.is_set():
                return Inspection(runs, altered)
            self._worktree.git("clean", "-qffd", *spared)
        return Inspection(runs, [])

    def _check_out(self, commit: str) -> None:
        path = self._worktree.path
        usable, self._usable = self._usable, False
        try:
            if usable and path.exists():
                worktree = self._repo.within(path)
                worktree("checkout", "-q", "--force", "--detach", commit)
                worktree("clean", "-qffdx")
            else:
                self.clear()
                worktrees.add(self._repo, path, commit)
        except GitError as error:  # Such as a filter that fails.
            raise Unprepared(str(error)) from error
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


def _escaped(path: str) -> str:
    """The ignore pattern that matches just this path."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)
