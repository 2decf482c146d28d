"""What an operator or a parent agent can ask of a lane."""

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.errors import DelegationRefused
from dwp.record.format.contract import Task
from dwp.record.state import Run
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.lane import Lane
from dwp.supervisor.launch.brief import RunRequest
from dwp.supervisor.launch.record import NotNow, record_retry, renew_invariants
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.runs.collect import OPERATOR_STOP
from dwp.supervisor.state import attempts
from dwp.supervisor.state.attempts import Fate
from dwp.supervisor.state.task_status import not_for_a_delegate, survey
from dwp_transports.interactive.terminal import terminal_argv


def own_delegation(plan: PlanContext, delegation_id: str) -> Run:
    delegation = plan.state.runs.get(delegation_id)
    if delegation is None:
        raise DwpError(f"{plan.folder.name} has no delegation {delegation_id}", remedy="see `dwpd status`")
    if not attempts.launched_by(delegation, plan.actor.identity):
        launcher = delegation.launch["actor"]["identity"]
        raise DwpError(f"{delegation_id} was launched by {launcher}, not from this state directory")
    return delegation


def _task(plan: PlanContext, task_id: str) -> Task:
    if task := plan.state.contract.task_by_id.get(task_id):
        return task
    raise DwpError(f"{plan.folder.name} has no task {task_id}", remedy="`dwpd status` lists its tasks")


async def delegate(lane: Lane, task_id: str, request: RunRequest) -> str:
    """Launch one delegate, and return its id once its host has it. Every refusal is recorded."""
    plan = lane.plan
    plan.ledger.refresh()
    try:
        await _check_delegable(lane, task_id, request)
        await lane.judge_invariants()
        delegation_id = await lane.dispatcher.launch_one(_task(plan, task_id), request)
    except NotNow as refusal:
        await lane.dispatcher.refuse(task_id, str(refusal))
        raise DelegationRefused(str(refusal)) from refusal
    lane.wake()
    return delegation_id


async def _check_delegable(lane: Lane, task_id: str, request: RunRequest) -> None:
    """Before the task is started for it, since a start cannot be taken back."""
    plan = lane.plan
    task = plan.state.contract.task_by_id.get(task_id)
    if task is None:
        raise NotNow(f"the contract has no task {task_id[:100]}")
    if not task.gate_intent or not plan.state.contract.grants("git_operations"):
        raise NotNow(f"{task_id} has no gate" if not task.gate_intent else "git_operations is not granted")
    inputs = await run_sync(plan.inputs, plan.budget.meters())
    statuses = survey(plan.state, inputs)
    if unmet := [other for other in task.prerequisites if statuses[other].state != "completed"]:
        raise NotNow(f"{task_id} needs {', '.join(unmet)} first")
    if not request.read_only and (status := not_for_a_delegate(task, plan.state, inputs)):
        raise NotNow(f"{task_id} cannot have a writing delegate: {status.reason}")


def is_settled(lane: Lane, delegation_id: str) -> bool:
    """Whether dwpd has done all that it can for a delegation by itself."""
    delegation = own_delegation(lane.plan, delegation_id)
    if delegation.end is None:
        return False
    status = lane.statuses.get(delegation.task)
    stuck = status is not None and status.state == "needs_parent" and not lane.is_landing(delegation_id)
    waits = not {Fate.AWAITING, Fate.BLOCKED}.isdisjoint(delegation.marks)
    return status is None or not attempts.awaits_landing(delegation) or (waits and stuck)


async def cancel(lane: Lane, delegation_id: str | None) -> list[str]:
    """Bar one delegation from landing, or all of the plan's, and stop those that run."""
    plan = lane.plan

    def cancellable() -> list[Run]:
        named = [own_delegation(plan, delegation_id)] if delegation_id else plan.state.runs.values()
        ours = (each for each in named if attempts.launched_by(each, plan.actor.identity))
        return [each for each in ours if each.end is None or attempts.awaits_landing(each)]

    # First, because the lock may be long in coming, and the journal may be unreadable.
    stopped = {each.id: each for each in cancellable() if each.end is None}
    lane.monitor.stop(stopped.values(), OPERATOR_STOP)
    async with plan.writing():
        names = [each.id for each in cancellable()]
    cancelled = await lane.lander.cancel(names)
    for name in cancelled:
        lane.stop_landing(name)
    lane.wake()
    if delegation_id and not (cancelled or stopped):
        raise DwpError(f"{delegation_id} has ended, and has no work that waits to land")
    return sorted({*cancelled, *stopped})


async def abandon(lane: Lane, fleet: Fleet, delegation_id: str | None) -> list[str]:
    """Give up one run, or all of the plan's, on hosts that are away. Their tasks are launched again."""
    if delegation_id and own_delegation(lane.plan, delegation_id).end:
        raise DwpError(f"{delegation_id} has ended")
    abandoned = []
    for delegation in lane.monitor.ours():
        if delegation_id in (None, delegation.id):
            await fleet.settled(attempts.host_of(delegation))
            if why := lane.monitor.why_unheard(delegation):
                await lane.monitor.abandon(delegation, why)
                abandoned.append(delegation.id)
    if not abandoned:
        problem = (
            f"the host of {delegation_id} can be reached"
            if delegation_id
            else "no run is on a host that is away"
        )
        raise DwpError(problem, remedy="cancel without --abandon")
    return abandoned


async def attach(lane: Lane, fleet: Fleet, delegation_id: str) -> list[str]:
    """Bring a delegate's pane to the front, and return the command that shows it in a terminal here."""
    delegation = own_delegation(lane.plan, delegation_id)
    if delegation.end or delegation.launch.get("transport") != "interactive":
        problem = f"{delegation_id} has ended" if delegation.end else f"{delegation_id} is headless"
        raise DwpError(f"{problem}, so it has no pane", remedy=f"see `dwpd logs {delegation_id}`")
    host = fleet.host(attempts.host_of(delegation))
    await fleet.settled(host.name)
    return terminal_argv(host.name, host.settings, await host.focus_pane(delegation_id))


async def retry(lane: Lane, task_id: str) -> None:
    """Give a task that waits for the parent back to a delegate. A failure's retry counts against the caps."""
    plan = lane.plan
    plan.ledger.refresh()
    task = _task(plan, task_id)
    await lane.judge_invariants()
    async with plan.between_landings(), plan.writing():
        inputs = await run_sync(plan.inputs, plan.budget.meters())
        status, last = survey(plan.state, inputs)[task_id], attempts.latest(plan.state, task_id)
        if status.state != "needs_parent":
            raise DwpError(f"{task_id} is {status.state}, so there is nothing to retry")
        own = not_for_a_delegate(task, plan.state, inputs)
        if (own and not (own.parents_work and inputs.settings.parent)) or (
            last and (not last.end or attempts.awaits_landing(last))
        ):
            raise DwpError(f"a retry cannot help {task_id}: {status.reason}", remedy=status.next)
        if last and Fate.RELEASED not in last.marks:
            if not last.by_parent and (last.state == "failed" or Fate.REJECTED in last.marks):
                _authorize(plan, task, last, inputs.tree)
            plan.mark(last.id, Fate.RELEASED, "by an operator")
        plan.reload_and_clear_refusals()
    lane.wake()


def _authorize(plan: PlanContext, task: Task, last: Run, tree: str) -> None:
    renew_invariants(plan, tree)
    if refusal := record_retry(plan, task, last):
        raise DelegationRefused(f"{refusal.reason}; amend the contract, or do the task yourself")
