"""Checks on the branch's own tip, as opposed to a candidate for it."""

from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.format.contract import Task
from dwp.record.format.surfaces import covers
from dwp.record.vocabulary import NO_TASK, THE_BRANCH, Mark
from dwp.supervisor.gates.check_runner import CouldNotRun, Failed, Passed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing.blame import reruns, symptoms
from dwp.supervisor.landing.blame.without_work import first_failure, why_broken
from dwp.supervisor.landing.candidate_checks import log_tail, write_failure
from dwp.supervisor.landing.merge_train import MergeTrain
from dwp.supervisor.open_plan import invariant_records
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, holds, invariants, paths


async def check_invariants(plan: PlanContext, checks: PlanChecks, train: MergeTrain) -> None:
    """Run the invariants' commands that have yet to run on the tip, and record their verdicts."""
    # A landing of this plan records verdicts on the tip that it makes, so the train need not pause for those.
    async with plan.moving_branch:
        await plan.journal.refresh()
        if not (await _due(plan))[2]:
            return
    async with train.paused():
        tip, tree, due = await _due(plan)
        for invariant, command in due.items():
            result = await _run_on_tip(plan, checks, tip, [command], task=NO_TASK)
            run = result.runs[command]
            await plan.journal.write(
                partial(invariant_records.record, invariant=invariant, run=run, tree=tree)
            )


async def _due(plan: PlanContext) -> tuple[str, str, dict[str, str]]:
    """The tip, its tree, and the invariants' commands that have yet to run on it."""
    tip = await run_sync(plan.repo.tip, plan.branch)
    tree = await run_sync(plan.repo.tree, tip)
    return (
        tip,
        tree,
        invariants.commands_due(plan.state, plan.settings.invariants, tree, plan.refusals_cleared_seq),
    )


async def run_plan_check(plan: PlanContext, checks: PlanChecks, train: MergeTrain) -> None:
    """Run the plan's own checks on the tip, unless their result on its tree is known."""
    async with plan.moving_branch:
        await plan.journal.refresh()
        if not holds.is_branch_check_due(plan.state, await plan.inputs()):
            return
    async with train.paused():
        if not holds.is_branch_check_due(plan.state, await plan.inputs()):
            return
        tip = await run_sync(plan.repo.tip, plan.branch)
        tree = await run_sync(plan.repo.tree, tip)
        stamp = holds.branch_stamp(plan.state, tree)
        run = partial(checks.run, tip, plan.state.options.check, task=NO_TASK)
        result, flaky = await reruns.until_passed(run, plan.settings.check_reruns)
        if not isinstance(result, Passed):
            await run_sync(write_failure, plan, paths.BROKEN_BRANCH_FILE, log_tail(first_failure(result)))

        def record(transaction: Transaction) -> None:
            if stamp != holds.branch_stamp(plan.state, tree):
                return  # An amendment has changed the checks.
            if not isinstance(result, Passed):
                _record_broken(plan, transaction, result, tree)
                return
            if flaky:
                transaction.mark(THE_BRANCH, Mark.FLAKY, reruns.name_flaky(flaky))
            transaction.mark(THE_BRANCH, Mark.PASSED, note=stamp)

        await plan.journal.write(record)


def _record_broken(
    plan: PlanContext, transaction: Transaction, result: Failed | CouldNotRun, tree: str
) -> None:
    runs = [result.step] if isinstance(result, CouldNotRun) else list(result.runs.values())
    terms = holds.following(plan.state.marks_of(THE_BRANCH).get(Mark.BROKEN), tree, plan.settings.backoff_s)
    if isinstance(result, Failed) and not any(map(symptoms.points_at_the_machine, runs)):
        terms = replace(terms, until=None)  # Time alone does not mend a branch.
    log = "plan-check", "\n".join(run.log_text() for run in runs)
    summary = plan.one_line(f"the plan's check fails on {plan.branch}")
    transaction.ledger.observe(summary, actor=transaction.actor, log=log)
    transaction.mark(THE_BRANCH, Mark.BROKEN, why_broken(result), note=str(terms))


async def confirm(plan: PlanContext, checks: PlanChecks, task: Task) -> None:
    """Record whether the parent's work on a task is on the branch, so that later edits cast no doubt on it.

    A clean checkout may only mean that the work was stashed. So if the branch has no change to the task's
    files since its start, the gates must pass there.
    """
    tip = await run_sync(plan.repo.tip, plan.branch)
    commands = [intent.check for intent in attempts.observable(plan.state.contract, task)]
    present = not commands or not plan.state.contract.grants("gate_command_exec")
    if not present and not (present := await run_sync(_has_changed, plan, task, tip)):
        result = await _run_on_tip(plan, checks, tip, commands, task=task.id)
        # A command that changes tracked files cuts the rest short, so exit statuses alone prove nothing.
        present = isinstance(result, Passed)
    mark, detail = (Mark.COMMITTED, tip) if present else (Mark.MISSING, await run_sync(plan.repo.tree, tip))
    await plan.journal.mark(task.id, mark, detail)


async def _run_on_tip(
    plan: PlanContext, checks: PlanChecks, tip: str, commands: list[str], *, task: str
) -> Passed | Failed:
    result = await checks.run(tip, commands, task=task)
    if isinstance(result, CouldNotRun):
        raise DwpError(f"no check can run on {plan.branch}: {plan.one_line(result.step.stderr)}")
    return result


def _has_changed(plan: PlanContext, task: Task, tip: str) -> bool:
    """Whether the task's files have changed since its start. It is also true if that cannot be told."""
    revision = (plan.state.start(task.id) or {}).get("fingerprint", {}).get("revision", "")
    if not revision.isalnum() or not plan.repo.contains(plan.branch, revision):
        return True
    return any(covers(task.touched_surface, path) for path in plan.repo.changed(revision, tip))
