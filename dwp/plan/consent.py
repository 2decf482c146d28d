"""A contract's consent checkpoints, and the operator's go-ahead for each."""

import re

from dwp.record.format.contract import Contract
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.record.statements import Consent

_TASK = re.compile(r"(?<![\w-])(?:(T-[a-z0-9]+(?:-[a-z0-9]+)*)(?![\w-])|[Tt]ask ([0-9]{1,9})\b)")


def awaited(state: PlanState) -> list[str]:
    """One that an amendment adds or rewords needs a go-ahead of its own."""
    return [each for each in state.contract.authorization.consent_checkpoints if each not in state.consents]


def awaited_by_the_plan(state: PlanState) -> list[str]:
    return [each for each in awaited(state) if not _tasks_named(each, state.contract)]


def awaited_by(state: PlanState, task: str) -> list[str]:
    return [each for each in awaited(state) if task in _tasks_named(each, state.contract)]


def why_held(state: PlanState, task: str) -> str | None:
    checkpoints = awaited_by(state, task)
    return f"{task} needs your go-ahead: {'; '.join(checkpoints)}" if checkpoints else None


def _tasks_named(checkpoint: str, contract: Contract) -> set[str]:
    """None if a name is not in the contract, so that a slip of the pen holds everything and not nothing."""
    tasks = contract.tasks
    names = {
        tasks[int(number) - 1].id if number and 0 < int(number) <= len(tasks) else name
        for name, number in _TASK.findall(checkpoint)
    }
    return names if all(name in contract.task_by_id for name in names) else set()


def give(ledger: Ledger, checkpoints: list[str], *, authority: str, marker: str | None) -> None:
    person = Actor("human", authority)
    for checkpoint in checkpoints:
        statement = {"statement": str(Consent(checkpoint))}
        ledger.append("observation", statement, actor=person, trust="asserted", marker=marker)
