"""Letting go of a finished plan's journal, so that a daemon's memory does not grow with its history.

The status lists the plan for a day all the same. It gets a lane again when a request names it, or when it
changes, as by `dwpd add` or a reset of its branch.
"""

import ctypes
import gc
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
import structlog
from anyio.to_thread import run_sync

from dwp.record.tally import epoch
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.feed import Subject
from dwp.supervisor.finished_plan import FinishedPlan, outdated
from dwp.supervisor.jobs import describe
from dwp.supervisor.lane import Lane
from dwp.supervisor.views import status

KEEP_LANE_S = 30
KEEP_COMPLETED_S = 24 * 3600
POLL_S = 0.5

log = structlog.get_logger()


async def tend_finished_plans(supervisor: Supervisor) -> None:
    at_rest: list[Path] = []
    while True:
        await anyio.sleep(POLL_S)
        if at_rest:
            at_rest = []
            _give_back_memory()
        try:
            finished = dict(supervisor.finished)
            for folder in await run_sync(outdated, finished) if finished else ():
                await _take_up(supervisor, folder)
            for folder, plan in finished.items():
                if time.time() - plan.completed_at >= KEEP_COMPLETED_S:
                    await _store_as_completed(supervisor, folder)
            at_rest = [folder for folder, lane in supervisor.lanes.items() if _is_at_rest(lane)]
            for folder in at_rest:
                await _let_go(supervisor, folder)
        except Exception as error:
            log.error("upkeep_failed", problem=describe(error))


def _give_back_memory() -> None:
    gc.collect()  # A lane is full of cycles, and left to itself the daemon seldom looks for those.
    with suppress(AttributeError):  # Only glibc has this. It keeps what each thread frees unless it is told.
        ctypes.CDLL(None).malloc_trim(0)


def _is_at_rest(lane: Lane) -> bool:
    if not lane.idle or lane.requests or not lane.statuses.all_completed():
        return False
    quiet_s = time.time() - max(lane.opened_at, epoch(lane.plan.state.updated_at) or 0)
    is_troubled = lane.problem or lane.plan.journal.why_held_up()
    return quiet_s >= KEEP_LANE_S and not is_troubled and lane.is_over()


async def _let_go(supervisor: Supervisor, folder: Path) -> None:
    async with supervisor.opening:
        if not (lane := supervisor.lanes.get(folder)) or not _is_at_rest(lane):
            return
        runs = [status.of_delegation(lane, each) for each in lane.plan.state.runs]
        finished = FinishedPlan(lane, status.of_lane(lane), runs)
        if await lane.plan.journal.refresh():
            lane.wake()
        elif supervisor.lanes.get(folder) is lane and _is_at_rest(lane):
            supervisor.finished[folder] = finished
            supervisor.lanes.pop(folder).close()
            log.info("let_go", plan=folder.name)


async def _take_up(supervisor: Supervisor, folder: Path) -> None:
    try:
        # Its folder may be gone, or hold another plan by now.
        if folder.exists() and (plan := await supervisor.open(folder)).known:
            if await run_sync(plan.has_outlived_its_branch):  # That is no fault, but no lane can be opened.
                await _store_as_completed(supervisor, folder)
            elif folder in supervisor.finished:
                await supervisor.lane(folder)
    except Exception as error:  # One plan's failure never stops another.
        if folder not in supervisor.lanes:
            supervisor.note_unopened(folder, describe(error))
    _unlist(supervisor, folder)


async def _store_as_completed(supervisor: Supervisor, folder: Path) -> None:
    async with supervisor.opening:  # Or it could be submitted again meanwhile.
        if folder in supervisor.finished:
            known = (await run_sync(supervisor.store.plans))[folder]
            await run_sync(supervisor.store.remember, replace(known, mode="completed"))
            _unlist(supervisor, folder)


def _unlist(supervisor: Supervisor, folder: Path) -> None:
    if supervisor.finished.pop(folder, None):
        supervisor.feed.publish(Subject("plan", str(folder)), "unlisted")
