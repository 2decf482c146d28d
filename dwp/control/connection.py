"""A client's connection, for a request that sends news while it lasts, and ends if the client does."""

from contextlib import suppress

import anyio
from anyio.abc import SocketStream

from dwp.control import wire
from dwp.control.wire import Json


class Connection:
    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream

    async def tell(self, news: Json) -> None:
        with suppress(OSError, anyio.BrokenResourceError):
            await self._stream.send(wire.encode({"news": news}))

    async def closed(self) -> None:
        """Return once the client has hung up, which the kernel does for one that is killed."""
        with suppress(OSError, anyio.BrokenResourceError):
            async for _ in self._stream:
                pass
