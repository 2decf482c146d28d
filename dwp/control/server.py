"""The daemon: a supervisor behind a private Unix socket."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import structlog
from anyio.abc import SocketAttribute, SocketListener, SocketStream, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from dwp.control import messages, wire
from dwp.control.connection import Connection
from dwp.control.handlers import Handlers
from dwp.control.peers import Peer, peer_of
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.record.errors import Refused
from dwp.supervisor.alerts.watch import alerting
from dwp.supervisor.daemon import supervising
from dwp.supervisor.jobs import describe, is_expected
from dwp.supervisor.letting_go import tend_finished_plans

CLIENT_PATIENCE_S = 10
MAX_CLIENTS = 256
DRAIN_S = 30

log = structlog.get_logger()


async def serve(home: Path, *, resident: bool, stopping: anyio.Event, on_ready: Callable[[], None]) -> None:
    """Run until `stopping` is set. A `resident` daemon takes up every submitted plan; another kind lasts
    for one command, and touches only the plans that it is asked about."""
    warn = partial(_warn, aloud=not resident)
    async with supervising(home, resident=resident) as supervisor, alerting(supervisor, warn=warn):
        handlers = Handlers(supervisor, stopping)
        path = wire.socket_path(home)
        # A socket's own mode follows the umask until it is bound, so the folder is what keeps others out.
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.chmod(0o700)
        with wire.address(home) as address:
            listener = await anyio.create_unix_listener(address, mode=0o600)
        log.info("serving", home=str(home), resident=resident)
        on_ready()
        async with anyio.create_task_group() as clients:
            async with listener, anyio.create_task_group() as accepting:
                accepting.start_soon(_accept, listener, clients, handlers)
                if resident:
                    accepting.start_soon(tend_finished_plans, supervisor)
                await stopping.wait()
                supervisor.feed.close()
                accepting.cancel_scope.cancel()
            path.unlink(missing_ok=True)
            clients.cancel_scope.deadline = anyio.current_time() + DRAIN_S
    log.info("stopped")


def _warn(problem: str, *, aloud: bool) -> None:
    """The log of a daemon that lasts for one command is a file, which nobody is reading."""
    log.warning("alert_trouble", problem=problem)
    if aloud:
        with suppress(OSError):
            print(f"warning: {problem}", file=sys.stderr)


async def _accept(listener: SocketListener, clients: TaskGroup, handlers: Handlers) -> None:
    free_places = anyio.Semaphore(MAX_CLIENTS)

    async def serve_and_close(stream: SocketStream) -> None:
        try:
            with suppress(OSError, anyio.BrokenResourceError):
                async with stream:
                    await _serve_client(stream, handlers)
        finally:
            free_places.release()

    while True:
        await free_places.acquire()
        try:
            clients.start_soon(serve_and_close, await listener.accept())
        except OSError as error:  # We are most likely out of descriptors, which is no reason to stop.
            log.error("accept_failed", problem=str(error))
            free_places.release()
            await anyio.sleep(1)


async def _serve_client(stream: SocketStream, handlers: Handlers) -> None:
    peer = peer_of(stream.extra(SocketAttribute.raw_socket))
    if peer.uid != os.getuid():
        log.warning("peer_refused", uid=peer.uid)
        return
    reply = await _reply(stream, peer, handlers)
    with anyio.fail_after(CLIENT_PATIENCE_S):
        await stream.send(wire.encode(reply))


async def _reply(stream: SocketStream, peer: Peer, handlers: Handlers) -> Json:
    try:
        request = messages.parse(await _receive(stream, handlers.greeting))
        return {"result": await handlers.answer(request, peer.pid, Connection(stream))}
    except Exception as error:  # One request's failure must not end the daemon.
        if not is_expected(error):
            log.error("request_failed", exc_info=True)
        return {"error": {"message": describe(error), "refused": isinstance(error, Refused)}}


async def _receive(stream: SocketStream, greeting: Json) -> bytes:
    try:
        with anyio.fail_after(CLIENT_PATIENCE_S):
            await stream.send(wire.encode(greeting))
            return await BufferedByteReceiveStream(stream).receive_until(b"\n", wire.MAX_REQUEST_BYTES)
    except anyio.DelimiterNotFound as error:
        raise DwpError(f"the request is past the size limit of {wire.MAX_REQUEST_BYTES} bytes") from error
    except (TimeoutError, anyio.IncompleteRead, anyio.BrokenResourceError) as error:
        raise DwpError("no whole request arrived") from error
