"""When a supervised plan's `state.json` and task list are written again."""

import time

import structlog

from dwp.plan import progress
from dwp.record.ledger import Ledger
from dwp.supervisor.open_plan.journal_writer import JournalWriter, Transaction

# Writing them costs as much as the plan is long. Resting in proportion keeps that to a fixed share of a
# run, where writing after every task would make it grow with the square of the plan's size.
REST_FACTOR = 30
LEAST_REST_S = 2.0


class ProgressFiles:
    def __init__(self, ledger: Ledger, journal: JournalWriter) -> None:
        self._ledger = ledger
        self._journal = journal
        self._written: tuple[str, int] | None = None
        self._rests_until = 0.0

    def is_due(self, *, at_once: bool) -> bool:
        is_behind = self._written != self._position()
        return is_behind and (at_once or time.monotonic() >= self._rests_until)

    async def write(self) -> None:
        if self.is_due(at_once=True):
            await self._journal.write(self._write)

    def _position(self) -> tuple[str, int]:
        return self._ledger.state.contract.id, self._ledger.state.last_seq

    def _write(self, transaction: Transaction) -> None:
        began = time.thread_time()
        try:
            progress.write(transaction.ledger)
        except OSError as error:  # Nothing is decided from these files, so the plan goes on.
            structlog.get_logger().error("progress_not_written", problem=str(error))
        self._written = self._position()
        self._rests_until = time.monotonic() + max(LEAST_REST_S, REST_FACTOR * (time.thread_time() - began))
