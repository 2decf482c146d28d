"""The supervisor: the lanes and hosts of one state directory."""

import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.home import sole_owner
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.family import Family
from dwp.supervisor.feed import MemoryFeed, Subject
from dwp.supervisor.finished_plan import FinishedPlan
from dwp.supervisor.forges.token_variables import token_variables
from dwp.supervisor.gates.hosts import ConfiguredHosts
from dwp.supervisor.gates.keeper_runner import KeeperCheckRunner
from dwp.supervisor.gc.sweep import DAY_S, Cleanup, CleanupItem
from dwp.supervisor.git import Repository
from dwp.supervisor.jobs import describe
from dwp.supervisor.landing.branch_choice import record_move, refuse_to_split
from dwp.supervisor.landing.shared_branch import SharedBranch
from dwp.supervisor.lane import Lane
from dwp.supervisor.launch.planner_notes import PlannerNotes
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.runs.collect import retry_until_reachable
from dwp.supervisor.settings import Settings, load_settings
from dwp.supervisor.store import Mode, Store
from dwp_transports.hosts import Host
from dwp_transports.runner.util import own_tokens

UPKEEP_S = 5
FULL_CLEANUP_S = 3600

log = structlog.get_logger()


class Supervisor:
    def __init__(self, home: Path, settings: Settings, group: TaskGroup, *, resident: bool) -> None:
        self.home = home
        self.resident = resident
        self.started_at = time.time()
        self.store = Store(home)
        self.feed = MemoryFeed()
        self.fleet = Fleet(self.store, settings, home, on_change=self._on_fleet_change)
        self.lanes: dict[Path, Lane] = {}
        self.finished: dict[Path, FinishedPlan] = {}
        """Plans that the status still lists, although their lanes are closed."""
        self.family = Family(self)
        self.planner_notes = PlannerNotes(home, self.fleet)
        self.unopened: dict[Path, str] = {}
        """Stored plans that cannot be read at present, with the reason."""
        self.on_reload: list[Callable[[], Awaitable[list[str]]]] = []
        """Each takes on the new settings, and returns its warnings."""
        self._branches: dict[tuple[Path, str], SharedBranch] = {}
        self.opening = anyio.Lock()
        """Held while a lane is opened or closed."""
        self._cleaning = anyio.Lock()
        self._keep_days = settings.keep_days
        self._group = group

    async def open(self, folder: Path) -> PlanContext:
        return await run_sync(PlanContext, folder, self.store)

    async def lane(self, folder: Path) -> Lane:
        """The plan's lane. A new one sees to what is in flight, and launches only if it was submitted."""
        async with self._turn_to_open(folder):
            return await self._lane(folder)

    @asynccontextmanager
    async def _turn_to_open(self, folder: Path) -> AsyncIterator[None]:
        # A folder that has just come back may hold a new plan, for which the old lane must not answer.
        if lane := self.lanes.get(folder):
            await lane.plan.presence.settle()
        async with self.opening:
            yield

    async def _close_if_replaced(self, folder: Path) -> None:
        # Waiting here for a folder that is away would hold up the requests of every plan.
        if (lane := self.lanes.get(folder)) and not lane.plan.presence.is_away():
            with suppress(DwpError, OSError):  # The lane itself reports records that cannot be read.
                if await lane.plan.journal.refresh():
                    lane.wake()
            if lane.plan.is_replaced() and self.lanes.get(folder) is lane:
                self.lanes.pop(folder).close()

    async def set_branch(self, folder: Path, branch: str) -> Lane:
        """Have the plan land on this branch from now on. It is made if need be."""
        async with self._turn_to_open(folder):
            await self._close_if_replaced(folder)
            plan = await run_sync(PlanContext, folder, self.store, branch)
            await run_sync(plan.check)
            await run_sync(refuse_to_split, plan)
            lane = self.lanes.get(folder)
            if lane and lane.plan.branch != branch:
                if not lane.idle or lane.plan.state.last_seq != plan.state.last_seq:
                    raise DwpError(
                        f"{folder.name} is at work on {lane.plan.branch}",
                        remedy="leave out --branch, or pause the plan and wait for its agents",
                    )
                self.lanes.pop(folder).close()
            try:
                await run_sync(plan.make_branch)
                await run_sync(plan.remember, plan.mode)
            finally:
                if lane:  # Whatever went wrong, the plan stays supervised.
                    await self._lane(folder)
            lane = await self._lane(folder)
        await record_move(lane.plan)
        return lane

    async def _lane(self, folder: Path) -> Lane:
        await self._close_if_replaced(folder)
        if folder not in self.lanes:
            if not self.resident and not self.lanes:
                await self._count_other_plans(folder)
            await self._open_lane(folder)
        return self.lanes[folder]

    async def set_mode(self, folder: Path, mode: Mode, *, remember: bool = True) -> Lane:
        """Read the settings again, and try again whatever was refused or faulted before."""
        # The lock keeps requests in their order, and the lane from being closed halfway.
        async with self._turn_to_open(folder):
            lane = await self._lane(folder)
            if mode == "driven":
                await lane.plan.journal.refresh()
                await lane.plan.reload_and_clear_refusals()
            stored = (await run_sync(self.store.plans))[folder]
            if remember or stored.mode == "paused":
                await run_sync(lane.plan.remember, mode if remember else "attended")
            lane.plan.mode = mode
            lane.wake()
        log.info("steered", plan=folder.name, mode=mode)
        return lane

    async def reload(self) -> dict[str, list[str]]:
        """Read the hosts and notifiers again. Launches that the old hosts refused are tried again."""
        async with self.opening:
            settings, warnings = await run_sync(load_settings, None)
            own_tokens.add_variables(token_variables(settings))
            changes = self.fleet.reload(settings)
            for take_on in self.on_reload:
                warnings += await take_on()
            for lane in list(self.lanes.values()) if any(changes.values()) else ():
                try:
                    await lane.plan.reload_and_clear_refusals()
                except (DwpError, OSError) as error:  # One plan's failure never stops another.
                    warnings.append(f"{lane.plan.folder.name} keeps its settings: {error}")
                lane.wake()
        log.info("reloaded", **changes)
        return changes | {"warnings": warnings}

    async def shared_branch(self, plan: PlanContext) -> SharedBranch:
        return await self.shared_branch_of(plan.repo, plan.branch)

    async def shared_branch_of(self, repo: Repository, branch: str) -> SharedBranch:
        """Plans that land on the same branch share one merge train and one check runner."""
        key = (await run_sync(lambda: repo.common_dir), branch)
        if key not in self._branches:
            is_first = not self._branches
            hosts = ConfiguredHosts(self.fleet.checks, self.fleet.controller)
            runner = KeeperCheckRunner(str(self.store.identity()), repo, branch, hosts)
            self._branches[key] = SharedBranch(runner)
            if is_first:
                await run_sync(Cleanup(self.home, older_than_days=None, dry_run=False).landing_worktrees)
        return self._branches[key]

    def stop_dispatching(self) -> None:
        self.finished.clear()
        for lane in self.lanes.values():
            lane.plan.mode = "attended"

    async def _open_lane(self, folder: Path) -> None:
        plan = await self.open(folder)
        await run_sync(plan.check)
        await run_sync(plan.make_branch)
        if plan.mode == "completed":
            plan.mode = "attended"
        await run_sync(plan.remember, plan.mode)
        if plan.mode == "driven" and not self.resident:
            plan.mode = "attended"
        plan.refusals_cleared_seq = plan.state.last_seq if plan.mode == "driven" else 0
        inputs = await plan.inputs()
        branch = await self.shared_branch(plan)
        lane = self.lanes[folder] = Lane(
            plan, inputs, self.fleet, branch, self._group, self.feed, self.family
        )
        self.unopened.pop(folder, None)
        self.finished.pop(folder, None)
        lane.monitor.adopt()
        self._group.start_soon(lane.serve)

    async def _stored(self) -> list[Path]:
        plans = (await run_sync(self.store.plans)).values()
        folders = (plan.folder for plan in plans if plan.mode != "completed")
        return [folder for folder in folders if folder not in self.finished and folder.exists()]

    async def recover(self) -> None:
        """Open the stored plans. Their runs take their slots before any lane may launch."""
        with self.fleet.closed():
            for folder in await self._stored():
                try:
                    await self.lane(folder)
                except Exception as error:  # One plan's failure never stops another.
                    if not await self._store_if_merged(folder):
                        self.note_unopened(folder, describe(error))

    async def _store_if_merged(self, folder: Path) -> bool:
        """A complete plan whose branch has been deleted can have no lane, and needs none."""
        with suppress(Exception):  # The caller reports why the plan cannot be opened.
            async with self.opening:
                plan = await self.open(folder)
                if await run_sync(plan.has_outlived_its_branch):
                    await run_sync(plan.remember, "completed")
                    self.unopened.pop(folder, None)
                    return True
        return False

    def note_unopened(self, folder: Path, problem: str) -> None:
        if self.unopened.get(folder) != problem:
            log.error("open_failed", plan=folder.name, problem=problem)
        self.unopened[folder] = problem
        self.feed.publish(Subject("plan", str(folder)), problem)

    async def _count_other_plans(self, folder: Path) -> None:
        """A daemon that lasts for one command leaves other plans alone, but their agents do hold slots."""

        async def hold_slot(name: str, run_id: str) -> None:
            with suppress(DwpError):
                host = self.fleet.host(name)
                await retry_until_reachable(host, partial(host.wait, run_id))
            self.fleet.free_slot(name, run_id)

        for other in set(await self._stored()) - {folder}:
            with suppress(DwpError, OSError):
                plan = await self.open(other)
                for run in plan.state.open_runs.values():
                    if run.launched_by == plan.actor.identity:
                        self.fleet.take_slot(run.host, run.id)
                        self._group.start_soon(hold_slot, run.host, run.id)

    async def keep_tidy(self) -> None:
        while True:
            await anyio.sleep(UPKEEP_S)
            try:
                if self.unopened:
                    await self.recover()
                await self.tidy()
            except Exception as error:
                log.error("upkeep_failed", problem=describe(error))

    async def store_finished_plans(self) -> None:
        """For a daemon that leaves. One that stays lists them for a day first, in `letting_go.py`."""
        async with self.opening:
            for folder, lane in list(self.lanes.items()):
                if lane.idle and lane.is_over():
                    self.lanes.pop(folder).close()
                    await run_sync(lane.plan.remember, "completed")

    async def tidy(self) -> None:
        """Let go of plans that are gone, and of landing worktrees that nobody needs."""
        for folder, lane in list(self.lanes.items()):
            if lane.idle and (lane.plan.presence.is_removed() or lane.plan.is_replaced()):
                self.lanes.pop(folder).close()
        for folder in [each for each in self.unopened if not each.exists()]:
            del self.unopened[folder]
            self.feed.publish(Subject("plan", str(folder)), "closed")
        busy = {
            (lane.plan.repo.common_dir, lane.plan.branch) for lane in self.lanes.values() if not lane.idle
        }
        for key, branch in list(self._branches.items()):
            if key not in busy:
                await branch.check_runner.free_disk()

    async def keep_clean(self) -> None:
        """A task of its own, so that a slow host holds up no other upkeep."""
        last = last_full = -math.inf
        while True:
            await anyio.sleep(UPKEEP_S)
            days = min([self._keep_days, *(lane.plan.settings.keep_days for lane in self.lanes.values())])
            now = time.monotonic()
            # Reading the journals of finished plans is the dear part, so that is done seldom.
            full = now - last_full >= FULL_CLEANUP_S
            if not full and now - last < days * DAY_S / 10:
                continue
            last, last_full = now, now if full else last_full
            try:
                found = await self.clean(lanes_only=not full)
            except Exception as error:
                log.error("cleanup_failed", problem=describe(error))
            else:
                if removed := Counter(each.kind for each in found if each.reason is None):
                    log.info("cleaned", **removed)

    async def clean(
        self, *, older_than_days: float | None = None, dry_run: bool = False, lanes_only: bool = False
    ) -> list[CleanupItem]:
        """Remove what is no longer needed. No lane is opened for it, so nothing is set going."""
        cleanup = Cleanup(self.home, older_than_days=older_than_days, dry_run=dry_run)

        async def clean_host(host: Host) -> None:
            await self.fleet.settled(host.name)
            await cleanup.host(host, keep_days=self._keep_days)

        async with self._cleaning:
            if not dry_run:
                await self.planner_notes.discard_abandoned()
            for folder in list(self.lanes if lanes_only else await run_sync(self.store.plans)):
                try:
                    if lane := self.lanes.get(folder):
                        await lane.plan.journal.refresh()
                    if folder.exists():
                        await cleanup.plan(lane.plan if lane else await self.open(folder))
                except Exception as error:  # One plan's failure never stops another.
                    cleanup.skip("plan", folder.name, describe(error))
            async with anyio.create_task_group() as group:
                for host in {*self.fleet.hosts.values(), self.fleet.controller}:
                    group.start_soon(clean_host, host)
            await run_sync(cleanup.landing_worktrees)
            await run_sync(partial(cleanup.archived_logs, keep_days=self._keep_days))
            await run_sync(cleanup.errors_log)
        return cleanup.items

    async def close_check_runners(self) -> None:
        for branch in list(self._branches.values()):
            await branch.check_runner.close()

    def _on_fleet_change(self) -> None:
        for name, host in self.fleet.hosts.items():
            self.feed.publish(
                Subject("host", name=name), (host.state, host.problem, self.fleet.why_drained(host.entry))
            )
        for name, pool in self.fleet.pools.items():
            self.feed.publish(
                Subject("host", name=name), (pool.state, pool.problem, list(pool.hosts), pool.is_drained)
            )
        for lane in self.lanes.values():
            lane.wake()


def _identify_plans(store: Store) -> None:
    """Version 1 knew a plan by its folder alone. One that was submitted may have no run to know it by."""
    for known in store.plans().values():
        if known.identity is None and known.mode in ("driven", "paused"):
            with suppress(DwpError, OSError):
                PlanContext(known.folder, store).remember(known.mode)


@asynccontextmanager
async def supervising(home: Path, *, resident: bool) -> AsyncIterator[Supervisor]:
    """Own a state directory. Leaving the block leaves agents running, for the next supervisor to adopt."""
    settings, _ = load_settings(None)
    own_tokens.add_variables(token_variables(settings))
    with sole_owner(home):
        Store(home).create()
        await run_sync(_identify_plans, Store(home))
        async with anyio.create_task_group() as group:
            supervisor = Supervisor(home, settings, group, resident=resident)
            group.start_soon(supervisor.fleet.serve)
            if resident:
                await supervisor.recover()
                group.start_soon(supervisor.keep_tidy)
                group.start_soon(supervisor.keep_clean)
            else:
                with suppress(OSError):  # A full disk must not keep `dwpd gc` from starting.
                    Cleanup(home, older_than_days=None, dry_run=False).errors_log()
            yield supervisor
            for plan in [lane.plan for lane in supervisor.lanes.values()]:
                # Leaving must not hang on another writer's lock, or fail on a plan that cannot be read.
                with suppress(DwpError, OSError):
                    patience_s = 1 if plan.journal.why_held_up() else 10
                    with anyio.move_on_after(patience_s):
                        await plan.progress_files.write()
            if not resident:
                await supervisor.tidy()
                await supervisor.store_finished_plans()
            await supervisor.close_check_runners()
            await supervisor.fleet.wind_down()
            group.cancel_scope.cancel()
