"""`dwpd create`: show the plan that a task file makes, and write it once it is approved."""

import getpass
import json
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, is_agreed
from dwp.cli.terminal import complain, say
from dwp.plan.create import create_plan
from dwp.plan.create.draft import Draft, draft_of
from dwp.plan.create.task_file import read_task_file
from dwp.record.contract import Task
from dwp.supervisor.git import Repository
from dwp.supervisor.placement import ADDON_OF
from dwp.supervisor.settings import Settings, load_settings
from dwp_addons.config import read_config
from dwp_transports.headless.meters import meters_of


def print_example() -> int:
    print((files("dwp.plan.create") / "example.toml").read_text(encoding="utf-8"), end="")
    return 0


def create_from(path: Path, *, review: bool, yes: bool, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    dwp_root = repo.path / ".dwp"
    settings, warnings = load_settings(dwp_root)
    can_delegate = any(addon in read_config(dwp_root).enabled_addons for addon in ADDON_OF.values())
    draft = draft_of(read_task_file(path), can_delegate=can_delegate, review=review)
    warnings += _advice(draft, settings)
    if not as_json:
        say("\n".join(_preview(draft, settings)))
    for warning in warnings:
        complain(f"warning: {warning}")

    folder = None
    if is_agreed("Approve this plan?", yes=yes, as_json=as_json):
        authority = repo.git("config", "user.name", allow=[1]).strip() or getpass.getuser()
        folder = create_plan(dwp_root / "plans", draft, authority=authority)
    if as_json:
        tasks = [task.model_dump() | {"reason": draft.why_sequential.get(task.id)} for task in draft.tasks]
        made = {"plan": folder and folder.name, "folder": folder and str(folder.path)}
        say(
            json.dumps(
                {"version": 1, **made, "tasks": tasks, "limits": draft.limits, "warnings": warnings}, indent=2
            )
        )
    elif folder:
        say(f"Created .dwp/plans/{folder.name}\n\nNext: `dwpd doctor latest`, and `dwpd run latest`.")
    return 0 if folder else NEEDS_A_PERSON


def _advice(draft: Draft, settings: Settings) -> Iterator[str]:
    limited = {limit["unit"] for limit in draft.limits}
    for kind in dict.fromkeys(settings.agent_for(parent=parent).kind for parent in (False, True)):
        for unit, key, meter in ("USD", "usd", "meter_spend"), ("tokens", "tokens", "meter_tokens"):
            if unit in limited and meter not in meters_of(kind):
                yield f"budget.{key} cannot be enforced, as {kind} does not report it"


def _preview(draft: Draft, settings: Settings) -> Iterator[str]:
    yield f"{draft.title}\n"
    for task in draft.tasks:
        yield f"{task.id}: {task.title}"
        yield from (
            f"  {name:<8}{textwrap.indent(fact, ' ' * 10).lstrip()}"
            for name, fact in _facts(task, draft, settings)
            if fact
        )
    yield f"\nIt stops at {draft.budget}.\n"


def _facts(task: Task, draft: Draft, settings: Settings) -> Iterator[tuple[str, str]]:
    checks, is_recap = (intent.check for intent in task.gate_intent), task.id == draft.added_review
    yield "after", ", ".join(task.prerequisites)
    yield "files", "all of those above" if is_recap else ", ".join(task.touched_surface)
    yield "check", "all of those above" if is_recap else "\n".join(checks)
    if reason := draft.why_sequential.get(task.id):
        yield "by", f"{'the parent agent' if settings.parent else 'you'}, alone: {reason}"
    else:
        yield "by", "a delegate, beside others"
