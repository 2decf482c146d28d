"""What is allowed in a draft, but is likely not what its author meant."""

import os
from collections.abc import Iterator

from dwp.cli.dwpd.create.preview import run_spec_of
from dwp.plan.create.amend import done_again, lost_criteria
from dwp.plan.create.draft import Draft
from dwp.record.state import PlanState
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import Settings
from dwp.wording import listed
from dwp_transports.runner.agents.registry import meters_of


def warnings_of(draft: Draft, repo: Repository, settings: Settings, live: PlanState | None) -> Iterator[str]:
    yield from _of_budget(draft, settings)
    yield from _of_tasks(draft, repo)
    yield from _of_agents(draft, settings)
    if live:
        yield from _of_amending(draft, live)


def _of_budget(draft: Draft, settings: Settings) -> Iterator[str]:
    limited = {limit["unit"] for limit in draft.limits}
    for kind in dict.fromkeys(run_spec_of(task, draft, settings).kind for task in draft.tasks):
        for unit, key, meter in ("USD", "usd", "meter_spend"), ("tokens", "tokens", "meter_tokens"):
            if unit in limited and meter not in meters_of(kind):
                yield f"budget.{key} cannot be enforced, as {kind} does not report it"
    if any(each["id"] == "launches" and each["limit"] < len(draft.tasks) for each in draft.limits):
        yield f"budget.launches is less than the plan's {len(draft.tasks)} tasks"


def _of_tasks(draft: Draft, repo: Repository) -> Iterator[str]:
    followed = {each for task in draft.tasks for each in task.prerequisites}
    last = {task.id for task in draft.tasks} - followed
    for task in draft.tasks:
        if draft.options.is_final_review(task) and last != {task.id}:
            yield f"{task.id} is the final review by its title, but is not last; retitle it, or use `after`"
    for path in dict.fromkeys(path for task in draft.tasks for path in task.touched_surface):
        if os.path.lexists(path) and not os.path.lexists(repo.path / path):
            yield f"{path} is in this folder, but files are named from the top of the repository"


def _of_agents(draft: Draft, settings: Settings) -> Iterator[str]:
    refused: dict[str, list[str]] = {}
    for task in draft.tasks:
        if refusal := run_spec_of(task, draft, settings).refusal:
            refused.setdefault(refusal, []).append(task.id)
    return (f"{listed(tasks)} cannot be launched: {refusal}" for refusal, tasks in refused.items())


def _of_amending(draft: Draft, live: PlanState) -> Iterator[str]:
    if again := done_again(live, draft):
        yield f"a changed title, or a changed check that fails, has a task done again: {listed(again)}"
    if dropped := live.contract.task_by_id.keys() - {task.id for task in draft.tasks}:
        yield f"{live.contract.plan} will no longer have {listed(sorted(dropped))}"
    if lost := lost_criteria(live, draft):
        yield f"the reference pack will reject the plan, as {listed(lost)} ran and will be gone"
    before = {each.id: each.limit for each in live.contract.resource_envelope.limits}
    for each in draft.limits:
        if each["limit"] < before.get(each["id"], 0):
            yield f"this lowers {each['id']} from {before[each['id']]:,.15g} to {each['limit']:,.15g}"
