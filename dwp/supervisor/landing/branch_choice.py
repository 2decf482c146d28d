"""Giving a plan the branch that a person names."""

from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.evidence.dropped_landings import Landing, find_dropped, landings_of
from dwp.record.vocabulary import Mark
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.interrupted_git import RepeatingGit
from dwp.supervisor.landing.proof import read_proof
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state.machine import may_yet_land
from dwp.wording import listed
from dwp_transports.runner.util.git import GitError


def refuse_to_split(plan: PlanContext) -> None:
    """A plan's work is all on one branch, or later tasks would be built without earlier ones. Blocks."""
    earlier = plan.known.branch if plan.known else None
    if earlier == plan.branch:
        return
    lost = _dropped_from(plan, plan.tip())
    if earlier and (earlier_tip := plan.repo.find(earlier)):
        lost -= _dropped_from(plan, earlier_tip)  # What neither has can be landed again on the new one.
    lacking = {each.task for each in lost}
    for run in plan.state.runs.values():
        # A daemon may have died between moving the branch and saying so.
        if earlier and may_yet_land(run) and (proof := read_proof(plan, run.id)):
            commit = proof.candidate.commit
            has_landed = not proof.candidate.is_empty and plan.repo.contains(earlier, commit)
            if has_landed and not plan.repo.contains(plan.branch, commit):
                lacking.add(run.task)
    if lacking:
        raise DwpError(
            f"{plan.folder.name} has already landed {listed(sorted(lacking))} on "
            f"{earlier or 'another branch'}, and {plan.branch} lacks that work",
            remedy=f"leave out --branch, or first make {plan.branch} from that branch or merge it in",
        )


async def record_move(plan: PlanContext) -> None:
    """`dwp verify` has only the journal to tell it on which branch to look for a landing."""
    elsewhere = {each.task for each in _landings(plan) if each.branch not in (None, plan.branch)}

    def record(transaction: Transaction) -> None:
        for task in sorted(elsewhere):
            transaction.mark(task, Mark.MOVED, f"to {plan.branch}", note=notes.branch(plan.branch))

    if elsewhere:
        await plan.journal.write(record)


def _landings(plan: PlanContext) -> list[Landing]:
    return [each for task in plan.state.contract.task_by_id for each in landings_of(plan.state, task)]


def _dropped_from(plan: PlanContext, tip: str) -> set[Landing]:
    try:
        dropped = find_dropped(
            RepeatingGit(plan.repo.path, timeout_s=plan.repo.timeout_s), tip, _landings(plan)
        )
    except GitError as error:
        raise RepositoryError(f"in {plan.repo.path}, {error}") from error
    return {each.landing for each in dropped}
