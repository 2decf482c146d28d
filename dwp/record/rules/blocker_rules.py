"""When a blocker may be raised or resolved. Each function gives the reason that the ledger records."""

from dwp.record.format.encoding import JsonObject
from dwp.record.format.generations import EVENTS_SINCE
from dwp.record.state import PlanState

_DETAILS = ("class", "needs", "reason", "resolver")


def block_refusal(state: PlanState, task: str, details: JsonObject) -> str | None:
    if reason := _unblockable(state, task):
        return reason
    if unknown := sorted(details.keys() - _DETAILS):
        return f"a blocker has no {', '.join(unknown):.200}; give only {', '.join(_DETAILS)}"
    if state.blocker and state.blocker["task"] != task:
        return f"{state.blocker['task']} is blocked, and a plan has one blocker at a time; unblock it first"
    if state.status(task) == "completed":
        return f"{task} is already completed"
    return None


def unblock_refusal(state: PlanState, task: str) -> str | None:
    if reason := _unblockable(state, task):
        return reason
    return None if state.status(task) == "blocked" else f"no blocker holds {task}"


def _unblockable(state: PlanState, task: str) -> str | None:
    number, since = state.contract.generation.number, EVENTS_SINCE["blocker"]
    if number < since:
        return f"a v{number} plan has no blockers, which came with v{since}; record an intervention instead"
    return None if task in state.contract.task_by_id else f"{task} is not in the contract"
