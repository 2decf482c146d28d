"""The daemon's answers to `say` and `undo`."""

from anyio.to_thread import run_sync

from dwp.control import messages
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.record.vocabulary import Mark
from dwp.supervisor.feed import MemoryFeed
from dwp.supervisor.lane import Lane
from dwp.supervisor.operations import task_named
from dwp.supervisor.say import say as record_message
from dwp.supervisor.state import corrections, paths
from dwp.supervisor.steering.undo import steps as undoing
from dwp.supervisor.views.failure import detail_of

STOP_PATIENCE_S = 45
UNDO_WAIT_S = 5


async def say(lane: Lane, feed: MemoryFeed, request: messages.Say) -> Json:
    """It waits for a running agent to stop, since a daemon that lasts for one command leaves afterwards."""
    said = await record_message(lane, request.task, request.text, request.key)

    def has_stopped() -> bool:
        run = lane.plan.state.open_runs.get(said.run or "")
        return run is None or bool(lane.monitor.why_unheard(run))

    await feed.until(has_stopped, STOP_PATIENCE_S)
    return {"task": request.task, **said._asdict(), "driven": lane.plan.mode == "driven"}


async def undo(lane: Lane, feed: MemoryFeed, request: messages.Undo) -> Json:
    plan, name = lane.plan, request.task
    await plan.journal.refresh()
    task = task_named(plan, name)
    if await undoing.request(plan, task, authority=request.authority, marker=request.marker, key=request.key):
        lane.wake()

    def is_settled() -> bool:
        return corrections.open_undo(plan.state, name) is None

    await feed.until(is_settled, UNDO_WAIT_S)
    if not is_settled():
        if lane.idle and lane.problem:
            raise DwpError(lane.problem, remedy="put that right; the undo is on record, and then goes on")
        return {"settled": False}
    marks = plan.state.marks_of(name)
    asked_seq = marks[Mark.UNDO].seq
    is_undone = plan.state.undone_seq(name) > asked_seq
    log = plan.folder.path / paths.rejection_file(paths.undo_id(asked_seq))
    return {
        "settled": True,
        "task": name,
        "undone": is_undone,
        "commit": marks[Mark.UNDONE].detail if is_undone else None,
        "reason": None if is_undone else marks[Mark.STAYS].detail,
        "detail": None if is_undone else detail_of(log),
        "built_on": await run_sync(undoing.built_on, plan, name),
    }
