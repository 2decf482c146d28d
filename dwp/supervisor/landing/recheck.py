"""Taking kept work back to its checks with no agent: after a rejection, a failure, an amendment or a drop."""

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.evidence.dropped_landings import Dropped
from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.gates.check_runner import CouldNotRun, Passed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.admission import why_not_delegable
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.machine import AttemptState, may_yet_land, state_of
from dwp.supervisor.state.missing_work import why_held
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry import retries
from dwp.supervisor.state.review import reviews
from dwp.supervisor.state.review.agent_reviews import Stage
from dwp_transports.runner.util import own_refs

_SEE_STATUS = "`dwpd status` shows what it waits for"


async def recheck(plan: PlanContext, task: Task, why: str) -> str:
    """Put the task's kept work in line to be checked and landed, and return the id of its run."""
    inputs = await plan.inputs()
    run, dropped = _run_to_recheck(plan, task, inputs), inputs.missing.dropped.get(task.id)
    base = await run_sync(_restore_work, plan, run, inputs)
    tip = await run_sync(plan.repo.tip, plan.branch)

    def record(transaction: Transaction) -> None:
        if _run_to_recheck(plan, task, inputs).id != run.id:
            raise DwpError(f"{task.id} has moved on meanwhile", remedy=_SEE_STATUS)
        if dropped:
            reopen(transaction, dropped, branch=plan.branch, tip=tip)
        transaction.mark(run.id, Mark.RECHECK, why, note=notes.base(base) if base else None)

    await plan.journal.write(record)
    return run.id


async def after_an_amendment(plan: PlanContext, checks: PlanChecks, task: Task) -> None:
    """Send rejected work back to its checks, or run a landed task's new checks on the branch."""
    contract, run = plan.state.contract, attempts.latest(plan.state, task.id)
    if run is None or contract.task_by_id.get(task.id) != task:
        return
    run_id, result, note, gates = run.id, None, "", attempts.observable(contract, task)
    if state_of(run) is AttemptState.LANDED:
        tip = await run_sync(plan.repo.tip, plan.branch)
        note = notes.gate_of_landed(tip, await run_sync(plan.repo.tree, tip), run_id)
        result = await checks.run(tip, [each.check for each in gates], task=task.id, role=run.role)
        if isinstance(result, CouldNotRun):
            raise DwpError(f"no check can run on {plan.branch}: {plan.one_line(result.step.stderr)}")

    def record(transaction: Transaction) -> None:
        state = plan.state
        last = attempts.latest(state, task.id)
        if state.contract.id != contract.id or last is None or last.id != run_id:
            return
        if not retries.is_due_a_recheck(state, task, last):
            return
        if result is None:
            transaction.mark(run_id, Mark.RECHECK, "its task was amended")
        elif isinstance(result, Passed):
            for each in gates:
                transaction.ledger.record_gate(task.id, each.criterion, result.runs[each.check], note=note)
        else:
            transaction.mark(task.id, Mark.UNMET, f"{plan.branch} does not pass its new checks")

    await plan.journal.write(record)


def reopen(transaction: Transaction, dropped: Dropped, *, branch: str, tip: str) -> None:
    """Start the task again, which voids the evidence about a tree that the branch has lost."""
    task = dropped.landing.task
    transaction.mark(task, Mark.DROPPED, f"it {dropped.said_of(branch)}")
    # `Ledger.start` would skip this as a repeat if the branch is back where the task first began.
    start = {"task": task, "fingerprint": {"revision": tip, "dirty": ""}}
    transaction.ledger.append("task_start", start, actor=transaction.actor)


def _run_to_recheck(plan: PlanContext, task: Task, inputs: StatusInputs) -> Run:
    state, retry = plan.state, inputs.command(Next.RETRY, task=task.id)
    last, dropped = attempts.latest(state, task.id), inputs.missing.dropped.get(task.id)
    if last is None:
        raise DwpError(f"no agent has worked on {task.id}", remedy=_SEE_STATUS)
    is_at_rest = state_of(last) is AttemptState.HELD or reviews.waiting_at(state, task.id, Stage.STUCK)
    if last.end is None or (may_yet_land(last) and not is_at_rest):
        raise DwpError(f"{last.id} is still under way", remedy=_SEE_STATUS)
    if first := inputs.missing.held.get(task.id):
        raise DwpError(f"{task.id} cannot land: {why_held(first, plan.branch)}", remedy=f"land {first} first")
    run = state.runs[dropped.landing.run] if dropped else last
    if not dropped and task.gate_intent and state.status(task.id) == "completed":
        raise DwpError(f"{task.id} is complete, so there is nothing to check again")
    wanted = (
        [AttemptState.LANDED] if dropped else [AttemptState.REJECTED, AttemptState.FAILED, AttemptState.HELD]
    )
    if state_of(run) not in wanted and (dropped or not is_at_rest):
        problem = f"{run.id} is {state_of(run).name.lower()}"
        raise DwpError(
            f"{problem}; only held, rejected, failed or dropped work is checked again", remedy=_SEE_STATUS
        )
    is_home = Mark.FETCHED not in run.marks and not attempts.has_unconfirmed_end(run, inputs.identity)
    if run.launched_by != inputs.identity or not is_home:
        raise DwpError(f"this dwpd did not see {run.id} to its end, so it cannot land it", remedy=retry)
    if (own := why_not_delegable(task, state, inputs.settings)) and not own.parent_agent_may:
        raise DwpError(f"{task.id} cannot land: {own.reason}", remedy=_SEE_STATUS)
    return run


def _restore_work(plan: PlanContext, run: Run, inputs: StatusInputs) -> str | None:
    """See that the run's branch holds its work, and return the commit that this is a change to. Blocks."""
    repo, branch, commit = plan.repo, paths.branch_of(plan.state, run.id), run.landed_commit
    work = repo.find(branch)
    if work is None and commit and repo.has_commit(commit):
        own_refs.unlock(repo.common_dir, f"refs/heads/{branch}")
        repo.make_branch(branch, work := commit)
    if work is None:
        raise DwpError(
            f"the work of {run.id} is no longer in the repository",
            remedy=f"have an agent do it again with `{inputs.command(Next.RETRY, task=run.task)}`",
        )
    return repo.git("rev-parse", f"{work}^") if work == commit else run.base
