"""A draft as a person sees it before approving it."""

import textwrap
from collections.abc import Iterator

from dwp.plan.create.draft import Draft, files_of
from dwp.record.format.contract import Task
from dwp.record.vocabulary import Role
from dwp.supervisor.settings import Settings
from dwp.supervisor.state.run_spec import RunSpec, resolve


def preview_of(draft: Draft, settings: Settings, *, in_full: bool = False) -> Iterator[str]:
    """`in_full` adds all that agents will be told, for a person who did not write it."""
    yield draft.title
    if in_full and draft.goal != draft.title:
        yield _row("goal", draft.goal)
    yield ""
    for task in draft.tasks:
        yield from preview_of_task(task, draft, settings, in_full=in_full)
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


def preview_of_task(task: Task, draft: Draft, settings: Settings, *, in_full: bool) -> Iterator[str]:
    yield f"{task.id}: {task.title}"
    if in_full and task.id != draft.added_review and draft.instructions[task.id] != task.title:
        yield _row("do", draft.instructions[task.id])
    yield from (_row(name, fact) for name, fact in _facts(task, draft, settings) if fact)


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


def _agent_of(task: Task, draft: Draft, settings: Settings) -> str:
    first, later = (run_spec_of(task, draft, settings, failed=failed) for failed in (False, True))
    if draft.worker(task) == "parent" and not settings.parent:
        return ""
    if first != later:
        return f"{first}; after a failed check, {later.model}"
    return str(first) if draft.options.routes or first.model or first.effort else ""


def run_spec_of(task: Task, draft: Draft, settings: Settings, *, failed: bool = False) -> RunSpec:
    role = Role.PARENT if draft.worker(task) == "parent" else Role.DELEGATE
    options = draft.options
    return resolve(settings, options, task.id, role, may_route=options.routes, has_failed_a_check=failed)
