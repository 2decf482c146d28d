"""Where each task stands, why, and what moves it on: a pure function of the records.

The supervisor keeps no progress of its own. It acts on these standings and records what it did, so
a restarted daemon and `dwpd status` both arrive at the same ones.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush

from dwp.plan import schedule
from dwp.record.evidence.control_pairs import start_fingerprint_of, why_no_old_side
from dwp.record.format.contract import Task, in_dependency_order
from dwp.record.format.surfaces import covers, neighbours
from dwp.record.rules.contract_rules import command_class
from dwp.record.state import PlanState
from dwp.supervisor.capacity import accounts
from dwp.supervisor.state import attempts, parent
from dwp.supervisor.state.attempts import Fate
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, TaskStatus
from dwp.supervisor.state.plan_blockers import launch_blocker, park_in_the_way, unfinished
from dwp.supervisor.state.retry_policy import (
    by_a_delegate,
    by_hand,
    by_the_parent_agent,
    needs_parent,
    needs_person,
)

GRANTS = ("git_operations", "fs_write_repo_scope", "gate_command_exec")


class TaskStatuses(Mapping[str, TaskStatus]):
    """Every task's standing, in contract order.

    A task's own standing is kept until its records or a prerequisite's change, unless the clock or git
    has a say in it. What the plan as a whole does to a ready task is applied when that task is looked up.
    """

    def __init__(self, state: PlanState, inputs: StatusInputs) -> None:
        self._begin(state, inputs)
        self.update(state, inputs)

    def _begin(self, state: PlanState, inputs: StatusInputs) -> None:
        tasks = state.contract.tasks
        self._state, self._basis, self._seen = state, _basis(state, inputs), len(state.touched)
        self._rank = {task.id: rank for rank, task in enumerate(in_dependency_order(tasks))}
        self._dependants: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            for prerequisite in task.prerequisites:
                self._dependants[prerequisite].append(task.id)
        self._neighbours = neighbours([task.touched_surface for task in tasks])
        self._own: dict[str, TaskStatus] = {}
        self._restless = set(self._rank)
        self._incomplete = set(self._rank)
        self._queue: dict[str, tuple[bool, int, int, str]] = {}

    def update(self, state: PlanState, inputs: StatusInputs) -> None:
        """Arrive at what a new survey would, at a cost that follows the news and not the plan's size."""
        if state is not self._state or _basis(state, inputs) != self._basis:
            self._begin(state, inputs)
        self._scene = inputs
        news = state.touched[self._seen :]
        touched = {task for task in news if task in self._rank}
        self._restless |= touched
        stale = set(self._restless)
        due = sorted((self._rank[task], task) for task in stale)
        while due:
            _, task = heappop(due)
            was_done = task in self._own and self._own[task].is_done
            if self._review(state.contract.task_by_id[task]).is_done != was_done or task in touched:
                for dependant in set(self._dependants[task]) - stale:
                    stale.add(dependant)
                    self._restless.add(dependant)  # in case this update fails before it gets there
                    heappush(due, (self._rank[dependant], dependant))
        self._seen += len(news)

        self._hold = launch_blocker(state, inputs)
        self._in_flight = attempts.in_flight(state, inputs.identity)
        self._started = state.in_progress()
        self._parent_at_work = parent.at_work(state, self._in_flight)
        busy = {state.contract.position_of[task.id] for task in (*self._in_flight, *self._started)}
        self._busy = sum(1 << position for position in busy)

    def __getitem__(self, task: str) -> TaskStatus:
        own = self._own[task]
        if own.state != "ready":
            return own
        if self._hold:
            return _held(own.task, self._hold)
        return _parked(own, self._state, self._scene) or self._crowded_out(own) or own

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.contract.task_by_id)

    def __len__(self) -> int:
        return len(self._own)

    def own(self, task: str) -> TaskStatus:
        """Its standing if nothing about the plan as a whole held it back."""
        return self._own[task]

    def all_completed(self) -> bool:
        return not self._incomplete

    def ready(self) -> Iterator[TaskStatus]:
        """Longest wait first, and delegates before the parent agent, which works alone."""
        for *_, task in () if self._hold else sorted(self._queue.values()):
            # The survey may be updated between two of them.
            if task in self._queue and (status := self[task]).state == "ready":
                yield status

    def pending(self) -> Sequence[TaskStatus]:
        """In contract order, all that have an `until` or a step other than a launch; and perhaps others."""
        delayed = self._hold or any(park.until > self._scene.now for park in self._scene.parks)
        tasks = self._restless.union(self._queue if delayed else ())
        return [self[task] for task in sorted(tasks, key=self._state.contract.position_of.__getitem__)]

    def _review(self, task: Task) -> TaskStatus:
        state, inputs = self._state, self._scene
        unmet = [other for other in task.prerequisites if not self._own[other].is_done]
        own = self._own[task.id] = (
            _under_way(task, state, inputs)
            or _finished(task, state, inputs)
            or (TaskStatus(task, "waiting", f"after {', '.join(unmet)}") if unmet else None)
            or next_attempt(task, state, inputs)
        )
        untried = not (state.start(task.id) or state.runs_of(task.id) or state.marks_of(task.id))
        _include(self._restless, task.id, not (untried or own.is_done or own.state in ("running", "waiting")))
        _include(self._incomplete, task.id, own.state != "completed")
        if own.state == "ready":
            since, position = schedule.waiting(state, task).since_seq, state.contract.position_of[task.id]
            self._queue[task.id] = own.step == "parent", since, position, task.id
        else:
            self._queue.pop(task.id, None)
        return own

    def _crowded_out(self, own: TaskStatus) -> TaskStatus | None:
        task = own.task
        if self._in_flight and (self._parent_at_work or own.step == "parent"):
            return TaskStatus(task, "waiting", parent.WORKS_ALONE)
        if not self._busy & self._neighbours[self._state.contract.position_of[task.id]]:
            return None
        # Started tasks yield only to those in flight, or two of them would wait for each other.
        clash = schedule.serialization(task, self._in_flight if self._state.start(task.id) else self._started)
        return TaskStatus(task, "waiting", clash.reason) if clash else None


def survey(state: PlanState, inputs: StatusInputs) -> dict[str, TaskStatus]:
    """The standings at one moment."""
    return dict(TaskStatuses(state, inputs))


def is_complete(state: PlanState, inputs: StatusInputs, statuses: Mapping[str, TaskStatus]) -> bool:
    return all(status.is_done for status in statuses.values()) and not unfinished(state, inputs)


def _basis(state: PlanState, inputs: StatusInputs) -> object:
    """What a kept standing rests on, beside the records of its task and of its prerequisites."""
    return state.approval_seq, inputs.settings, inputs.identity, inputs.folder, inputs.branch


def _include(tasks: set[str], task: str, wanted: bool) -> None:
    (tasks.add if wanted else tasks.discard)(task)


def _held(task: Task, held: PlanBlocker) -> TaskStatus:
    if held.step == "judge":
        return TaskStatus(task, "waiting", held.reason, step="judge", until=held.until)
    return TaskStatus(
        task, "needs_parent", held.reason, held.next, held.step, held.until, waits_for=held.waits_for
    )


def _parked(status: TaskStatus, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    task, by_parent = status.task, status.step == "parent"
    park = park_in_the_way(state, inputs, task.id, by_parent=by_parent) if inputs.parks else None
    if park is None:
        return None
    if park.cause == "login":
        return TaskStatus(task, "needs_parent", accounts.describe(park), inputs.dwpd("run"), until=park.until)
    return TaskStatus(task, "waiting", accounts.describe(park), until=park.until)


def next_attempt(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    own, last = not_for_a_delegate(task, state, inputs), attempts.latest(state, task.id)
    if own and not own.parents_work:
        return own
    status = own or by_a_delegate(task, state, inputs)
    # A task that the parent agent has begun stays with it.
    if inputs.settings.parent and (status.parents_work or (last and last.by_parent)):
        return by_the_parent_agent(task, state, inputs)
    return status


def _under_way(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    last = attempts.latest(state, task.id)
    if last is None:
        return None
    if not attempts.launched_by(last, inputs.identity):
        if last.end:
            return None
        payload = shlex.quote(f'{{"delegation_id": "{last.id}"}}')
        reason = f"{last.id} is open, and was launched by {last.launch['actor']['identity']}"
        return needs_person(task, reason, inputs.ledger(f"delegate cancel --task {task.id} --json {payload}"))
    if not last.end:
        return TaskStatus(task, "running", f"{last.id} on {attempts.host_of(last)}")
    if not attempts.awaits_landing(last):
        return None
    if Fate.AWAITING in last.marks and (unsigned := attempts.unsigned(state, last)):
        cited = f"--criterion {unsigned[0]} --evidence-path {attempts.candidate_diff(last.id)}"
        reason = f"{last.id} passed its gates, and needs a person's sign-off on {', '.join(unsigned)}"
        return needs_person(task, reason, inputs.ledger(f"signoff --task {task.id} {cited} --authority YOU"))
    if blocked := last.marks.get(Fate.BLOCKED):
        reason = f"{last.id} passed its gates but cannot land: {blocked.detail}"
        return TaskStatus(task, "needs_parent", reason, inputs.dwpd("run"), "land")
    return TaskStatus(task, "landing", f"gating {last.id}", step="land")


def _finished(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    if state.status(task.id) != "completed":
        return None
    if attempts.is_on_branch(state, task.id):
        return TaskStatus(task, "completed")
    # The ledger counts a task with no gate as complete once it has started, but our own start proves nothing.
    if not task.gate_intent and (state.start(task.id) or {})["actor"]["identity"] == inputs.identity:
        return None
    if loose := [path for path in inputs.outside_branch if covers(task.touched_surface, path)]:
        reason = f"its gates passed, but {inputs.branch} lacks its changes to {attempts.listed(loose)}"
        return needs_person(task, reason, shlex.join(["git", "add", "--", *loose]) + " && git commit")
    missing = state.marks_of(task.id).get(Fate.MISSING)
    if missing and missing.detail == inputs.tree and missing.seq > inputs.refusals_cleared_seq:
        reason = f"its gates passed, but {inputs.branch} has no change to its files and fails them"
        return needs_person(task, f"{reason}: commit the work there", inputs.dwpd("run"))
    return TaskStatus(task, "completed", step="confirm")


def not_for_a_delegate(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    """Work that no delegate may have, whatever has happened so far."""
    if state.blocker and state.blocker["task"] == task.id:
        return needs_person(
            task, f"blocked: {state.blocker['needs']}", inputs.ledger(f"unblock --task {task.id}")
        )
    barrier = _barrier(task, state)
    if not task.gate_intent or not task.parallel_safe:
        own = "it has no gate: do it, commit, and then record its start"
        own = "it is not parallel_safe, so it is the parent's to do" if task.gate_intent else own
        if not (barrier and inputs.settings.parent):
            return needs_parent(task, own, by_hand(task, state, inputs))
    if barrier:
        return needs_person(task, barrier, by_hand(task, state, inputs))
    if task.is_final_review and inputs.settings.parent:
        return needs_parent(task, "it is the final review", by_hand(task, state, inputs))
    return None


def _barrier(task: Task, state: PlanState) -> str | None:
    """Why dwpd could not land the task, whoever did it."""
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
