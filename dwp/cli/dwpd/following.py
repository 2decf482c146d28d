"""Following the status by the event feed."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from dwp.control import client
from dwp.control.wire import Json
from dwp.home import state_directory

MAX_AGE_S = 10  # The feed says nothing of what only the clock changes, such as a limit on time.


def on_change(gather: Callable[[], Json], *, pace_s: float) -> Iterator[Json]:
    """Give the status when the feed has news, at most once in `pace_s`. In between, only its clock moves."""
    news = _read_feed(None, wait_s=0)
    while True:
        status, gathered_at = gather(), time.monotonic()
        yield status
        while True:
            news = _read_feed(news["cursor"] if news else None, wait_s=pace_s)
            age_s = time.monotonic() - gathered_at
            if (
                not news
                or news["missed"]
                or news["changes"]
                or age_s >= MAX_AGE_S
                or not _feed_covers(status)
            ):
                break
            yield status | {"now": status["now"] + age_s}
        time.sleep(max(pace_s - age_s, 0))


def _read_feed(since: str | None, *, wait_s: float) -> Json | None:
    """Return None if no daemon with a feed is running."""
    with suppress(client.NoDaemon, client.DaemonLost, client.DaemonTooOld):
        return client.ask(state_directory(), "events", since=since, wait_s=wait_s).result
    return None


def _feed_covers(status: Json) -> bool:
    """Whether the feed covers all of the status. Only a plan that the daemon supervises has `idle`."""
    is_resident = bool(status["daemon"] and status["daemon"]["resident"])
    return is_resident and all("idle" in plan for plan in status["plans"])
