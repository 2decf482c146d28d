"""Starting and stopping the lanes of a hub's children, and ordering plans.

A child that its hub stops is only no longer submitted. So the hub can start it again, and leaves alone one
that a person has paused.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan import limits
from dwp.record import notes
from dwp.record.vocabulary import Cause
from dwp.supervisor.hub import order
from dwp.supervisor.jobs import JobKind, Jobs
from dwp.supervisor.lane import Lane
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.store import Mode, Store


class Supervisor(Protocol):
    home: Path
    resident: bool
    store: Store
    lanes: dict[Path, Lane]

    async def open(self, folder: Path) -> PlanContext: ...

    async def lane(self, folder: Path) -> Lane: ...

    async def set_mode(self, folder: Path, mode: Mode, *, remember: bool = True) -> Lane: ...


class Family:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._ordering = anyio.Lock()

    def tend(self, hub: Lane, jobs: Jobs) -> None:
        """Start the jobs that the children of a plan call for."""
        if not hub.inputs.children or hub.plan.mode != "driven":
            return
        if limits.holds(hub.plan.state) and any(each.plan.mode == "driven" for each in self.below(hub)):
            jobs.ensure(JobKind.CHILD.of(), partial(self._stop_at_a_limit, hub))
        for task, child in hub.inputs.children.items():
            status = hub.statuses.get(task)
            if status and status.step == "close_child":
                jobs.ensure(JobKind.CHILD.of(task), partial(hub.close_child, status.task))
            elif status and status.step == "run_child" and child.folder:
                lane = self._supervisor.lanes.get(child.folder)
                if lane is None or lane.plan.mode == "attended":
                    jobs.ensure(JobKind.CHILD.of(task), partial(self._submit, hub, child.folder))

    def at_work_for(self, hub: Lane) -> Iterator[tuple[str, Lane]]:
        """The hub's tasks that wait for a child's lane, each with that lane."""
        for task, child in hub.inputs.children.items():
            lane = child.folder and self._supervisor.lanes.get(child.folder)
            if (
                lane
                and lane is not hub
                and task in hub.statuses
                and hub.statuses.own(task).step == "run_child"
            ):
                yield task, lane

    def is_moving(self, lane: Lane) -> bool:
        """Whether a plan that this one waits for can get further without a person."""
        earlier = map(self._supervisor.lanes.get, lane.inputs.after if lane.inputs.order_blocker else ())
        others = [*(child for _, child in self.at_work_for(lane)), *filter(None, earlier)]
        return any(not other.idle for other in others)

    def below(self, hub: Lane) -> list[Lane]:
        """The lanes of its children and of theirs, each after its own hub."""
        found = [hub]
        for each in found:
            found += [lane for _, lane in self.at_work_for(each) if lane not in found]
        return found[1:]

    async def withdraw(self, hub: Lane) -> list[Lane]:
        """Have all plans below the hub launch nothing more, and return their lanes."""
        async with self._ordering:
            known = await run_sync(self._supervisor.store.plans)
            for child in hub.inputs.children.values():
                # Its agents may have outlived the daemon that launched them.
                if child.folder in known and child.step == "run_child":
                    await self._supervisor.lane(child.folder)
            lanes = self.below(hub)
            for lane in lanes:
                if lane.plan.mode == "driven":
                    await self._supervisor.set_mode(lane.plan.folder.path, "attended")
        return lanes

    async def _stop_at_a_limit(self, hub: Lane) -> None:
        why = notes.ending(Cause.LIMIT, f"its hub, {hub.plan.folder.name}, has reached a limit")
        for lane in await self.withdraw(hub):
            lane.monitor.stop(lane.monitor.ours(), why)

    async def _submit(self, hub: Lane, folder: Path) -> None:
        supervisor = self._supervisor
        async with self._ordering:
            await self._refuse_a_cycle(hub.plan.folder.path, [folder])
            lane = await supervisor.lane(folder)
            if hub.plan.mode == "driven" and lane.plan.mode == "attended":
                await supervisor.set_mode(folder, "driven", remember=supervisor.resident)

    async def put_after(self, folder: Path, after: Sequence[Path]) -> None:
        """Have a plan wait for these, in place of any that it waited for before."""
        async with self._ordering:
            for other in after:
                await self._supervisor.open(other)  # It must be a plan that can be read.
            await self._refuse_a_cycle(folder, after)
            lane = await self._supervisor.lane(folder)
            await run_sync(order.keep, self._supervisor.home, folder, lane.plan.identity, after)

    async def _refuse_a_cycle(self, folder: Path, after: Sequence[Path]) -> None:
        ways, seen = [[folder, each] for each in after], set(after)
        for way in ways:
            if way[-1] == folder:
                names = ", which waits for ".join(map(self._supervisor.store.selector_of, way[1:]))
                if len(way) == 2:
                    raise DwpError(
                        f"{folder.name} would never start: it would wait for itself",
                        remedy="if you mean a plan of another repository, give its folder",
                    )
                raise DwpError(f"{folder.name} would never start: it would wait for {names}")
            with suppress(DwpError, OSError):  # A plan that cannot be read waits for nothing.
                plan = await self._supervisor.open(way[-1])
                hub = await run_sync(plan.relations.hub, plan.state)
                others = {child.folder for child in hub.executes.values() if child}
                others.update(await run_sync(plan.relations.awaited, plan.identity))
                ways += [[*way, each] for each in others - seen]
                seen |= others
