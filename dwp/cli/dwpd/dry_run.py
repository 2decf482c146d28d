"""`dwpd run --dry-run`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rich.console import RenderableType

from dwp.cli.dwpd import display
from dwp.cli.dwpd.display import text
from dwp.cli.terminal import complain, say
from dwp.home import state_directory
from dwp.supervisor.landing.branch_choice import refuse_to_split
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state.run_spec import describe
from dwp.supervisor.store import Store
from dwp.supervisor.views.dry_run import Forecast, Step, forecast_of
from dwp.wording import listed


def show_forecast(folder: Path, branch: str | None, *, as_json: bool) -> None:
    plan = PlanContext(folder, Store(state_directory()), branch)
    plan.check()
    if branch:
        refuse_to_split(plan)
    forecast = forecast_of(plan)
    for warning in *plan.warnings, *plan.budget.advisories():
        complain(f"warning: {warning}")
    if as_json:
        say(
            json.dumps(
                {"version": 1, "plan": folder.name, "branch": plan.branch, **asdict(forecast)}, indent=2
            )
        )
    else:
        display.show(
            display.new_console(), [text(f"{folder.name} would land on {plan.branch}\n"), *_drawn(forecast)]
        )


def _drawn(forecast: Forecast) -> Iterator[RenderableType]:
    for title, tasks in ("Done", forecast.done), ("Under way", forecast.under_way):
        if tasks:
            yield text(f"{title}: {listed(tasks)}\n")
    for number, wave in enumerate(forecast.waves, start=1):
        yield from display.section(
            f"Wave {number}", ([text(step.task), text(_placed(step))] for step in wave)
        )
    yield (
        text("Will wait for a person", "bold yellow")
        if forecast.waits
        else text("Nothing will wait for a person.")
    )
    for wait in forecast.waits:
        yield text(f"  {wait.task or 'The whole plan'}: {wait.reason}")
        if wait.behind:
            yield text(f"    behind it: {listed(wait.behind)}")
        if wait.next:
            yield text(f"    next: {wait.next}", "bold")


def _placed(step: Step) -> str:
    how = (
        ", as the parent" if step.by == "parent" else ", in a pane" if step.transport == "interactive" else ""
    )
    return f"{describe(step.agent, step.model, step.effort)} on {step.host}{how}"
