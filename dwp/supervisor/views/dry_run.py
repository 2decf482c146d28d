"""What running a plan would do if every task took as long as any other and passed at its first try.

It goes by the records and the settings alone: no host is asked.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from dwp.record.format.contract import Task, in_dependency_order
from dwp.record.state import PlanState
from dwp.record.vocabulary import Role
from dwp.supervisor.capacity.placement import requirements_of, why_never, why_nowhere
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.state import attempts
from dwp.supervisor.state.admission import Admission, UnderWay, why_full
from dwp.supervisor.state.inputs import StatusInputs, TaskStatus
from dwp.supervisor.state.retry_policy import next_attempt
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

    left = [task for task in state.contract.tasks if task.id in doers]
    passed, waves = {*done, *under_way}, []
    while ready := [doers[task.id] for task in left if passed.issuperset(task.prerequisites)]:
        waves.append(list(_wave(ready, state, inputs)))
        taken = {step.task for step in waves[-1]}
        passed |= taken - waits.keys()
        left = [task for task in left if task.id not in taken]

    held = statuses.blocker
    whole = [Wait(None, held.reason, held.next)] if held and held.step != "judge" else []
    return Forecast(done, under_way, waves, whole + list(_with_those_behind(waits, state, passed)))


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
    if obstacle := Admission(state, inputs.settings, UnderWay()).obstacle(task, role):
        return obstacle.reason
    needs = requirements_of(inputs.settings, state.contract, task.id, role)
    never = why_never(needs, addons)
    return why_nowhere(needs, inputs.settings.hosts) or (str(never) if never else None)


def _sign_off(task: Task, state: PlanState) -> Wait | None:
    checked = attempts.observable(state.contract, task)
    if unsigned := [each.criterion for each in task.gate_intent if each not in checked]:
        return Wait(task.id, f"its work lands only after a sign-off on {', '.join(unsigned)}", None)
    return None


def _wave(ready: Sequence[TaskStatus], state: PlanState, inputs: StatusInputs) -> Iterator[Step]:
    """Delegates as far as there is room; or, once there are none, the parent agent alone."""
    settings, running = inputs.settings, Counter[str]()
    admission = Admission(state, settings, UnderWay())
    for each in sorted(ready, key=lambda each: each.role is Role.PARENT):
        if why_full(admission.under_way.open_runs, settings):
            return
        needs = requirements_of(settings, state.contract, each.task.id, each.role)
        host = _emptiest(inputs, needs.host, running)
        if host and not admission.obstacle(each.task, each.role):
            running[host] += 1
            admission.under_way.imagine(each.task, each.role, settings)
            by: Doer = "parent" if each.role.is_parent_agent else "delegate"
            yield Step(each.task.id, by, needs.kind, host, needs.transport)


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
