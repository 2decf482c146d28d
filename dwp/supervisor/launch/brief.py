"""The brief: all that an agent is told, and all that it needs."""

import os
from collections.abc import Sequence

from dwp.errors import DwpError
from dwp.plan.context import manifest
from dwp.plan.context.dead_ends import describe, task_dead_ends
from dwp.plan.context.markdown import acceptance_text, authorization_text, bullets, document, rules_text
from dwp.plan.markdown import plan_rules, task_markdown
from dwp.record.format.contract import Task
from dwp.record.format.surfaces import ANYTHING
from dwp.record.vocabulary import Role
from dwp.supervisor.hub import child_files
from dwp.supervisor.launch import messages, parent_prompts
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.review import brief as reviewing
from dwp.supervisor.run_files.worktree_inputs import MAX_RULES_CHARACTERS
from dwp.supervisor.state import attempts, invariants
from dwp_transports.runner.util.redaction import find_secret

# Agents take their prompt as one argument, and Linux allows no longer one.
MAX_BRIEF_BYTES = 131_071
MAX_DEAD_ENDS = 20
MAX_LIST_BYTES = 16_000  # For each list that grows with the plan.
_OWN_PORTS = (
    "Other agents and checks may run on this machine. You have $DWP_PORT_COUNT ports of your own, from"
    " $DWP_PORT upwards, so start any server on those. Keep temporary files in $TMPDIR. These variables"
    " change with each run, so do not write their values into the work."
)


class BriefRefused(DwpError):
    pass


def write_brief(
    plan: PlanContext, request: RunRequest, *, worktree: str, tree: str = "", handoff: str = ""
) -> str:
    """`handoff` tells of the earlier attempt whose work the worktree holds. `tree` is for a judge. Blocks."""
    if request.task and request.role is Role.REVIEWER:
        brief = _for_a_reviewer(plan, request.task, worktree)
    elif request.task:
        sections = _sections(plan, request.task, request, worktree, handoff)
        brief = document(f"{request.task_id} of {plan.state.contract.plan}", sections)
    else:
        due = invariants.without_a_verdict(plan.state, plan.settings.invariants, tree)
        brief = parent_prompts.judging_brief(plan.state, due, worktree)
    return _checked(brief, plan.settings.agent.env)


def write_news(
    plan: PlanContext, request: RunRequest, *, worktree: str, handoff: str, told: str, told_at: int
) -> str:
    """The prompt for a conversation that knows the full brief `told`: only what differs from that.

    `told_at` is where the launch of its last run stands in the journal. Blocks.
    """
    assert request.task
    # Its dead ends are this conversation's own failures, of which it hears as they happen.
    sections = _sections(plan, request.task, request, worktree, "") | {
        "Dead ends": "",
        "Messages for you": "",
    }
    changed = {
        f"{heading} (in place of what you were told)": text
        for heading, text in sections.items()
        if not _has_section(told, heading, text)
    }
    moved = "Do not use the path of your earlier worktree, which may be gone or be another agent's."
    news = {"What has happened since your last turn": f"{handoff}\n\n{moved}".strip(), **changed}
    answered_at = max(told_at, attempts.done_by_hand_seq(plan.state, request.task_id))
    try:
        news["Messages for you"] = messages.since(plan, request.task_id, answered_at)
    except DwpError as error:
        raise BriefRefused(str(error)) from error
    title = f"{request.task_id} of {plan.state.contract.plan}, continued"
    return _checked(document(title, news), plan.settings.agent.env)


def _has_section(brief: str, heading: str, text: str) -> bool:
    return f"\n## {heading}\n\n{text}\n\n## " in f"{brief}\n\n## "


def _sections(
    plan: PlanContext, task: Task, request: RunRequest, worktree: str, handoff: str
) -> dict[str, str]:
    state, contract = plan.state, plan.state.contract
    try:
        markdown = task_markdown(plan.folder.path, contract, task)
        rules = _plan_rules(plan)
        said = messages.for_a_new_conversation(plan, task.id) if request.role.writes else ""
    except DwpError as error:
        raise BriefRefused(str(error)) from error
    return {
        "Objective": f"{task.title}\n\nIt is part of a plan with this goal: {contract.outcome.statement}",
        "Your instructions": request.prompt,
        "The plan's notes on this task": markdown,
        "The plan's rules for every task": rules,
        "The plan's results": "" if request.role is Role.PARENT else _results(plan, request.role),
        "As the parent agent": _as_parent(plan, task) if request.role is Role.PARENT else "",
        "Child plans": child_files.briefing(plan.relations.hub(state), task.id)
        if request.role is Role.PARENT
        else "",
        "Acceptance criteria": _acceptance(plan, task),
        "Dead ends": _dead_ends(plan, task),
        "The previous attempt": handoff,
        "Messages for you": said,
        "Where you work": _writing(plan, task, worktree) if request.role.writes else _reading(worktree),
        "Authorization": authorization_text(manifest.authorization(state)),
        "Repository rules": _rules(plan),
        "Out of scope": bullets(contract.outcome.out_of_scope),
        "When you finish": (
            "Answer with a short summary of what you did and what you could not do."
            + (
                ""
                if plan.settings.is_in_a_pane(task.id, request.role)
                else " Nobody can answer questions meanwhile."
            )
            + " Do not delegate, push, or write the plan's records."
        ),
    }


def _for_a_reviewer(plan: PlanContext, task: Task, worktree: str) -> str:
    state, contract, author = plan.state, plan.state.contract, attempts.latest(plan.state, task.id)
    try:
        markdown = task_markdown(plan.folder.path, contract, task)
        said = messages.for_a_new_conversation(plan, task.id)
        rules = _plan_rules(plan)
        change = reviewing.the_change(plan, author) if author else ""
    except (DwpError, OSError) as error:
        raise BriefRefused(str(error)) from error
    sections = {
        "Objective": reviewing.INSTRUCTIONS,
        "The task": f"{task.title}\n\nIt is part of a plan with this goal: {contract.outcome.statement}",
        "The plan's notes on this task": markdown,
        "The plan's rules for every task": rules,
        "Messages that its author was given": said,
        "Acceptance criteria": _acceptance(plan, task),
        "The change": change,
        "Where you work": _reading(worktree),
        "Authorization": authorization_text(manifest.authorization(state)),
        "Repository rules": _rules(plan),
        "When you finish": f"{reviewing.ENDING} Do not delegate, push, or write the plan's records.",
    }
    return document(f"A review of {task.id} of {contract.plan}", sections)


def _plan_rules(plan: PlanContext) -> str:
    rules = plan_rules(plan.folder.path)
    if len(rules) > MAX_RULES_CHARACTERS:
        rules = f"They are too long to repeat here. Read them in {_place(plan)}/README.md before you begin."
    ours = "dwpd keeps the task list and the records, and lands your work, whatever these say of that."
    return rules and f"{rules}\n\n{ours}"


def _results(plan: PlanContext, role: Role) -> str:
    where = f"Any files of analysis_results/ that your task names are in {_place(plan)}/analysis_results/."
    return f"{where} You may write there too, and that is kept outside git." if role.writes else where


def _place(plan: PlanContext) -> str:
    return plan.folder.path.relative_to(plan.repo.path).as_posix()


def _acceptance(plan: PlanContext, task: Task) -> str:
    criteria = [acceptance_text([each]) for each in manifest.acceptance(plan.state, task)]
    return "\n".join(_abridged(criteria) if plan.state.options.is_final_review(task) else criteria)


def _rules(plan: PlanContext) -> str:
    rules = manifest.repository_rules(plan.state)
    lists = {key: _abridged(rules["scope"][key]) for key in ("allowed_paths", "allowed_command_classes")}
    return rules_text(rules | {"scope": rules["scope"] | lists})


def _abridged(items: Sequence[str]) -> Sequence[str]:
    size = 0
    for count, item in enumerate(items):
        size += len(item.encode(errors="backslashreplace")) + len("\n- ")
        if size > MAX_LIST_BYTES:
            return [*items[:count], f"and {len(items) - count} more, which are in the plan's own files"]
    return items


def _as_parent(plan: PlanContext, task: Task) -> str:
    place = _place(plan)
    files = (
        f"The plan's markdown and its analysis_results/ are in {place}/ of your worktree. You may change"
        " those too; they are kept, outside git. dwpd keeps the plan's journal, so run no ledger command."
    )
    if not plan.state.options.is_final_review(task):
        return f"{files}\n\n{parent_prompts.NO_CHANGE}"
    has_skill = bool(plan.repo.files(plan.tip(), [parent_prompts.REVIEW_SKILL]))
    return f"{files}\n\n{parent_prompts.reviewing_instructions(plan.state, place, has_skill=has_skill)}"


def _dead_ends(plan: PlanContext, task: Task) -> str:
    entries = task_dead_ends(plan.state, task)
    lines = [plan.one_line(describe(entry)) for entry in entries[-MAX_DEAD_ENDS:]]
    earlier = len(entries) - len(lines)
    return bullets([f"{earlier} earlier ones are left out", *lines] if earlier else lines)


def _writing(plan: PlanContext, task: Task, worktree: str) -> str:
    protected = plan.state.options.protected(task.id)
    exceptions = (
        f"These are protected, so leave them as they are:\n\n{bullets(protected)}\n\n" if protected else ""
    )
    surface = task.touched_surface
    if ANYTHING in surface and ANYTHING in plan.state.contract.scope.allowed_paths:
        bounds = (
            f". Change whichever files the task needs.\n\n{exceptions}Files that git ignores are not kept."
        )
    else:
        named = _abridged(surface) if plan.state.options.is_final_review(task) else surface
        bounds = (
            f", and there change only:\n\n{bullets(named)}\n\n{exceptions}"
            "A change outside those, or outside what the plan may change, to a file that git does not"
            " ignore rejects your work, and ignored files are not kept."
        )
    return (
        f"Write only in the git worktree {worktree} (your working directory){bounds}"
        f" A new file over {plan.settings.max_file_mib:g} MiB rejects your work, and so does a link that"
        " leaves the repository."
        " You may commit, but need not; the body and trailers of your message are kept."
        " Your work lands only if the checks above pass on it, so run them yourself first."
        f"\n\n{_OWN_PORTS}"
    )


def _reading(worktree: str) -> str:
    return (
        f"Read the checkout {worktree}, and change nothing: any change fails this run and never lands."
        f"\n\n{_OWN_PORTS}"
    )


def _checked(brief: str, secret_names: list[str]) -> str:
    encoded = brief.replace("\0", "\\0").encode(errors="backslashreplace")
    if len(encoded) > MAX_BRIEF_BYTES:
        problem = f"the brief has {len(encoded)} bytes, and the size limit is {MAX_BRIEF_BYTES}"
        raise BriefRefused(problem, remedy="move the long text to a file in the repository, and name that")
    if secret := find_secret(brief, os.environ, secret_names):
        remedy = "remove it from the task's text"
        if secret in secret_names:
            remedy += f", or if it is no secret, move {secret} from dwpd.agent.env to dwpd.agent.pass_env"
        raise BriefRefused(f"the brief holds a secret ({secret})", remedy=remedy)
    return encoded.decode()
