"""The refs that keep `git gc` from collecting candidates that may yet land. All of it blocks."""

from contextlib import suppress

from dwp.supervisor.plan_context import PlanContext
from dwp_transports.runner.util.git import DURABLE

# They are dwpd's own, so the person's hooks have no say in them.
_CONFIG = ("core.hooksPath=/dev/null", *DURABLE)


def ref_of(plan: PlanContext, run_id: str) -> str:
    return f"refs/dwp/candidates/{plan.state.contract.plan}/{run_id}"


def hold(plan: PlanContext, run_id: str, commit: str, *, tip: str) -> None:
    """The objects go to disk first, since a ref to a damaged one would break the person's git commands."""
    ref = ref_of(plan, run_id)
    plan.repo.sync_objects(commit, beyond=tip)
    with suppress(FileNotFoundError, NotADirectoryError):
        (plan.repo.common_dir / f"{ref}.lock").unlink()  # A killed git may have left it.
    plan.repo.git("update-ref", ref, commit, config=_CONFIG)


def release(plan: PlanContext, run_id: str) -> None:
    delete(plan, ref_of(plan, run_id))


def delete(plan: PlanContext, ref: str) -> None:
    # Git would lock `packed-refs` even for a loose ref, and leave that lock to the person if it were killed.
    with suppress(FileNotFoundError, NotADirectoryError):
        (plan.repo.common_dir / ref).unlink()
    is_being_packed = (plan.repo.common_dir / "packed-refs.lock").exists()
    if is_being_packed or plan.repo.git("rev-parse", "-q", "--verify", ref, allow=[1]):
        plan.repo.git("update-ref", "-d", ref, config=_CONFIG)


def holders(plan: PlanContext) -> list[str]:
    """The ids of the runs that have such a ref."""
    return plan.repo.git("for-each-ref", "--format=%(refname:lstrip=-1)", ref_of(plan, "")).split()
