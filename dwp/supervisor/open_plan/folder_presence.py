"""Sitting out a short absence of a plan's folder, as between `git stash --all` and `git stash pop`."""

import time

import anyio

from dwp.record.ledger import Ledger

GRACE_S = 20.0
# Files come back one by one. This also outlasts the rest of any job that failed for want of them.
SETTLE_S = 2.0
POLL_S = 0.1


class FolderPresence:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._missing_since: float | None = None
        self._back_since: float | None = None

    def is_away(self) -> bool:
        """Whether to wait for the records. It is false again once they have been missing for too long."""
        now = time.monotonic()
        if not self._ledger.folder.has_records(with_journal=bool(self._ledger.state.events)):
            self._missing_since, self._back_since = self._missing_since or now, None
            return now - self._missing_since < GRACE_S
        if self._missing_since is not None:
            self._back_since = self._back_since or now
            if now - self._back_since < SETTLE_S:
                return True
            self._missing_since = self._back_since = None
        return False

    def is_removed(self) -> bool:
        return not self._ledger.folder.path.exists() and not self.is_away()

    async def settle(self) -> None:
        """Wait while records that are back may still be incomplete, but not for those that are missing."""
        while self.is_away() and self._back_since is not None:
            await anyio.sleep(POLL_S)

    async def wait(self) -> None:
        while self.is_away():
            await anyio.sleep(POLL_S)
