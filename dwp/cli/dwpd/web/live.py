"""Keeping open pages current.

A page asks for itself again with `?since=VERSION`. The answer comes once the event feed has news, and the
script merges it into what is on the screen. All pages share one reading of the feed and of the status.
"""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from dwp.cli.dwpd.following import on_change
from dwp.cli.dwpd.status import gather
from dwp.cli.dwpd.web.visit import Visit
from dwp.control.wire import Json

PACE_S = 0.5


class Snapshot(NamedTuple):
    version: int
    status: Json


class LiveStatus:
    """It reads the feed only while a page waits for news."""

    def __init__(self) -> None:
        self._statuses = on_change(lambda: gather(None), pace_s=PACE_S)
        self._latest = Snapshot(0, {})
        self._reading = anyio.Lock()

    async def now(self) -> Snapshot:
        return Snapshot(self._latest.version, await run_sync(gather, None))

    async def after(self, version: str) -> Snapshot:
        async with self._reading:
            if version == str(self._latest.version):
                self._latest = Snapshot(time.monotonic_ns(), await run_sync(next, self._statuses))
            return self._latest


def live_page(draw: Callable[[Visit], str]) -> Callable[[Request], Awaitable[Response]]:
    """`draw` may block."""

    async def answer(request: Request) -> Response:
        status: LiveStatus = request.app.state.status
        since = request.query_params.get("since")
        snapshot = await (status.now() if since is None else status.after(since))
        return HTMLResponse(await run_sync(draw, Visit(request, *snapshot)))

    return answer
