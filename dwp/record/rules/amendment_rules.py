"""What may follow the live contract, and what its amendment records."""

from collections import defaultdict

from dwp.record import notes
from dwp.record.errors import RecordError
from dwp.record.format.contract import Contract, parse_contract
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.contract_rules import chain_problems, draft_problems
from dwp.record.state import PlanState

_MAX_SUMMARY_LENGTH = 2000


def next_revision(state: PlanState, draft: JsonObject, source: str) -> Contract | None:
    """The draft, placed after the live contract. None if it says the same."""
    live = state.contract
    place = {"revision": live.revision + 1, "parent_contract_id": live.id}
    given = {key: draft[key] for key in place if key in draft}
    content = {key: draft[key] for key in draft if key not in (*place, "contract_id")}
    revised = parse_contract(content | place, source=source)
    if revised.substance == live.substance:
        return None
    # An edited copy of the live contract still carries that one's place in the chain.
    copied = given == {key: live.document[key] for key in place if key in live.document}
    if not copied and place | given != place:
        raise RecordError(
            f"{source} does not follow the live contract, which is revision {live.revision} ({live.id[:12]})",
            remedy="start from a copy of that one, or remove `revision` and `parent_contract_id`",
        )
    if problems := chain_problems(revised, [live]) + draft_problems(revised) + _orphans(state, revised):
        raise RecordError(f"{source}: {'; '.join(problems)}")
    return revised


def amendment_fields(live: Contract, revised: Contract, *, authority: str, reason: str) -> JsonObject:
    old, new = _bindings(live), _bindings(revised)
    changed = sorted(
        name
        for name in live.criterion_by_id.keys() | revised.criterion_by_id.keys()
        if live.criterion_by_id.get(name) != revised.criterion_by_id.get(name) or old[name] != new[name]
    )
    affected = {task for name in changed for task, _ in old[name] | new[name]}
    affected.update(
        task.id
        for task in revised.tasks
        if live.task_by_id.get(task.id, task).touched_surface != task.touched_surface
    )
    return {
        "original_criterion": _summary(live, changed, "absent"),
        "revised_criterion": _summary(revised, changed, "removed"),
        "observed_finding": reason,
        "reason": reason,
        "disposition": "revised",
        "authority": authority,
        "affected_tasks": sorted(affected),
        "evidence_invalidated": changed,
        "evidence_preserved": [],
    }


def is_recorded(state: PlanState, revised: Contract) -> bool:
    """Whether an interrupted try left an amendment event that still serves.

    An event voids only the evidence before it, so one that more evidence has followed does not.
    """
    evidence_seq = max(state.positions.get(name, 0) for name in ("gate_run", "control_pair"))
    return any(
        notes.read_amended_contract(event) == revised.id and event["seq"] > evidence_seq
        for event in state.of_type("amendment")
    )


def gates_outside(state: PlanState, contract: Contract) -> list[str]:
    """The criteria of recorded gates that `contract` does not give to the same task."""
    declared = {(task.id, each.criterion) for task in contract.tasks for each in task.gate_intent}
    recorded = {(run["task"], run["criterion"]) for run in state.of_type("gate_run")}
    return sorted({criterion for _, criterion in recorded - declared})


def _orphans(state: PlanState, revised: Contract) -> list[str]:
    """What could not be ended once its task had left the contract."""
    remedies = {each.task: f"collect or cancel {each.id}" for each in state.open_delegations.values()}
    if state.blocker:
        remedies[state.blocker["task"]] = "unblock it"
    return [
        f"tasks: {task} cannot be dropped yet; {remedy} first"
        for task, remedy in remedies.items()
        if task not in revised.task_by_id
    ]


def _bindings(contract: Contract) -> defaultdict[str, set[tuple[str, str]]]:
    """For each criterion, every task that names it, with its check."""
    bindings = defaultdict(set)
    for task in contract.tasks:
        for intent in task.gate_intent:
            bindings[intent.criterion].add((task.id, intent.check))
    return bindings


def _summary(contract: Contract, changed: list[str], lacking: str) -> str:
    criteria = contract.criterion_by_id
    parts = (
        f"{name}: {criteria[name].observable_check if name in criteria else lacking}" for name in changed
    )
    return "; ".join(parts)[:_MAX_SUMMARY_LENGTH] or "no criterion changed"
