"""The life of one run: prepare a worktree, see the agent through, capture its work, write the outcome.

Each step leaves a document in the run's directory, so that a runner can finish for a keeper that died.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from .agent import Agent
from .frames import Json
from .git import GitError
from .meter import Meter
from .panes import Workspace
from .processes import Tree, adopt_orphans, leave_session
from .provisioning import Unprepared
from .replies import Replies
from .rundir import MARKER, RunDir
from .sessions import MTIME_SLACK_S
from .tenancy import TAKEN_OVER, give_up, placed, prepare, secure_work
from .transcript import Log
from .worker import EVICTED, is_leaving

_EXEC_WINDOW_S = 0.1


def keep(
    staged: RunDir, on_published: Callable[[], None], watcher: Callable[[RunDir, Json, Meter], Agent] = Agent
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
        ending = _get_ready(run, request, tree)
        request = placed(run, request)
        meter = _meter(run, request)
        ending = ending or watcher(run, request, meter).see_through(tree)
        leave_session()  # A keeper that started no agent is still in its pane, which it is about to close.
        run.write("ending", ending)
        _await_turn(run)
        _conclude(run, request, ending, tree, meter)


def settle(run: RunDir, *, wait: bool) -> Json | None:
    """A run's outcome, finishing for its keeper if that is lost. None if it runs and `wait` is not set."""
    request = run.request()
    if outcome := run.read("outcome"):
        return outcome
    with run.lock(wait=wait) as held:
        if held and not run.read("outcome"):
            # A child that the keeper started as it died shows its marker only once its exec is done.
            time.sleep(_EXEC_WINDOW_S)
            tree = Tree(MARKER, request["marker"])
            tree.end()
            (run.path / TAKEN_OVER).touch()
            request = placed(run, request)
            stop = run.read("stop")
            unknown = {"ending": "stopped", "detail": stop["reason"]} if stop else {"ending": "lost"}
            ending = run.read("ending") or _reply_left(run, request) or unknown
            _conclude(run, request, ending, tree, _meter(run, request))
        return run.read("outcome")


def release(run: RunDir) -> bool:
    """Give up a run's worktree, unless it is in use or holds the only copy of something."""
    outcome = settle(run, wait=False)
    Workspace(run).close_if_over()
    return outcome is not None and give_up(run, outcome)


def _get_ready(run: RunDir, request: Json, tree: Tree) -> Json | None:
    """Prepare the worktree. Returns the run's ending if its agent is not to start."""
    if is_leaving(run.path.parents[1]):
        return {"ending": "stopped", "detail": EVICTED}
    try:
        prepare(run, request)
    except (GitError, OSError, Unprepared) as error:
        stop = run.read("stop")
        tree.end()
        if stop:
            return {"ending": "stopped", "detail": stop["reason"]}
        return {"ending": "unprepared", "detail": str(error)}
    return None


def _await_turn(run: RunDir) -> None:
    """Keepers that were stopped together each pick a moment of their own to capture."""
    time.sleep((run.read("stop") or {}).get("spread_s", 0) * os.urandom(1)[0] / 256)


def _meter(run: RunDir, request: Json) -> Meter:
    """Sessions are known by their folder and time, so those of a spare's last run must be too old."""
    vacated_at = (run.read("worktree") or {}).get("vacated_at", 0)
    return Meter(run, {**request, "started_at": max(request["started_at"], vacated_at + MTIME_SLACK_S)})


def _reply_left(run: RunDir, request: Json) -> Json | None:
    if not run.read("ask"):
        return None
    replies = Replies(run, Log(run.path, request["log_cap"]), os.environ)
    replies.collect()
    return replies.ending()


def _conclude(run: RunDir, request: Json, ending: Json, tree: Tree, meter: Meter) -> None:
    run.parcel.unlink(missing_ok=True)
    ending = {**ending, "usage": meter.close(), "utc_offset_s": time.localtime().tm_gmtoff}
    work = secure_work(run, request)
    tree.end()  # A git filter may have left a process too.
    Workspace(run).close()
    log = Log(run.path, request["log_cap"])
    log.join_tail()
    run.write("outcome", {**ending, **work, "started_at": request["started_at"], "ended_at": time.time()})
    log.drop_tail()
