"""`dwpd create`: show the plan that a task file makes, and write it once it is approved."""

import json
import os
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from dwp.cli.authority import authority_in, human_marker
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, is_agreed
from dwp.cli.dwpd.selection import find_plan, run_command
from dwp.cli.terminal import complain, say
from dwp.control.session import refuse_delegates
from dwp.errors import DwpError
from dwp.plan.create import create_plan
from dwp.plan.create.amend import amend_plan, done_again, lost_criteria
from dwp.plan.create.draft import Draft, draft_of, files_of
from dwp.plan.create.task_file import read_task_file
from dwp.plan.origin import remember_task_file, task_file_of
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Task
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.record.vocabulary import Role
from dwp.supervisor.capacity.placement import ADDON_OF
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import Settings, load_settings
from dwp.supervisor.state.run_spec import RunSpec, resolve
from dwp.wording import listed
from dwp_addons.config import read_config
from dwp_transports.runner.agents.registry import meters_of


def print_example() -> None:
    print((files("dwp.plan.create") / "example.toml").read_text(encoding="utf-8"), end="")


def create_from(path: Path, *, review: bool, yes: bool, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    draft, warnings = _propose(path, repo, review=review, as_json=as_json)
    folder = None
    if is_agreed("Approve this plan?", yes=yes, as_json=as_json):
        folder = create_plan(repo.path / ".dwp" / "plans", draft, authority=authority_in(repo.path))
        remember_task_file(folder, path)
    if as_json:
        say(_as_json(draft, folder, warnings))
    elif folder:
        steps = "`dwpd doctor latest`, and `dwpd run latest`"
        if not _can_delegate(repo):
            steps = "`dwpd init`, and then add `--amend latest` to this command"
        say(f"Created .dwp/plans/{folder.name}\n\nNext: {steps}.")
    return 0 if folder else NEEDS_A_PERSON


def amend_from(named: Path | None, plan: str, *, review: bool, human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    ledger = Ledger(folder := PlanFolder(find_plan(plan)))
    repo, path = Repository(folder.repo_root), _task_file(folder, named)
    review = review and any(map(ledger.state.options.is_final_review, ledger.state.contract.tasks))
    draft, warnings = _propose(path, repo, review=review, as_json=as_json, live=ledger.state)
    # --yes will not do: an agent could raise its own budget, or weaken its checks.
    if marker := human_marker(human_note):
        amend_plan(ledger, draft, authority=authority_in(repo.path), marker=marker)
        remember_task_file(folder, path)
    else:
        complain("Nothing was written. An amendment needs your word at a terminal, or --human-note FILE.")
    if as_json:
        say(_as_json(draft, folder if marker else None, warnings))
    elif marker:
        say(f"Amended {folder.name}\n\nNext: `{run_command(folder.path)}`.")
    return 0 if marker else NEEDS_A_PERSON


def _task_file(folder: PlanFolder, named: Path | None) -> Path:
    """Outside the plan's repository, a file of the folder that we are in is likely another plan's."""
    home = folder.repo_root.resolve()
    is_at_home = _repository_of(Path.cwd()) == home
    usual = Path("tasks.toml")
    own = task_file_of(folder, usual if is_at_home and usual.exists() else None)
    other = _repository_of(named.resolve()) if named and named.resolve() != own.resolve() else None
    if other not in (None, home) and not is_at_home:
        raise DwpError(
            f"{named} belongs to {other}, and {folder.name} to {home}",
            remedy=f"leave the file out, to use {own}; or give this command in the plan's repository",
        )
    return named or own


def _repository_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if (each / ".git").exists()), None)


def _propose(
    path: Path, repo: Repository, *, review: bool, as_json: bool, live: PlanState | None = None
) -> tuple[Draft, list[str]]:
    """Show the draft, with its warnings. `live` is the plan that it would amend."""
    settings, warnings = load_settings(repo.path / ".dwp")
    reviews = [task.id for task in live.contract.tasks if live.options.is_final_review(task)] if live else []
    file = read_task_file(path, settings.task_file_defaults)
    draft = draft_of(file, can_delegate=_can_delegate(repo), review=review, reviews=reviews)
    warnings += [*_of_budget(draft, settings), *_of_tasks(draft, repo), *_of_agents(draft, settings)]
    if live:
        if again := done_again(live, draft):
            warnings.append(
                f"a changed title, or a changed check that fails, has a task done again: {listed(again)}"
            )
        if dropped := live.contract.task_by_id.keys() - {task.id for task in draft.tasks}:
            warnings.append(f"{live.contract.plan} will no longer have {listed(sorted(dropped))}")
        if lost := lost_criteria(live, draft):
            warnings.append(
                f"the reference pack will reject the plan, as {listed(lost)} ran and will be gone"
            )
        before = {each.id: each.limit for each in live.contract.resource_envelope.limits}
        warnings += (
            f"this lowers {each['id']} from {before[each['id']]:,.15g} to {each['limit']:,.15g}"
            for each in draft.limits
            if each["limit"] < before.get(each["id"], 0)
        )
    if not as_json:
        say("\n".join(_preview(draft, settings)))
    for warning in warnings:
        complain(f"warning: {warning}")
    return draft, warnings


def _can_delegate(repo: Repository) -> bool:
    enabled = read_config(repo.path / ".dwp").enabled_addons
    return any(addon in enabled for addon in ADDON_OF.values())


def _as_json(draft: Draft, folder: PlanFolder | None, warnings: list[str]) -> str:
    tasks = [
        task.model_dump() | {"by": draft.worker(task), "reason": draft.why_sequential.get(task.id)}
        for task in draft.tasks
    ]
    made = {"plan": folder and folder.name, "folder": folder and str(folder.path)}
    options = draft.options.model_dump(include={"overlap", "check", "append_only", "regenerate"})
    return json.dumps(
        {"version": 1, **made, **options, "tasks": tasks, "limits": draft.limits, "warnings": warnings},
        indent=2,
    )


def _spec(task: Task, draft: Draft, settings: Settings, *, failed: bool = False) -> RunSpec:
    role = Role.PARENT if draft.worker(task) == "parent" else Role.DELEGATE
    options = draft.options
    return resolve(settings, options, task.id, role, may_route=options.routes, has_failed_a_check=failed)


def _of_agents(draft: Draft, settings: Settings) -> Iterator[str]:
    refused: dict[str, list[str]] = {}
    for task in draft.tasks:
        if refusal := _spec(task, draft, settings).refusal:
            refused.setdefault(refusal, []).append(task.id)
    return (f"{listed(tasks)} cannot be launched: {refusal}" for refusal, tasks in refused.items())


def _agent_of(task: Task, draft: Draft, settings: Settings) -> str:
    first, later = (_spec(task, draft, settings, failed=failed) for failed in (False, True))
    if draft.worker(task) == "parent" and not settings.parent:
        return ""
    if first != later:
        return f"{first}; after a failed check, {later.model}"
    return str(first) if draft.options.routes or first.model or first.effort else ""


def _of_budget(draft: Draft, settings: Settings) -> Iterator[str]:
    limited = {limit["unit"] for limit in draft.limits}
    for kind in dict.fromkeys(_spec(task, draft, settings).kind for task in draft.tasks):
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


def _preview(draft: Draft, settings: Settings) -> Iterator[str]:
    yield f"{draft.title}\n"
    for task in draft.tasks:
        yield f"{task.id}: {task.title}"
        yield from (_row(name, fact) for name, fact in _facts(task, draft, settings) if fact)
    if draft.options.check:
        yield "\nEvery task must also pass this, as must the branch before any agent starts:"
        yield _row("check", "\n".join(draft.options.check))
    if rules := draft.merge_rules():
        yield "\n" + "\n".join(rules)
    if draft.sharing and not draft.options.merges:
        yield (
            f'\nWith overlap = "merge" at the top of the file, agents would do {len(draft.sharing)} more of'
            " these tasks beside others, and their work would be merged."
        )
    if (options := draft.options).opens_pull_requests:
        each = "a pull request for each task" if options.land == "pull-requests" else "one pull request"
        base = options.branch or "the branch that is checked out when it first runs"
        yield f"\ndwpd pushes branches of its own to your remote, and opens {each} against {base}."
        yield (
            f"dwpd merges ({options.merge}) once the forge's rules allow."
            if options.merge
            else "People merge."
        )
    elif draft.options.branch:
        yield f"\nIt lands on the branch {draft.options.branch}."
    yield f"\nIt stops at {draft.budget}.\n"


def _row(name: str, fact: str) -> str:
    return f"  {name:<8}{textwrap.indent(fact, ' ' * 10).lstrip()}"


def _facts(task: Task, draft: Draft, settings: Settings) -> Iterator[tuple[str, str]]:
    recap = "all of those above" if task.id == draft.added_review else ""
    checks = "\n".join(draft.own_checks(task))
    yield "after", recap or ", ".join(task.prerequisites)
    yield "files", recap or files_of(task)
    yield "check", checks and (recap or checks)
    yield "protect", ", ".join(draft.options.protected(task.id))
    yield "commit", draft.options.of_task(task.id).commit_message or ""
    yield "note", "it may change nothing" if draft.options.of_task(task.id).may_change_nothing else ""
    yield "agent", _agent_of(task, draft, settings)
    yield "review", draft.reviewed_by(task)
    yield "by", draft.done_by(task, parent="the parent agent" if settings.parent else "you")
