"""What running a plan would do if every task took as long as any other and passed at its first try.

It goes by the records and the settings alone: no host is asked.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from dwp.plan import schedule
from dwp.record.contract import Task, in_dependency_order
from dwp.record.state import PlanState
from dwp.supervisor import attempts
from dwp.supervisor.holds import launch_hold
from dwp.supervisor.open_plan import OpenPlan
from dwp.supervisor.placement import NO_GRANT, want_of, why_never, why_nowhere
from dwp.supervisor.scene import Scene, Standing
from dwp.supervisor.standing import Survey, next_attempt
from dwp_addons.config import read_config


@dataclass(frozen=True)
class Step:
    task: str
    by: Literal["delegate", "parent"]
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


def forecast_of(plan: OpenPlan) -> Forecast:
    """Blocks. What has been refused before counts as tried again, as it is by `dwpd run`."""
    seq = plan.state.last_seq
    scene = replace(plan.scene(plan.budget.meters()), forgiven_seq=seq, resumed_seq=seq)
    return _forecast(plan.state, scene, enabled_addons=read_config(plan.folder.dwp_root).enabled_addons)


def _forecast(state: PlanState, scene: Scene, *, enabled_addons: Sequence[str]) -> Forecast:
    standings = Survey(state, scene)
    done = [task for task, each in standings.items() if each.state == "completed"]
    under_way = [task for task, each in standings.items() if each.state in ("running", "landing")]
    doers: dict[str, Standing] = {}
    waits: dict[str, Wait] = {}
    for task in standings.keys() - {*done, *under_way}:
        own = standings.own(task)
        own = next_attempt(own.task, state, scene) if own.state == "waiting" else own
        fate = _who_does(own, state, scene, enabled_addons)
        if isinstance(fate, Wait):
            waits[task] = fate
        else:
            doers[task] = fate
            if sign_off := _sign_off(own.task, state):
                waits[task] = sign_off

    left = [task for task in state.contract.tasks if task.id in doers]
    passed, waves = {*done, *under_way}, []
    while ready := [doers[task.id] for task in left if passed.issuperset(task.prerequisites)]:
        waves.append(list(_wave(ready, state, scene)))
        taken = {step.task for step in waves[-1]}
        passed |= taken - waits.keys()
        left = [task for task in left if task.id not in taken]

    held = launch_hold(state, scene)
    whole = [Wait(None, held.reason, held.next)] if held and held.step != "judge" else []
    return Forecast(done, under_way, waves, whole + list(_with_those_behind(waits, state, passed)))


def _who_does(own: Standing, state: PlanState, scene: Scene, addons: Sequence[str]) -> Standing | Wait:
    task = own.task
    if own.state != "ready":
        return Wait(task.id, own.reason, own.next)
    refusal = _refusal(task, state, scene, addons, by_parent=own.step == "parent")
    if refusal and scene.settings.parent and not _refusal(task, state, scene, addons, by_parent=True):
        return Standing(task, "ready", step="parent")
    return Wait(task.id, f"its launch would be refused: {refusal}", None) if refusal else own


def _refusal(
    task: Task, state: PlanState, scene: Scene, addons: Sequence[str], *, by_parent: bool
) -> str | None:
    if not by_parent and not state.contract.grants("agent_delegation"):
        return NO_GRANT
    want = want_of(scene.settings, state.contract, task.id, by_parent=by_parent)
    never = why_never(want, addons)
    return why_nowhere(want, scene.settings.hosts) or (str(never) if never else None)


def _sign_off(task: Task, state: PlanState) -> Wait | None:
    checked = attempts.observable(state.contract, task)
    if unsigned := [each.criterion for each in task.gate_intent if each not in checked]:
        return Wait(task.id, f"its work lands only after a sign-off on {', '.join(unsigned)}", None)
    return None


def _wave(ready: Sequence[Standing], state: PlanState, scene: Scene) -> Iterator[Step]:
    """Delegates as far as there is room; or, once there are none, the parent agent alone."""
    settings = scene.settings
    delegated = [each.task for each in ready if each.step != "parent"]
    running: Counter[str] = Counter()
    taken: list[Task] = []
    for task in delegated or [ready[0].task]:
        want = want_of(settings, state.contract, task.id, by_parent=not delegated)
        host = _emptiest(scene, want.host, running)
        if host and not schedule.serialization(task, taken):
            running[host] += 1
            taken.append(task)
            yield Step(task.id, "delegate" if delegated else "parent", want.kind, host, want.transport)
        if len(taken) == settings.fan_out:
            return


def _emptiest(scene: Scene, pinned: str | None, running: Mapping[str, int]) -> str | None:
    """Fixed hosts share the work, and pools take what is left in their order."""
    ranks = {
        name: (True, 0, 0) if host.nomad else (False, running[name], -host.slots)
        for name, host in scene.settings.hosts.items()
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
