"""The refs that keep `git gc` from collecting candidates that may yet land. All of it blocks."""

from dwp.supervisor.interrupted_git import repeating
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp_transports.runner.util import own_refs
from dwp_transports.runner.util.git import DURABLE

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


def release(plan: PlanContext, run_id: str) -> None:
    own_refs.delete(plan.repo.common_dir, ref_of(plan, run_id))


def holders(plan: PlanContext) -> list[str]:
    """The ids of the runs that have such a ref."""
    return plan.repo.git("for-each-ref", "--format=%(refname:lstrip=-1)", ref_of(plan, "")).split()
