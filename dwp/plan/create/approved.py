"""The task file that a plan amounts to, as it was last approved. The real file may have been edited since."""

from dwp.plan.create.draft import LIMITS, REVIEW, REVIEW_INSTRUCTIONS
from dwp.plan.create.task_file import task_id
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject
from dwp.record.format.surfaces import ANYTHING
from dwp.record.ledger import Ledger


def approved_document(ledger: Ledger) -> JsonObject:
    """Like a real task file, it leaves out the final review that dwpd added."""
    contract, options = ledger.state.contract, ledger.state.options
    amounts = {each.id: each.limit for each in contract.resource_envelope.limits}
    entries = {task.id: _entry(ledger, task) for task in contract.tasks}
    if entries.get(task_id(REVIEW), {}).get("instructions") == REVIEW_INSTRUCTIONS:
        del entries[task_id(REVIEW)]
    return {
        "title": contract.title,
        "goal": contract.outcome.statement,
        **options.model_dump(exclude_defaults=True, exclude={"final_reviews", "tasks"}),
        "overlap": options.overlap,
        "check": options.check,
        "budget": {key: _plain(amounts[name]) for key, (name, _) in LIMITS.items() if name in amounts},
        "tasks": {name_of(task): entry for task, entry in entries.items()},
    }


def name_of(task: str) -> str:
    """What a task file calls the task with this id."""
    return task.removeprefix("T-")


def _entry(ledger: Ledger, task: Task) -> JsonObject:
    criteria, options = ledger.state.contract.criterion_by_id, ledger.state.options
    page = ledger.folder.path / f"{task.id}.md"
    instructions = page.read_bytes().decode(errors="replace").strip() if page.is_file() else ""
    gates = (each for each in task.gate_intent if "observed" in criteria[each.criterion].accepted_evidence)
    keys = {
        "title": task.title,
        "instructions": instructions if instructions != task.title else "",
        "files": task.touched_surface if task.touched_surface != [ANYTHING] else [],
        "check": [each.check for each in gates if each.check not in options.check],
        "after": list(map(name_of, task.prerequisites)),
    }
    given = {key: value for key, value in keys.items() if value}
    return given | options.of_task(task.id).model_dump(exclude_defaults=True)


def _plain(amount: float) -> float:
    return int(amount) if amount == int(amount) else amount
