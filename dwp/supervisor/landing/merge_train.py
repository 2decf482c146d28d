"""The merge train of one branch: candidates are checked at once, each on top of those ahead of it.

The train only guesses which commit will be the tip. The landing target verifies the guess, so a wrong
one costs the time of the checks and nothing else.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio


class Entry:
    """One candidate's place in the train. No other joins behind it until it is published or withdrawn."""

    def __init__(self, train: "MergeTrain", base: str | None) -> None:
        self.base = base
        """The commit to build on, or None for the branch's tip."""
        self.commit: str | None = None
        """The commit that later entries build on, for as long as it has yet to land."""
        self.is_building = True
        self.scope = anyio.CancelScope()
        self._train = train

    def publish(self, commit: str) -> None:
        """Let later entries build on `commit`."""
        if self.scope.cancel_called:
            return
        self.commit, self.is_building = commit, False
        self._train.notify()

    def withdraw(self) -> None:
        """Say that its commit will not land, so that whatever was built on it starts again."""
        if self.commit:
            self._train.restart_behind(self)
        self.commit, self.is_building = None, False
        self._train.notify()

    async def wait_for_front(self) -> None:
        """Return once all that it was built on has landed. If any of that does not, it is cancelled."""
        await self._train.until(lambda: not any(entry.commit for entry in self._train.ahead_of(self)))

    def mark_landed(self) -> None:
        """Say that its commit is on the branch, so that the entries behind it stay valid."""
        self.commit = None


class MergeTrain:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._joining = anyio.Lock()  # It serves its waiters in order.
        self._changed = anyio.Event()

    @asynccontextmanager
    async def join(self, *, gate_slots: int) -> AsyncIterator[Entry]:
        """Take the last place. The block ends early, with no error, if its base is not going to land."""

        def has_room() -> bool:
            # There is room for one more than can be checked, so that the next is built meanwhile.
            published = sum(entry.commit is not None for entry in self._entries)
            return published <= gate_slots and not any(entry.is_building for entry in self._entries)

        async with self._joining:
            await self.until(has_room)
            entry = Entry(self, next((each.commit for each in reversed(self._entries) if each.commit), None))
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
        """Wait until the train is empty and keep it so, for work that needs the tip to stay where it is."""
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
