"""`dwpd handover`: give up the lead, and write the file. The journal comes first, so a repeat only writes."""

from collections.abc import Callable
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes, statements
from dwp.record.vocabulary import Cause
from dwp.supervisor.capacity.lead_check import insist_on_lead, learn_lead, witnesses
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.handover import archive
from dwp.supervisor.lane import Lane
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.wording import listed

PATIENCE_S = 120


async def hand_over(supervisor: Supervisor, folder: Path, out: Path) -> Lane:
    if out.is_dir() or not out.parent.is_dir() or out.resolve().is_relative_to(folder.resolve()):
        raise DwpError(f"cannot write {out}", remedy="give --out a file in a folder outside the plan's")
    lane = await supervisor.lane(folder)
    plan = lane.plan
    await learn_lead(plan, supervisor.fleet)
    if not (plan.state.lead and plan.state.lead.is_vacant):
        await insist_on_lead(plan, supervisor.fleet)
        await run_sync(_refuse_if_tied, plan)
        await _step_down(supervisor, lane)
    lane.wake()
    await _until(lambda: not lane.is_working(), "its work here has not stopped")
    await run_sync(archive.write, plan, out)
    return lane


def _refuse_if_tied(plan: PlanContext) -> None:
    """The file holds one plan, so the next lead would know neither what it waits for nor its children."""
    name, hub = plan.folder.name, plan.relations.hub(plan.state)
    if plan.base:
        raise DwpError(
            f"{name} lands through pull requests, which only this controller can follow",
            remedy="let it complete here",
        )
    if earlier := next(plan.relations.unfinished(plan.identity), None):
        raise DwpError(
            f"{name} waits for {earlier[0].name}, and would not wait on another controller",
            remedy="let that plan complete, or submit this one again without --after",
        )
    tasks = [*hub.creates.items(), *hub.executes.items()]
    if left := {child.plan for task, child in tasks if child and plan.state.status(task) != "completed"}:
        raise DwpError(
            f"{name} is a hub, and {listed(sorted(left))} would stay behind",
            remedy="hand it over once its children are complete",
        )


async def _step_down(supervisor: Supervisor, lane: Lane) -> None:
    plan, fleet = lane.plan, supervisor.fleet
    shared = {host.name for host in witnesses(fleet)}
    for run in plan.state.open_runs.values():
        if run.launched_by != plan.actor.identity:
            raise DwpError(f"{run.id} was launched by {run.launched_by}", remedy="wait for it to end")
    await supervisor.set_mode(plan.folder.path, "paused")

    def stop_own_runs() -> bool:
        own = [run for run in lane.monitor.ours() if run.host not in shared]
        lane.monitor.stop(own, notes.ending(Cause.HANDOVER, "stopped to move to another controller"))
        return not own and not lane.is_launching()

    await _until(stop_own_runs, "a run on this machine or in a pool has not stopped")
    # The next lead refuses a run that its host does not know, so each start must have arrived.
    with anyio.move_on_after(PATIENCE_S):
        for run in lane.monitor.ours():
            await fleet.settled(run.host)
            host = fleet.host(run.host)
            while run.end is None and host.state == "up" and await host.status(run.id) is None:
                await anyio.sleep(0.05)

    def record(transaction: Transaction) -> None:
        if any(run.host not in shared for run in transaction.state.open_runs.values()):
            raise DwpError("a run has been launched meanwhile", remedy="repeat the command")
        transaction.ledger.observe(statements.Lead(transaction.state.epoch), actor=plan.actor)

    async with plan.moving_branch:
        await plan.journal.write(record)


async def _until(condition: Callable[[], bool], problem: str) -> None:
    with anyio.move_on_after(PATIENCE_S):
        while not condition():
            await anyio.sleep(0.05)
        return
    raise DwpError(f"the plan is paused, but {problem}", remedy="see `dwpd status`, and repeat the command")
