"""A task, and one of its attempts. Scripts fetch the conversation and the diff, which may be large."""

import re
from contextlib import suppress
from pathlib import Path

from dwp.cli.dwpd.steering.runs import account_of
from dwp.cli.dwpd.web.open_plans import current_plan
from dwp.cli.dwpd.web.pages.diff import version_of
from dwp.cli.dwpd.web.visit import Visit
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.plan.markdown import task_markdown
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.operations import task_named
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.views.report import gates_of


def draw(visit: Visit) -> str:
    status = visit.status_of_its_plan()
    with current_plan(Path(status["plans"][0]["folder"])) as plan:
        return _draw(visit, status, plan)


def _draw(visit: Visit, status: Json, plan: PlanContext) -> str:
    (entry,) = status["plans"]
    defined = task_named(plan, visit.request.path_params["task"])
    task = next((each for each in entry["tasks"] if each["id"] == defined.id), None)
    if task is None:
        raise DwpError(entry["reason"] or f"{defined.id} has only just been added")
    runs = [run for run in status["delegations"] if run["task"] == defined.id]
    run = _chosen(runs, visit.request.query_params.get("attempt"))
    return visit.render(
        "task.html",
        plan=entry,
        plan_title=plan.state.contract.title or entry["plan"],
        task=task,
        defined=defined,
        instructions=plan.redacted(task_markdown(plan.folder.path, plan.state.contract, defined)),
        runs=runs,
        run=run,
        gates=[gate for gate in gates_of(plan, defined.id) if gate["run"] in (None, run and run["id"])],
        answer=answer_of(plan.folder.path, run["id"]) if run and run["host"] else "",
        account=_account(plan.folder.path, run) if run else [],
        version=version_of(plan, plan.state.runs[run["id"]]) if run and run["branch"] else None,
    )


def _chosen(runs: list[Json], wanted: str | None) -> Json | None:
    """Unless one is asked for, the latest. A review counts only while it is under way."""
    named = [run for run in runs if run["id"] == wanted]
    shown = named or [run for run in runs if run["role"] != "reviewer" or not run["ended_at"]] or runs
    return shown[-1] if shown else None


def _account(folder: Path, run: Json) -> list[str]:
    """Why the work was rejected or held: words and a command's output, by turns."""
    if file := account_of(folder, run):
        with suppress(FileNotFoundError):
            return re.split(r"(?m)^```$", file.read_text(encoding="utf-8", errors="replace"))
    return []
