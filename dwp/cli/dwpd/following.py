"""Following the status by the event feed."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from dwp.control import client
from dwp.control.wire import Json
from dwp.home import state_directory

MAX_AGE_S = 10  # The feed says nothing of what only the clock changes, such as a limit on time.


class Feed:
    """A place in the daemon's event feed. Make it before reading the status, and no change is missed."""

    def __init__(self) -> None:
        self._cursor: str | None = None
        self.has_news(wait_s=0)

    @property
    def is_connected(self) -> bool:
        return self._cursor is not None

    def has_news(self, *, wait_s: float) -> bool:
        """A daemon's coming or going is news too. With no feed to wait on, it answers at once."""
        was_connected, news = self.is_connected, None
        with suppress(client.NoDaemon, client.DaemonLost, client.DaemonTooOld):
            news = client.ask(state_directory(), "events", since=self._cursor, wait_s=wait_s).result
        self._cursor = news["cursor"] if news else None
        return bool(news["missed"] or news["changes"]) if news else was_connected


def on_change(gather: Callable[[], Json], *, pace_s: float) -> Iterator[Json]:
    """Give the status when the feed has news, at most once in `pace_s`. In between, only its clock moves."""
    feed = Feed()
    while True:
        status, gathered_at = gather(), time.monotonic()
        yield status
        while True:
            has_news = feed.has_news(wait_s=pace_s)
            age_s = time.monotonic() - gathered_at
            if has_news or age_s >= MAX_AGE_S or not (feed.is_connected and _feed_covers(status)):
                break
            yield status | {"now": status["now"] + age_s}
        time.sleep(max(pace_s - age_s, 0))


def _feed_covers(status: Json) -> bool:
    """Whether the feed covers all of the status. Only a plan that the daemon supervises has `idle`."""
    is_resident = bool(status["daemon"] and status["daemon"]["resident"])
    return is_resident and all("idle" in plan for plan in status["plans"])
