"""Whether a plan may be given the branch that a person names."""

from contextlib import suppress

from dwp.errors import DwpError
from dwp.record.evidence.dropped_landings import Landing, find_dropped
from dwp.record.runs import work_branch
from dwp.record.vocabulary import Mark
from dwp.supervisor.landing.proof import read_proof
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.state.machine import may_yet_land
from dwp.wording import listed
from dwp_transports.runner.util.git import Git, GitError


def refuse_to_split(plan: PlanContext) -> None:
    """A plan's work is all on one branch, or later tasks would be built without earlier ones. Blocks."""
    earlier = plan.known.branch if plan.known else None
    if earlier == plan.branch:
        return
    elsewhere = []
    for run in plan.state.runs.values():
        if landed := run.marks.get(Mark.LANDED):
            commit = landed.detail
        # A daemon may have died between moving the branch and saying so.
        elif earlier and may_yet_land(run) and (proof := read_proof(plan, run.id)):
            commit = proof.candidate.commit
            if proof.candidate.is_empty or not plan.repo.contains(earlier, commit):
                continue
        else:
            continue
        if not plan.repo.contains(plan.branch, commit):
            work = work_branch(plan.state.contract.plan, run.id)
            elsewhere.append(Landing(run.task, run.id, commit, earlier, work, run.base))
    if lacking := _lacking(plan, elsewhere):
        raise DwpError(
            f"{plan.folder.name} has already landed {listed(lacking)} on {earlier or 'another branch'}, "
            f"and {plan.branch} lacks that work",
            remedy=f"leave out --branch, or first make {plan.branch} from that branch or merge it in",
        )


def _lacking(plan: PlanContext, landings: list[Landing]) -> list[str]:
    """The tasks whose change the branch does not have, even as a squashed or rebased commit."""
    if tip := plan.repo.find(plan.branch):
        with suppress(GitError):  # Work that cannot be shown to be there counts as lacking.
            git = Git(plan.repo.path, timeout_s=plan.repo.timeout_s)
            landings = [each.landing for each in find_dropped(git, tip, landings)]
    return [each.task for each in landings]
