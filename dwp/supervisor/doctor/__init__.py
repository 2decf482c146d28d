"""`dwpd doctor` tries now whatever a plan will need later, in the way that the plan will use it."""

from pathlib import Path
from typing import Literal

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.doctor.diagnosis import Diagnosis
from dwp.supervisor.doctor.hosts import diagnose_hosts
from dwp.supervisor.doctor.plan import diagnose_plan
from dwp.supervisor.doctor.repository import diagnose_repository
from dwp.supervisor.doctor.trial import TrialInputs
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import load_settings
from dwp.supervisor.state.run_spec import all_specs


async def diagnose(
    supervisor: Supervisor, part: Literal["repository", "hosts", "plan"], path: Path, folder: Path | None
) -> dict[str, list[Diagnosis]]:
    """Return the diagnoses of one part, by where they were made. No lane is opened, so no task starts."""
    fleet, plan = supervisor.fleet, await supervisor.open(folder) if folder else None
    settings = plan.settings if plan else (await run_sync(load_settings, path / ".dwp"))[0]
    repo = Repository(path, settings.git_timeout_s)
    match part:
        case "repository":
            return {"repository": await run_sync(diagnose_repository, repo, fleet.settings, plan)}
        case "hosts":
            base = await run_sync(plan.tip) if plan else await run_sync(repo.head)
            found = await diagnose_hosts(
                fleet, TrialInputs(repo, base, settings), all_specs(settings, plan.state if plan else None)
            )
            return {f"host {name}": diagnoses for name, diagnoses in found.items()}
        case "plan":
            if plan is None:
                raise DwpError("bad request: the part `plan` needs a plan")
            checks = PlanChecks(plan, (await supervisor.shared_branch(plan)).check_runner, fleet.checks)
            return {plan.folder.name: await diagnose_plan(plan, checks, fleet)}
