"""The seam that decides on which host a check runs."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Protocol

import anyio

from dwp.supervisor.capacity.check_slots import CheckSlots, Claim
from dwp.supervisor.gates.check_runner import CheckRequest
from dwp_transports.hosts import Host


class CheckHosts(Protocol):
    """`slots` is the plan's setting `gate_slots`."""

    async def hosts(self) -> Sequence[Host]:
        """Every host that may hold a check, be it one that an earlier daemon started."""

    def slot(self, request: CheckRequest, slots: int) -> AbstractAsyncContextManager[Host]:
        """Wait for a host that has a free slot for this check, and hold that slot."""

    def taken_over(self, request: CheckRequest, host: Host) -> AbstractAsyncContextManager[object]:
        """Count a check that is on this host already. It does not wait."""

    def capacity(self, host: Host, slots: int) -> int:
        """How many checks the host may run at once."""

    def outlasts(self, host: Host) -> bool:
        """Whether a check that was just lost on this host should wait for another slot."""


class OneHost:
    """Runs the checks of one branch on one host, `gate_slots` at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._slots = anyio.CapacityLimiter(1)

    async def hosts(self) -> Sequence[Host]:
        return [self._host]

    @asynccontextmanager
    async def slot(self, request: CheckRequest, slots: int) -> AsyncIterator[Host]:
        self._slots.total_tokens = slots
        async with self._slots:
            yield self._host

    def taken_over(self, request: CheckRequest, host: Host) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    def capacity(self, host: Host, slots: int) -> int:
        return slots

    def outlasts(self, host: Host) -> bool:
        return False


class OfferedHosts:
    """Runs checks on the hosts and pools that have `gate_slots`, which all branches share."""

    def __init__(self, slots: CheckSlots) -> None:
        self._slots = slots

    async def hosts(self) -> Sequence[Host]:
        return await self._slots.hosts()

    def slot(self, request: CheckRequest, slots: int) -> AbstractAsyncContextManager[Host]:
        return self._slots.hold(Claim(request.plan, request.task, request.pin))

    def taken_over(self, request: CheckRequest, host: Host) -> AbstractAsyncContextManager[object]:
        return self._slots.hold(Claim(request.plan, request.task, request.pin, host))

    def capacity(self, host: Host, slots: int) -> int:
        return host.settings.gate_slots

    def outlasts(self, host: Host) -> bool:
        return host.state != "up" or host.is_leaving


class ConfiguredHosts:
    """The hosts that have `gate_slots`, or else the controller. A reload may change which it is."""

    def __init__(self, slots: CheckSlots, controller: Host) -> None:
        self._slots = slots
        self._offered, self._controller = OfferedHosts(slots), OneHost(controller)

    @property
    def _current(self) -> CheckHosts:
        return self._offered if self._slots.entries else self._controller

    async def hosts(self) -> Sequence[Host]:
        return await self._current.hosts()

    def slot(self, request: CheckRequest, slots: int) -> AbstractAsyncContextManager[Host]:
        return self._current.slot(request, slots)

    def taken_over(self, request: CheckRequest, host: Host) -> AbstractAsyncContextManager[object]:
        return self._current.taken_over(request, host)

    def capacity(self, host: Host, slots: int) -> int:
        return self._current.capacity(host, slots)

    def outlasts(self, host: Host) -> bool:
        return self._current.outlasts(host)
