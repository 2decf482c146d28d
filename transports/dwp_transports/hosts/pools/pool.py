"""A pool: hosts that a cluster provides while there is work for them.

The cluster alone knows which workers exist, so there is nothing to store and nothing to recover.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

import anyio
from anyio.abc import TaskGroup
from pydantic import BaseModel

from dwp_transports.errors import HostError, HostUnreachable, TransportError
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.pools.cluster_identity import ClusterIdentity
from dwp_transports.hosts.pools.nomad import Allocation, Nomad
from dwp_transports.hosts.settings import HostSettings

TICK_S = 0.1
SHORTEST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 15
LOST_NODE_PAUSE_S = 5  # A node that returns keeps its worker only for the job's kill_timeout.
LONGEST_BACKOFF_S = 600
WIND_DOWN_S = 20
POLL_TIMEOUT_S = 3


class Load(Protocol):
    """The use of one kind of slot: those for agents, or those for checks."""

    def waiting_for(self, pool: "Pool") -> int:
        """How many wait for a slot in that pool."""

    def running(self, host: str) -> int:
        """How many the host of that name has."""


class Demand(Load, Protocol):
    """What a pool needs to know of the work, which it grows and shrinks to fit. Its own load is agents."""

    @property
    def checks(self) -> Load: ...

    def is_placing(self) -> bool:
        """Whether runs are being given hosts, so that a worker with none may be about to have one."""

    def note_change(self) -> None:
        """Called when the pool, or the link to one of its workers, may have changed."""


class _HeldRuns(BaseModel):
    held: int


@dataclass
class _Worker:
    host: Host
    job: str = ""
    link: anyio.CancelScope | None = None
    busy_at: float = field(default_factory=time.monotonic)
    is_kept: bool = False  # for work that nobody has collected


class Pool:
    def __init__(
        self,
        name: str,
        settings: HostSettings,
        cluster: Nomad,
        cluster_identity: ClusterIdentity,
        open_worker: Callable[[HostSettings, str], Host],
        demand: Demand,
    ) -> None:
        assert settings.nomad
        self.name = name
        self.settings = settings
        self.max_workers = settings.nomad.max_workers
        self.since = time.time()
        self.failures = 0
        """In a row: refusals and silences of the cluster, or workers that ended unused."""
        self.has_been_up = False
        self.is_drained = False
        self._demand = demand
        self._is_winding_down = False
        self._idle_s = settings.nomad.idle_s
        self._cluster = cluster
        self._cluster_identity = cluster_identity
        self._open_worker = open_worker
        self._workers: dict[str, _Worker] = {}
        self._allocations: list[Allocation] | None = None
        self._untried: set[str] = set()  # Jobs whose worker nobody has reached, so that it holds nothing.
        self._refusal: str | None = None
        self._startup_failure: str | None = None
        self._wanted_at = time.monotonic()
        self._may_grow_at = 0.0
        self._adjusting = anyio.Lock()

    def resize(self, settings: HostSettings) -> None:
        """Take on settings under which its workers are reached as before."""
        assert settings.nomad
        self.settings = self._cluster.settings = settings
        self.max_workers, self._idle_s = settings.nomad.max_workers, settings.nomad.idle_s
        for name, worker in self._workers.items():
            worker.host.settings = self._cluster.settings_of(name)

    @property
    def hosts(self) -> dict[str, Host]:
        return {each.host.name: each.host for each in self._workers.values()}

    @property
    def size(self) -> int:
        """Its workers, with those on their way."""
        return len(self._staying())

    @property
    def is_known(self) -> bool:
        return self._allocations is not None

    @property
    def fault(self) -> str | None:
        return self._refusal or self._startup_failure

    @property
    def problem(self) -> str | None:
        """A fault, or why the cluster has no place for a worker."""
        return self.fault or next(
            (allocation.reason for allocation in self._staying() if allocation.reason), None
        )

    @property
    def state(self) -> str:
        if self.problem:
            return "unreachable" if self.fault else "waiting"
        return "up" if self.is_known else "connecting"

    def host(self, name: str) -> Host:
        """Until the cluster has answered, any worker that a journal names is taken to exist."""
        if why := self.why_gone(name):
            raise HostError(why)
        host = self._worker(name.partition("/")[2]).host
        if host.state == "connecting":  # The link is about to meet the same refusal.
            host.problem = self._refusal
        return host

    def why_gone(self, name: str) -> str | None:
        """None unless the cluster has said that this worker will never return."""
        worker = name.partition("/")[2]
        if self._allocations is None or worker in self._workers:
            return None
        why = next(
            (allocation.reason for allocation in self._allocations if allocation.worker == worker), None
        )
        return f"{name} is gone: {why or 'the cluster no longer lists it'}"

    def why_kept(self, name: str) -> str | None:
        worker = self._workers[name.partition("/")[2]]
        way_out = f"`dwpd gc --dry-run` says where, and `nomad job stop {worker.job}` gives it up"
        if worker.is_kept:
            return f"it stays, as it holds work that has not been collected: {way_out}"
        return "it is being stopped, and goes once its work is collected" if worker.host.is_leaving else None

    def waiting(self) -> int:
        """How many runs and checks wait for a slot here."""
        if self._is_winding_down or self.is_drained:
            return 0
        return sum(load.waiting_for(self) for load, _ in self._loads())

    def capacity(self) -> int:
        """How many more runs it could soon take."""
        return self._capacity(self._demand, self.settings.slots)

    def check_capacity(self) -> int:
        return self._capacity(self._demand.checks, self.settings.gate_slots)

    async def serve(self) -> NoReturn:
        """Follow the cluster and the demand until cancelled. While nothing changes, it asks ever less."""
        pause_s, looked_at, seen = SHORTEST_PAUSE_S, -math.inf, None
        async with anyio.create_task_group() as links:
            while True:
                self._connect(links)
                self._note_use()
                if (situation := self._situation()) != seen:
                    pause_s, seen = SHORTEST_PAUSE_S, situation
                is_dormant = self.is_known and not (
                    self._workers or self.size or self.waiting() or self._refusal or self._has_lost_a_node()
                )
                if not is_dormant and time.monotonic() - looked_at >= pause_s:
                    await self._adjust(idle_s=self._idle_s)
                    longest_s = LOST_NODE_PAUSE_S if self._has_lost_a_node() else LONGEST_PAUSE_S
                    pause_s, looked_at = min(pause_s * 1.5, longest_s), time.monotonic()
                await anyio.sleep(TICK_S)
        raise AssertionError("unreachable")

    async def poll_workers(self) -> None:
        """Ask each worker whether it is leaving. The cluster does not show a signal, or a restart."""

        async def poll(host: Host) -> None:
            with anyio.move_on_after(POLL_TIMEOUT_S), suppress(TransportError):
                await host.conditions()

        async with anyio.create_task_group() as group:
            for host in self.hosts.values():
                group.start_soon(poll, host)

    async def wind_down(self) -> None:
        """Stop every worker that holds nothing. One that cannot be asked ends by itself."""
        self._is_winding_down = True
        with anyio.move_on_after(WIND_DOWN_S):
            if self.size or self._adjusting.locked():
                await self._adjust(idle_s=0)
                if not (self.size or self.fault or any(map(self._is_busy, self.hosts))):
                    with suppress(OSError):
                        self._cluster_identity.note_none()

    def _has_lost_a_node(self) -> bool:
        return any(allocation.is_lost for allocation in self._allocations or ())

    def _staying(self) -> list[Allocation]:
        leaving = {name for name, each in self._workers.items() if each.host.is_leaving}
        staying = (
            allocation
            for allocation in self._allocations or ()
            if allocation.state not in ("leaving", "ended")
        )
        return [allocation for allocation in staying if allocation.worker not in leaving]

    def _loads(self) -> list[tuple[Load, int]]:
        """Each kind of work that its workers take, with the slots that one has for it."""
        kinds = (self._demand, self.settings.slots), (self._demand.checks, self.settings.gate_slots)
        return [(load, slots) for load, slots in kinds if slots]

    def _is_busy(self, host: str) -> bool:
        return bool(self._demand.running(host) or self._demand.checks.running(host))

    def _capacity(self, load: Load, slots: int) -> int:
        if self.problem or self.is_drained:
            return 0
        return self._spare(load, slots) + (self.max_workers - self.size) * slots

    def _spare(self, load: Load, slots: int) -> int:
        """Free slots, with those on their way, but not those of a worker that has fallen silent."""
        spare = 0
        for allocation in self._staying():
            host = self._workers[allocation.worker].host if allocation.worker in self._workers else None
            if not (host and host.has_been_up and host.state != "up"):
                spare += slots - (load.running(host.name) if host else 0)
        return spare

    def _shortfall(self) -> int:
        if self._is_winding_down or self.is_drained:
            return 0
        wanted = max(
            math.ceil((load.waiting_for(self) - self._spare(load, slots)) / slots)
            for load, slots in self._loads()
        )
        return max(min(wanted, self.max_workers - self.size), 0)

    def _surplus(self, idle_s: float) -> list[Allocation]:
        """The allocations that nobody has had a use for since `idle_s` ago."""

        def is_idle(allocation: Allocation) -> bool:
            worker = self._workers.get(allocation.worker or "")
            if worker and self._is_busy(worker.host.name):
                return False
            return time.monotonic() - max(self._wanted_at, worker.busy_at if worker else 0) >= idle_s

        is_wanted = not self._is_winding_down and (self.waiting() or self._demand.is_placing())
        return [] if is_wanted else list(filter(is_idle, self._staying()))

    def _situation(self) -> object:
        links = [each.host.state for each in self._workers.values()]
        return self._allocations, links, self._shortfall() > 0, self._surplus(self._idle_s)

    def _worker(self, name: str) -> _Worker:
        if name not in self._workers:
            host = self._open_worker(self._cluster.settings_of(name), name)
            host.on_change, host.takes_runs = self._demand.note_change, False
            self._workers[name] = _Worker(host)
        return self._workers[name]

    def _connect(self, links: TaskGroup) -> None:
        async def serve(host: Host, link: anyio.CancelScope) -> None:
            with link:
                await host.serve()

        for each in self._workers.values():
            if each.link is None:
                each.link = anyio.CancelScope()
                links.start_soon(serve, each.host, each.link)

    def _note_use(self) -> None:
        now = time.monotonic()
        if self.waiting():
            self._wanted_at = now
        elif self._startup_failure and now >= self._may_grow_at:
            self._startup_failure = None
        for each in self._workers.values():
            if self._is_busy(each.host.name):
                each.busy_at, each.is_kept = now, False
            if each.host.has_been_up:
                self.has_been_up = True
                if each.job in self._untried:
                    self._untried.remove(each.job)
                    self._startup_failure, self.failures, self._may_grow_at = None, 0, 0

    async def _adjust(self, *, idle_s: float) -> None:
        async with self._adjusting:
            problem = self.problem
            try:
                allocations = await self._cluster.allocations()
                if any(allocation.state != "ended" for allocation in allocations):
                    await anyio.to_thread.run_sync(self._cluster_identity.note_workers)
                else:
                    self._cluster_identity.note_none()
                self._follow(allocations)
                await self.poll_workers()
                await self._grow()
                for allocation in self._surplus(idle_s):
                    await self._stop_if_empty(allocation)
                if self._refusal:
                    self._refusal, self.failures = None, 0
            except (TransportError, OSError) as error:
                self._refusal, self.failures = str(error), self.failures + 1
            if self.problem != problem:
                self.since = time.time()
            self._demand.note_change()

    def _follow(self, allocations: list[Allocation]) -> None:
        self._note_use()
        self._allocations = allocations
        present = {
            allocation.worker: allocation
            for allocation in allocations
            if allocation.worker and allocation.state in ("running", "leaving")
        }
        for name, allocation in present.items():
            worker = self._worker(name)
            worker.job, worker.host.takes_runs = allocation.job, allocation.state == "running"
        for name in self._workers.keys() - present:
            if link := self._workers.pop(name).link:
                link.cancel()
        if ended_unused := self._untried - {
            allocation.job for allocation in allocations if allocation.state != "ended"
        }:
            why = next(
                (allocation.reason for allocation in allocations if allocation.job in ended_unused),
                "its job was stopped",
            )
            self._untried -= ended_unused
            self._startup_failure, self.failures = (
                f"a worker ended before it could be used: {why}",
                self.failures + 1,
            )
            self._may_grow_at = time.monotonic() + min(2**self.failures, LONGEST_BACKOFF_S)

    async def _grow(self) -> None:
        if self._shortfall() and time.monotonic() >= self._may_grow_at:
            await anyio.to_thread.run_sync(self._cluster_identity.note_workers)
            async for job in self._cluster.start_workers(self._shortfall()):
                self._untried.add(job)
                self._allocations = [*(self._allocations or ()), Allocation(job, "unplaced")]

    async def _stop_if_empty(self, allocation: Allocation) -> None:
        """The worker has the last word, since it may hold the work of a plan that is not open here."""
        worker = self._workers.get(allocation.worker or "")
        if worker:
            worker.host.takes_runs = False
            if self._is_busy(worker.host.name) or not await self._holds_nothing(worker):
                worker.host.takes_runs = True
                return
        await self._cluster.stop_worker(allocation.job)
        self._untried.discard(allocation.job)
        self._allocations = [
            each._replace(state="leaving") if each == allocation else each for each in self._allocations or ()
        ]

    async def _holds_nothing(self, worker: _Worker) -> bool:
        with suppress(HostUnreachable):
            reply = await worker.host.ask("holdings").get()
            worker.is_kept = worker.host.parse(_HeldRuns, reply.header).held > 0
            return not worker.is_kept
        return worker.job in self._untried
