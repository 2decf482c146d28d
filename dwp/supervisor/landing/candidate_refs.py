"""The refs that keep `git gc` from collecting candidates that may yet land. All of it blocks.

While a retry is at work, its ref holds the merge that it started from.
"""

from dwp.supervisor.interrupted_git import repeating
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp_transports.runner.util import own_refs
from dwp_transports.runner.util.git import DURABLE
from dwp_transports.runner.util.pruning import wait_for_gc

# They are dwpd's own, so the person's hooks have no say in them.
_CONFIG = ("core.hooksPath=/dev/null", *DURABLE)


def ref_of(plan: PlanContext, run_id: str) -> str:
    return f"refs/dwp/candidates/{plan.state.contract.plan}/{run_id}"


def hold(plan: PlanContext, run_id: str, commit: str, *, tip: str) -> None:
    """The objects go to disk first, since a ref to a damaged one would break the person's git commands."""
    ref = ref_of(plan, run_id)
    plan.repo.sync_objects(commit, beyond=tip)

    def update() -> None:
        own_refs.unlock(plan.repo.common_dir, ref)
        plan.repo.git("update-ref", ref, commit, config=_CONFIG)

    repeating(update)


def hold_unless_pruned(plan: PlanContext, run_id: str, commit: str, *, tip: str, last_gc: object) -> bool:
    """False if a gc may have deleted some of its objects. `last_gc` is from before they were made."""
    hold(plan, run_id, commit, tip=tip)
    if wait_for_gc(plan.repo.common_dir) == last_gc:
        return True
    release(plan, run_id)
    return False


def release(plan: PlanContext, run_id: str) -> None:
    if run_id not in plan.state.open_runs:  # An open run's ref holds its base.
        own_refs.delete(plan.repo.common_dir, ref_of(plan, run_id))


def hold_base(plan: PlanContext, run_id: str, base: str) -> None:
    """A retry may start from a merge that is on no branch. Without that, its work could not come home."""
    if (tip := plan.state.runs[run_id].base) and tip != base:
        hold(plan, run_id, base, tip=tip)


def release_base(plan: PlanContext, run_id: str) -> None:
    """Call it once the run's work is home."""
    own_refs.delete(plan.repo.common_dir, ref_of(plan, run_id))


def holders(plan: PlanContext) -> list[str]:
    """The ids of the runs that have such a ref."""
    return plan.repo.git("for-each-ref", "--format=%(refname:lstrip=-1)", ref_of(plan, "")).split()
