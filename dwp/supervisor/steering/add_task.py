"""Adding a task to a plan, and to its task file.

The amendment is made from the plan as it was approved, and never from the file. So a person's word covers the
new task alone, whatever else has been written in the file. A daemon learns of it from the journal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dwp.errors import DwpError
from dwp.plan import limits
from dwp.plan.create.amend import amend_plan, with_changed_criteria
from dwp.plan.create.approved import approved_document, name_of
from dwp.plan.create.draft import LAUNCHES_PER_TASK, REVIEW, Draft, draft_of
from dwp.plan.create.sentence import entry_for
from dwp.plan.create.sources.appending import Appended, appended
from dwp.plan.create.task_file import TaskFile, task_file_from, task_id
from dwp.plan.create.task_file_edit import SavedFile, restored_unless_added, save, saved_file
from dwp.plan.create.writing import as_toml, name_for
from dwp.plan.origin import generated_task_file, is_from_a_task_file, remember_task_file, task_file_of
from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.contract_rules import first_collisions
from dwp.record.vocabulary import Mark
from dwp.supervisor.capacity.placement import can_delegate
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state.next_commands import Next
from dwp.wording import listed

_SOURCE = "the new task"


class NewTask(NamedTuple):
    text: str
    check: Sequence[str] = ()
    after: Sequence[str] = ()
    files: Sequence[str] = ()


@dataclass(frozen=True)
class Addition:
    task: Task
    draft: Draft  # the whole plan, with the task
    task_file: Path
    content: bytes  # what the task file is to hold
    checklist: Appended | None  # if the plan was made from one
    effects: list[str]  # on the rest of the plan
    warnings: list[str]


def prepare(plan: PlanContext, new: NewTask) -> Addition:
    """What adding the task would do. This writes nothing, and raises if it cannot be added. Blocks."""
    live, document = plan.state.contract, approved_document(plan.ledger)
    _check_that_nothing_is_lost(plan, document)
    saved = saved_file(plan.ledger, plan.settings.task_file_defaults)
    # What the file leaves unsaid follows its tasks, as it would in `dwpd create --amend`.
    if not new.files and not (saved and saved.file.overlap):
        document["overlap"] = "merge"
    if "launches" in document["budget"] and not (saved and saved.file.budget.launches):
        document["budget"]["launches"] += LAUNCHES_PER_TASK

    entry = _entry(plan, new)
    name = name_for(entry["title"], [REVIEW, *live.task_by_id, *(saved.file.tasks if saved else ())])
    file = _with_entry(plan, document, name, entry)
    if document["overlap"] == "wait" and (sharing := _sharing_files(plan, _draft(plan, file), name)):
        entry["after"] = [*entry.get("after", ()), *sharing]
    name = (saved and saved.name_of(entry, unless_in=live.task_by_id)) or name
    file = _with_entry(plan, document, name, entry)

    draft = _draft(plan, file)
    (task,) = (each for each in draft.tasks if each.id == task_id(name))
    if saved:
        path, content = saved.path, saved.with_task(name, entry, ahead_of=_reviews(plan))
    else:
        path, content = generated_task_file(plan.folder), as_toml(file).encode()
    warnings = [*_of_the_file(plan, saved, path, draft, task), *_of_the_budget(plan, draft)]
    try:
        checklist = appended(plan.folder, name, entry)
    except DwpError as error:
        checklist = None
        warnings.append(f"the checklist stays as it is: {error}")
    return Addition(task, draft, path, content, checklist, list(_effects(plan, draft)), warnings)


def add(plan: PlanContext, new: NewTask, *, authority: str, marker: str) -> Addition:
    """`marker` shows that this is a person's word. Blocks."""
    ledger, folder = plan.ledger, plan.folder.path
    with ledger.locked():
        addition = prepare(plan, new)
        task, path = addition.task.id, addition.task_file
        with restored_unless_added(ledger, task, [path, folder / "README.md", folder / f"{task}.md"]):
            # The file comes first. After a kill, the same command then finds the task there, and goes on.
            save(path, addition.content)
            amend_plan(ledger, addition.draft, authority=authority, marker=marker, reason=f"{task} is added")
        for review in _begun_reviews(plan):
            _ask_to_review_too(plan, review, addition.task)
        remember_task_file(plan.folder, path)
        if addition.checklist:
            try:
                addition.checklist.write(plan.folder)
            except OSError as error:  # The task is added, and its task file keeps it through amendments.
                addition.warnings.append(f"the checklist stays as it is: {error}")
    return addition


def _check_that_nothing_is_lost(plan: PlanContext, document: JsonObject) -> None:
    remedy = "add the task with `dwp ledger amend`"
    if not is_from_a_task_file(plan.state.contract):
        raise DwpError(f"{plan.folder.name} was not made from a task file", remedy=remedy)
    draft = _draft(plan, task_file_from(document, plan.folder.name))
    if changed := with_changed_criteria(plan.state, draft):
        raise DwpError(f"{listed(changed)} has criteria that a task file cannot express", remedy=remedy)


def _entry(plan: PlanContext, new: NewTask) -> JsonObject:
    check = new.check or ([] if plan.state.options.check else plan.settings.check)
    if not check and not plan.state.options.check:
        raise DwpError(
            f"{plan.folder.name} has no check for every task, and work lands only once it passes one",
            remedy='add --check "COMMAND"',
        )
    lists = {"files": new.files, "check": check, "after": new.after}
    return entry_for(new.text) | {key: list(values) for key, values in lists.items() if values}


def _with_entry(plan: PlanContext, document: JsonObject, name: str, entry: JsonObject) -> TaskFile:
    """A final review of the person's own is put after it. The one that dwpd adds follows every task."""
    tasks = {
        other: each | {"after": [*each.get("after", ()), name]} if task_id(other) in _reviews(plan) else each
        for other, each in document["tasks"].items()
    }
    return task_file_from(document | {"tasks": tasks | {name: entry}}, _SOURCE)


def _draft(plan: PlanContext, file: TaskFile) -> Draft:
    reviews = _reviews(plan)
    draft = draft_of(file, can_delegate=can_delegate(plan.repo), review=bool(reviews), reviews=reviews)
    # Of the limits, only that on launches may change.
    launches = {"limit": file.budget.launches}
    live = plan.state.contract.document["resource_envelope"]["limits"]
    return replace(draft, limits=[each | launches if each["id"] == "launches" else each for each in live])


def _reviews(plan: PlanContext) -> list[str]:
    return [task.id for task in plan.state.contract.tasks if plan.state.options.is_final_review(task)]


def _begun_reviews(plan: PlanContext) -> list[str]:
    return [task for task in _reviews(plan) if plan.state.start(task)]


def _sharing_files(plan: PlanContext, draft: Draft, name: str) -> list[str]:
    """The tasks that it must follow where none are merged, or they would all be left to the parent."""
    unordered = {task.id: task.model_copy(update={"prerequisites": []}) for task in draft.tasks}
    new, reviews = unordered.pop(task_id(name)), _reviews(plan)
    sharing = {each for each in unordered if each not in reviews and first_collisions([unordered[each], new])}
    implied = {each for task in draft.tasks if task.id in {*sharing, new.id} for each in task.prerequisites}
    return [name_of(each) for each in unordered if each in sharing and each not in implied]


def _ask_to_review_too(plan: PlanContext, review: str, task: Task) -> None:
    """The message is for the task and not for its run, so a review that is under way first ends."""
    text = f"The plan has gained {task.id}: {task.title}. Review that work too."
    key = notes.request(plan.state.contract.id[:16])
    plan.ledger.mark(review, Mark.SAID, text, actor=plan.actor, note=key, log=("message", text))


def _effects(plan: PlanContext, draft: Draft) -> Iterator[str]:
    if draft.options.merges and not plan.state.options.merges:
        yield "It names no files, so tasks that may share files now run at once, and their work is merged."
    for review in _begun_reviews(plan):
        yield f"{review} is done again after it."
    if list(draft.limits) != plan.state.contract.document["resource_envelope"]["limits"]:
        yield f"The plan now stops at {draft.budget}."


def _of_the_file(
    plan: PlanContext, saved: SavedFile | None, path: Path, draft: Draft, new: Task
) -> Iterator[str]:
    if saved is None:
        yield f"{task_file_of(plan.folder)} no longer holds this plan, so its task file is now {path}"
        return

    def others(each: Draft) -> object:
        left_out = {new.id, *_reviews(plan)}
        tasks = (task for task in each.tasks if task.id not in left_out)
        facts = {
            task.id: (
                task.model_dump(exclude={"parallel_safe", "gate_intent"}),
                each.own_checks(task),
                each.instructions[task.id],
            )
            for task in tasks
        }
        return each.title, each.goal, each.options.model_dump(exclude={"overlap"}), facts

    if others(_draft(plan, saved.file)) != others(draft):
        amend = Next.AMEND_TASK_FILE.spelt(file=path, plan=plan.store.selector_of(plan.folder.path))
        yield f"{path} differs from the plan in other ways, which this does not approve; to see them: {amend}"


def _of_the_budget(plan: PlanContext, draft: Draft) -> Iterator[str]:
    amounts = {each["id"]: each["limit"] for each in draft.limits}
    to_launch = sum(
        task.id in _reviews(plan)
        or not (plan.state.runs_of(task.id) or plan.state.status(task.id) == "completed")
        for task in draft.tasks
    )
    for row in limits.report(plan.state, plan.budget.meters()):
        room = amounts[row.limit.id] - (row.spent or 0) - row.pending
        if room < to_launch if row.family == "dispatches" else room <= 0:
            command = Next.RAISE.spelt(limit=row.limit.id, plan=plan.store.selector_of(plan.folder.path))
            yield f"the limit on {row.limit.id} will hold the plan back; to raise it: {command}"
