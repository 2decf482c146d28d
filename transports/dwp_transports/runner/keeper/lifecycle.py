"""The life of one run: prepare a worktree, run the agent, capture its work, write the outcome.

Each step leaves a document in the run's directory, so that a runner can finish for a keeper that died.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from ..agents.sessions import MTIME_SLACK_S
from ..checks import store
from ..herdr.replies import Replies
from ..herdr.workspace import Workspace
from ..network.refusals import in_words, refusals_in
from ..pool_worker import EVICTED, is_leaving
from ..run import ports_and_temp, watchdog
from ..run.agent_process import headless_monitor
from ..run.directory import MARKER, RunDir
from ..run.launcher_process import LauncherMonitor
from ..run.log import Log
from ..run.meter import Meter
from ..sandbox import commands as sandbox
from ..sandbox import private_network
from ..util.git import GitError
from ..util.json_lines import Json
from ..util.processes import Tree, adopt_orphans, leave_session
from ..worktree.setup import Unprepared
from .check import run_check
from .resuming import take_turn, why_afresh
from .run_worktree import (
    TAKEN_OVER,
    CaptureInterrupted,
    commit_work,
    prepare,
    release_worktree,
    with_real_worktree,
)

_EXEC_WINDOW_S = 0.1
_ROOM_FOR_ENDING_BYTES = 64 << 10


def keep(
    staged: RunDir,
    on_published: Callable[[], None],
    monitor: Callable[[RunDir, Json, Meter], LauncherMonitor] = headless_monitor,
) -> None:
    """Be the keeper of a staged run, unless its id is taken. The caller is a process made for this."""
    with staged.lock(wait=True):
        run = staged.publish()
        on_published()
        if run is None:
            return
        with (run.path / "keeper.log").open("ab") as own_log:
            os.dup2(own_log.fileno(), 2)
        os.chdir(run.path)  # By this, and the lock, a descendant is traced to its run.
        adopt_orphans()
        request = run.request()
        tree = Tree(MARKER, request["marker"], root=os.getpid())
        private_network.serve_from_here(request, run.path)
        if run.is_check:
            _end_check(run, request, _eviction(run) or run_check(run, request), tree)
            return
        ending = _get_ready(run, request, tree)
        request = with_real_worktree(run, request)
        meter = _meter(run, request)
        # If the disk fills up and the ending cannot be written, the agent has to be run again.
        room = run.path / "room"
        with suppress(OSError):
            room.write_bytes(bytes(_ROOM_FOR_ENDING_BYTES))
        ending = ending or take_turn(
            run, request, meter, lambda turn: monitor(run, turn, meter).run_to_end(tree)
        )
        leave_session()  # A keeper that started no agent is still in its pane, which it is about to close.
        room.unlink(missing_ok=True)
        if ending != run.read("ending"):  # The monitor has usually written it.
            run.write("ending", ending)
        with suppress(CaptureInterrupted):  # A runner goes on from the ending.
            _write_outcome(run, request, ending, tree, meter)


def outcome_of(run: RunDir, *, wait: bool) -> Json | None:
    """A run's outcome, finishing for its keeper if that is lost. None if it runs and `wait` is not set."""
    request = run.request()
    if outcome := run.read("outcome"):
        return outcome
    with run.lock(wait=wait) as held:
        if held and not run.read("outcome"):
            watchdog.wait_until_gone(run)
            # A child that the keeper started as it died shows its marker only once its exec is done.
            time.sleep(_EXEC_WINDOW_S)
            tree = Tree(MARKER, request["marker"])
            tree.end()
            (run.path / TAKEN_OVER).touch()
            request = with_real_worktree(run, request)
            stop = run.read("stop")
            unknown = {"ending": "stopped", "detail": stop["reason"]} if stop else {"ending": "lost"}
            ending = run.read("ending") or _reply_left(run, request) or unknown
            if run.is_check:
                _end_check(run, request, ending, tree)
            else:
                _write_outcome(run, request, ending, tree, _meter(run, request))
        return run.read("outcome")


def release(run: RunDir) -> bool:
    """Release a run's worktree, unless it is in use or holds the only copy of something."""
    outcome = outcome_of(run, wait=False)
    if run.is_check:
        if outcome and outcome["ending"] != "never_started":
            store.remove(run)
        return outcome is not None
    Workspace(run).close_if_over()
    return outcome is not None and release_worktree(run, outcome)


def _eviction(run: RunDir) -> Json | None:
    return {"ending": "stopped", "detail": EVICTED} if is_leaving(run.path.parents[1]) else None


def _end_check(run: RunDir, request: Json, ending: Json, tree: Tree) -> None:
    """A check has no work to capture."""
    run.bundle.unlink(missing_ok=True)
    tree.end()
    ports_and_temp.give_up(run)
    run.write("outcome", {**ending, "started_at": request["started_at"], "ended_at": time.time()})


def _get_ready(run: RunDir, request: Json, tree: Tree) -> Json | None:
    """Prepare the worktree, and add the run's own variables to `request`.

    Returns the run's ending if its agent is not to start.
    """
    if eviction := _eviction(run):
        return eviction
    try:
        request["env"].update(ports_and_temp.claim(run))
        prepare(run, request)
    except (GitError, OSError, Unprepared) as error:
        stop = run.read("stop")
        tree.end()
        if stop:
            return {"ending": "stopped", "detail": stop["reason"]}
        # The checkout is the first thing to run in a sandbox, so only a failure needs a trial to explain it.
        return {"ending": "unprepared", "detail": sandbox.obstacle(request) or str(error)}
    return None


def _meter(run: RunDir, request: Json) -> Meter:
    """Sessions are known by their folder and time, so those of a spare's last run must be too old."""
    released_at = (run.read("worktree") or {}).get("vacated_at", 0)
    since = max(request["started_at"], released_at + MTIME_SLACK_S)
    return Meter(run, {**request, "started_at": since, "began_at": request["started_at"]})


def _reply_left(run: RunDir, request: Json) -> Json | None:
    if not run.read("ask"):
        return None
    replies = Replies(run, Log(run.path, request["log_cap"]), os.environ)
    replies.collect()
    return replies.ending()


def _write_outcome(run: RunDir, request: Json, ending: Json, tree: Tree, meter: Meter) -> None:
    run.bundle.unlink(missing_ok=True)
    ending = {**ending, "usage": meter.close(), "utc_offset_s": time.localtime().tm_gmtoff}
    ending.update(conversation=meter.conversation, afresh=why_afresh(run))
    try:
        work = commit_work(run, request)
    finally:
        tree.end()  # A git filter may have left a process too.
        ports_and_temp.give_up(run)
    Workspace(run).close()
    log = Log(run.path, request["log_cap"])
    log.join_tail()
    if refused := refusals_in(run.path):
        ending["refused_hosts"] = refused
        with suppress(OSError), log.path.open("a") as file:
            file.write(f"[dwpd] {in_words(refused)}\n")
    run.write("outcome", {**ending, **work, "started_at": request["started_at"], "ended_at": time.time()})
    log.drop_tail()
