"""Seeing a recorded launch through to its terminal event. Recovery is the same walk, begun again."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from dwp.record.encoding import pretty, write_atomic
from dwp.supervisor import attempts
from dwp.supervisor.attempts import Fate
from dwp.supervisor.open_plan import OpenPlan
from dwp_transports.errors import HostError, HostUnreachable, WorkRefused
from dwp_transports.headless.verdict import Verdict, judge
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Launch, Outcome

T = TypeVar("T")

OPERATOR_STOP = "operator: cancelled"


async def persistently(host: Host, request: Callable[[], Awaitable[T]]) -> T:
    """Ask until the host answers. Silence means "unknown", and every request is safe to repeat."""
    while True:
        await host.ready()
        try:
            return await request()
        except HostUnreachable:
            await anyio.sleep(0.05)


async def begin(plan: OpenPlan, host: Host, launch: Launch) -> None:
    try:
        if launch.id in plan.state.open_runs:
            await host.start(launch)
    except HostError as error:
        await host.stop(launch.id, str(error))


async def see_through(plan: OpenPlan, host: Host, delegation_id: str) -> Outcome:
    """Return once the run has ended and its work is on its branch here. It never starts one."""
    if await host.status(delegation_id) is None:
        # This bars the id for good, even against a start that is still on its way.
        await host.stop(
            delegation_id, "dwpd stopped before it could start it, or its host has lost its files"
        )
    outcome = await host.wait(delegation_id)
    plan.budget.hear(delegation_id, outcome.usage)
    try:
        if outcome.commit:
            await host.retrieve(delegation_id, plan.repo.path, attempts.branch_of(plan.state, delegation_id))
    except HostError as error:
        if delegation_id in plan.state.open_runs and not isinstance(error, WorkRefused):
            raise
        return outcome.model_copy(update={"commit": None, "capture_error": str(error)})
    # Before the terminal event, after which nobody would come back for the worktree.
    await host.release(delegation_id)
    return outcome


async def record_end(plan: OpenPlan, delegation_id: str, outcome: Outcome) -> None:
    async with plan.writing() as ledger:
        delegation = plan.state.open_runs.get(delegation_id)
        if delegation is None:
            plan.budget.settle(delegation_id)
            plan.mark(delegation_id, Fate.FETCHED, outcome.capture_error or "its work never lands")
            return
        verdict = judge(outcome, read_only=delegation.read_only)
        result_path = _store(plan, delegation_id, outcome, verdict)
        plan.budget.settle(delegation_id)
        if Fate.CANCELLED in delegation.marks:
            ledger.cancel(delegation.task, delegation_id, actor=plan.actor, note=OPERATOR_STOP)
        elif verdict.state == "cancelled":
            ledger.cancel(
                delegation.task, delegation_id, actor=plan.actor, note=plan.one_line(_note(verdict))
            )
        else:
            note = plan.one_line(_note(verdict)) or None
            ledger.collect(
                delegation.task,
                delegation_id,
                verdict.state,
                actor=plan.actor,
                result_path=result_path,
                note=note,
            )


def _note(verdict: Verdict) -> str:
    """`<cause>: <detail>`. Whoever stops a run gives a reason in that form."""
    return verdict.detail if verdict.cause in ("", "stopped") else f"{verdict.cause}: {verdict.detail}"


def _store(plan: OpenPlan, delegation_id: str, outcome: Outcome, verdict: Verdict) -> str:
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
