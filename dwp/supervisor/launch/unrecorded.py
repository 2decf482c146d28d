"""Runs that are in no journal, such as a rehearsal's or a planner's. Nothing that they write is kept."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.to_thread import run_sync

from dwp.record.vocabulary import Role
from dwp.supervisor.git import Repository, RepositoryError
from dwp.supervisor.launch.spec import new_launch
from dwp.supervisor.run_files import worktree_inputs
from dwp.supervisor.settings import Settings
from dwp.supervisor.state.run_spec import RunSpec
from dwp_transports.errors import TransportError
from dwp_transports.hosts import Host, sweeping
from dwp_transports.runs import Launch, Outcome

CLEANUP_TIMEOUT_S = 20


class UnrecordedRun:
    def __init__(self, host: Host, repo: Repository, run_id: str) -> None:
        self.id = run_id
        self.branch = f"dwp/{run_id}"
        self.outcome: Outcome | None = None
        """Known once it has been discarded, unless its host was away."""
        self._host = host
        self._repo = repo

    async def launch(
        self,
        settings: Settings,
        spec: RunSpec,
        *,
        base: str,
        task: str,
        prompt: str,
        role: Role = Role.DELEGATE,
    ) -> Launch:
        repo = self._repo.path
        inputs = await run_sync(lambda: worktree_inputs.gather(repo, settings, host=self._host.settings))
        return new_launch(
            self.id,
            settings,
            spec,
            repo=repo,
            base=base,
            branch=self.branch,
            task=task,
            prompt=prompt,
            worktree_inputs=inputs,
            role=role,
        )

    @asynccontextmanager
    async def started(self, launch: Launch) -> AsyncIterator[None]:
        """However the block ends, the run is then discarded."""
        try:
            await self._host.start(launch)
            yield
        finally:
            await self.discard()

    async def discard(self) -> None:
        """End it, and remove its worktree, its files and its branch. A host that is away keeps them."""
        host, repo = self._host, self._repo
        with anyio.move_on_after(CLEANUP_TIMEOUT_S, shield=True), suppress(TransportError, RepositoryError):
            await host.stop(self.id, "operator: nobody waits for it any more")
            self.outcome = await host.wait(self.id)
            await host.retrieve(self.id, repo.path, self.branch)  # A host releases only fetched work.
            await host.release(self.id)
            await sweeping.sweep_runs(host, [self.id], dry_run=False)
            if tip := await run_sync(repo.find, self.branch):
                await run_sync(repo.delete_run_branch, self.branch, tip)
