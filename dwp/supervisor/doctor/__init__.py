"""A rehearsal: whatever a plan will need in the night is tried now, in the way that it will be needed."""

from pathlib import Path
from typing import Literal

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.supervisor.capacity.placement import Requirements, requirements_of
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.doctor.checks import Check
from dwp.supervisor.doctor.hosts import rehearse_hosts
from dwp.supervisor.doctor.plan import rehearse_plan
from dwp.supervisor.doctor.repository import rehearse_repository
from dwp.supervisor.doctor.trial import Stage
from dwp.supervisor.git import Repository
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.settings import Settings, load_settings


async def rehearse(
    supervisor: Supervisor, part: Literal["repository", "hosts", "plan"], path: Path, folder: Path | None
) -> dict[str, list[Check]]:
    """The checks of one part, by where they were made. No lane is opened, so nothing is set going."""
    fleet, plan = supervisor.fleet, await supervisor.open(folder) if folder else None
    settings = plan.settings if plan else load_settings(path / ".dwp")[0]
    repo = Repository(path, settings.git_timeout_s)
    match part:
        case "repository":
            return {"repository": await run_sync(rehearse_repository, repo, fleet.settings)}
        case "hosts":
            base = await run_sync(repo.tip, plan.branch) if plan else await run_sync(repo.head)
            found = await rehearse_hosts(
                fleet, Stage(repo, base, settings), _all_requirements(settings, plan)
            )
            return {f"host {name}": checks for name, checks in found.items()}
        case "plan":
            if plan is None:
                raise DwpError("bad request: the part `plan` needs a plan")
            return {plan.folder.name: await rehearse_plan(plan, supervisor.gatehouse(plan))}


def _all_requirements(settings: Settings, plan: PlanContext | None) -> list[Requirements]:
    """What any task needs, what the parent does, and what the settings ask for single tasks."""
    contract = plan.state.contract if plan else None
    named = [task for task in settings.tasks if contract is None or task in contract.task_by_id]
    errands = [("", False), ("", True), *((task, False) for task in named)]
    return [requirements_of(settings, contract, task, by_parent=by_parent) for task, by_parent in errands]
