"""Keeping a plan's state in step with its journal: the lock, catching up, and the bare append."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dwp.record.errors import RecordError
from dwp.record.files.folder import EXPORT_MANIFEST, PlanFolder
from dwp.record.files.journal import Journal
from dwp.record.files.lock import DEFAULT_WAIT_S, PlanLock
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.record.format.events import Actor
from dwp.record.rules import append_rules
from dwp.record.state import PlanState


class LiveJournal:
    """Constructing one reads the plan and writes nothing. Threads may share it.

    `state` is only ever folded from the files, our own appends included, and any catch-up may replace it.
    Only `Ledger`, which builds on this, says what may be appended.
    """

    def __init__(self, folder: PlanFolder, *, wait_s: float = DEFAULT_WAIT_S) -> None:
        self.folder = folder
        self._wait_s = wait_s
        self._is_export = (folder.path / EXPORT_MANIFEST).exists()
        self._lock = PlanLock(folder.path)
        self._journal = Journal(folder.path)
        self._folding = threading.RLock()
        self._change_state: Callable[[Callable[[], None]], None] = lambda change: change()
        self._contract_stamp = folder.contract_stamp()
        contract = folder.live_contract()
        self.state = PlanState(contract, (), folder.options_of(contract))
        self._fold()

    @property
    def actor(self) -> Actor:
        return Actor("helper", self.state.contract.generation.ledger_identity)

    @property
    def torn(self) -> bool:
        return self._journal.torn

    def lock_holder(self) -> str | None:
        """Who keeps writers waiting, if anybody does."""
        return self._lock.lasting_holder()

    def refresh(self) -> bool:
        """Catch up with appends, rolls and amendments, without the lock. True if anything changed."""
        with self._folding:
            stamp = self.folder.contract_stamp()
            if stamp == self._contract_stamp:
                return self._fold()
            contract = self.folder.live_contract()
            journal = Journal(self.folder.path)
            self._apply(contract, journal.read(contract).events, from_start=True)
            self._journal, self._contract_stamp = journal, stamp
            return True

    @contextmanager
    def folding_through(self, run: Callable[[Callable[[], None]], None]) -> Iterator[None]:
        """Have `run` make each change to `state` meanwhile, so that it can do so on the readers' thread."""
        before, self._change_state = self._change_state, run
        try:
            yield
        finally:
            self._change_state = before

    @contextmanager
    def locked(self, wait_s: float | None = None) -> Iterator[None]:
        """Hold the lock, with `state` current and the journal whole. Re-entrant. Raises LockHeld."""
        if self._is_export:
            raise RecordError(f"{self.folder.path} is an export", remedy="use the plan that it was made from")
        with self._lock.held(self._wait_s if wait_s is None else wait_s) as taken:
            if taken:
                self.refresh()
                if repair := self._journal.repair():
                    self._fold()
                    self._record("journal_repair", repair, self.actor)
            try:
                yield
            finally:
                if taken:
                    self._journal.sync()

    @contextmanager
    def sharing_the_next_sync(self) -> Iterator[None]:
        """What the block appends is on disk with the next event, or else before the lock is released.

        `state` shows it sooner, so it is only for events that lead up to the one that is acted on.
        """
        with self.locked():
            journal, before = self._journal, self._journal.defers_sync
            journal.defers_sync = True
            try:
                yield
            finally:
                journal.defers_sync = before

    @property
    def _next_seq(self) -> int:
        return max(self.state.last_seq, self._journal.archived_seq) + 1

    def _draft(
        self, event_type: str, fields: JsonObject, actor: Actor, note: str | None = None
    ) -> JsonObject:
        return append_rules.new_event(self.state.contract, self._next_seq, event_type, fields, actor, note)

    def _record(
        self, event_type: str, fields: JsonObject, actor: Actor, note: str | None = None
    ) -> JsonObject:
        return self._write(self._draft(event_type, fields, actor, note))

    def _write(self, event: JsonObject, *, log: str | None = None) -> JsonObject:
        if log is not None:
            self._write_log(event["evidence_path"], log)
        with self._folding:
            self._journal.append(event)
            self._fold()
        return event

    def _write_log(self, relative: str, text: str) -> None:
        """Before its event, so that no event ever cites a file that is not there."""
        path = self.folder.path / relative
        self.folder.make_subfolder(path.parent)
        write_atomic(path, text.encode(errors="backslashreplace"))

    def _fold(self) -> bool:
        with self._folding:
            events, from_start = self._journal.read(self.state.contract)
            if from_start or events:
                self._apply(self.state.contract, events, from_start=from_start)
            return from_start or bool(events)

    def _apply(self, contract: Contract, events: Sequence[JsonObject], *, from_start: bool) -> None:
        state = PlanState(contract, events, self.folder.options_of(contract)) if from_start else self.state

        def change() -> None:
            self.state = state
            for event in () if from_start else events:
                state.apply(event)

        self._change_state(change)
