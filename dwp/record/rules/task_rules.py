"""When a task may start, be gated and complete.

A `*_refusal` gives the reason that the ledger records. What raises here is a mistaken request, not a refusal.
"""

from itertools import takewhile
from pathlib import PurePosixPath

from dwp.record.errors import RecordError
from dwp.record.evidence.gates import Command
from dwp.record.format.contract import Contract, Task
from dwp.record.rules.contract_rules import command_class
from dwp.record.state import PlanState


def declared_task(contract: Contract, task: str) -> Task:
    if task not in contract.task_by_id:
        known = [each.id for each in contract.tasks]
        raise RecordError(
            f"task {task} is not in the contract of {contract.plan}",
            remedy=f"its tasks are {', '.join(known[:20])}{', ...' if known[20:] else ''}",
        )
    return contract.task_by_id[task]


def criteria_of(task: Task) -> list[str]:
    return list(dict.fromkeys(intent.criterion for intent in task.gate_intent))


def open_prerequisites(state: PlanState, task: Task) -> list[str]:
    return [each for each in task.prerequisites if not state.evidence_complete(each)]


def running_delegations(state: PlanState, task: str) -> list[str]:
    return [each.id for each in state.delegations_of(task) if each.end is None]


def unverified_invariants(state: PlanState, task: str) -> list[str]:
    """Those with no pass since the task started."""
    start = state.start_seq(task)
    passed = {name for name, latest in state.evaluations.items() if latest.passed and latest.seq >= start}
    return [each.id for each in state.contract.invariants if each.id not in passed]


def start_refusal(state: PlanState, task: str) -> tuple[str, str] | None:
    """The subject and the reason."""
    if waiting := open_prerequisites(state, declared_task(state.contract, task)):
        return task, f"{task} has open prerequisites: {', '.join(waiting)}; pass their gates first"
    if not state.approved:
        return "task_start", (
            f"no approval cites the live contract {state.contract.id[:12]}; "
            "finish the `materialize` or `amend` that made it"
        )
    return None


def require_start(state: PlanState, task: str) -> None:
    if state.start(task) is None:
        raise RecordError(f"{task} has not started", remedy=f"run `dwp ledger start --task {task}` first")


def check_gate(state: PlanState, task: str, criterion: str, command: Command) -> None:
    criteria = criteria_of(declared_task(state.contract, task))
    if criterion not in criteria:
        raise RecordError(
            f"the gate_intent of {task} does not name {criterion}",
            remedy=f"it names {', '.join(criteria) or 'no criterion'}",
        )
    require_start(state, task)
    program = command_class(command) if isinstance(command, str) else PurePosixPath(command[0]).name
    allowed = state.contract.scope.allowed_command_classes
    if program not in allowed:
        raise RecordError(
            f"`{program}` is not in the contract's scope.allowed_command_classes",
            remedy=f"begin the command with one of {', '.join(allowed)}",
        )


def completion_refusal(state: PlanState, task: str) -> str | None:
    criteria = criteria_of(declared_task(state.contract, task))
    if state.blocker and state.blocker["task"] == task:
        return f"{task} is blocked, and needs: {state.blocker['needs']}"
    if running := running_delegations(state, task):
        return f"{task} has open delegations: {', '.join(running)}; collect or cancel them first"
    if unverified := unverified_invariants(state, task):
        return (
            f"invariants without a pass since {task} started: {', '.join(unverified)}; "
            f"check each, and record an observation such as `{unverified[0]}: pass`"
        )
    if lacking := [each for each in criteria if not state.satisfying(task, each)]:
        return f"{task} has no accepted evidence in its window for {', '.join(lacking)}; pass its gates first"
    return None


def control_advisories(state: PlanState, task: str) -> list[str]:
    """The remarks still owed on criteria that closed with no control. The pack matches them to the letter."""
    criteria = [state.contract.criterion_by_id[each] for each in criteria_of(state.contract.task_by_id[task])]
    start = state.start_seq(task)
    recent = takewhile(lambda event: event["seq"] >= start, reversed(state.of_type("observation")))
    made = {event["statement"] for event in recent}
    statements = [
        f"§5.1.4 control missing: {each.id} closed on ordinary evidence with no declared control "
        "(declare regression/discrimination, or exempt with a rationale)"
        for each in criteria
        if "observed" in each.accepted_evidence and each.control is None
    ]
    return [statement for statement in statements if statement not in made]
