"""What an operator or a parent agent can ask of a lane."""

from functools import partial

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.errors import DelegationRefused
from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.landing import recheck as rechecking
from dwp.supervisor.lane import Lane
from dwp.supervisor.launch.record import NotNow, renew_invariants
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.launch.retry_record import record_retry
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.runs.collect import OPERATOR_STOP
from dwp.supervisor.state import attempts, corrections
from dwp.supervisor.state.admission import Until, why_not_delegable, worker_role
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.machine import (
    WAITING_FOR_A_PERSON,
    AttemptState,
    Follow,
    may_yet_land,
    rule_of,
    state_of,
)
from dwp.supervisor.state.task_status import TaskStatuses
from dwp.supervisor.steering import by_hand
from dwp_transports.interactive.terminal import terminal_argv


def own_delegation(plan: PlanContext, run_id: str) -> Run:
    run = plan.state.runs.get(run_id)
    if run is None:
        raise DwpError(f"{plan.folder.name} has no delegation {run_id}", remedy="see `dwpd status`")
    if run.launched_by != plan.actor.identity:
        raise DwpError(f"{run_id} was launched by {run.launched_by}, not from this state directory")
    return run


def task_named(plan: PlanContext, task_id: str) -> Task:
    if task := plan.state.contract.task_by_id.get(task_id):
        return task
    raise DwpError(f"{plan.folder.name} has no task {task_id}", remedy="`dwpd status` lists its tasks")


async def delegate(lane: Lane, task_id: str, role: Role, prompt: str) -> str:
    """Launch one delegate, and return its id once its host has it. Every refusal is recorded."""
    await lane.plan.journal.refresh()
    try:
        task = _task_to_delegate(lane.plan, task_id)
        role = worker_role(task, lane.plan.state) if role.writes else role
        await _refuse_if_hopeless(lane.plan, task, role)
        await lane.check_invariants()
        await lane.check_branch()
        run_id = await lane.dispatcher.launch_one(RunRequest(task, role, prompt))
    except NotNow as refusal:
        await lane.dispatcher.refuse(task_id, str(refusal))
        raise DelegationRefused(str(refusal)) from refusal
    lane.wake()
    return run_id


def _task_to_delegate(plan: PlanContext, task_id: str) -> Task:
    if task := plan.state.contract.task_by_id.get(task_id):
        return task
    raise NotNow(f"the contract has no task {task_id[:100]}")


async def _refuse_if_hopeless(plan: PlanContext, task: Task, role: Role) -> None:
    """Do it before invariants are checked or a pool grows for the task."""
    statuses = TaskStatuses(plan.state, await plan.inputs())
    if (obstacle := statuses.admission.obstacle(task, role)) and obstacle.until is Until.AMENDMENT:
        raise NotNow(obstacle.reason)
    if unmet := [other for other in task.prerequisites if statuses[other].state != "completed"]:
        raise NotNow(f"{task.id} needs {', '.join(unmet)} first")


def is_settled(lane: Lane, run_id: str) -> bool:
    """Whether dwpd has done all that it can for a delegation by itself."""
    run = own_delegation(lane.plan, run_id)
    if run.end is None:
        return False
    status = lane.statuses.get(run.task)
    stuck = status is not None and status.state == "needs_parent" and not lane.is_landing(run_id)
    stuck |= status is not None and status.waits_for == "pull_request"
    # Only a plan that is driven launches its reviewers.
    stuck |= status is not None and status.role is Role.REVIEWER and lane.plan.mode != "driven"
    waits = state_of(run) in WAITING_FOR_A_PERSON
    is_held = run.task in lane.inputs.missing.held and not lane.is_landing(run_id)
    return status is None or not may_yet_land(run) or (waits and stuck) or is_held


async def cancel(lane: Lane, run_id: str | None) -> list[str]:
    """Bar one delegation from landing, or all of the plan's, and stop those that run."""
    plan = lane.plan

    def cancellable() -> list[Run]:
        named = [own_delegation(plan, run_id)] if run_id else plan.state.runs.values()
        ours = (each for each in named if each.launched_by == plan.actor.identity)
        return [each for each in ours if each.end is None or may_yet_land(each)]

    # Stop them first, because the lock may be long in coming, and the journal may be unreadable.
    stopped = {each.id: each for each in cancellable() if each.end is None}
    lane.monitor.stop(stopped.values(), OPERATOR_STOP)
    names = await plan.journal.write(lambda _: [each.id for each in cancellable()])
    cancelled = await lane.lander.cancel(names)
    for name in cancelled:
        lane.stop_landing(name)
    lane.wake()
    if run_id and not (cancelled or stopped):
        raise DwpError(f"{run_id} has ended, and has no work that waits to land")
    return sorted({*cancelled, *stopped})


async def abandon(lane: Lane, fleet: Fleet, run_id: str | None) -> list[str]:
    """Give up one run, or all of the plan's, on hosts that are away. Their tasks are launched again."""
    if run_id and own_delegation(lane.plan, run_id).end:
        raise DwpError(f"{run_id} has ended")
    abandoned = []
    for run in lane.monitor.ours():
        if run_id in (None, run.id):
            await fleet.settled(run.host)
            if why := lane.monitor.why_unheard(run):
                await lane.monitor.abandon(run, why)
                abandoned.append(run.id)
    if not abandoned:
        problem = f"the host of {run_id} can be reached" if run_id else "no run is on a host that is away"
        raise DwpError(problem, remedy="cancel without --abandon")
    return abandoned


async def attach(lane: Lane, fleet: Fleet, run_id: str) -> list[str]:
    """Bring a delegate's pane to the front, and return the command that shows it in a terminal here."""
    run = own_delegation(lane.plan, run_id)
    if run.end or not run.is_in_a_pane:
        problem = f"{run_id} has ended" if run.end else f"{run_id} is headless"
        raise DwpError(f"{problem}, so it has no pane", remedy=f"see `dwpd logs {run_id}`")
    host = fleet.host(run.host)
    await fleet.settled(host.name)
    return terminal_argv(host.name, host.settings, await host.focus_pane(run_id))


async def recheck(lane: Lane, task_id: str) -> str:
    """Check a task's kept work again, and return the id of its run."""
    await lane.plan.journal.refresh()
    await lane.plan.reload_and_clear_refusals()  # A setting may have been the cause.
    run_id = await rechecking.recheck(lane.plan, task_named(lane.plan, task_id), "asked for by an operator")
    lane.inputs = await lane.plan.inputs()  # Or a wait for the run could be answered from an older branch.
    lane.wake()
    return run_id


async def done(lane: Lane, task_id: str, word: by_hand.Word) -> by_hand.Outcome:
    """Complete a task on a person's word, if its checks pass on the branch."""
    await lane.plan.journal.refresh()
    await lane.plan.reload_and_clear_refusals()
    outcome = await lane.complete_by_hand(task_named(lane.plan, task_id), word)
    lane.wake()
    return outcome


async def retry(lane: Lane, task_id: str) -> None:
    """Give a task that waits for the parent back to a delegate. A failure's retry counts against the caps."""
    plan = lane.plan
    await plan.journal.refresh()
    task = task_named(plan, task_id)
    await lane.check_invariants()
    async with plan.between_landings():
        inputs, tip = await plan.inputs(), await run_sync(plan.repo.tip, plan.branch)
        await plan.journal.write(partial(_release, plan, task, inputs, tip))
    await plan.reload_and_clear_refusals()
    lane.wake()


def _release(plan: PlanContext, task: Task, inputs: StatusInputs, tip: str, transaction: Transaction) -> None:
    status, last = TaskStatuses(plan.state, inputs)[task.id], attempts.latest(plan.state, task.id)
    if status.state != "needs_parent":
        raise DwpError(f"{task.id} is {status.state}, so there is nothing to retry")
    own = why_not_delegable(task, plan.state, inputs.settings)
    no_agent_may = own and not (own.parent_agent_may and inputs.settings.parent)
    if no_agent_may or task.id in inputs.missing.held or (last and (not last.end or may_yet_land(last))):
        raise DwpError(f"a retry cannot help {task.id}: {status.reason}", remedy=status.next)
    if dropped := inputs.missing.dropped.get(task.id):
        rechecking.reopen(transaction, dropped, branch=plan.branch, tip=tip)
        transaction.mark(dropped.landing.run, Mark.RELEASED, notes.BY_AN_OPERATOR)
    if last and corrections.rests_after_undo(plan.state, task):
        transaction.mark(last.id, Mark.RELEASED, notes.BY_AN_OPERATOR)
        return
    if last is None or state_of(last) is AttemptState.RELEASED or corrections.unsent(plan.state, task.id):
        return
    is_a_conflict = rule_of(last).follow is Follow.RESOLVE
    if not last.role.is_parent_agent and (last.state == "failed" or last.rejection) and not is_a_conflict:
        renew_invariants(plan, transaction, inputs.tree)
        if refusal := record_retry(transaction, task, last, plan.budget.meters()):
            raise DelegationRefused(f"{refusal.reason}; amend the contract, or do the task yourself")
    transaction.mark(last.id, Mark.RELEASED, notes.BY_AN_OPERATOR)
