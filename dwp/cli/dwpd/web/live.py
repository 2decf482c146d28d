"""Keeping open pages current.

A page's version is the digest of its drawing. It asks for itself again with `?since=VERSION`, and the answer
comes once it would be drawn differently, or is empty if that takes long. All pages share one reading of the
status, and those of one address share one drawing. While no page asks, nothing is read.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from dwp.cli.dwpd.web.reading import StatusReader
from dwp.cli.dwpd.web.visit import Visit
from dwp.control.wire import Json

HOLD_S = 15  # less than proxies wait for an answer
MAX_HELD = 4  # A browser opens six connections to a server, and actions need some. Further pages poll.

Draw = Callable[[Visit], str]


class Drawing(NamedTuple):
    version: str
    html: bytes


class Snapshot:
    """One reading of the status, and the pages that have been drawn from it."""

    def __init__(self, status: Json) -> None:
        self.status = status
        self._drawings: dict[Hashable, Drawing] = {}
        self._locks: dict[Hashable, anyio.Lock] = defaultdict(anyio.Lock)

    async def drawing(self, request: Request, draw: Draw) -> Drawing:
        query = tuple(each for each in request.query_params.multi_items() if each[0] != "since")
        address = request.scope["path"], query  # The owner's paths are not the reader's.
        async with self._locks[address]:
            if address not in self._drawings:
                self._drawings[address] = await run_sync(_versioned, draw, Visit(request, self.status))
        return self._drawings[address]


class LiveStatus:
    def __init__(self) -> None:
        self._reader = StatusReader()
        self._latest: Snapshot | None = None
        self._reading, self._waiting = anyio.Lock(), anyio.Lock()
        self._waits_ended = 0
        self._held = 0
        self._is_closed = False

    async def now(self) -> Snapshot:
        async with self._reading:  # So an older reading never replaces a newer one.
            self._latest = Snapshot(await run_sync(self._reader.read))
            return self._latest

    async def other_than(self, version: str, request: Request, draw: Draw) -> Drawing | None:
        """Wait a while for the page to differ from this version."""
        give_up = time.monotonic() + HOLD_S
        is_held = self._held < MAX_HELD
        self._held += is_held
        try:
            while True:
                drawing = await (self._latest or await self.now()).drawing(request, draw)
                if drawing.version != version:
                    return drawing
                if not is_held or self._is_closed or time.monotonic() > give_up:
                    return None
                if await request.is_disconnected():
                    return None
                await self._wait_for_news()
        finally:
            self._held -= is_held

    def close(self) -> None:
        """Hold no request any longer, so that the server can end."""
        self._is_closed = True

    async def _wait_for_news(self) -> None:
        """One request waits on the feed for all that are held."""
        ended = self._waits_ended
        async with self._waiting:
            if ended == self._waits_ended:
                if await run_sync(self._reader.wait_for_news):
                    await self.now()
                self._waits_ended += 1


def live_page(draw: Draw) -> Callable[[Request], Awaitable[Response]]:
    """`draw` may block. What it draws may depend on the address, but on nothing else of the request."""

    async def answer(request: Request) -> Response:
        status: LiveStatus = request.app.state.status
        if since := request.query_params.get("since"):
            drawing = await status.other_than(since, request, draw)
        else:
            drawing = await (await status.now()).drawing(request, draw)
        return HTMLResponse(drawing.html) if drawing else Response(status_code=204)

    return answer


def _versioned(draw: Draw, visit: Visit) -> Drawing:
    html = draw(visit).encode()
    version = hashlib.sha256(html).hexdigest()[:16]
    return Drawing(version, html.replace(Visit.version.encode(), version.encode()))
