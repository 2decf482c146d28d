"""Following a launch to its end: start, wait, fetch the work, record. Recovery takes the same steps."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.runs import Run
from dwp.record.vocabulary import Cause, Mark, Role
from dwp.supervisor import accounts
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.hub import child_files
from dwp.supervisor.landing import candidate_refs
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.review import verdict as review_verdict
from dwp.supervisor.run_files import results, worktree_inputs
from dwp.supervisor.runs import findings, log_archive
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.machine import RULES, Fault
from dwp.wording import listed
from dwp_transports.errors import HostError, HostUnreachable, WorkRefused
from dwp_transports.headless.verdict import Verdict, classify
from dwp_transports.hosts.host import Host, entry_of
from dwp_transports.runner.network import refusals
from dwp_transports.runs import Launch, Outcome

T = TypeVar("T")

OPERATOR_STOP = notes.ending(Cause.OPERATOR, "cancelled")
TRANSFER_PAUSES_S = (0.1, 0.5)


async def retry_until_reachable(host: Host, request: Callable[[], Awaitable[T]]) -> T:
    """Ask until the host answers. Silence means "unknown", and every request is safe to repeat."""
    while True:
        await host.ready()
        try:
            return await request()
        except HostUnreachable:
            await anyio.sleep(0.05)


async def start(plan: PlanContext, host: Host, launch: Launch) -> None:
    await plan.presence.wait()
    await run_sync(_keep_brief, plan, launch)
    try:
        if launch.id in plan.state.open_runs:
            await run_sync(candidate_refs.hold_base, plan, launch.id, launch.base)
            await host.start(launch)
    except (HostError, RepositoryError) as error:
        await host.stop(launch.id, str(error))


def _keep_brief(plan: PlanContext, launch: Launch) -> None:
    with suppress(OSError):  # The copy is for people and reports. The journal has its digest.
        plan.folder.make_subfolder(plan.results(launch.id))
        (plan.folder.path / paths.brief_file(launch.id)).write_bytes(launch.prompt.encode())
        if launch.full_brief:
            (plan.folder.path / paths.full_brief_file(launch.id)).write_bytes(launch.full_brief.encode())


async def wait_and_fetch(plan: PlanContext, host: Host, run_id: str) -> Outcome:
    """Return once the run has ended and its work is on its branch here. It never starts one."""
    if await host.status(run_id) is None:
        # This bars the id for good, even against a start that is still on its way.
        await host.stop(run_id, "dwpd stopped before it could start it, or its host has lost its files")
    outcome = await host.wait(run_id)
    plan.budget.update_usage(run_id, outcome.usage)
    try:
        if outcome.commit and not await _left_nothing(plan, host, run_id, outcome):
            await _transfer(
                lambda: host.retrieve(run_id, plan.repo.path, paths.branch_of(plan.state, run_id))
            )
    except HostError as error:
        if run_id in plan.state.open_runs and not isinstance(error, WorkRefused):
            raise
        await _note_kept_worktree(plan, host, run_id)
        return outcome.model_copy(update={"commit": None, "capture_error": str(error)})
    await run_sync(candidate_refs.release_base, plan, run_id)
    run = plan.state.open_runs.get(run_id)
    has_the_only_copy = bool(run and run.role.writes and not await _bring_plan_files(plan, host, run))
    # The log comes after the work, since a worker that is being stopped has little time.
    if host.settings.is_pool:
        await log_archive.keep(plan.store.home, host, run_id, cap_mib=plan.settings.log_cap_mib)
    # Release it before the terminal event, after which nobody would come back for the worktree.
    if has_the_only_copy or not await host.release(run_id):
        await _note_kept_worktree(plan, host, run_id)
    return outcome


async def _left_nothing(plan: PlanContext, host: Host, run_id: str, outcome: Outcome) -> bool:
    """Hundreds of runs may be cancelled at once, so git is not started for one that changed nothing."""
    if outcome.changed or not host.shares_repository:
        return False
    branch = paths.branch_of(plan.state, run_id)
    return await run_sync(lambda: plan.repo.is_surely_empty(branch, base=outcome.commit))


async def _bring_plan_files(plan: PlanContext, host: Host, run: Run) -> bool:
    """False if a delegate's cannot come home. That must not hold up its work, so its worktree stays."""
    await plan.presence.wait()
    task = plan.state.contract.task_by_id.get(run.task)
    may_review = bool(task and plan.state.options.is_final_review(task))
    try:
        files = await _transfer(
            lambda: worktree_inputs.copy_back(host, run, plan.folder, may_review=may_review)
        )
    except DwpError as error:
        if run.role is Role.PARENT or isinstance(error, HostUnreachable):
            raise
        said = plan.one_line(f"The results of {run.id} stay in {host.worktree_of(run.id)}: {error}")
        await plan.journal.write(lambda each: each.ledger.observe(said, actor=each.actor))
        return False
    files += await _bring_child_plan(plan, host, run)
    if files and Mark.BROUGHT not in run.marks:
        await plan.journal.mark(run.id, Mark.BROUGHT, listed(files))
    return True


async def _bring_child_plan(plan: PlanContext, host: Host, run: Run) -> list[str]:
    child = (await run_sync(plan.relations.hub, plan.state)).creates.get(run.task)
    if child is None or run.role is not Role.PARENT:
        return []
    files, _ = await host.plan_changes(run.id, folder=child.plan_place)
    return await run_sync(child_files.deliver, child, files)


async def _transfer(request: Callable[[], Awaitable[T]]) -> T:
    """A fault that passes at once, such as a killed git, should not end `dwpd run` or strand any files."""
    for pause_s in TRANSFER_PAUSES_S:
        try:
            return await request()
        except WorkRefused:
            raise
        except HostError:
            await anyio.sleep(pause_s)
    return await request()


async def _note_kept_worktree(plan: PlanContext, host: Host, run_id: str) -> None:
    if Mark.KEPT not in plan.state.runs[run_id].marks:
        await plan.journal.mark(run_id, Mark.KEPT, host.worktree_of(run_id))


async def note_afresh(plan: PlanContext, run_id: str, reason: str | None) -> None:
    """Record, once, that the host could not continue the conversation that a launch named."""

    def is_news() -> bool:
        return Mark.AFRESH not in plan.state.runs[run_id].marks

    def record(transaction: Transaction) -> None:
        if reason and is_news():
            transaction.mark(run_id, Mark.AFRESH, reason)

    if reason and is_news():
        await plan.journal.write(record)


async def note_refused_hosts(plan: PlanContext, run_id: str, hosts: list[str]) -> None:
    """A run's list only grows, so the latest mark has all of it."""
    if len(hosts) > len(plan.state.runs[run_id].refused_hosts):
        detail, note = refusals.in_words(hosts), plan.redacted(notes.hosts(hosts))
        await plan.journal.write(lambda transaction: transaction.mark(run_id, Mark.DENIED, detail, note=note))


async def record_end(plan: PlanContext, run_id: str, outcome: Outcome) -> None:
    await plan.presence.wait()
    await note_afresh(plan, run_id, outcome.afresh)
    await note_refused_hosts(plan, run_id, outcome.refused_hosts)
    verdict, result_path = classify(outcome, read_only=not plan.state.runs[run_id].role.writes), None
    if run := plan.state.open_runs.get(run_id):
        result_path = await run_sync(
            results.keep, plan.folder.path, run_id, outcome, verdict.answer, plan.redacted
        )
        # Do this before the terminal event, or a crash could leave the task ready and the account in use.
        await run_sync(_update_account, plan, run, verdict)

    def record(transaction: Transaction) -> None:
        plan.budget.record_final_usage(run_id)
        run = transaction.state.open_runs.get(run_id)
        if run is None:
            transaction.mark(run_id, Mark.FETCHED, outcome.capture_error or "its work never lands")
        elif Mark.CANCELLED in run.marks:
            transaction.end_run(run, "cancelled", OPERATOR_STOP)
        else:
            if verdict.state == "completed" and run.role.is_parent_agent and Mark.SAID not in run.marks:
                findings.record(transaction, run, verdict.answer, plan.settings.invariants)
            if verdict.state == "completed" and run.role is Role.REVIEWER:
                review_verdict.record(transaction, run, verdict.answer)
            transaction.end_run(run, verdict.state, _note(verdict), result_path=result_path)

    await plan.journal.write(record)


def _cause(verdict: Verdict) -> Cause | None:
    """None for a run that completed, and for one that was stopped, whose detail names the cause."""
    return None if verdict.cause in ("", "stopped") else Cause(verdict.cause)


def _note(verdict: Verdict) -> str:
    return notes.ending(cause, verdict.detail) if (cause := _cause(verdict)) else verdict.detail


def _update_account(plan: PlanContext, run: Run, verdict: Verdict) -> None:
    account, host, cause = attempts.account_of(run), entry_of(run.host), _cause(verdict)
    if cause and RULES[cause].fault is Fault.ACCOUNT:
        accounts.cool_down(
            plan.store,
            account,
            host,
            cause=cause,
            detail=plan.one_line(verdict.detail),
            resets_at=verdict.resets_at,
            first_s=plan.settings.backoff_s,
        )
    elif verdict.state == "completed":
        accounts.note_success(plan.store, account, host)
