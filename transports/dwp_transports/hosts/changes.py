"""Waiting for something to change, without polling it."""

import anyio


class Changes:
    """Check a condition and `wait` with no await between the two, and no change can be missed."""

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def notify(self) -> None:
        if self._next:
            self._next.set()
            self._next = None

    async def wait(self) -> None:
        """Return at the next `notify`."""
        self._next = self._next or anyio.Event()
        await self._next.wait()
