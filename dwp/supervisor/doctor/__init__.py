"""`dwpd doctor` tries now whatever a plan will need later, in the way that the plan will use it."""

from pathlib import Path
from typing import Literal

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.vocabulary import NO_TASK, Role
from dwp.supervisor.capacity.placement import Requirements, requirements_of
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.doctor.diagnosis import Diagnosis
from dwp.supervisor.doctor.hosts import diagnose_hosts
from dwp.supervisor.doctor.plan import diagnose_plan
from dwp.supervisor.doctor.repository import diagnose_repository
from dwp.supervisor.doctor.trial import TrialInputs
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.git import Repository
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.settings import Settings, load_settings


async def diagnose(
    supervisor: Supervisor, part: Literal["repository", "hosts", "plan"], path: Path, folder: Path | None
) -> dict[str, list[Diagnosis]]:
    """Return the diagnoses of one part, by where they were made. No lane is opened, so no task starts."""
    fleet, plan = supervisor.fleet, await supervisor.open(folder) if folder else None
    settings = plan.settings if plan else (await run_sync(load_settings, path / ".dwp"))[0]
    repo = Repository(path, settings.git_timeout_s)
    match part:
        case "repository":
            return {"repository": await run_sync(diagnose_repository, repo, fleet.settings)}
        case "hosts":
            base = await run_sync(plan.tip) if plan else await run_sync(repo.head)
            found = await diagnose_hosts(
                fleet, TrialInputs(repo, base, settings), _all_requirements(settings, plan)
            )
            return {f"host {name}": diagnoses for name, diagnoses in found.items()}
        case "plan":
            if plan is None:
                raise DwpError("bad request: the part `plan` needs a plan")
            checks = PlanChecks(plan, (await supervisor.shared_branch(plan)).check_runner)
            return {plan.folder.name: await diagnose_plan(plan, checks)}


def _all_requirements(settings: Settings, plan: PlanContext | None) -> list[Requirements]:
    """What any task needs, what the parent does, and what the settings ask for single tasks."""
    contract = plan.state.contract if plan else None
    named = [task for task in settings.tasks if contract is None or task in contract.task_by_id]
    kinds_of_run = [
        (NO_TASK, Role.DELEGATE),
        (NO_TASK, Role.PARENT),
        *((task, Role.DELEGATE) for task in named),
    ]
    return [requirements_of(settings, contract, task, role) for task, role in kinds_of_run]
