"""Dispatch rounds: one detection, and then as many launches as there is room for."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import islice

from dwp.errors import DwpError
from dwp.record.errors import DelegationRefused
from dwp.record.format.contract import Task
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.capacity.placement import (
    NO_GRANT,
    Detection,
    NoPlacement,
    Placement,
    Requirements,
    detect_hosts,
    requirements_of,
)
from dwp.supervisor.jobs import REST_S
from dwp.supervisor.launch.brief import BriefRefused, RunRequest
from dwp.supervisor.launch.record import NotNow, record_judging, record_launch, too_many_asks
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.runs.monitor import RunMonitor
from dwp.supervisor.state import attempts
from dwp.supervisor.state.attempts import Fate
from dwp.supervisor.state.inputs import TaskStatus
from dwp.supervisor.state.parent import NO_TASK
from dwp_transports.errors import HostError, HostUnreachable, TransportError
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Launch, WorktreeInputs

PANE_TRIES = 3
# Beyond those being gated. More would land no sooner, and would start from an ever older tip.
LANDING_BACKLOG = 32


class CannotRun(DwpError):
    """No host could run this, however long it waited."""


def _request(status: TaskStatus) -> RunRequest:
    return RunRequest(by_parent=status.step == "parent")


class Dispatcher:
    def __init__(self, plan: PlanContext, fleet: Fleet, monitor: RunMonitor) -> None:
        self._plan = plan
        self._fleet = fleet
        self._monitor = monitor
        self._pane_failures = 0
        self._passing_until = 0.0
        self._waits: dict[str, str] = {}

    def why_waiting(self, task: str) -> str | None:
        """Why a ready task has not been launched."""
        if crowding := self._crowding():
            return crowding
        if not self._fleet.has_room():
            return self._fleet.why_full()
        return self._waits.get(task) if self.has_room() else "other plans have waited longer for a slot"

    def is_crowded(self) -> bool:
        return self._crowding() is not None

    def _crowding(self) -> str | None:
        state, settings = self._plan.state, self._plan.settings
        if len(state.open_runs) >= settings.fan_out:
            return f"the plan has {settings.fan_out} open delegations, which is its fan_out"
        most = settings.gate_slots + LANDING_BACKLOG
        if len(attempts.queued_to_land(state, self._plan.actor.identity)) >= most:
            return f"{most} or more finished tasks have yet to land; a higher gate_slots lands them sooner"
        return None

    def has_room(self) -> bool:
        return not self.is_crowded() and self._fleet.has_room(leaving=self._fleet.fair_share.ahead_of(self))

    def queue(self, *, wants_a_slot: bool) -> None:
        """A lane that has just found no use for a free slot keeps none from the others."""
        if wants_a_slot and not self.is_crowded() and time.monotonic() >= self._passing_until:
            self._fleet.fair_share.claim(self, running=len(self._plan.state.open_runs))
        else:
            self._fleet.give_way(self)

    def demand(self, ready: Iterable[str]) -> None:
        """Tell the pools of the ready tasks that the present hosts do not take."""
        fleet, settings = self._fleet, self._plan.settings
        if fleet.pools:
            room = 0 if self.is_crowded() else settings.fan_out - len(self._plan.state.open_runs)
            has_room = self.has_room()
            unmet = (task for task in islice(ready, room) if not has_room or task in self._waits)
            fleet.demand(self, Counter(settings.of_task(task).host for task in unmet))

    def withdraw(self) -> None:
        self.queue(wants_a_slot=False)
        self.demand(())

    async def launch_ready(self, ready: Callable[[], Iterable[TaskStatus]]) -> bool:
        """One round; True if it recorded anything. `ready` is asked after the slow part, detection."""
        plan, before = self._plan, self._plan.state.last_seq
        detection = await self._detect(self._all_requirements(ready()))
        self._waits = {}
        for status in ready():
            if not self.has_room() or plan.mode != "driven":
                break
            try:
                await self._launch(status.task, _request(status), detection, retry=status.step == "retry")
                self._fleet.give_way(self)
                self.queue(wants_a_slot=True)
            except (NotNow, HostUnreachable) as wait:
                self._waits[status.task.id] = str(wait)
            except DelegationRefused as refusal:
                async with plan.writing():
                    plan.mark(
                        status.task.id,
                        Fate.DECLINED if status.step == "parent" else Fate.REFUSED,
                        str(refusal),
                    )
        if plan.state.last_seq == before and self.has_room():
            self._passing_until = time.monotonic() + REST_S
        return plan.state.last_seq > before

    async def launch_one(self, task: Task, request: RunRequest) -> str:
        needs = self._requirements(task.id, request)
        await self._fleet.wait_for_slot(needs.host)
        launch = await self._launch(task, request, await self._detect({needs}))
        # The caller may be about to take the daemon down with it, so it waits for the start.
        host = self._fleet.host(attempts.host_of(self._plan.state.runs[launch.id]))
        with suppress(TransportError):
            await host.start(launch)
        return launch.id

    async def launch_judge(self) -> bool:
        request = RunRequest(read_only=True, by_parent=True)
        detection = await self._detect({self._requirements(NO_TASK, request)})
        try:
            async with self._reserve_slot(NO_TASK, request, detection) as (run_id, placement):
                launch = await record_judging(self._plan, run_id, placement)
        except (NotNow, HostUnreachable) as wait:
            self._waits[NO_TASK] = str(wait)
            return False
        self._waits.pop(NO_TASK, None)
        self._monitor.attend(self._plan.state.runs[run_id], launch)
        return True

    async def refuse(self, task: str, reason: str) -> None:
        async with self._plan.writing() as ledger:
            ledger.refuse(self._plan.one_line(f"delegate {task}"), "dispatch", self._plan.one_line(reason))

    def _requirements(self, task: str, request: RunRequest) -> Requirements:
        return requirements_of(
            self._plan.settings, self._plan.state.contract, task, by_parent=request.by_parent
        )

    def _all_requirements(self, ready: Iterable[TaskStatus]) -> set[Requirements]:
        """Tasks that the settings do not name all need the same hosts detected, so one speaks for them."""
        named, all_needs, spoken_for = self._plan.settings.tasks, set(), False
        for each in ready:
            if each.task.id in named or not spoken_for:
                all_needs.add(self._requirements(each.task.id, _request(each)))
            spoken_for |= each.task.id not in named
            if spoken_for and not named:
                break
        return all_needs

    async def _detect(self, all_needs: set[Requirements]) -> Detection:
        with self._fleet.placing():
            return await detect_hosts(self._fleet, self._plan.settings, self._plan.folder.dwp_root, all_needs)

    async def _launch(
        self, task: Task, request: RunRequest, detection: Detection, *, retry: bool = False
    ) -> Launch:
        plan = self._plan
        try:
            # The writer would refuse this too, but only once the task had been started for nothing.
            if not request.by_parent and not plan.state.contract.grants("agent_delegation"):
                raise CannotRun(NO_GRANT)
            async with (
                self._reserve_slot(task.id, request, detection) as (run_id, placement),
                self._target(placement.host, self._requirements(task.id, request), run_id) as target,
            ):
                ready = await self._provisions(placement.host, request, detection)
                launch = await record_launch(
                    plan, task, run_id, request, placement, ready, target=target, retry=retry
                )
        except (BriefRefused, CannotRun, HostError) as refusal:
            await self.refuse(task.id, str(refusal))
            raise DelegationRefused(str(refusal)) from refusal
        self._monitor.attend(plan.state.runs[run_id], launch)
        return launch

    async def _provisions(self, host: Host, request: RunRequest, detection: Detection) -> WorktreeInputs:
        key, gathered = (host.name, request.by_parent), detection.provisions
        if key not in gathered:
            gathered[key] = await self._plan.provisions(for_parent=request.by_parent, host=host.settings)
        return gathered[key]

    @asynccontextmanager
    async def _reserve_slot(
        self, task: str, request: RunRequest, detection: Detection
    ) -> AsyncIterator[tuple[str, Placement]]:
        """A new run's id and seat. The slot is given back unless the block records the launch."""
        plan, fleet = self._plan, self._fleet
        with fleet.placing():
            placement = await detection.place(self._requirements(task, request), owner=plan.lease_owner)
        if isinstance(placement, NoPlacement):
            raise (CannotRun if placement.lasting else NotNow)(placement.reason)
        if request.by_parent and (other := fleet.parents.get(plan.repo.common_dir)):
            raise NotNow(f"the repository has a parent agent at work already: {other}")
        run_id = attempts.new_id(plan.state, task)
        # Taken before the next await, so that nobody can race for the slot.
        fleet.take_slot(
            placement.host.name, run_id, parent_of=plan.repo.common_dir if request.by_parent else None
        )
        try:
            yield run_id, placement
        finally:
            if run_id not in plan.state.open_runs:
                fleet.free_slot(placement.host.name, run_id)

    @asynccontextmanager
    async def _target(self, host: Host, needs: Requirements, delegation_id: str) -> AsyncIterator[str]:
        """Where the journal will place the delegate. A pane is opened first, since it has to be named."""
        if needs.transport != "interactive":
            yield host.name
            return
        if crowding := too_many_asks(self._plan):
            raise NotNow(crowding)
        try:
            address = await host.reserve_pane(delegation_id)
        except HostError as error:  # Herdr may only be slow, or restarting.
            self._pane_failures += 1
            if self._pane_failures < PANE_TRIES:
                raise NotNow(str(error)) from error
            raise
        self._pane_failures = 0
        try:
            yield f"{host.name}:{address.partition(':')[2]}"
        except Exception:
            with suppress(TransportError):
                await host.stop(delegation_id, "its launch was not recorded")
            raise
