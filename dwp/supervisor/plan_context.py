"""A plan as the supervisor holds it: its records, its repository and its settings."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.plan.limits import Meters
from dwp.record.errors import LockHeld
from dwp.record.files.folder import PlanFolder
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.supervisor import worktree_inputs
from dwp.supervisor.budget import Budget
from dwp.supervisor.capacity import accounts
from dwp.supervisor.git import Repository, RepositoryError
from dwp.supervisor.settings import load_settings
from dwp.supervisor.state import attempts
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.store import Mode, Store
from dwp_transports.hosts import HostSettings
from dwp_transports.runner.util.redaction import redact
from dwp_transports.runs import WorktreeInputs

LOCK_POLL_S = 0.05


class PlanContext:
    """Opening a plan reads it and writes nothing."""

    def __init__(self, folder: Path, store: Store) -> None:
        self.folder = PlanFolder(folder)
        self.ledger = Ledger(self.folder)
        self.settings, self.warnings = load_settings(self.folder.dwp_root)
        self.repo = Repository(self.folder.repo_root, self.settings.git_timeout_s)
        self.store = store
        known = store.plans().get(folder)
        branch = known.branch if known else self.repo.current_branch()
        if branch is None:
            raise RepositoryError(
                f"{self.repo.path} has a detached HEAD", remedy="check out the branch to land on"
            )
        self.branch = branch
        self.actor = Actor("helper", f"dwpd:{store.identity()}")
        self.mode: Mode = known.mode if known else "attended"
        self.budget = Budget(self.ledger, self.actor, self.settings)
        self.refusals_cleared_seq = self.resumed_seq = 0
        self.moving_branch = anyio.Lock()
        """Held from before a landing moves the branch until its evidence is recorded. Take it first."""
        self._turn = anyio.Lock()

    @property
    def state(self) -> PlanState:
        return self.ledger.state

    def check(self) -> None:
        """Refuse now what would otherwise fail in mid-run. Blocks."""
        self.repo.check()
        self.repo.tip(self.branch)

    def reload_and_clear_refusals(self) -> None:
        """Somebody may have removed the cause of a refusal or a fault, in the settings or elsewhere."""
        self.settings, self.warnings = load_settings(self.folder.dwp_root)
        self.budget.settings, self.repo.timeout_s = self.settings, self.settings.git_timeout_s
        self.refusals_cleared_seq = self.resumed_seq = self.state.last_seq
        accounts.clear_failed_logins(self.store)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[Ledger]:
        """Hold the plan's lock, waiting for as long as another writer has it."""
        async with self._turn:
            with ExitStack() as stack:
                while True:
                    try:
                        stack.enter_context(self.ledger.locked(wait_s=0))
                        break
                    except LockHeld:
                        await anyio.sleep(LOCK_POLL_S)
                yield self.ledger

    def between_landings(self) -> AbstractAsyncContextManager[object]:
        """Enter this to read the invariants' verdicts, which a landing records after the branch moves."""
        return self.moving_branch if self.state.contract.invariants else nullcontext()

    def mark(self, subject: str, fate: attempts.Fate, detail: str = "") -> None:
        """Record what became of a delegation or a task. Call it while `writing`."""
        self.ledger.mark(subject, fate, self.one_line(detail), actor=self.actor)

    def inputs(self, meters: Meters) -> StatusInputs:
        """Asks git only what this plan's standings depend on. Blocks."""
        state = self.state
        by_parent = bool(attempts.unconfirmed(state))
        return StatusInputs(
            self.folder.path,
            self.branch,
            self.settings,
            self.actor.identity,
            tree=self.repo.tree(f"refs/heads/{self.branch}")
            if state.contract.invariants or by_parent
            else "",
            outside_branch=self.repo.outside(self.branch) if by_parent else (),
            meters=meters,
            now=time.time(),
            parks=self.store.parks(),
            refusals_cleared_seq=self.refusals_cleared_seq,
            resumed_seq=self.resumed_seq,
        )

    async def provisions(self, *, for_parent: bool, host: HostSettings | None = None) -> WorktreeInputs:
        folder = self.folder.path if for_parent else None
        return await run_sync(
            lambda: worktree_inputs.gather(self.repo.path, self.settings, plan_folder=folder, host=host)
        )

    @property
    def lease_owner(self) -> str:
        return f"{self.actor.identity}:{self.folder.name}"[:80]

    def results(self, delegation_id: str) -> Path:
        return self.folder.path / attempts.results_of(delegation_id)

    def redacted(self, text: str) -> str:
        return redact(text, os.environ, self.settings.agent.env)

    def one_line(self, text: str) -> str:
        """Text from an agent, a gate or git, made fit for a note in the journal."""
        line = " ".join(self.redacted(text).encode(errors="backslashreplace").decode().split())
        return line if len(line) <= 500 else line[:499] + "…"
