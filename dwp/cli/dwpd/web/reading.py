"""Reading the status of every plan, and knowing when to read it again.

The daemon's feed tells of the plans that it has. Any other plan is read from its records, and read again
only when its files change, since a repository may have many finished plans with long journals.
"""

import time
from pathlib import Path
from typing import NamedTuple

from dwp.cli.dwpd.following import MAX_AGE_S, Feed
from dwp.cli.dwpd.selection import all_plans
from dwp.cli.dwpd.status import from_the_daemon
from dwp.control.wire import Json
from dwp.home import state_directory
from dwp.supervisor.store import Store
from dwp.supervisor.views.status import from_records

PACE_S = 0.7  # The rest of a second is left for reading, drawing and merging.
MAX_RECORD_AGE_S = 60  # A plan's files do not show that its branch has moved or its settings have changed.

Stamp = tuple[object, ...]
"""It differs once a plan's records have changed."""


class _Record(NamedTuple):
    stamp: Stamp
    read_at: float
    status: Json


class StatusReader:
    """Both methods block. One thread may be in each of them at a time."""

    def __init__(self) -> None:
        self._store = Store(state_directory())
        self._feed: Feed | None = None
        self._records: dict[Path, _Record] = {}
        self._supervised: set[Path] = set()
        self._read_at = 0.0
        self._has_failed = False

    def read(self) -> Json:
        self._read_at, self._has_failed = time.monotonic(), True
        self._feed = self._feed or Feed()
        live = from_the_daemon()
        self._supervised = {Path(plan["folder"]) for plan in live["plans"]} if live else set()
        self._records = {folder: self._record(folder, stamp) for folder, stamp in self._stamps().items()}
        parts = [live or from_records([], self._store), *(each.status for each in self._records.values())]
        self._has_failed = False
        return parts[0] | {
            key: [each for part in parts for each in part[key]] for key in ("plans", "delegations")
        }

    def wait_for_news(self) -> bool:
        """Whether to read again. It waits a short while, and lets no reading follow another too soon."""
        time.sleep(max(self._read_at + PACE_S - time.monotonic(), 0))
        if self._feed is None or self._feed.has_news(wait_s=PACE_S):
            return True
        if not self._feed.is_connected:
            if self._supervised:  # The daemon is too old to have a feed.
                return True
            time.sleep(PACE_S)
        return (
            self._has_failed
            or time.monotonic() - self._read_at >= MAX_AGE_S
            or self._stamps() != {folder: each.stamp for folder, each in self._records.items()}
        )

    def _record(self, folder: Path, stamp: Stamp) -> _Record:
        known, now = self._records.get(folder), time.monotonic()
        if known and known.stamp == stamp and now - known.read_at < MAX_RECORD_AGE_S:
            return known
        # A store remembers the cooldowns that it has read, so each reading needs a new one.
        return _Record(stamp, now, from_records([folder], Store(self._store.home)))

    def _stamps(self) -> dict[Path, Stamp]:
        """Of the plans that no daemon has."""
        known = self._store.plans()
        return {
            folder: (known.get(folder), _size_and_time(folder), _size_and_time(folder / "journal.ndjson"))
            for folder in all_plans()
            if folder not in self._supervised
        }


def _size_and_time(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns
