"""Which ready task goes first. The dispatcher and the dry run both take their order from here."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dwp.plan import schedule
from dwp.record.format.contract import Task, in_dependency_order
from dwp.record.format.surfaces import SurfaceIndex, is_anything, overlap
from dwp.record.state import PlanState
from dwp.record.vocabulary import Role
from dwp.supervisor.state.inputs import TaskStatus
from dwp.supervisor.state.retry.conflicts import Contender

# Looking further for work that collides with nothing would make each launch cost as much as the plan is long.
MAX_PASSED_OVER = 100


class Place(NamedTuple):
    """A ready task's place in the queue. The least goes first."""

    works_alone: bool
    lacks_precedence: bool
    since_seq: int  # The standard's scheduler puts the longest wait first, so the chain only breaks ties.
    minus_chain: int
    position: int
    task: str


class LaunchOrder:
    """It holds for one revision of the contract."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._chain = dict.fromkeys(state.contract.task_by_id, 0)
        """By task, the length of the longest chain that waits for it."""
        for task in reversed(list(in_dependency_order(state.contract.tasks))):
            for prerequisite in task.prerequisites:
                self._chain[prerequisite] = max(self._chain[prerequisite], self._chain[task.id] + 1)

    def place(self, status: TaskStatus) -> Place:
        state, task = self._state, status.task
        return Place(
            status.role is Role.PARENT,
            not Contender.of(state, task).has_precedence,
            schedule.waiting(state, task).since_seq,
            0 if status.role is Role.PARENT else -self._chain[task.id],  # Alone, no order is quicker.
            state.contract.position_of[task.id],
            task.id,
        )

    def apart(
        self, queue: Iterable[Place], running: Iterable[Contender], may_go: Callable[[str], bool]
    ) -> Iterator[str]:
        """The queue's tasks that may go. One that collides with running or earlier work lets others by."""
        state, taken, passed_over = self._state, _KnownFiles(), list[str]()
        for each in running:
            taken.add(_known_files(each))
        places = iter(queue)
        for place in places:
            if not state.options.merges or place.works_alone or len(passed_over) >= MAX_PASSED_OVER:
                passed_over.append(place.task)
                break
            if (task := state.contract.task_by_id.get(place.task)) is None:
                continue  # An amendment has just removed it.
            files = _known_files(Contender.of(state, task))
            if place.lacks_precedence and taken.meet(files):
                passed_over.append(task.id)
            elif may_go(task.id):
                taken.add(files)
                yield task.id
        yield from filter(may_go, passed_over)
        yield from (place.task for place in places if may_go(place.task))


def _known_files(contender: Contender) -> list[str]:
    return [*contender.files, *_declared(contender.task)]


def _declared(task: Task) -> list[str]:
    return [entry for entry in task.touched_surface if not is_anything(entry)]


class _KnownFiles:
    def __init__(self) -> None:
        self._surfaces: list[list[str]] = []
        self._index = SurfaceIndex()

    def add(self, files: list[str]) -> None:
        self._surfaces.append(files)
        self._index.add(files)

    def meet(self, files: list[str]) -> bool:
        near = self._index.near(files)
        while near:
            bit = near.bit_length() - 1
            if overlap(files, self._surfaces[bit]):
                return True
            near ^= 1 << bit
        return False
