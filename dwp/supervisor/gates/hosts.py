"""The seam that decides on which host a check runs."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

import anyio

from dwp.supervisor.gates.check_runner import CheckRequest
from dwp_transports.hosts import Host


class CheckHosts(Protocol):
    """`slots` is the plan's setting `gate_slots`."""

    def hosts(self) -> Sequence[Host]:
        """Every host that may hold a check, be it one that an earlier daemon started."""

    def slot(self, request: CheckRequest, slots: int) -> AbstractAsyncContextManager[Host]:
        """Wait for a host that has a free slot for this check, and hold that slot."""

    def capacity(self, host: Host, slots: int) -> int:
        """How many checks the host may run at once."""


class OneHost:
    """Runs the checks of one branch on one host, `gate_slots` at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._slots = anyio.CapacityLimiter(1)

    def hosts(self) -> Sequence[Host]:
        return [self._host]

    @asynccontextmanager
    async def slot(self, request: CheckRequest, slots: int) -> AsyncIterator[Host]:
        self._slots.total_tokens = slots
        async with self._slots:
            yield self._host

    def capacity(self, host: Host, slots: int) -> int:
        return slots
