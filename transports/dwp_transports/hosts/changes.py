"""Waiting for something to change, without polling it."""

import anyio


class Changes:
    """Check a condition and `wait` with no await between the two, and no change can be missed."""

    def __init__(self) -> None:
        self._next = anyio.Event()

    def notify(self) -> None:
        self._next.set()
        self._next = anyio.Event()

    async def wait(self) -> None:
        """Return at the next `notify`."""
        await self._next.wait()
