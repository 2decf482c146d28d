"""Where each task stands, why, and what moves it on: a pure function of the records.

The supervisor keeps no progress of its own. It acts on these standings and records what it did, so
a restarted daemon and `dwpd status` both arrive at the same ones.
"""

import graphlib
import shlex
from collections.abc import Mapping

from dwp.plan import schedule
from dwp.record.contract import Task
from dwp.record.contract_rules import command_class
from dwp.record.control_pairs import start_fingerprint_of, why_no_old_side
from dwp.record.state import PlanState
from dwp.record.surfaces import covers
from dwp.supervisor import accounts, attempts, parent
from dwp.supervisor.attempts import Fate
from dwp.supervisor.holds import launch_hold, park_in_the_way, unfinished
from dwp.supervisor.next_attempt import by_a_delegate, by_hand, by_the_parent_agent, parents, persons
from dwp.supervisor.scene import Hold, Scene, Standing

GRANTS = ("git_operations", "fs_write_repo_scope", "gate_command_exec")


def survey(state: PlanState, scene: Scene) -> dict[str, Standing]:
    """Every task's standing, in contract order."""
    tasks = state.contract.task_by_id
    held = launch_hold(state, scene)
    found: dict[str, Standing] = {}
    graph = {task.id: task.prerequisites for task in tasks.values()}
    for task in map(tasks.__getitem__, graphlib.TopologicalSorter(graph).static_order()):
        unmet = [other for other in task.prerequisites if not found[other].is_done]
        standing = (
            _under_way(task, state, scene)
            or _finished(task, state, scene)
            or (Standing(task, "waiting", f"after {', '.join(unmet)}") if unmet else None)
            or _next_attempt(task, state, scene)
        )
        if standing.state == "ready":
            standing = _held(task, held) if held else _parked(standing, state, scene) or standing
        found[task.id] = standing

    in_flight = attempts.in_flight(state, scene.identity)
    started = [task for task in tasks.values() if state.status(task.id) == "in_progress"]
    parent_at_work = parent.at_work(state, in_flight)
    for standing in found.values():
        if standing.state != "ready":
            continue
        # Started tasks yield only to those in flight, or two of them would wait for each other.
        clash = schedule.serialization(standing.task, in_flight if state.start(standing.task.id) else started)
        if in_flight and (parent_at_work or standing.step == "parent"):
            found[standing.task.id] = Standing(standing.task, "waiting", parent.WORKS_ALONE)
        elif clash:
            found[standing.task.id] = Standing(standing.task, "waiting", clash.reason)
    return {task: found[task] for task in tasks}


def is_complete(state: PlanState, scene: Scene, standings: Mapping[str, Standing]) -> bool:
    return all(standing.is_done for standing in standings.values()) and not unfinished(state, scene)


def _held(task: Task, held: Hold) -> Standing:
    if held.step == "judge":
        return Standing(task, "waiting", held.reason, step="judge", until=held.until)
    return Standing(task, "needs_parent", held.reason, held.next, held.step, held.until)


def _parked(standing: Standing, state: PlanState, scene: Scene) -> Standing | None:
    task = standing.task
    park = park_in_the_way(state, scene, task.id, by_parent=standing.step == "parent")
    if park is None:
        return None
    if park.cause == "login":
        return Standing(task, "needs_parent", accounts.describe(park), scene.dwpd("run"), until=park.until)
    return Standing(task, "waiting", accounts.describe(park), until=park.until)


def _next_attempt(task: Task, state: PlanState, scene: Scene) -> Standing:
    own, last = parents_own(task, state, scene), attempts.latest(state, task.id)
    if own and not own.parents_work:
        return own
    standing = own or by_a_delegate(task, state, scene)
    # A task that the parent agent has begun stays with it.
    if scene.settings.parent and (standing.parents_work or (last and last.by_parent)):
        return by_the_parent_agent(task, state, scene)
    return standing


def _under_way(task: Task, state: PlanState, scene: Scene) -> Standing | None:
    last = attempts.latest(state, task.id)
    if last is None:
        return None
    if not attempts.launched_by(last, scene.identity):
        if last.end:
            return None
        payload = shlex.quote(f'{{"delegation_id": "{last.id}"}}')
        reason = f"{last.id} is open, and was launched by {last.launch['actor']['identity']}"
        return persons(task, reason, scene.ledger(f"delegate cancel --task {task.id} --json {payload}"))
    if not last.end:
        return Standing(task, "running", f"{last.id} on {attempts.host_of(last)}")
    if not attempts.awaits_landing(last):
        return None
    if Fate.AWAITING in last.marks and (unsigned := attempts.unsigned(state, last)):
        cited = f"--criterion {unsigned[0]} --evidence-path {attempts.candidate_diff(last.id)}"
        reason = f"{last.id} passed its gates, and needs a person's sign-off on {', '.join(unsigned)}"
        return persons(task, reason, scene.ledger(f"signoff --task {task.id} {cited} --authority YOU"))
    if blocked := last.marks.get(Fate.BLOCKED):
        reason = f"{last.id} passed its gates but cannot land: {blocked.detail}"
        return Standing(task, "needs_parent", reason, scene.dwpd("run"), "land")
    return Standing(task, "landing", f"gating {last.id}", step="land")


def _finished(task: Task, state: PlanState, scene: Scene) -> Standing | None:
    if state.status(task.id) != "completed":
        return None
    if attempts.is_on_branch(state, task.id):
        return Standing(task, "completed")
    # The ledger counts a task with no gate as complete once it has started, but our own start proves nothing.
    if not task.gate_intent and (state.start(task.id) or {})["actor"]["identity"] == scene.identity:
        return None
    if loose := [path for path in scene.outside_branch if covers(task.touched_surface, path)]:
        reason = f"its gates passed, but {scene.branch} lacks its changes to {attempts.listed(loose)}"
        return persons(task, reason, shlex.join(["git", "add", "--", *loose]) + " && git commit")
    missing = state.marks_of(task.id).get(Fate.MISSING)
    if missing and missing.detail == scene.tree and missing.seq > scene.forgiven_seq:
        reason = f"its gates passed, but {scene.branch} has no change to its files and fails them"
        return persons(task, f"{reason}: commit the work there", scene.dwpd("run"))
    return Standing(task, "completed", step="confirm")


def parents_own(task: Task, state: PlanState, scene: Scene) -> Standing | None:
    """Work that no delegate may have, whatever has happened so far."""
    if state.blocker and state.blocker["task"] == task.id:
        return persons(task, f"blocked: {state.blocker['needs']}", scene.ledger(f"unblock --task {task.id}"))
    barrier = _barrier(task, state)
    if not task.gate_intent or not task.parallel_safe:
        own = "it has no gate: do it, commit, and then record its start"
        own = "it is not parallel_safe, so it is the parent's to do" if task.gate_intent else own
        if not (barrier and scene.settings.parent):
            return parents(task, own, by_hand(task, state, scene))
    if barrier:
        return persons(task, barrier, by_hand(task, state, scene))
    if task.is_final_review and scene.settings.parent:
        return parents(task, "it is the final review", by_hand(task, state, scene))
    return None


def _barrier(task: Task, state: PlanState) -> str | None:
    """Why dwpd could not land the task, whoever did it."""
    contract, start = state.contract, state.start(task.id)
    if withheld := [grant for grant in GRANTS if not contract.grants(grant)]:
        return f"the contract does not grant {', '.join(withheld)}"
    for intent in attempts.observable(contract, task):
        if command_class(intent.check) not in contract.scope.allowed_command_classes:
            return f"its check is outside the contract's allowed_command_classes: {intent.check}"
        controlled = start and contract.criterion_by_id[intent.criterion].controlled
        if controlled and (reason := why_no_old_side(start_fingerprint_of(start))):
            return f"its control cannot be run, since {reason}; start it again on a clean checkout"
    return None
