"""The status document: what `dwpd status --json` prints, and every other view is drawn from."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.encoding import JsonObject
from dwp.record.state import Delegation
from dwp.supervisor import attempts
from dwp.supervisor.lane import Lane
from dwp.supervisor.open_plan import OpenPlan
from dwp.supervisor.settings import load_settings
from dwp.supervisor.standing import Scene, Standing, survey, unfinished
from dwp.supervisor.store import Store

VERSION = 1


def from_records(folders: Iterable[Path], store: Store) -> JsonObject:
    """The status when no daemon runs. It writes nothing and asks no host."""
    plans, delegations = [], []
    for folder in folders:
        try:
            plan = OpenPlan(folder, store)
            scene = plan.scene()
        except (DwpError, OSError) as error:
            plans.append(_unreadable(folder, str(error)))
            continue
        plans.append(_plan(plan, scene, survey(plan.state, scene), supervised=False))
        delegations += _delegations(plan)
    hosts = [
        {"name": name, "state": "unknown", "slots": host.slots, "launcher": host.ak}
        for name, host in load_settings(None)[0].hosts.items()
    ]
    return {"version": VERSION, "daemon": None, "plans": plans, "delegations": delegations, "hosts": hosts}


def of_lane(lane: Lane) -> JsonObject:
    if lane.scene is None:
        return _unreadable(lane.plan.folder.path, lane.problem) | {
            "state": "error" if lane.problem else "running"
        }
    entry = _plan(lane.plan, lane.scene, lane.standings, supervised=True)
    if lane.problem:
        return entry | {"state": "error", "reason": lane.problem}
    return entry if lane.idle else entry | {"state": "running"}


def _plan(plan: OpenPlan, scene: Scene, standings: Mapping[str, Standing], *, supervised: bool) -> JsonObject:
    states = {standing.state for standing in standings.values()}
    reason = command = None
    if states == {"completed"}:
        held = unfinished(plan.state, scene)
        state = "needs_parent" if held else "completed"
        reason, command = (held.reason, held.next) if held else (None, None)
    elif supervised or states.isdisjoint({"ready", "running", "landing"}):
        state = "needs_parent"
    else:
        state, reason, command = "stopped", "no dwpd is running it", scene.dwpd("run")
    return {
        "plan": plan.folder.name,
        "folder": str(plan.folder.path),
        "branch": plan.branch,
        "state": state,
        "reason": reason,
        "next": command,
        "warnings": plan.warnings,
        "tasks": [
            {
                "id": standing.task.id,
                "title": standing.task.title,
                "state": standing.state,
                "reason": standing.reason or None,
                "next": standing.next,
            }
            for standing in standings.values()
        ],
    }


def _unreadable(folder: Path, reason: str | None) -> JsonObject:
    known = {"plan": folder.name, "folder": str(folder), "state": "error", "reason": reason}
    return known | {"branch": None, "next": None, "warnings": [], "tasks": []}


def _delegations(plan: OpenPlan) -> list[JsonObject]:
    return [_delegation(plan, delegation) for delegation in plan.state.delegations.values()]


def _delegation(plan: OpenPlan, delegation: Delegation) -> JsonObject:
    ours = attempts.launched_by(delegation, plan.actor.identity)
    fate = max(delegation.marks, key=lambda word: delegation.marks[word].seq, default=None)
    return {
        "id": delegation.id,
        "plan": plan.folder.name,
        "task": delegation.task,
        "host": attempts.host_of(delegation) if ours else None,
        "state": delegation.state,
        "agent": delegation.launch.get("kind"),
        "read_only": delegation.read_only,
        "launched_at": delegation.launch["ts"],
        "branch": attempts.branch_of(plan.state, delegation.id) if ours else None,
        "fate": fate,
        "reason": delegation.marks[fate].detail if fate else (delegation.end or {}).get("note"),
    }
