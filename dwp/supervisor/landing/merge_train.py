"""The merge train of one branch: candidates are gated at once, each on top of those ahead of it.

The train only guesses which tree will be the tip. A landing checks that for itself, so a wrong guess
costs a gate's time and nothing else.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio


class Entry:
    """One candidate's place. Until it is coupled or uncoupled, nobody boards behind it."""

    def __init__(self, train: "MergeTrain", base: str | None) -> None:
        self.base = base
        """The commit to build on, or None for the branch's tip."""
        self.commit: str | None = None
        self.is_building = True
        self.scope = anyio.CancelScope()
        self._train = train

    def publish(self, commit: str) -> None:
        """Let others build on `commit`."""
        if self.scope.cancel_called:
            return
        self.commit, self.is_building = commit, False
        self._train.notify()

    def withdraw(self) -> None:
        """Its commit will not land, so whatever was built on it is void."""
        if self.commit:
            self._train.restart_behind(self)
        self.commit, self.is_building = None, False
        self._train.notify()

    async def wait_for_front(self) -> None:
        """Return once all that it was built on has landed. If any of that does not, its ride is cancelled."""
        await self._train.until(lambda: not any(entry.commit for entry in self._train.ahead_of(self)))

    def mark_landed(self) -> None:
        """Its commit is on the branch, so those behind it stand."""
        self.commit = None


class MergeTrain:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._joining = anyio.Lock()  # It serves its waiters in order.
        self._changed = anyio.Event()

    @asynccontextmanager
    async def join(self, *, gate_slots: int) -> AsyncIterator[Entry]:
        """The block is cancelled, without an error, if a entry that it was built on does not land."""

        def has_room() -> bool:
            # One more than can be gated, so that the next is built meanwhile.
            coupled = sum(entry.commit is not None for entry in self._entries)
            return coupled <= gate_slots and not any(entry.is_building for entry in self._entries)

        async with self._joining:
            await self.until(has_room)
            entry = Entry(
                self, next((entry.commit for entry in reversed(self._entries) if entry.commit), None)
            )
            self._entries.append(entry)
        try:
            with entry.scope:
                yield entry
        finally:
            entry.withdraw()
            if entry in self._entries:
                self._entries.remove(entry)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Meanwhile, nothing lands."""
        async with self._joining:
            await self.until(lambda: not self._entries)
            yield

    def ahead_of(self, entry: Entry) -> list[Entry]:
        return self._entries[: self._entries.index(entry)] if entry in self._entries else []

    def restart_behind(self, entry: Entry) -> None:
        place = self._entries.index(entry) + 1
        for behind in self._entries[place:]:
            behind.commit = None
            behind.scope.cancel()
        del self._entries[place:]

    def notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
