"""Dispatch rounds: one detection, and then as many launches as there is room for."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from dwp.record.contract import Task
from dwp.record.errors import DelegationRefused
from dwp.supervisor import attempts
from dwp.supervisor.attempts import Fate
from dwp.supervisor.briefs import BriefRefused, Errand
from dwp.supervisor.dispatch import NotNow, record_launch, too_many_asks
from dwp.supervisor.fleet import Fleet
from dwp.supervisor.open_plan import OpenPlan
from dwp.supervisor.placement import NoSeat, Round, new_round
from dwp.supervisor.roster import Roster
from dwp.supervisor.standing import Standing
from dwp_transports.errors import HostError, HostUnreachable, TransportError
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Launch

PANE_TRIES = 3


class Dispatcher:
    def __init__(self, plan: OpenPlan, fleet: Fleet, roster: Roster) -> None:
        self._plan = plan
        self._fleet = fleet
        self._roster = roster
        self._pane_failures = 0
        self._waits: dict[str, str] = {}

    def why_waiting(self, task: str) -> str | None:
        """Why a ready task has not been launched."""
        if self.is_crowded():
            return f"the plan has {self._plan.settings.fan_out} open delegations, which is its fan_out"
        if not self._fleet.has_room():
            return "; ".join(map(self._fleet.why_busy, self._fleet.hosts.values()))
        return self._waits.get(task)

    def is_crowded(self) -> bool:
        return len(self._plan.state.open_runs) >= self._plan.settings.fan_out

    def has_room(self) -> bool:
        return not self.is_crowded() and self._fleet.has_room()

    async def launch_ready(self, ready: Callable[[], Sequence[Standing]]) -> bool:
        """One round; True if it recorded anything. `ready` is asked after the slow part, detection."""
        plan, before = self._plan, self._plan.state.last_seq
        detection = await self._new_round(standing.task for standing in ready())
        self._waits = {}
        for standing in ready():
            if not self.has_room() or plan.mode != "driven":
                break
            try:
                await self._launch(standing.task, Errand(), detection, retry=standing.step == "retry")
            except (NotNow, HostUnreachable) as wait:
                self._waits[standing.task.id] = str(wait)
            except DelegationRefused as refusal:
                async with plan.writing():
                    plan.mark(standing.task.id, Fate.REFUSED, str(refusal))
        return plan.state.last_seq > before

    async def launch_one(self, task: Task, errand: Errand) -> str:
        await self._fleet.settled(self._plan.settings.of_task(task.id).host)
        detection = await self._new_round([task])
        launch = await self._launch(task, errand, detection)
        # The caller may be about to take the daemon down with it, so it waits for the start.
        host = self._fleet.host(attempts.host_of(self._plan.state.runs[launch.id]))
        with suppress(TransportError):
            await host.start(launch)
        return launch.id

    async def refuse(self, task: str, reason: str) -> None:
        async with self._plan.writing() as ledger:
            ledger.refuse(self._plan.one_line(f"delegate {task}"), "dispatch", self._plan.one_line(reason))

    async def _new_round(self, tasks: Iterable[Task]) -> Round:
        plan = self._plan
        return await new_round(self._fleet, plan.settings, plan.folder.dwp_root, [task.id for task in tasks])

    async def _launch(self, task: Task, errand: Errand, detection: Round, *, retry: bool = False) -> Launch:
        plan = self._plan
        seat = detection.place(task.id)
        # The writer would refuse this too, but only once the task had been started for nothing.
        if not plan.state.contract.grants("agent_delegation"):
            seat = NoSeat("the contract does not grant agent_delegation", lasting=True)
        if isinstance(seat, NoSeat):
            if not seat.lasting:
                raise NotNow(seat.reason)
            await self.refuse(task.id, seat.reason)
            raise DelegationRefused(seat.reason)
        delegation_id = attempts.new_id(plan.state, task.id)
        # Taken before the first await, so that nobody can race for the slot.
        self._fleet.occupy(seat.host.name, delegation_id)
        try:
            async with self._target(seat.host, task, delegation_id) as target:
                launch = await record_launch(
                    plan, task, delegation_id, errand, seat, target=target, retry=retry
                )
        except (BriefRefused, HostError) as refusal:
            await self.refuse(task.id, str(refusal))
            raise DelegationRefused(str(refusal)) from refusal
        finally:
            if delegation_id not in plan.state.open_runs:
                self._fleet.vacate(seat.host.name, delegation_id)
        self._roster.attend(plan.state.runs[delegation_id], launch)
        return launch

    @asynccontextmanager
    async def _target(self, host: Host, task: Task, delegation_id: str) -> AsyncIterator[str]:
        """Where the journal will place the delegate. A pane is opened first, since it has to be named."""
        if not self._plan.settings.of_task(task.id).is_interactive:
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
