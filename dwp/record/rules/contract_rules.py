"""Rules for a contract that is about to be approved. One that is already stored loads without them."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

from dwp.record.format.contract import MAX_TITLE_LENGTH, Contract, Task, in_dependency_order
from dwp.record.format.surfaces import SurfaceIndex, overlap, positions

MAX_PAIR_WARNINGS = 100

_MANIFESTS = "lock files or package manifests"
# Files that parallel tasks tend to collide in even when each names a different one.
_SHARED_KINDS = {
    "schemas": re.compile(r"(^|/)schemas?(/|$|\.)|\.schema\."),
    "migrations": re.compile(r"(^|/)migrations?(/|$)"),
    "generated files": re.compile(r"(^|[/._])generated([/._]|$)"),
    _MANIFESTS: re.compile(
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
        for one, other, clash in _parallel_collisions(contract.tasks)
    )
    found.extend(islice(pairs, MAX_PAIR_WARNINGS))
    if next(pairs, None):
        found.append(
            f"tasks: more pairs collide than the {MAX_PAIR_WARNINGS} shown; fix those and check again"
        )
    return found


def first_collisions(tasks: Sequence[Task]) -> dict[str, tuple[str, str]]:
    """For each task that may write the same file as one that no prerequisite orders: the first, and why."""
    tasks = in_dependency_order(tasks)
    found: dict[str, tuple[str, str]] = {}
    settled = 0  # Passing over these keeps the work linear when every task collides with every other.
    for position, suspects in _suspects(tasks, among=lambda _: True):
        task = tasks[position]
        while suspects:
            first = next(positions(suspects))
            suspects ^= 1 << first
            if clash := _clash(other := tasks[first], task):
                found.setdefault(task.id, (other.id, clash))
                found.setdefault(other.id, (task.id, clash))
                settled |= 1 << first | 1 << position
                suspects &= ~settled
    return found


def _parallel_collisions(tasks: Sequence[Task]) -> Iterator[tuple[Task, Task, str]]:
    tasks = in_dependency_order(tasks)
    for position, suspects in _suspects(tasks, among=lambda task: bool(task.parallel_safe)):
        for other in positions(suspects):
            if clash := _clash(tasks[other], tasks[position]):
                yield tasks[other], tasks[position], clash


def _suspects(tasks: Sequence[Task], *, among: Callable[[Task], bool]) -> Iterator[tuple[int, int]]:
    """Each task's position, with the earlier ones that it does not follow and may clash with."""
    # Sets of tasks are bit sets over `tasks`, which keeps plans of thousands of tasks quick.
    surfaces = SurfaceIndex(task.touched_surface for task in tasks)
    shared = SurfaceIndex(map(_shared, tasks))
    ancestry: dict[str, int] = {}
    earlier = 0
    for position, task in enumerate(tasks):
        bit = ancestry[task.id] = 1 << position
        for name in task.prerequisites:
            ancestry[task.id] |= ancestry[name]
        if among(task):
            near = surfaces.near(task.touched_surface) | shared.near(_shared(task))
            yield position, near & earlier & ~ancestry[task.id]
            earlier |= bit


def _shared(task: Task) -> list[str]:
    return [each for entry in task.touched_surface for each in _shared_by(entry)]


@lru_cache(maxsize=65536)
def _shared_by(entry: str) -> tuple[str, ...]:
    """Made-up paths that overlap where entries are of one kind and, for manifests, in one folder."""
    return tuple(
        f"{kind}/{posixpath.dirname(entry)}/<package>" if kind == _MANIFESTS else kind
        for kind, pattern in _SHARED_KINDS.items()
        if pattern.search(entry)
    )


def _clash(one: Task, other: Task) -> str | None:
    if pair := overlap(one.touched_surface, other.touched_surface):
        return f"their surfaces overlap ({pair[0]!r} and {pair[1]!r})"
    if pair := overlap(_shared(one), _shared(other)):
        return f"both touch {pair[0].partition('/')[0]}"
    return None
