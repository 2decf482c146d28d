"""What running a plan would do if every task took as long as any other and passed at its first try.

It goes by the records and the settings alone: no host is asked.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from dwp.record.format.contract import Task, in_dependency_order
from dwp.record.format.surfaces import overlaps_all
from dwp.record.state import PlanState
from dwp.record.vocabulary import Role
from dwp.supervisor.capacity.check_slots import why_not_offered
from dwp.supervisor.capacity.placement import why_never, why_nowhere
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts
from dwp.supervisor.state.admission import Admission, UnderWay, why_full
from dwp.supervisor.state.inputs import StatusInputs, TaskStatus
from dwp.supervisor.state.launch_order import LaunchOrder, Place
from dwp.supervisor.state.plan_blockers import never_closed
from dwp.supervisor.state.retry.retry_policy import next_attempt
from dwp.supervisor.state.run_spec import spec_of
from dwp.supervisor.state.task_status import TaskStatuses
from dwp_addons.config import read_config

Doer = Literal["delegate", "parent"]


@dataclass(frozen=True)
class Step:
    task: str
    by: Doer
    agent: str
    host: str
    transport: str
    model: str | None
    effort: str | None


@dataclass(frozen=True)
class Wait:
    """`task` is None where the whole plan waits."""

    task: str | None
    reason: str
    next: str | None
    behind: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Forecast:
    done: list[str]
    under_way: list[str]
    waves: list[list[Step]]
    waits: list[Wait]


def forecast_of(plan: PlanContext) -> Forecast:
    """Blocks. What has been refused before counts as tried again, as it is by `dwpd run`."""
    seq = plan.state.last_seq
    inputs = replace(plan.read_inputs(), refusals_cleared_seq=seq, resumed_seq=seq)
    return _forecast(plan.state, inputs, enabled_addons=read_config(plan.folder.dwp_root).enabled_addons)


def _forecast(state: PlanState, inputs: StatusInputs, *, enabled_addons: Sequence[str]) -> Forecast:
    statuses = TaskStatuses(state, inputs)
    done = [task for task, each in statuses.items() if each.state == "completed"]
    under_way = [task for task, each in statuses.items() if each.state in ("running", "landing")]
    doers: dict[str, TaskStatus] = {}
    waits: dict[str, Wait] = {}
    for task in statuses.keys() - {*done, *under_way}:
        own = statuses.own(task)
        own = next_attempt(own.task, state, inputs) if own.state == "waiting" else own
        outcome = _who_does(own, state, inputs, enabled_addons)
        if isinstance(outcome, Wait):
            waits[task] = outcome
        else:
            doers[task] = outcome
            if sign_off := _sign_off(own.task, state):
                waits[task] = sign_off

    passed = {*done, *under_way}
    waves: list[list[Step]] = []
    queue = _Queue(doers, statuses.order, state, done)
    queue.pass_all(under_way)
    while queue.places and (wave := list(_wave(queue.places, doers, statuses.order, state, inputs))):
        waves.append(wave)
        queue.remove(step.task for step in wave)
        landed = [step.task for step in wave if step.task not in waits]
        queue.pass_all(landed)
        passed.update(landed)

    held = statuses.blocker
    whole = [Wait(None, held.reason, held.next)] if held and held.step != "judge" else []
    at_the_end = [Wait(None, each.reason, each.next) for each in never_closed(state, inputs)]
    return Forecast(done, under_way, waves, [*whole, *_with_those_behind(waits, state, passed), *at_the_end])


class _Queue:
    """The ready tasks in their order, as the imagined landings make more of them ready."""

    def __init__(
        self, doers: Mapping[str, TaskStatus], order: LaunchOrder, state: PlanState, done: Sequence[str]
    ) -> None:
        complete = set(done)
        self._seq = state.last_seq
        self._place = {task: order.place(each) for task, each in doers.items()}
        self._unmet = {task: set(each.task.prerequisites) - complete for task, each in doers.items()}
        self._dependants: dict[str, list[str]] = defaultdict(list)
        for task, unmet in self._unmet.items():
            for prerequisite in unmet:
                self._dependants[prerequisite].append(task)
        self.places = sorted(self._place[task] for task, unmet in self._unmet.items() if not unmet)

    def remove(self, tasks: Iterable[str]) -> None:
        for task in tasks:
            del self.places[bisect_left(self.places, self._place[task])]

    def pass_all(self, landed: Iterable[str]) -> None:
        for prerequisite in landed:
            self._seq += 1
            for task in self._dependants[prerequisite]:
                self._unmet[task].remove(prerequisite)
                if not self._unmet[task]:
                    self._place[task] = self._place[task]._replace(since_seq=self._seq)
                    insort(self.places, self._place[task])


def _who_does(
    own: TaskStatus, state: PlanState, inputs: StatusInputs, addons: Sequence[str]
) -> TaskStatus | Wait:
    task = own.task
    if own.state != "ready":
        return Wait(task.id, own.reason, own.next)
    refusal = _refusal(task, state, inputs, addons, own.role)
    if refusal and inputs.settings.parent and not _refusal(task, state, inputs, addons, Role.PARENT):
        return TaskStatus(task, "ready", step="launch", role=Role.PARENT)
    return Wait(task.id, f"its launch would be refused: {refusal}", None) if refusal else own


def _refusal(
    task: Task, state: PlanState, inputs: StatusInputs, addons: Sequence[str], role: Role
) -> str | None:
    if obstacle := Admission(state, inputs.settings, UnderWay(), executes_a_child=inputs.children).obstacle(
        task, role
    ):
        return obstacle.reason
    needs = spec_of(inputs.settings, state, task.id, role)
    never = why_never(needs, addons)
    hosts, pin = inputs.settings.hosts, inputs.settings.of_task(task.id).gate_host
    return why_nowhere(needs, hosts) or why_not_offered(pin, hosts) or (str(never) if never else None)


def _sign_off(task: Task, state: PlanState) -> Wait | None:
    checked = attempts.observable(state.contract, task)
    if unsigned := [each.criterion for each in task.gate_intent if each not in checked]:
        return Wait(task.id, f"its work lands only after a sign-off on {', '.join(unsigned)}", None)
    return None


def _wave(
    queue: Sequence[Place],
    doers: Mapping[str, TaskStatus],
    order: LaunchOrder,
    state: PlanState,
    inputs: StatusInputs,
) -> Iterator[Step]:
    """Delegates as far as there is room; or, once there are none, the parent agent alone."""
    settings, running = inputs.settings, Counter[str]()
    admission = Admission(state, settings, UnderWay())

    def may_go(task: str) -> bool:
        return not admission.obstacle(doers[task].task, doers[task].role)

    for each in (doers[task] for task in order.apart(queue, (), may_go)):
        needs = spec_of(settings, state, each.task.id, each.role)
        host = _emptiest(inputs, needs.host, running)
        if host:
            running[host] += 1
            admission.under_way.imagine(each.task, each.role, state, settings)
            by: Doer = "parent" if each.role.is_parent_agent else "delegate"
            yield Step(
                each.task.id, by, needs.kind, host, needs.transport, needs.model or None, needs.effort or None
            )
            if not state.options.merges and overlaps_all(each.task.touched_surface):
                return  # Nothing can join it, so there is no need to ask of each task.
        if why_full(admission.under_way.open_runs, settings) or not _emptiest(inputs, None, running):
            return


def _emptiest(inputs: StatusInputs, pinned: str | None, running: Mapping[str, int]) -> str | None:
    """Fixed hosts share the work, and pools take what is left in their order."""
    ranks = {
        name: (True, 0, 0) if host.nomad else (False, running[name], -host.slots)
        for name, host in inputs.settings.hosts.items()
        if pinned in (None, name)
        and running[name] < host.slots * (host.nomad.max_workers if host.nomad else 1)
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _with_those_behind(waits: Mapping[str, Wait], state: PlanState, passed: set[str]) -> Iterator[Wait]:
    """Each task that cannot be reached is listed once, behind the first wait that it depends on."""
    behind: dict[str, str] = {}
    for task in in_dependency_order(state.contract.tasks):
        blocking = (behind.get(each, each) for each in task.prerequisites if each not in passed)
        if task.id not in waits and task.id not in passed and (first := next(blocking, None)):
            behind[task.id] = first
            waits[first].behind.append(task.id)
    return (waits[task.id] for task in state.contract.tasks if task.id in waits)
