"""How the supervisor writes a plan's journal: one change at a time, under the plan's lock, in a thread.

Appending syncs files, which must not hold up the event loop. The plan's state still changes only on the
loop, so code there never sees it change between two awaits.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TypeVar

import anyio
from anyio import from_thread
from anyio.to_thread import run_sync

from dwp.record import statements
from dwp.record.errors import LockHeld
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, RunState
from dwp.supervisor.open_plan.folder_presence import FolderPresence

T = TypeVar("T")

LOCK_POLL_S = 0.05


@dataclass(frozen=True)
class Transaction:
    """What a change is given while it holds the lock. Keep git and other slow work out of it."""

    ledger: Ledger
    actor: Actor
    one_line: Callable[[str], str]

    @property
    def state(self) -> PlanState:
        return self.ledger.state

    def mark(self, subject: str, mark: Mark, detail: str = "", *, note: str | None = None) -> None:
        self.ledger.mark(subject, mark, self.one_line(detail), actor=self.actor, note=note)

    def end_run(self, run: Run, state: RunState, note: str, *, result_path: str | None = None) -> None:
        """Record a run's one terminal event."""
        ledger, actor, note = self.ledger, self.actor, self.one_line(note)
        if not run.role.is_delegate:
            ledger.observe(statements.ParentEnd(run.id, state, note), actor=actor)
        elif state == "cancelled":
            ledger.cancel(run.task, run.id, actor=actor, note=note)
        else:
            ledger.collect(run.task, run.id, state, actor=actor, result_path=result_path, note=note or None)


class _NotLocked(Exception):
    pass


class JournalWriter:
    def __init__(self, ledger: Ledger, actor: Actor, one_line: Callable[[str], str]) -> None:
        self.presence = FolderPresence(ledger)
        self._ledger = ledger
        self._transaction = Transaction(ledger, actor, one_line)
        self._turn = anyio.Lock()
        # This one is free while we wait for another process's lock, so that reading goes on meanwhile.
        self._files = anyio.Lock(fast_acquire=True)
        self._own_thread = anyio.CapacityLimiter(1)

    async def refresh(self) -> bool:
        """Catch up with other writers. True if anything has changed."""
        await self.presence.wait()
        async with self._files:
            return self._ledger.refresh()

    async def write(self, change: Callable[[Transaction], T]) -> T:
        """Run `change` under the lock, however long that takes to get. Once begun, it is never cancelled."""
        async with self._turn:
            while True:
                await self.presence.wait()
                with suppress(_NotLocked):
                    async with self._files:
                        return await run_sync(self._under_lock, change, limiter=self._own_thread)
                await anyio.sleep(LOCK_POLL_S)

    def why_held_up(self) -> str | None:
        """What any write would have to wait for now."""
        if self.presence.is_away():
            return (
                f"{self._ledger.folder.path} has gone missing; agents go on while dwpd waits for its return"
            )
        holder = self._ledger.lock_holder()
        return holder and f"nothing can be recorded until the plan lock is released by {holder}"

    async def mark(self, subject: str, mark: Mark, detail: str = "") -> None:
        await self.write(lambda transaction: transaction.mark(subject, mark, detail))

    def _under_lock(self, change: Callable[[Transaction], T]) -> T:
        with self._ledger.folding_through(from_thread.run_sync), ExitStack() as stack:
            try:
                stack.enter_context(self._ledger.locked(wait_s=0))
            except LockHeld as held:
                raise _NotLocked from held
            return change(self._transaction)
