"""May this launch? Status, the dispatcher, `delegate` and the dry run all ask `Admission.obstacle`.

It decides from the records and the settings. Which host has room is for `capacity` to say, and the
pauses after a fault are for the retry policy, because a person's `delegate` may cut those short.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from dwp.plan import consent, schedule
from dwp.record.evidence.control_pairs import start_fingerprint_of, why_no_old_side
from dwp.record.format.contract import Task
from dwp.record.format.surfaces import SurfaceIndex, positions
from dwp.record.rules.contract_rules import command_class
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Role
from dwp.supervisor.settings import Settings
from dwp.supervisor.state import attempts, corrections, holds
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs
from dwp.supervisor.state.machine import WAITING_FOR_A_PERSON, AttemptState, state_of
from dwp.supervisor.state.missing_work import why_held
from dwp.supervisor.state.plan_blockers import launch_blocker
from dwp.supervisor.state.retry.conflicts import Contender, Race, waiting_with_precedence

GRANTS = ("git_operations", "fs_write_repo_scope", "gate_command_exec")
MAX_OPEN_ASKS = 4  # This is the rule of herdr-peers, which cannot count our asks itself.


class Until(Enum):
    """What an obstacle waits for."""

    PLAN_UNBLOCKED = auto()
    OTHER_WORK_ENDS = auto()
    ROOM = auto()
    AMENDMENT = auto()  # Waiting will not help.


@dataclass(frozen=True)
class Obstacle:
    reason: str
    until: Until


class _Tasks:
    """Tasks among which those that share files with another are found quickly."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self._tasks: list[Task] = []
        self._surfaces = SurfaceIndex()

    def add(self, task: Task) -> None:
        self.ids.add(task.id)
        self._tasks.append(task)
        self._surfaces.add(task.touched_surface)

    def clash_with(self, task: Task) -> str | None:
        near = self._surfaces.near(task.touched_surface)
        suspects = (self._tasks[position] for position in positions(near))
        clash = schedule.serialization(task, suspects)
        return clash.reason if clash else None


@dataclass
class UnderWay:
    """The work that a launch would join. The dry run makes this up, wave by wave."""

    open_runs: int = 0
    open_asks: int = 0
    parent_at_work: bool = False
    writing: _Tasks = field(default_factory=_Tasks)
    started: _Tasks = field(default_factory=_Tasks)
    race: Race = field(default_factory=Race)

    @classmethod
    def of(
        cls, state: PlanState, identity: str, held: Mapping[str, str], quiet_hosts: Collection[str]
    ) -> Self:
        under_way = cls(
            counted_runs(state, quiet_hosts), sum(run.is_in_a_pane for run in state.open_runs.values())
        )
        for task in attempts.in_flight(state, identity):
            last = attempts.latest(state, task.id)
            # Finished work that waits for a prerequisite must not keep that one from being done again.
            if task.id in held and last and last.end:
                continue
            under_way.writing.add(task)
            if (
                last
                and last.role is Role.PARENT
                and state_of(last) not in (AttemptState.AWAITING_SIGNOFF, AttemptState.PROPOSED)
            ):
                under_way.parent_at_work = True
            if last and state_of(last) not in WAITING_FOR_A_PERSON:
                under_way.race.running.append(Contender.of(state, task))
        under_way.race.next_in_line = [
            each for each in waiting_with_precedence(state) if each.task.id not in held
        ]
        for task in attempts.holding_files(state):
            under_way.started.add(task)
        return under_way

    def imagine(self, task: Task, role: Role, state: PlanState, settings: Settings) -> None:
        self.race.running.append(Contender.of(state, task))
        self.open_runs += 1
        self.open_asks += settings.is_in_a_pane(task.id, role)
        self.parent_at_work |= role is Role.PARENT
        self.writing.add(task)
        self.started.add(task)


@dataclass(frozen=True)
class Admission:
    state: PlanState
    settings: Settings
    under_way: UnderWay
    blocker: PlanBlocker | None = None
    held: Mapping[str, str] = field(default_factory=dict)
    held_runs: list[Run] = field(default_factory=list)
    executes_a_child: Collection[str] = ()

    @classmethod
    def now(cls, state: PlanState, inputs: StatusInputs) -> Self:
        held = inputs.missing.held
        under_way = UnderWay.of(state, inputs.identity, held, inputs.quiet_hosts)
        # Work that lacks a prerequisite is not checked again, so its hold could keep that one out for ever.
        held_runs = [run for run in holds.held_runs(state, inputs.identity) if run.task not in held]
        return cls(
            state, inputs.settings, under_way, launch_blocker(state, inputs), held, held_runs, inputs.children
        )

    def obstacle(self, task: Task | None, role: Role) -> Obstacle | None:
        """`task` is None for a judge."""
        if self.blocker and not (role is Role.JUDGE and self.blocker.step == "judge"):
            return Obstacle(self.blocker.reason, Until.PLAN_UNBLOCKED)
        if task and (reason := consent.why_held(self.state, task.id)):
            return Obstacle(reason, Until.PLAN_UNBLOCKED)
        if task and role.writes and task.id in self.executes_a_child:
            why = f"{task.id} takes no agent: its child runs as a plan of its own, once you have approved it"
            return Obstacle(why, Until.AMENDMENT)
        if task and role.writes and (reason := self._other_work(task, role)):
            return Obstacle(reason, Until.OTHER_WORK_ENDS)
        if task and (reason := self._never(task, role)):
            return Obstacle(reason, Until.AMENDMENT)
        if reason := self._no_room(task, role):
            return Obstacle(reason, Until.ROOM)
        return None

    def _other_work(self, task: Task, role: Role) -> str | None:
        work = self.under_way
        if task.id in self.held:
            return why_held(self.held[task.id])
        if corrections.open_undo(self.state, task.id):
            return f"{task.id} is being undone"
        if fault := holds.would_meet(task, self.held_runs):
            return fault
        if work.writing.ids and (work.parent_at_work or role is Role.PARENT):
            return "the parent agent works only while nothing else of the plan is in flight"
        if task.id in work.writing.ids:
            return f"{task.id} has a writing delegate in flight"
        if self.state.options.merges:
            return work.race.why_wait(Contender.of(self.state, task))
        # Started tasks yield only to those in flight, or two of them would wait for each other.
        return (work.writing if self.state.start(task.id) else work.started).clash_with(task)

    def _never(self, task: Task, role: Role) -> str | None:
        contract = self.state.contract
        if role.is_parent_agent:
            return None
        if not task.gate_intent:
            return f"{task.id} has no gate"
        if not contract.grants("git_operations"):
            return "git_operations is not granted"
        if role.writes and (own := why_not_delegable(task, self.state, self.settings)):
            return f"{task.id} cannot have a writing delegate: {own.reason}"
        return None if contract.grants("agent_delegation") else "the contract does not grant agent_delegation"

    def _no_room(self, task: Task | None, role: Role) -> str | None:
        if full := why_full(self.under_way.open_runs, self.settings):
            return full
        if task and self.settings.is_in_a_pane(task.id, role) and self.under_way.open_asks >= MAX_OPEN_ASKS:
            return f"the plan has {MAX_OPEN_ASKS} open asks, which is all that herdr-peers allows"
        return None


def counted_runs(state: PlanState, quiet_hosts: Collection[str]) -> int:
    """The open runs that count against `fan_out`. A host that is away must not keep the others idle."""
    if not quiet_hosts:
        return len(state.open_runs)
    return sum(run.host not in quiet_hosts for run in state.open_runs.values())


def why_full(open_runs: int, settings: Settings) -> str | None:
    if open_runs < settings.fan_out:
        return None
    return f"the plan has {settings.fan_out} open delegations, which is its fan_out"


def worker_role(task: Task, state: PlanState) -> Role:
    """The standard allows a delegation only where files cannot overlap. Any other task is the parent's.

    With `overlap = "merge"` the parent drafts several of those at once, and the merge train joins them.
    """
    is_drafted = state.options.merges and not task.parallel_safe and not state.options.is_final_review(task)
    return Role.DRAFTER if is_drafted else Role.DELEGATE


@dataclass(frozen=True)
class NotDelegable:
    reason: str
    parent_agent_may: bool


def why_not_delegable(task: Task, state: PlanState, settings: Settings) -> NotDelegable | None:
    """Why neither a delegate nor a drafter may have this task, whatever has happened so far."""
    if state.blocker and state.blocker["task"] == task.id:
        return NotDelegable(f"blocked: {state.blocker['needs']}", parent_agent_may=False)
    cannot_land = _why_it_cannot_land(task, state)
    runs_beside_others = task.parallel_safe or worker_role(task, state) is Role.DRAFTER
    if not (task.gate_intent and runs_beside_others) and not (cannot_land and settings.parent):
        if state.options.is_final_review(task):
            return _for_the_parent("it is the final review")
        return _for_the_parent("it is not parallel_safe" if task.gate_intent else "it has no gate")
    if cannot_land:
        return NotDelegable(cannot_land, parent_agent_may=False)
    if "create-child-dwp-" in task.id:
        return _for_the_parent("it creates a child plan")
    if state.options.is_final_review(task) and settings.parent:
        return NotDelegable("it is the final review", parent_agent_may=True)
    return None


def _for_the_parent(cause: str) -> NotDelegable:
    return NotDelegable(f"{cause}, so it is for you or a parent agent to do", parent_agent_may=True)


def _why_it_cannot_land(task: Task, state: PlanState) -> str | None:
    contract, start = state.contract, state.start(task.id)
    if withheld := [grant for grant in GRANTS if not contract.grants(grant)]:
        return f"the contract does not grant {', '.join(withheld)}"
    for intent in attempts.observable(contract, task):
        if command_class(intent.check) not in contract.scope.allowed_command_classes:
            return f"its check is outside the contract's allowed_command_classes: {intent.check}"
        controlled = start and contract.criterion_by_id[intent.criterion].controlled
        if controlled and (reason := why_no_old_side(start_fingerprint_of(start))):
            return f"its control cannot be run, since {reason}; start it again on a clean checkout"
    return None
