"""Notices a retry that made no difference, so that no more are spent."""

from anyio.to_thread import run_sync

from dwp.record.runs import Run
from dwp.record.vocabulary import Mark, RejectionKind
from dwp.supervisor.landing import candidates
from dwp.supervisor.landing.candidates import Rejection
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.machine import RULES, Fault
from dwp.supervisor.state.retry import retries


async def note_if_repeated(plan: PlanContext, run: Run, rejection: Rejection) -> None:
    """Call it before the rejection is recorded, so that no retry can start in between."""
    state, task = plan.state, plan.state.contract.task_by_id.get(run.task)
    # What a final review delivers is not in its tree.
    if task is None or state.options.is_final_review(task) or Mark.RECHECK in run.marks:
        return
    before = [each for each in attempts.of_task(state, task.id) if each.id != run.id]
    if not before or (kind := (earlier := before[-1]).rejection) is None:
        return
    told = earlier.marks[Mark.REJECTED]
    if {RULES[kind].fault, RULES[rejection.kind].fault} != {Fault.WORK}:
        return
    if told.seq < retries.amended_seq(state, task.id):
        return
    if kind is RejectionKind.OUT_OF_BOUNDS and told.detail == plan.one_line(rejection.reason):
        await plan.journal.mark(run.id, Mark.REPEATED, f"it changes the same files as {earlier.id}")
    elif await run_sync(_is_same_work, plan, earlier, run):
        await plan.journal.mark(run.id, Mark.REPEATED, f"it returned the work of {earlier.id} as it was")


def _is_same_work(plan: PlanContext, earlier: Run, run: Run) -> bool:
    """The branch may have moved between the two, so the later one is compared with where it began. Blocks."""
    repo = plan.repo
    old, new = (repo.find(paths.branch_of(plan.state, each.id)) for each in (earlier, run))
    if not (old and new and run.base and repo.has_commit(run.base)):
        return False
    return repo.tree(candidates.resume_from(plan, earlier, tip=run.base, work=old)) == repo.tree(new)
