"""Keeping the ids of a plan's criteria when its task file is edited.

The reference pack judges the whole journal by the live contract. It rejects a plan as soon as a recorded
gate names a criterion that its task no longer has.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count

from dwp.record.format.contract import GateIntent, Task
from dwp.record.state import PlanState


def sign_off_of(task: str) -> str:
    """The criterion that a person's approval of the task's work closes."""
    return f"AC-{task.removeprefix('T-')}-approval"


def with_lasting_ids(state: PlanState, tasks: Sequence[Task], signed: set[str]) -> list[Task]:
    """`tasks` have only their checks so far. `signed` are those that will also get a sign-off."""
    recorded: dict[str, list[str]] = defaultdict(list)
    for task, criterion in dict.fromkeys(
        (run["task"], run["criterion"]) for run in state.of_type("gate_run")
    ):
        if not (task in signed and criterion == sign_off_of(task)):
            recorded[task].append(criterion)
    taken = {*state.contract.criterion_by_id, *chain.from_iterable(recorded.values())}
    taken |= {sign_off_of(task.id) for task in tasks if task.id in signed}
    return [
        task.model_copy(update={"gate_intent": list(_gates(state, task, recorded[task.id], taken))})
        for task in tasks
    ]


def _gates(state: PlanState, task: Task, recorded: list[str], taken: set[str]) -> Iterator[GateIntent]:
    """A check keeps its id, and an edited one takes the id that has become free."""
    live = state.contract.task_by_id.get(task.id)
    checks = [each.check for each in task.gate_intent]
    before = {each.criterion: each.check for each in live.gate_intent} if live else {}
    kept = {
        check: name
        for name, check in reversed(before.items())
        if check in checks and name != sign_off_of(task.id)
    }
    unused = [name for name in dict.fromkeys([*before, *recorded]) if name not in kept.values()]
    free = [name for name in unused if name != sign_off_of(task.id)]
    for intent in task.gate_intent:
        if intent.check in kept:
            name = kept[intent.check]
        elif free:
            unused.remove(name := free.pop(0))
        else:
            numbered = (f"AC-{task.id.removeprefix('T-')}-check{n}" for n in count(2))
            taken.add(name := next(each for each in chain([intent.criterion], numbered) if each not in taken))
        yield GateIntent(criterion=name, check=intent.check)
    # A criterion that has been run must stay, so it shares a check that is still wanted.
    for name in unused:
        if name in recorded and checks:
            yield GateIntent(criterion=name, check=before[name] if before.get(name) in checks else checks[0])
