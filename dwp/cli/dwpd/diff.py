"""`dwpd diff`."""

import base64
import os
from collections.abc import Callable
from pathlib import Path

from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state.paths import branch_of
from dwp.supervisor.store import Store
from dwp.supervisor.views.report import revisions_of


def diff_of(
    session: Session, folder: Path, delegation_id: str, *, stat: bool, warn: Callable[[str], None]
) -> str:
    plan = PlanContext(folder, Store(state_directory()))
    if delegation_id in plan.state.open_runs:
        try:
            if (patch := patch_so_far(session.ask, folder, delegation_id, stat=stat)) is not None:
                return patch
        except DwpError as error:
            warn(f"warning: only work that has been fetched can be shown: {error}")
        plan = PlanContext(folder, plan.store)  # The run may have ended meanwhile.
    revisions = revisions_of(plan, plan.state.runs[delegation_id])
    if revisions is None:
        branch = branch_of(plan.state, delegation_id)
        raise DwpError(f"{delegation_id} has left no work here: there is no branch {branch}")
    if warning := plan.state.runs[delegation_id].warning:
        warn(f"warning: {warning}")
    return plan.repo.git(
        "diff", "--no-ext-diff", "--no-color", "--stat" if stat else "--binary", *revisions, "--"
    )


def patch_so_far(ask: Callable[..., Json], folder: Path, run_id: str, *, stat: bool) -> str | None:
    """What an open run has changed, by the daemon's word. None once its work has come home."""
    patch = ask("diff", plan=str(folder), id=run_id, stat=stat)["data"]
    return None if patch is None else os.fsdecode(base64.b64decode(patch)).removesuffix("\n")
