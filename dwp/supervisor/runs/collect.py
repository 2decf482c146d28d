"""Seeing a recorded launch through to its terminal event. Recovery is the same walk, begun again."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import anyio

from dwp.record.format.encoding import pretty, write_atomic
from dwp.record.format.events import Actor
from dwp.record.state import Run
from dwp.supervisor import worktree_inputs
from dwp.supervisor.capacity import accounts
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.runs import log_archive
from dwp.supervisor.state import attempts, invariants, parent
from dwp.supervisor.state.attempts import Fate
from dwp_transports.errors import HostError, HostUnreachable, WorkRefused
from dwp_transports.headless.verdict import Verdict, classify
from dwp_transports.hosts.host import Host, entry_of
from dwp_transports.runs import Launch, Outcome

T = TypeVar("T")

OPERATOR_STOP = "operator: cancelled"


async def retry_until_reachable(host: Host, request: Callable[[], Awaitable[T]]) -> T:
    """Ask until the host answers. Silence means "unknown", and every request is safe to repeat."""
    while True:
        await host.ready()
        try:
            return await request()
        except HostUnreachable:
            await anyio.sleep(0.05)


async def begin(plan: PlanContext, host: Host, launch: Launch) -> None:
    with suppress(OSError):  # The copy is for people and reports. The journal has its digest.
        plan.results(launch.id).mkdir(parents=True, exist_ok=True)
        (plan.folder.path / attempts.brief_file(launch.id)).write_bytes(launch.prompt.encode())
    try:
        if launch.id in plan.state.open_runs:
            await host.start(launch)
    except HostError as error:
        await host.stop(launch.id, str(error))


async def wait_and_fetch(plan: PlanContext, host: Host, delegation_id: str) -> Outcome:
    """Return once the run has ended and its work is on its branch here. It never starts one."""
    if await host.status(delegation_id) is None:
        # This bars the id for good, even against a start that is still on its way.
        await host.stop(
            delegation_id, "dwpd stopped before it could start it, or its host has lost its files"
        )
    outcome = await host.wait(delegation_id)
    plan.budget.update_usage(delegation_id, outcome.usage)
    try:
        if outcome.commit:
            await host.retrieve(delegation_id, plan.repo.path, attempts.branch_of(plan.state, delegation_id))
    except HostError as error:
        if delegation_id in plan.state.open_runs and not isinstance(error, WorkRefused):
            raise
        return outcome.model_copy(update={"commit": None, "capture_error": str(error)})
    run = plan.state.open_runs.get(delegation_id)
    if run and run.by_parent and not run.read_only:
        files = await worktree_inputs.copy_back(host, delegation_id, plan.repo.path, plan.folder.path)
        if files and Fate.BROUGHT not in run.marks:
            async with plan.writing():
                plan.mark(delegation_id, Fate.BROUGHT, attempts.listed(files))
    if host.settings.is_pool:  # After the work, since a worker that is being stopped has little time.
        await log_archive.keep(plan.store.home, host, delegation_id, cap_mib=plan.settings.log_cap_mib)
    # Before the terminal event, after which nobody would come back for the worktree.
    await host.release(delegation_id)
    return outcome


async def record_end(plan: PlanContext, delegation_id: str, outcome: Outcome) -> None:
    async with plan.writing():
        delegation = plan.state.open_runs.get(delegation_id)
        if delegation is None:
            plan.budget.settle(delegation_id)
            plan.mark(delegation_id, Fate.FETCHED, outcome.capture_error or "its work never lands")
            return
        verdict = classify(outcome, read_only=delegation.read_only)
        result_path = _store(plan, delegation_id, outcome, verdict)
        plan.budget.settle(delegation_id)
        if Fate.CANCELLED in delegation.marks:
            verdict = replace(verdict, state="cancelled", cause="stopped", detail=OPERATOR_STOP)
        _mind_the_account(plan, delegation, verdict)
        if delegation.by_parent and verdict.state == "completed":
            _record_findings(plan, delegation, verdict.answer)
        close(plan, delegation, verdict.state, _note(verdict), result_path=result_path)


def close(plan: PlanContext, run: Run, state: str, note: str, *, result_path: str | None = None) -> None:
    """Record a run's one terminal event. Call it while `writing`."""
    ledger, actor, note = plan.ledger, plan.actor, plan.one_line(note)
    if run.by_parent:
        ledger.mark(run.id, state, note, actor=actor)
    elif state == "cancelled":
        ledger.cancel(run.task, run.id, actor=actor, note=note)
    else:
        ledger.collect(run.task, run.id, state, actor=actor, result_path=result_path, note=note or None)


def _mind_the_account(plan: PlanContext, run: Run, verdict: Verdict) -> None:
    """Before the terminal event, or a crash could leave the task ready and the account in use."""
    account, host = attempts.account_of(run), entry_of(attempts.host_of(run))
    if verdict.cause in accounts.PARKING_CAUSES:
        accounts.park(
            plan.store,
            account,
            host,
            cause=verdict.cause,
            detail=plan.one_line(verdict.detail),
            resets_at=verdict.resets_at,
            first_s=plan.settings.backoff_s,
        )
    elif verdict.state == "completed":
        accounts.note_success(plan.store, account, host)


def _record_findings(plan: PlanContext, run: Run, answer: str) -> None:
    """They are the parent agent's word, so `asserted`."""
    agent = Actor("agent", f"{run.launch['kind']} as the parent, in {run.id}")
    if run.task == parent.NO_TASK:
        tree, verdicts = run.launch["tree"], parent.verdicts_in(answer)
        for each in parent.unjudged(plan.state, plan.settings, tree):
            if each.id in verdicts:
                statement = plan.one_line(f"{each.id}: {verdicts[each.id]}")
                plan.ledger.observe(statement, actor=agent, note=invariants.stamp(None, tree))
        return
    task, review = plan.state.contract.task_by_id.get(run.task), parent.review_in(answer)
    if task and task.is_final_review and review:
        plan.ledger.observe(plan.one_line(review), actor=agent)


def _note(verdict: Verdict) -> str:
    """`<cause>: <detail>`. Whoever stops a run gives a reason in that form."""
    return verdict.detail if verdict.cause in ("", "stopped") else f"{verdict.cause}: {verdict.detail}"


def _store(plan: PlanContext, delegation_id: str, outcome: Outcome, verdict: Verdict) -> str:
    """Keep the launcher's envelope where the standard expects it, and the host's account beside it."""
    folder = plan.results(delegation_id)
    folder.mkdir(parents=True, exist_ok=True)
    account = {
        "version": 1,
        "answer": plan.redacted(verdict.answer),
        **outcome.model_dump(exclude={"envelope", "final_events"}),
    }
    write_atomic(folder / "outcome.json", pretty(account))
    write_atomic(folder / "result.json", plan.redacted(outcome.envelope or "{}\n").encode(errors="replace"))
    return f"{attempts.results_of(delegation_id)}/result.json"
