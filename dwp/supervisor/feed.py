"""The event feed: what has changed since a given point.

A change only names its subject. A reader then asks for the status or reads the journal, so it is enough
to keep the latest change of each subject.
"""

import secrets
from collections.abc import Callable
from itertools import takewhile
from typing import Literal, NamedTuple, Protocol

import anyio

from dwp_transports.hosts import Changes

MAX_SUBJECTS = 4096


class Subject(NamedTuple):
    kind: Literal["journal", "plan", "heartbeat", "host"]
    plan: str | None = None
    """The plan's folder. A host belongs to no plan."""
    name: str | None = None
    """The run's id for a heartbeat, and the host's name for a host."""


class News(NamedTuple):
    cursor: str
    """Where the next read goes on."""
    changes: list[Subject]
    """Each subject once, in the order of their latest changes."""
    missed: bool
    """The feed cannot say what has changed, so the reader must assume that everything has."""


class EventFeed(Protocol):
    async def read(self, since: str | None, *, wait_s: float, plan: str | None = None) -> News:
        """Return what has changed after the cursor `since`, waiting up to `wait_s` if nothing has.

        With `plan`, changes of other plans are left out. The answer is `missed`, and comes at once, if
        `since` is None, is too old, or is from another daemon. A reader that takes a cursor first and
        then looks at the status misses no later change.
        """


class _Latest(NamedTuple):
    number: int
    value: object


class MemoryFeed(EventFeed):
    """The daemon's feed. Use it only on the event loop."""

    def __init__(self, max_subjects: int = MAX_SUBJECTS) -> None:
        self._max_subjects = max_subjects
        self._id = secrets.token_hex(6)
        self._latest: dict[Subject, _Latest] = {}  # The oldest change comes first.
        self._last_number = 0
        self._last_forgotten = 0
        self._closed = False
        self._published = Changes()

    def publish(self, subject: Subject, value: object) -> None:
        """Record a change, unless `value` equals the subject's last. The value is only ever compared."""
        if subject not in self._latest or self._latest[subject].value != value:
            self._last_number += 1
            self._latest.pop(subject, None)
            self._latest[subject] = _Latest(self._last_number, value)
            if len(self._latest) > self._max_subjects:
                self._last_forgotten = self._latest.pop(next(iter(self._latest))).number
        # A condition of `until` may depend on more than the value, so it is tested again in any case.
        self._published.notify()

    async def until(self, condition: Callable[[], bool], timeout_s: float) -> None:
        """Return once `condition` holds or the time is up. It is tested after every `publish`."""
        with anyio.move_on_after(timeout_s):
            while not condition():
                await self._published.wait()

    async def read(self, since: str | None, *, wait_s: float, plan: str | None = None) -> News:
        def can_answer() -> bool:
            news = self._news(since, plan)
            return self._closed or news.missed or bool(news.changes)

        await self.until(can_answer, wait_s)
        return self._news(since, plan)

    def close(self) -> None:
        """Let no reader wait any more, so that none holds up a daemon that is stopping."""
        self._closed = True
        self._published.notify()

    def _news(self, since: str | None, plan: str | None) -> News:
        cursor = f"{self._id}:{self._last_number}"
        seen = self._number_of(since)
        if seen is None or not self._last_forgotten <= seen <= self._last_number:
            return News(cursor, [], missed=True)
        newer = takewhile(lambda subject: self._latest[subject].number > seen, reversed(self._latest))
        wanted = [subject for subject in newer if plan is None or subject.plan in (None, plan)]
        return News(cursor, wanted[::-1], missed=False)

    def _number_of(self, cursor: str | None) -> int | None:
        feed_id, _, number = (cursor or "").partition(":")
        return int(number) if feed_id == self._id and number.isdecimal() else None
