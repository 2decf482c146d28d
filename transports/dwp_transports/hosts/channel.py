"""Many requests at once over one byte stream to a runner.

Each end sends a beat unasked, and takes any byte for a sign of life. A ping would wait behind a large frame
on a slow link, and its late answer would look like a dead host.
"""

import itertools
import math

import anyio
from anyio.abc import ByteStream

from dwp_transports.errors import HostError, HostUnreachable
from dwp_transports.runner.rpc.heartbeat import BEAT_ID, BEATS_PER_SILENCE, DEFAULT_SILENCE_S
from dwp_transports.runner.util import frames
from dwp_transports.runner.util.frames import BadFrame, Frame
from dwp_transports.runner.util.json_lines import Json

BROKEN = (
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    anyio.IncompleteRead,
    OSError,
)


class LinkAttribute(anyio.TypedAttributeSet):
    silence_s: float = anyio.typed_attribute()
    """How long the stream may be silent before it counts as broken."""


class Reply:
    """The answer to a request that is on its way. Any number of tasks may await it."""

    def __init__(self) -> None:
        self._resolved = anyio.Event()
        self._frame: Frame | None = None

    @property
    def is_resolved(self) -> bool:
        return self._resolved.is_set()

    def resolve(self, frame: Frame | None) -> None:
        self._frame = frame
        self._resolved.set()

    async def get(self) -> Frame:
        await self._resolved.wait()
        if self._frame is None:
            raise HostUnreachable("the link to the runner broke before it answered")
        if "error" in self._frame.header:
            raise HostError(str(self._frame.header["error"])[:4000])
        return self._frame


class Channel:
    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._silence_s = stream.extra(LinkAttribute.silence_s, DEFAULT_SILENCE_S)
        self._beats_unheard = -math.inf  # A runner that is still starting has the greeting's deadline.
        self._numbers = itertools.count()
        self._pending: dict[int, Reply] = {}
        # One task writes, so a caller that is cancelled never leaves half a frame on the wire.
        self._outbox, self._outgoing = anyio.create_memory_object_stream[bytes](math.inf)
        self._beat = frames.encode(Frame({"id": BEAT_ID, "silence_s": self._silence_s}))
        self._outbox.send_nowait(self._beat)

    def ask(self, header: Json, payload: bytes = b"") -> Reply:
        number = next(self._numbers)
        try:
            self._outbox.send_nowait(frames.encode(Frame({**header, "id": number}, payload)))
        except BadFrame as error:
            raise HostError(f"the request is too large: {error}") from error
        except BROKEN as error:
            raise HostUnreachable("the link to the runner is closed") from error
        reply = self._pending[number] = Reply()
        return reply

    async def carry(self) -> str:
        """Move frames both ways until the link breaks, and say how it did."""
        problem = f"the runner was silent for {self._silence_s:g} s"
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write)
                tasks.start_soon(self._cancel_on_silence, tasks.cancel_scope)
                problem = await self._read()
                tasks.cancel_scope.cancel()
        finally:
            self._outbox.close()
            self._outgoing.close()
            for reply in self._pending.values():
                reply.resolve(None)
        return problem

    async def _cancel_on_silence(self, scope: anyio.CancelScope) -> None:
        # Counting beats, not seconds, keeps a pause of this process from being blamed on the host.
        while self._beats_unheard <= BEATS_PER_SILENCE:
            await anyio.sleep(self._silence_s / BEATS_PER_SILENCE)
            self._beats_unheard += 1
            self._outbox.send_nowait(self._beat)
        scope.cancel()

    async def _write(self) -> None:
        try:
            async for encoded in self._outgoing:
                await self._stream.send(encoded)
        except BROKEN:
            return  # The reader finds the end too, after any replies that were already sent.

    async def _read(self) -> str:
        try:
            while True:
                sizes = frames.decode_prefix(await self._receive(frames.PREFIX.size))
                frame = frames.decode(await self._receive(sum(sizes)), sizes[0])
                if reply := self._pending.pop(frame.header["id"], None):
                    reply.resolve(frame)
        except BadFrame as error:
            return f"the runner broke the protocol: {error}"
        except BROKEN:
            return "the runner went away"

    async def _receive(self, size: int) -> bytes:
        received = bytearray()
        while len(received) < size:
            received += await self._stream.receive(size - len(received))
            self._beats_unheard = 0
        return bytes(received)
