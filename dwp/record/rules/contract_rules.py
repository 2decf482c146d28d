"""Rules for a contract that is about to be approved. One that is already stored loads without them."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from dwp.record.format.contract import MAX_TITLE_LENGTH, Contract, Task, in_dependency_order
from dwp.record.format.surfaces import SurfaceIndex, overlap

MAX_PAIR_WARNINGS = 100

# Files that parallel tasks tend to collide in even when each names a different one.
_SHARED_KINDS = {
    "schemas": re.compile(r"(^|/)schemas?(/|$|\.)|\.schema\."),
    "migrations": re.compile(r"(^|/)migrations?(/|$)"),
    "generated files": re.compile(r"(^|[/._])generated([/._]|$)"),
    "lock files or package manifests": re.compile(
        r"(\.lock|-lock\.(json|yaml))$"
        r"|(^|/)(package\.json|pyproject\.toml|requirements\.txt|Cargo\.toml|go\.(mod|sum)|Gemfile|pom\.xml)$"
    ),
}


def command_class(command: str) -> str:
    """The base name of a command's first word, which `scope.allowed_command_classes` must list."""
    words = command.split(maxsplit=1)
    return words[0].rpartition("/")[2] if words else ""


def draft_problems(contract: Contract) -> list[str]:
    """What would leave a gate that can never close."""
    problems = []
    if len(contract.title) > MAX_TITLE_LENGTH:
        problems.append(f"title: has {len(contract.title)} characters; shorten it to {MAX_TITLE_LENGTH}")
    for index, task in enumerate(contract.tasks):
        for position, intent in enumerate(task.gate_intent):
            field = f"tasks[{index}].gate_intent[{position}]"
            criterion = contract.criterion_by_id[intent.criterion]
            program = command_class(intent.check)
            if criterion.accepted_evidence == ["imported"] and not criterion.controlled:
                problems.append(
                    f"{field}.criterion: {criterion.id} accepts only imported evidence, so no gate or "
                    "sign-off can close it; add observed or asserted to its accepted_evidence"
                )
            if (
                "observed" in criterion.accepted_evidence
                and program not in contract.scope.allowed_command_classes
            ):
                problems.append(
                    f"{field}.check: starts with {program!r}, which is not in scope.allowed_command_classes; "
                    "add it there, or start the check with a program that is"
                )
    return problems


def chain_problems(contract: Contract, known: Sequence[Contract]) -> list[str]:
    """What keeps a revision from following its parent, which must be among `known`."""
    if contract.parent_contract_id is None:
        return []
    parent = next((revision for revision in known if revision.id == contract.parent_contract_id), None)
    if parent is None:
        return [
            f"parent_contract_id: no known revision has the id {contract.parent_contract_id}; "
            f"supply revision {contract.revision - 1}, or cite its id"
        ]
    problems = []
    if contract.revision != parent.revision + 1:
        problems.append(f"revision: its parent is revision {parent.revision}; write {parent.revision + 1}")
    if contract.generation != parent.generation:
        problems.append(f"schema: a plan never changes its generation; write {parent.schema_url}")
    if contract.plan != parent.plan:
        problems.append(f"plan: a plan never changes its name; write {parent.plan}")
    if contract.substance == parent.substance:
        problems.append("revision: changes nothing in its parent; make the change, or keep the parent")
    return problems


def warnings(contract: Contract) -> list[str]:
    """What is allowed but probably not meant."""
    gated = {intent.criterion for task in contract.tasks for intent in task.gate_intent}
    found = [
        f"acceptance.criteria[{index}]: no task's gate_intent names {criterion.id}; add it to one"
        for index, criterion in enumerate(contract.acceptance.criteria)
        if criterion.id not in gated and not criterion.controlled
    ]
    pairs = (
        f"tasks: {one.id} and {other.id} may run at once, but {clash}; "
        "make one a prerequisite of the other, or drop parallel_safe"
        for one, other, clash in collisions(contract.tasks, among=lambda task: task.parallel_safe)
    )
    found.extend(islice(pairs, MAX_PAIR_WARNINGS))
    if next(pairs, None):
        found.append(
            f"tasks: more pairs collide than the {MAX_PAIR_WARNINGS} shown; fix those and check again"
        )
    return found


def collisions(
    tasks: Sequence[Task], *, among: Callable[[Task], bool] = lambda _: True
) -> Iterator[tuple[Task, Task, str]]:
    """Each pair of tasks that no prerequisite orders and that may write the same file, with the reason."""
    # Sets of tasks are bit sets over `tasks`, which keeps plans of thousands of tasks quick.
    tasks = in_dependency_order(tasks)
    surfaces = SurfaceIndex(task.touched_surface for task in tasks)
    ancestry: dict[str, int] = {}
    touching = dict.fromkeys(_SHARED_KINDS, 0)
    earlier = 0
    for position, task in enumerate(tasks):
        bit = ancestry[task.id] = 1 << position
        for name in task.prerequisites:
            ancestry[task.id] |= ancestry[name]
        if not among(task):
            continue
        suspects = surfaces.near(task.touched_surface)
        for kind in _shared_kinds(task):
            suspects |= touching[kind]
            touching[kind] |= bit
        for other in _positions(suspects & earlier & ~ancestry[task.id]):
            if clash := _clash(tasks[other], task):
                yield tasks[other], task, clash
        earlier |= bit


def _positions(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _shared_kinds(task: Task) -> list[str]:
    return [kind for kind, pattern in _SHARED_KINDS.items() if any(map(pattern.search, task.touched_surface))]


def _clash(one: Task, other: Task) -> str | None:
    if pair := overlap(one.touched_surface, other.touched_surface):
        return f"their surfaces overlap ({pair[0]!r} and {pair[1]!r})"
    return next((f"both touch {kind}" for kind in _shared_kinds(one) if kind in _shared_kinds(other)), None)
