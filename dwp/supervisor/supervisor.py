"""The supervisor: the lanes and hosts of one state directory."""

import fcntl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.supervisor.fleet import Fleet
from dwp.supervisor.gatehouse import Gatehouse
from dwp.supervisor.lane import Lane
from dwp.supervisor.open_plan import OpenPlan
from dwp.supervisor.settings import Settings, load_settings
from dwp.supervisor.store import KnownPlan, Store


class StateDirInUse(DwpError):
    pass


class Supervisor:
    def __init__(self, home: Path, store: Store, settings: Settings, group: TaskGroup) -> None:
        self.home = home
        self.store = store
        self.fleet = Fleet(settings, home, on_change=self._wake_lanes)
        self.lanes: dict[Path, Lane] = {}
        self.gatehouses: dict[tuple[Path, str], Gatehouse] = {}
        self._group = group

    async def submit(self, folder: Path) -> Lane:
        """Take a plan on as a lane. Whatever was refused or faulted before is tried again."""
        plan = await run_sync(self._open, folder)
        plan.forgiven_seq = plan.state.last_seq
        self.store.remember(KnownPlan(folder, plan.branch))
        # Lanes that share a branch share one landing queue.
        key = (plan.repo.common_dir, plan.branch)
        gatehouse = self.gatehouses.setdefault(key, Gatehouse(self.home, plan.repo, plan.branch))
        lane = self.lanes[folder] = Lane(plan, self.fleet, gatehouse, self._group)
        self._group.start_soon(lane.serve)
        return lane

    def _wake_lanes(self) -> None:
        for lane in self.lanes.values():
            lane.wake()

    def _open(self, folder: Path) -> OpenPlan:
        plan = OpenPlan(folder, self.store)
        plan.repo.check()
        plan.repo.tip(plan.branch)
        return plan


@asynccontextmanager
async def supervising(home: Path) -> AsyncIterator[Supervisor]:
    """Own a state directory. Leaving the block leaves agents running, for the next supervisor to adopt."""
    settings, _ = load_settings(None)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _sole_owner(home):
        store = Store(home)
        store.create()
        try:
            async with anyio.create_task_group() as group:
                supervisor = Supervisor(home, store, settings, group)
                group.start_soon(supervisor.fleet.serve)
                yield supervisor
                group.cancel_scope.cancel()
        finally:
            for gatehouse in supervisor.gatehouses.values():
                gatehouse.clear()


@contextmanager
def _sole_owner(home: Path) -> Iterator[None]:
    with (home / "daemon.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            remedy = "stop that one, or give this one its own DWPD_HOME"
            raise StateDirInUse(f"another dwpd is using {home}", remedy=remedy) from error
        yield
