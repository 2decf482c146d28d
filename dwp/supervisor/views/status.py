"""The status document: what `dwpd status --json` prints, and every other view is drawn from.

Times are seconds since the epoch. Nothing here asks a host, so a slow one cannot delay an answer.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dwp.errors import DwpError
from dwp.plan import consent, limits
from dwp.record.format.encoding import JsonObject
from dwp.record.runs import Run
from dwp.record.tally import epoch
from dwp.record.vocabulary import NO_TASK, THE_BRANCH, Mark
from dwp.supervisor.capacity import drained
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.settings import load_settings
from dwp.supervisor.state import attempts, paths, pulls
from dwp.supervisor.state.inputs import StatusInputs, TaskStatus
from dwp.supervisor.state.machine import latest_verdict
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.plan_blockers import unfinished
from dwp.supervisor.state.task_status import TaskStatuses
from dwp.supervisor.store import Store
from dwp.supervisor.views.failure import detail_of
from dwp_transports.hosts import HostSettings, entry_of
from dwp_transports.runner.network import refusals
from dwp_transports.runs import Usage

if TYPE_CHECKING:  # Reading the records does not need them, and they are slow to import.
    from dwp.supervisor.capacity.fleet import Fleet
    from dwp.supervisor.daemon import Supervisor
    from dwp.supervisor.lane import Lane
    from dwp.supervisor.runs.monitor import Heartbeat

VERSION = 1


def from_records(folders: Iterable[Path], store: Store) -> JsonObject:
    """The status of plans that no daemon has. It writes nothing."""
    plans, delegations = [], []
    for folder in folders:
        try:
            plan = PlanContext(folder, store)
            inputs = plan.read_inputs()
        except (DwpError, OSError) as error:
            plans.append(_unreadable(folder, str(error)))
            continue
        entry = _plan(plan, inputs, TaskStatuses(plan.state, inputs), as_of=time.time())
        if entry["state"] == "running":
            entry |= {"state": "stopped", "reason": "no dwpd is running it", "next": inputs.command(Next.RUN)}
        elif entry["state"] == "paused":  # `resume` needs a daemon.
            entry["next"] = inputs.command(Next.RUN)
        plans.append(entry)
        delegations += [_delegation(plan, each, None) for each in plan.state.runs.values()]
    settings, drained_hosts = load_settings(None)[0], drained.load(store.home)
    hosts = [_host(name, host) | {"drained": name in drained_hosts} for name, host in settings.hosts.items()]
    return _document(None, plans, delegations, hosts)


def from_memory(supervisor: Supervisor) -> JsonObject:
    held = [
        (lane.opened_at, of_lane(lane), [of_delegation(lane, each) for each in lane.plan.state.runs])
        for lane in supervisor.lanes.values()
    ]
    held += [(each.opened_at, each.entry(), each.delegations()) for each in supervisor.finished.values()]
    held.sort(key=lambda each: each[0])
    plans = [*(entry for _, entry, _ in held), *(_unreadable(*each) for each in supervisor.unopened.items())]
    delegations = [each for _, _, runs in held for each in runs]
    return _document(of_daemon(supervisor), plans, delegations, of_hosts(supervisor.fleet))


def of_hosts(fleet: Fleet) -> list[JsonObject]:
    """A pool has an entry, and so has each of its workers."""
    entries: list[JsonObject] = []
    for name, pool in fleet.pools.items():
        facts = {"state": pool.state, "since": pool.since, "reason": pool.problem}
        running = sum(map(fleet.running, pool.hosts))
        size = {"workers": pool.size, "max_workers": pool.max_workers, "running": running}
        size["checking"] = sum(map(fleet.checks.running, pool.hosts))
        entries.append(_host(name, pool.settings) | facts | size)
    for name, host in fleet.hosts.items():
        kept = fleet.pools[host.entry].why_kept(name) if host.settings.is_pool else None
        link: JsonObject = {
            "state": host.state,
            "since": host.since,
            "reason": host.problem or kept,
            "running": fleet.running(name),
            "checking": fleet.checks.running(name),
        }
        if detection := fleet.last_detected.get(name):
            link |= {"abilities": detection.abilities, "detected_at": detection.at}
        entries.append(_host(name, host.settings) | link)
    for entry in entries:
        entry["drained"] = bool(fleet.why_drained(entry_of(str(entry["name"]))))
    return sorted(entries, key=lambda entry: entry["name"] if entry_of(entry["name"]) in fleet.pools else "")


def of_daemon(supervisor: Supervisor) -> JsonObject:
    return {"pid": os.getpid(), "resident": supervisor.resident, "started_at": supervisor.started_at}


def of_lane(lane: Lane) -> JsonObject:
    entry = _plan(lane.plan, lane.inputs, lane.statuses, as_of=lane.reconciled_at)
    entry["idle"] = lane.idle
    needs, checks = lane.monitor.needs(), lane.whereabouts()
    writers = {run.task: run.id for run in lane.plan.state.open_runs.values() if run.role.writes}
    for task in entry["tasks"]:
        if task["id"] in writers:
            task["action"] = _action(lane.monitor.heartbeats.get(writers[task["id"]]))
        if where := checks.get(task["id"]):
            task["reason"] = "; ".join(filter(None, [task["reason"], where.words]))
            task["waits_for"] = "host" if where.is_cut_off else task["waits_for"]
        if task["id"] in needs:
            task["reason"], task["next"], task["waits_for"] = needs[task["id"]]
        if task["state"] == "ready" and lane.plan.mode == "driven":
            task["reason"] = lane.dispatcher.why_waiting(task["id"]) or task["reason"]
    if lane.problem:
        waits_for = "host" if lane.waits_for_a_host else None
        return entry | {"state": "error", "reason": lane.problem, "waits_for": waits_for}
    if not lane.idle:
        # A check of the branch, or a judge, belongs to no task.
        reason, command, waits_for = needs.get(NO_TASK, (None, None, None))
        if not reason and (where := checks.get(NO_TASK)):
            reason, waits_for = where.words, "host" if where.is_cut_off else None
        if not reason and entry["waits_for"] in ("pull_request", "forge"):
            reason, waits_for = entry["reason"], entry["waits_for"]
        busy = {"state": "running", "reason": reason, "next": command, "waits_for": waits_for}
        return entry if entry["state"] in ("paused", "waiting") else entry | busy
    if entry["state"] == "running" and lane.plan.mode == "driven" and (stuck := _stuck_child(lane)):
        return entry | stuck
    if entry["state"] == "running" and lane.plan.mode == "driven":
        return entry | {
            "state": "needs_parent",
            "reason": "delegations that dwpd did not launch fill its fan_out",
        }
    if entry["state"] == "running":
        return entry | {
            "state": "stopped",
            "reason": "it is not submitted",
            "next": lane.inputs.command(Next.SUBMIT),
        }
    return entry


def _stuck_child(hub: Lane) -> JsonObject | None:
    """An idle hub has the next command of a child that cannot go on."""
    for _, lane in hub.family.at_work_for(hub):
        child = of_lane(lane)
        first = next((each for each in (child, *child["tasks"]) if each["next"]), child)
        if first["reason"]:
            reason = f"its child {child['plan']} cannot go on: {first['reason']}"
            return {"state": "needs_parent", "reason": reason, "next": first["next"]}
    return None


def of_delegation(lane: Lane, run_id: str) -> JsonObject:
    return _delegation(lane.plan, lane.plan.state.runs[run_id], lane.monitor.heartbeats.get(run_id))


def _document(
    daemon: JsonObject | None, plans: list[JsonObject], delegations: list[JsonObject], hosts: list[JsonObject]
) -> JsonObject:
    listed = {"plans": plans, "delegations": delegations, "hosts": hosts}
    return {"version": VERSION, "now": time.time(), "daemon": daemon, **listed}


def _plan(
    plan: PlanContext, inputs: StatusInputs, statuses: Mapping[str, TaskStatus], *, as_of: float
) -> JsonObject:
    tasks = list(statuses.values())
    reason = command = merge = None
    if elsewhere := plan.state.why_not_led_by(inputs.identity):
        state, reason = "needs_parent", elsewhere
    elif all(each.state == "completed" for each in tasks):
        held = unfinished(plan.state, inputs)
        state = "completed" if held is None else "running" if held.step == "follow" else "needs_parent"
        merge = held.waits_for if held and held.step == "follow" else None
        reason, command = (held.reason, held.next) if held else (None, None)
    elif plan.mode == "paused":
        state, reason, command = "paused", "it is paused", inputs.command(Next.RESUME)
    elif inputs.order_blocker and inputs.order_blocker.waits_for == "plan" and plan.mode == "driven":
        state = "waiting"
    else:
        moving = any(each.moves_by_itself or each.step == "judge" for each in tasks)
        state = "running" if moving else "needs_parent"
    at_a_limit = state == "needs_parent" and any(each.waits_for == "limit" for each in tasks)
    # The clock of a finished plan has stopped.
    meters = replace(inputs.meters, now=None) if state == "completed" else plan.budget.meters()
    asks = [f"the contract needs your go-ahead: {each}" for each in consent.awaited(plan.state)]
    # Every ready task has the same log when the branch is broken.
    details = {log: detail_of(plan.folder.path / log) for log in {each.log for each in tasks} if log}
    held_limits = {hold.limit_id for hold in limits.holds(plan.state)}
    return {
        "plan": plan.folder.name,
        "folder": str(plan.folder.path),
        "branch": plan.branch,
        "state": state,
        "reason": reason,
        "next": command,
        "waits_for": "limit" if at_a_limit else "plan" if state == "waiting" else merge,
        "base": plan.base,
        "pull_request": pulls.url_of(plan.state),
        "after": list(map(str, inputs.after)),
        "children": list(inputs.tree_of_plans),
        "as_of": as_of,
        "has_parent": bool(inputs.settings.parent),
        "used": _used(plan),
        "warnings": [
            *plan.warnings,
            *plan.budget.advisories(),
            *_unconfirmed_ends(plan, inputs),
            *_kept_worktrees(plan),
            *filter(None, [plan.journal.why_held_up()]),
            *_changed_checks(plan),
            *_flaky_on_the_branch(plan),
            *_refused_hosts(plan),
            *asks,
        ],
        "meters": sorted(meters.abilities),
        "limits": [
            row.as_json() | {"held": row.limit.id in held_limits} for row in limits.report(plan.state, meters)
        ],
        "tasks": [
            {
                "id": status.task.id,
                "title": status.task.title,
                "state": status.state,
                "reason": status.reason or None,
                "next": status.next,
                "waits_for": status.waits_for,
                "pull_request": pulls.url_of(plan.state, status.task.id),
                "until": status.until,
                "action": None,
                "detail": details[status.log] if status.log else None,
                "choices": [choice._asdict() for choice in status.choices],
                "changed_nothing": status.state == "completed" and _made_no_commit(plan, status.task.id),
            }
            for status in tasks
        ],
    }


def _used(plan: PlanContext) -> JsonObject:
    """The sums of what agents have reported. None is unknown, which is not 0."""
    usage = list(plan.budget.usage.values())
    tokens = [each.tokens for each in usage if each.tokens is not None]
    costs = [each.cost_usd for each in usage if each.cost_usd is not None]
    return {"tokens": sum(tokens) if tokens else None, "cost_usd": round(sum(costs), 9) if costs else None}


def _made_no_commit(plan: PlanContext, task: str) -> bool:
    landed = [run for run in plan.state.runs_of(task) if Mark.LANDED in run.marks]
    return bool(landed) and not any(run.landed_commit for run in landed)


def _unconfirmed_ends(plan: PlanContext, inputs: StatusInputs) -> list[str]:
    unconfirmed_ends = attempts.unconfirmed_ends(plan.state, inputs.identity)
    remedy = f"once that host is back, a daemon or `{inputs.command(Next.RUN)}` ends it and fetches its work"
    return [f"{each.id} may still be running on {each.host}; {remedy}" for each in unconfirmed_ends]


def _changed_checks(plan: PlanContext) -> list[str]:
    """Work that a later attempt went on from is left out, unless it landed."""
    warned = (run for run in plan.state.runs.values() if run.warning)
    shown = (run for run in warned if run.landed_commit or run is attempts.latest(plan.state, run.task))
    return [f"{run.id}: {run.warning}" for run in shown]


def _refused_hosts(plan: PlanContext) -> list[str]:
    """Only each task's latest run counts. Many are refused the same hosts, and share a warning."""
    tasks: dict[tuple[str, ...], list[str]] = {}
    for run in {(run.task, run.role): run for run in plan.state.runs.values()}.values():
        if hosts := run.refused_hosts:
            tasks.setdefault(tuple(sorted(hosts)), []).append(run.id)
    return [
        f"{runs[-1]}{f' and {len(runs) - 1} more' if runs[1:] else ''}: {refusals.in_words(hosts)}"
        for hosts, runs in tasks.items()
    ]


def _flaky_on_the_branch(plan: PlanContext) -> list[str]:
    flaky = plan.state.marks_of(THE_BRANCH).get(Mark.FLAKY)
    return [f"on {plan.branch}, {flaky.detail}"] if flaky else []


def _kept_worktrees(plan: PlanContext) -> list[str]:
    """Only on this machine can we see that a person has since removed one."""
    kept = ((run, run.marks[Mark.KEPT].detail) for run in plan.state.runs.values() if Mark.KEPT in run.marks)
    return [
        f"the worktree of {run.id} is kept on {run.host}, and may hold work that exists nowhere else: {path}"
        for run, path in kept
        if not Path(path).is_relative_to(plan.store.home) or Path(path).exists()
    ]


def _unreadable(folder: Path, reason: str) -> JsonObject:
    known = {
        "plan": folder.name,
        "folder": str(folder),
        "state": "error",
        "reason": reason,
        "waits_for": None,
        "as_of": time.time(),
    }
    return known | {
        "branch": None,
        "base": None,
        "pull_request": None,
        "after": [],
        "children": [],
        "next": None,
        "warnings": [],
        "meters": [],
        "limits": [],
        "tasks": [],
        "has_parent": False,
        "used": Usage().model_dump(),
    }


def _delegation(plan: PlanContext, run: Run, heartbeat: Heartbeat | None) -> JsonObject:
    ours = run.launched_by == plan.actor.identity
    verdict = latest_verdict(run)
    return {
        "id": run.id,
        "plan": plan.folder.name,
        "folder": str(plan.folder.path),
        "task": run.task or None,
        "by_parent": not run.role.is_delegate,
        "role": run.role.name.lower(),
        "host": run.host if ours else None,
        "state": run.state,
        "transport": run.launch.get("transport"),
        "agent": run.launch.get("kind"),
        "profile": run.launch.get("profile"),
        **run.chosen,
        "read_only": not run.role.writes,
        "launched_at": epoch(run.launch["ts"]),
        "ended_at": epoch(run.end["ts"]) if run.end else None,
        "last_activity": heartbeat.last_activity if heartbeat else None,
        "question": heartbeat.question if heartbeat else None,
        "action": _action(heartbeat),
        "heard_at": heartbeat.at if heartbeat else None,
        **plan.budget.usage.get(run.id, Usage()).model_dump(),
        "branch": paths.branch_of(plan.state, run.id) if ours and run.role.writes else None,
        "fate": verdict,
        "commit": run.landed_commit,
        "warning": run.warning,
        "resumed": Mark.RESUMED in run.marks and Mark.AFRESH not in run.marks,
        "afresh": run.marks[Mark.AFRESH].detail if Mark.AFRESH in run.marks else None,
        "refused_hosts": run.refused_hosts,
        "reason": run.marks[verdict].detail if verdict else run.end_note or None,
    }


def _action(heartbeat: Heartbeat | None) -> JsonObject | None:
    return heartbeat.action.model_dump() if heartbeat and heartbeat.action else None


def _host(name: str, settings: HostSettings) -> JsonObject:
    unknown = dict.fromkeys(
        ("since", "reason", "running", "checking", "abilities", "detected_at", "workers", "max_workers")
    )
    slots = {"slots": settings.slots, "gate_slots": settings.gate_slots}
    return {"name": name, "state": "unknown", **slots, "launcher": settings.ak, **unknown}
