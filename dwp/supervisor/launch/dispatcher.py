"""Launching a plan's ready tasks. A round detects the hosts once, and then launches as many as fit."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice

from anyio.to_thread import run_sync

from dwp.record import notes
from dwp.record.errors import DelegationRefused
from dwp.record.vocabulary import NO_TASK, Mark, Role
from dwp.supervisor.capacity.check_slots import why_not_offered
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.capacity.lead_check import learn_lead
from dwp.supervisor.capacity.placement import (
    Detection,
    NoPlacement,
    Placement,
    detect_hosts,
)
from dwp.supervisor.jobs import REST_S
from dwp.supervisor.launch.brief import BriefRefused
from dwp.supervisor.launch.conversation import latest_conversation
from dwp.supervisor.launch.record import CannotRun, NotNow, Slot, admit, record_launch
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.runs.monitor import RunMonitor
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.admission import counted_runs, why_full
from dwp.supervisor.state.inputs import StatusInputs, TaskStatus
from dwp.supervisor.state.run_spec import RunSpec, spec_of
from dwp_transports.errors import HostError, HostUnreachable, TransportError
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Launch, WorktreeInputs

PANE_TRIES = 3
# This many finished tasks may wait beyond those being checked. More would land no sooner, and would start
# from an ever older tip.
LANDING_BACKLOG = 32


@dataclass(frozen=True)
class _Round:
    """What the launches of one round share, because it is slow to find out."""

    hosts: Detection
    inputs: StatusInputs
    worktree_inputs: dict[tuple[str, bool], WorktreeInputs] = field(default_factory=dict)


def _request(status: TaskStatus) -> RunRequest:
    return RunRequest(status.task, status.role, is_retry=status.step == "retry")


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
        if full := self.why_full():
            return full
        if not self._fleet.has_room():
            return self._fleet.why_full()
        return self._waits.get(task) if self.has_room() else "other plans have waited longer for a slot"

    def why_any_waits(self, ready: Iterable[str]) -> str | None:
        if self.has_room() and not self._waits:
            return None  # None of them has a reason, and there may be thousands to ask.
        return next(filter(None, map(self.why_waiting, ready)), None)

    def why_full(self) -> str | None:
        """Why the plan itself wants no more agents at present."""
        state, settings = self._plan.state, self._plan.settings
        most = (self._fleet.checks.total or settings.gate_slots) + LANDING_BACKLOG
        if full := why_full(self._counted_runs(), settings):
            return full
        held = self._plan.branch_watch.latest.held
        if (
            sum(task not in held for task in attempts.queued_to_land(state, self._plan.actor.identity))
            >= most
        ):
            return f"{most} or more finished tasks have yet to land; a higher gate_slots lands them sooner"
        return None

    def _counted_runs(self) -> int:
        return counted_runs(self._plan.state, self._plan.quiet_hosts)

    def has_room(self) -> bool:
        return not self.why_full() and self._fleet.has_room(leaving=self._fleet.fair_share.ahead_of(self))

    def queue(self, *, wants_a_slot: bool) -> None:
        """A lane that has just found no use for a free slot keeps none from the others."""
        if wants_a_slot and not self.why_full() and time.monotonic() >= self._passing_until:
            self._fleet.fair_share.claim(self, running=self._counted_runs())
        else:
            self._fleet.give_way(self)

    def demand(self, ready: Iterable[str]) -> None:
        """Tell the pools of the ready tasks that the present hosts do not take."""
        fleet, settings = self._fleet, self._plan.settings
        if fleet.pools:
            room = 0 if self.why_full() else settings.fan_out - self._counted_runs()
            has_room = self.has_room()
            unmet = (task for task in islice(ready, room) if not has_room or task in self._waits)
            fleet.demand(self, Counter(settings.of_task(task).host for task in unmet))

    def withdraw(self) -> None:
        self.queue(wants_a_slot=False)
        self.demand(())

    async def launch_ready(self, ready: Callable[[], Iterable[TaskStatus]]) -> bool:
        """One round; True if it recorded anything. `ready` is asked again after the slow detection."""
        plan, before = self._plan, self._plan.state.last_seq
        this_round = await self._begin_round(self._all_requirements(ready()))
        self._waits = {}
        for status in ready():
            if not self.has_room() or plan.mode != "driven":
                break
            try:
                await self._launch_or_refuse(_request(status), this_round)
                self._fleet.give_way(self)
                self.queue(wants_a_slot=True)
            except (NotNow, HostUnreachable) as wait:
                self._waits[status.task.id] = str(wait)
            except DelegationRefused as refusal:
                mark = Mark.DECLINED if status.role.is_parent_agent else Mark.REFUSED
                mark = Mark.UNREVIEWED if status.role is Role.REVIEWER else mark
                await plan.journal.mark(status.task.id, mark, str(refusal))
        if plan.state.last_seq == before and self.has_room():
            self._passing_until = time.monotonic() + REST_S
        return plan.state.last_seq > before

    async def launch_one(self, request: RunRequest) -> str:
        needs = self._requirements(request)
        await self._fleet.wait_for_slot(needs.host)
        launch = await self._launch_or_refuse(request, await self._begin_round({needs}))
        # The caller may be about to take the daemon down with it, so it waits for the start.
        with suppress(TransportError):
            await self._fleet.host(self._plan.state.runs[launch.id].host).start(launch)
        return launch.id

    async def launch_judge(self) -> bool:
        request = RunRequest(None, Role.JUDGE)
        try:
            await self._launch(request, await self._begin_round({self._requirements(request)}))
        except (NotNow, HostUnreachable) as wait:
            self._waits[NO_TASK] = str(wait)
            return False
        self._waits.pop(NO_TASK, None)
        return True

    async def refuse(self, task: str, reason: str) -> None:
        subject, reason = self._plan.one_line(f"delegate {task}"), self._plan.one_line(reason)
        await self._plan.journal.write(lambda each: each.ledger.refuse(subject, "dispatch", reason))

    def _requirements(self, request: RunRequest) -> RunSpec:
        return spec_of(self._plan.settings, self._plan.state, request.task_id, request.role)

    def _all_requirements(self, ready: Iterable[TaskStatus]) -> set[RunSpec]:
        """Tasks that choose nothing all need the same hosts detected, so one speaks for them."""
        chosen = (task for task, each in self._plan.state.options.tasks.items() if each.chooses)
        named, found, spoken_for = {*self._plan.settings.tasks, *chosen}, set(), False
        for each in ready:
            if each.task.id in named or not spoken_for:
                found.add(self._requirements(_request(each)))
            spoken_for |= each.task.id not in named
            if spoken_for and not named:
                break
        return found

    async def _begin_round(self, needs: set[RunSpec]) -> _Round:
        plan = self._plan
        with self._fleet.placing():
            hosts = await detect_hosts(self._fleet, plan.settings, plan.folder.dwp_root, needs)
            await learn_lead(plan, self._fleet)
            return _Round(hosts, await plan.inputs())

    async def _launch_or_refuse(self, request: RunRequest, this_round: _Round) -> Launch:
        try:
            return await self._launch(request, this_round)
        except (BriefRefused, CannotRun, HostError) as refusal:
            await self.refuse(request.task_id, str(refusal))
            raise DelegationRefused(str(refusal)) from refusal

    async def _launch(self, request: RunRequest, this_round: _Round) -> Launch:
        plan = self._plan
        admit(plan, request, this_round.inputs)  # Before a slot or a pane is taken for nothing.
        if why := why_not_offered(
            plan.settings.of_task(request.task_id).gate_host, self._fleet.settings.hosts
        ):
            raise CannotRun(why)
        async with (
            self._reserve_slot(request, this_round.hosts) as (run_id, placement),
            self._target(placement.host, request, run_id) as target,
        ):
            worktree_inputs = await self._worktree_inputs(placement.host, request.role, this_round)
            with self._monitor.launching(run_id):
                slot = Slot(run_id, placement, target, worktree_inputs)
                launch = await record_launch(plan, request, slot, this_round.inputs)
                if placement.lease:
                    await placement.lease.keep_for_a_run(launch.timeout_s)
                self._monitor.watch(plan.state.runs[run_id], launch)
        return launch

    async def _worktree_inputs(self, host: Host, role: Role, this_round: _Round) -> WorktreeInputs:
        key, gathered = (host.name, role.is_parent_agent), this_round.worktree_inputs
        if key not in gathered:
            if role is Role.PARENT:  # A box that was ticked later would clash with its edits of the README.
                await self._plan.progress_files.write()
            gathered[key] = await run_sync(self._plan.worktree_inputs, role, host.settings)
        return gathered[key]

    @asynccontextmanager
    async def _reserve_slot(
        self, request: RunRequest, hosts: Detection
    ) -> AsyncIterator[tuple[str, Placement]]:
        """A new run's id and place. The slot is given back unless the block records the launch."""
        plan, fleet = self._plan, self._fleet
        last = latest_conversation(plan, request)
        run_id = paths.new_id(plan.state, request.task_id, request.role)
        with fleet.placing():
            placement = await hosts.place(
                self._requirements(request),
                owner=paths.lease_owner(run_id),
                prefer=last.preference if last else None,
            )
        if isinstance(placement, NoPlacement):
            raise (CannotRun if placement.lasting else NotNow)(placement.reason)
        parent_of = plan.repo.common_dir if request.role.is_parent_agent else None
        try:
            if parent_of and (other := fleet.parents.get(parent_of)):
                raise NotNow(f"the repository has a parent agent at work already: {other}")
            # It is taken before the next await, so that nobody can race for the slot.
            fleet.take_slot(placement.host.name, run_id, parent_of=parent_of)
            yield run_id, placement
        finally:
            if run_id not in plan.state.open_runs:
                fleet.free_slot(placement.host.name, run_id)
                if placement.lease:
                    await placement.lease.release()

    @asynccontextmanager
    async def _target(self, host: Host, request: RunRequest, run_id: str) -> AsyncIterator[str]:
        """Where the journal will place the run. A pane is opened first, since it has to be named."""
        if not self._plan.settings.is_in_a_pane(request.task_id, request.role):
            yield notes.target(host.name)
            return
        try:
            address = await host.reserve_pane(run_id)
        except HostError as error:  # Herdr may only be slow, or restarting.
            self._pane_failures += 1
            if self._pane_failures < PANE_TRIES:
                raise NotNow(str(error)) from error
            raise
        self._pane_failures = 0
        try:
            yield notes.target(host.name, pane=address.partition(":")[2])
        except Exception:
            with suppress(TransportError):
                await host.stop(run_id, "its launch was not recorded")
            raise
