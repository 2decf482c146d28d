"""Which of a plan's work branches hold nothing that its branch lacks. Everything here blocks."""

from collections.abc import Iterator, Mapping, Sequence

from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.landing import candidate_refs
from dwp.supervisor.landing.candidates import Candidate
from dwp.supervisor.landing.proof import DamagedProof, read_proof
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import paths, pulls
from dwp.supervisor.state.machine import may_yet_land
from dwp_transports.runner.util import own_refs


def landed_candidate(plan: PlanContext, run: Run) -> Candidate | None:
    """What a run landed, if the journal and its proof agree on that."""
    if (landed := run.marks.get(Mark.LANDED)) is None:
        return None
    try:
        proof = read_proof(plan, run.id)
    except DamagedProof:
        return None
    return proof.candidate if proof and proof.candidate.commit == landed.detail else None


def prune(
    plan: PlanContext, runs: Sequence[Run], reasons_to_keep: Mapping[str, str], *, dry_run: bool
) -> Iterator[tuple[str, str | None]]:
    """Delete those branches of `runs` that are not needed. Yields each one, with the reason if it stays."""
    listing = plan.repo.list_refs(
        f"refs/heads/{paths.branch_of(plan.state, '')}",
        "%(refname:lstrip=2) %(objectname) %(if)%(worktreepath)%(then)used%(else)idle%(end)",
    )
    branches = {
        name: (tip, use) for name, tip, use in (line.split(" ") for line in listing.split("\n") if line)
    }
    for run in runs:
        branch = paths.branch_of(plan.state, run.id)
        if branch not in branches:
            continue
        tip, use = branches[branch]
        try:
            reason = reasons_to_keep.get(run.id) or (
                "it is checked out" if use == "used" else _why_needed(plan, run, tip)
            )
            if reason is None and not dry_run:
                plan.repo.delete_run_branch(branch, tip)
        except RepositoryError as error:
            reason = str(error)
        yield branch, reason


def prune_candidates(plan: PlanContext, *, dry_run: bool) -> list[str]:
    """Delete the refs of candidates that can no longer land, and return their names."""
    runs = filter(None, map(plan.state.runs.get, candidate_refs.holders(plan)))
    over = [run.id for run in runs if run.end and not may_yet_land(run)]
    for run_id in () if dry_run else over:
        candidate_refs.release(plan, run_id)
    return [candidate_refs.ref_of(plan, run_id) for run_id in over]


def prune_fetched(plan: PlanContext, *, dry_run: bool) -> list[str]:
    """Delete the copies of the forge's branches that no open pull request needs, and return their names."""
    state = plan.state
    if not state.options.opens_pull_requests or pulls.plan_is_unmerged(state):
        return []
    still_open = filter(
        None, (pulls.open_of_task(state, task) for task in {run.task for run in state.runs.values()})
    )
    needed = {pulls.fetched_ref(each.branch) for each in still_open}
    refs = plan.repo.list_refs(pulls.fetched_ref(f"dwp/{state.contract.plan}/"), "%(refname)").split()
    over = [ref for ref in refs if ref not in needed]
    for ref in () if dry_run else over:
        own_refs.delete(plan.repo.common_dir, ref)
    return over


def _why_needed(plan: PlanContext, run: Run, tip: str) -> str | None:
    reason = "it has commits that did not land" if Mark.LANDED in run.marks else "its work has not landed"
    for attempt in plan.state.runs_of(run.task):
        landed = landed_candidate(plan, attempt)
        # Status 128: the landed attempt's own commits have been collected.
        if landed and plan.repo.git("merge-base", tip, landed.work, allow=[1, 128]) == tip:
            if plan.repo.contains(plan.branch, landed.commit):
                return None
            reason = f"its work landed as {landed.commit[:12]}, which is no longer on {plan.branch}"
    return reason
