"""The two requests of an action: one draws its question, and the other performs it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.to_thread import run_sync
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from dwp.cli.authority import page_marker
from dwp.cli.dwpd.steering.connection import Connection
from dwp.cli.dwpd.web.actions import table
from dwp.cli.dwpd.web.actions.order import Order, Values
from dwp.cli.dwpd.web.rendering import render
from dwp.cli.dwpd.web.visit import folder_of
from dwp.cli.terminal import inert
from dwp.home import state_directory

MAX_BODY_BYTES = 256 * 1024


class Actions:
    def __init__(self, owner_token: str) -> None:
        self._owner_token = owner_token
        self._connection = Connection(state_directory())

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        await run_sync(self._connection.close)

    async def ask(self, request: Request) -> Response:
        action, order = await self._read(request)
        if (ask := action.ask) is None:
            raise HTTPException(404, "This action asks nothing.")
        form = await run_sync(
            lambda: render("question.html", question=ask(order), action=action, order=order)
        )
        return HTMLResponse(form)

    async def perform(self, request: Request) -> Response:
        action, order = await self._read(request)
        return PlainTextResponse(inert(await run_sync(action.perform, order)))

    async def _read(self, request: Request) -> tuple[table.Action, Order]:
        if (action := table.ACTIONS.get(request.path_params["action"])) is None:
            raise HTTPException(404, "There is no such action.")
        values = await _values_of(request)
        folder = await run_sync(folder_of, request.path_params["plan"])
        return action, Order(folder, values, self._connection, await run_sync(page_marker, self._owner_token))


async def _values_of(request: Request) -> Values:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"This is too long; the limit is {MAX_BODY_BYTES:,} bytes.")
    try:
        return Values.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(400, ": ".join([*map(str, first["loc"]), first["msg"]])) from error
