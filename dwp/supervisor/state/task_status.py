"""Where each task stands, why, and what moves it on: a pure function of the records.

The supervisor keeps no progress of its own. It acts on these statuses and records what it did, so a
restarted daemon and `dwpd status` both arrive at the same ones.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import heappop, heappush

from dwp.plan import consent
from dwp.record import statements
from dwp.record.format.contract import Task, in_dependency_order
from dwp.record.format.surfaces import covers
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.forges.references import inert
from dwp.supervisor.state import attempts, corrections, holds, pulls
from dwp.supervisor.state.admission import Admission, Until
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, TaskStatus, needs_person
from dwp.supervisor.state.launch_order import LaunchOrder, Place
from dwp.supervisor.state.machine import AttemptState, may_yet_land, state_of
from dwp.supervisor.state.missing_work import why_held
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.plan_blockers import unfinished
from dwp.supervisor.state.retry import choices
from dwp.supervisor.state.retry.pauses import cooldown_in_the_way, crash_loop
from dwp.supervisor.state.retry.retry_policy import next_attempt
from dwp.supervisor.state.review import reviews
from dwp.wording import listed


class TaskStatuses(Mapping[str, TaskStatus]):
    """Every task's status, in contract order.

    Working all of them out after each event would make a plan's cost grow with the square of its size.
    So a task's own status is kept until its records or a prerequisite's change, unless the clock or git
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
        self._own: dict[str, TaskStatus] = {}
        self._unsettled = set(self._rank)
        """The tasks whose status may change without any news of their own."""
        self._incomplete = set(self._rank)
        self._queue: dict[str, Place] = {}
        self.order = LaunchOrder(state)

    def update(self, state: PlanState, inputs: StatusInputs) -> None:
        """Arrive at what a new instance would, at a cost that follows the news and not the plan's size."""
        if state is not self._state or _basis(state, inputs) != self._basis:
            self._begin(state, inputs)
        self._inputs = inputs
        news = state.touched[self._seen :]
        touched = {task for task in news if task in self._rank}
        self._unsettled |= touched
        stale = set(self._unsettled)
        due = sorted((self._rank[task], task) for task in stale)
        while due:
            _, task = heappop(due)
            was_done = task in self._own and self._own[task].is_done
            if self._work_out(state.contract.task_by_id[task]).is_done != was_done or task in touched:
                for dependant in set(self._dependants[task]) - stale:
                    stale.add(dependant)
                    self._unsettled.add(dependant)  # This update may fail before it gets there.
                    heappush(due, (self._rank[dependant], dependant))
        self._seen += len(news)

        self.admission = Admission.now(state, inputs)
        self.blocker = self.admission.blocker or crash_loop(state, inputs)
        """What keeps every ready task from being launched."""

    def __getitem__(self, task: str) -> TaskStatus:
        own = self._own[task]
        # A limit stops new work. It does not keep a child that has finished from counting.
        if self.blocker and (
            own.step == "run_child" or (own.step == "close_child" and self.blocker.waits_for != "limit")
        ):
            return _blocked(own.task, self.blocker)
        if own.state != "ready":
            return own
        if self.blocker:
            return _blocked(own.task, self.blocker)
        if cooldown := cooldown_in_the_way(self._state, self._inputs, task, own.role):
            if cooldown.needs_a_person:
                reason = f"{cooldown}; log in there, or name its key with `dwpd init --env NAME`"
                command = self._inputs.command(Next.RUN)
                return TaskStatus(own.task, "needs_parent", reason, command, until=cooldown.until)
            return TaskStatus(own.task, "waiting", str(cooldown), until=cooldown.until)
        # With any other obstacle it stays ready, and the dispatcher says why it waits or is refused.
        obstacle = self.admission.obstacle(own.task, own.role)
        if obstacle and obstacle.until is Until.OTHER_WORK_ENDS:
            return TaskStatus(own.task, "waiting", obstacle.reason)
        return own

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.contract.task_by_id)

    def __len__(self) -> int:
        return len(self._own)

    def own(self, task: str) -> TaskStatus:
        """Its status if nothing about the plan as a whole held it back."""
        return self._own[task]

    def all_completed(self) -> bool:
        return not self._incomplete

    def ready(self) -> Iterator[TaskStatus]:
        """In the order in which to launch them."""

        def is_ready(task: str) -> bool:
            # The statuses may be updated between two of them.
            return task in self._queue and self[task].state == "ready"

        queue = [] if self.blocker else sorted(self._queue.values())
        return (
            self[task] for task in self.order.apart(queue, self.admission.under_way.race.running, is_ready)
        )

    def pending(self) -> Sequence[TaskStatus]:
        """In contract order, all that have an `until` or a step other than a launch; and perhaps others."""
        delayed = self.blocker or any(each.until > self._inputs.now for each in self._inputs.cooldowns)
        tasks = self._unsettled.union(self._queue if delayed else ())
        return [self[task] for task in sorted(tasks, key=self._state.contract.position_of.__getitem__)]

    def _work_out(self, task: Task) -> TaskStatus:
        state, inputs = self._state, self._inputs
        unmet = [other for other in task.prerequisites if not self._own[other].is_done]
        own = self._own[task.id] = (
            _being_undone(task, state)
            or _under_way(task, state, inputs)
            or _dropped(task, inputs)
            or _finished(task, state, inputs)
            or _held(task, inputs)
            or (TaskStatus(task, "waiting", f"after {', '.join(unmet)}") if unmet else None)
            or _undone(task, state, inputs)
            or _of_its_child(task, state, inputs)
            or next_attempt(task, state, inputs)
        )
        untried = not (state.start(task.id) or state.runs_of(task.id) or state.marks_of(task.id))
        _include(
            self._unsettled, task.id, not (untried or own.is_done or own.state in ("running", "waiting"))
        )
        _include(self._incomplete, task.id, own.state != "completed")
        if own.state == "ready":
            self._queue[task.id] = self.order.place(own)
        else:
            self._queue.pop(task.id, None)
        return own


def is_complete(state: PlanState, inputs: StatusInputs, statuses: Mapping[str, TaskStatus]) -> bool:
    return all(status.is_done for status in statuses.values()) and not unfinished(state, inputs)


def _basis(state: PlanState, inputs: StatusInputs) -> object:
    """What a kept status rests on, beside the records of its task and of its prerequisites."""
    return (
        state.approval_seq,
        len(state.consents),
        inputs.settings,
        inputs.identity,
        inputs.folder,
        inputs.branch,
        inputs.missing,
        inputs.selector,
        inputs.children,
    )


def _include(tasks: set[str], task: str, wanted: bool) -> None:
    (tasks.add if wanted else tasks.discard)(task)


def _blocked(task: Task, blocker: PlanBlocker) -> TaskStatus:
    reason, until = blocker.reason, blocker.until
    if blocker.waits_for == "plan":
        return TaskStatus(task, "waiting", reason, waits_for="plan")
    if blocker.step == "judge":
        return TaskStatus(task, "waiting", reason, step="judge", until=until)
    return TaskStatus(
        task,
        "needs_parent",
        reason,
        blocker.next,
        blocker.step,
        until,
        waits_for=blocker.waits_for,
        log=blocker.log,
    )


def _was_started_here(task: Task, state: PlanState, inputs: StatusInputs) -> bool:
    """What a former lead started counts too."""
    actor = (state.start(task.id) or {})["actor"]
    return statements.is_dwpd(actor) if state.lead else bool(actor["identity"] == inputs.identity)


def _under_way(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    last = attempts.latest(state, task.id)
    if last is None:
        return None
    is_over = last.end and not (last.launched_by == inputs.identity and may_yet_land(last))
    elsewhere = state.why_not_led_by(inputs.identity)
    # Whatever becomes of the run is for the new controller to say, so no command is offered here.
    if elsewhere and not (is_over and state.status(task.id) == "completed"):
        return TaskStatus(task, "waiting", f"{last.id} was on {last.host}; {elsewhere}")
    if is_over:
        return None
    if last.launched_by != inputs.identity and statements.is_dwpd(last.launch["actor"]):
        reason = f"{last.id} is open, and was launched by {last.launched_by}"
        advice = "use `dwpd handover` there, or take over if that controller is dead"
        return needs_person(task, f"{reason}; {advice}", inputs.command(Next.ADOPT))
    if last.launched_by != inputs.identity:
        payload = json.dumps({"delegation_id": last.id})
        reason = f"{last.id} is open, and was launched by {last.launched_by}"
        return needs_person(
            task, reason, inputs.command(Next.CANCEL_ANOTHERS, task=task.id, delegation=payload)
        )
    match state_of(last):
        case AttemptState.RUNNING:
            return TaskStatus(task, "running", f"{last.id} on {last.host}")
        case _ if held := _held(task, inputs):
            return held
        case _ if reviews.is_waiting(state, last):
            return reviews.status_of(task, last, state, inputs)
        case AttemptState.PROPOSED:
            return pulls.status_of(task, last)
        case AttemptState.HELD:
            return holds.status_of(task, last, state, inputs)
        case AttemptState.BLOCKED:
            reason = f"{last.id} passed its gates but cannot land: {last.marks[Mark.BLOCKED].detail}"
            return TaskStatus(task, "needs_parent", reason, inputs.command(Next.RUN), "land")
    return TaskStatus(task, "landing", f"gating {last.id}", step="land")


def _of_its_child(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    if (child := inputs.children.get(task.id)) is None:
        return None
    if reason := consent.why_held(state, task.id):
        return needs_person(task, reason, inputs.command(Next.CONSENT))
    if child.step == "close_child" and attempts.needs_a_persons_word(state, task):
        reason = (
            f"{child.reason}, but dwpd cannot check all of this task's criteria; first see that they hold"
        )
        return needs_person(task, reason, inputs.command(Next.DONE, task=task.id))
    return TaskStatus(task, child.state, child.reason, child.next, child.step)


def _being_undone(task: Task, state: PlanState) -> TaskStatus | None:
    asked = corrections.open_undo(state, task.id)
    return TaskStatus(task, "landing", "checking the revert of its work", step="undo") if asked else None


def _undone(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    if not corrections.rests_after_undo(state, task):
        return None
    commit, options = state.marks_of(task.id)[Mark.UNDONE].detail, choices.after_an_undo(task.id, inputs)
    reason = f"it was undone as of {commit[:12]}. If you no longer want it, remove it by an amendment"
    return replace(needs_person(task, reason, options[0].command), choices=options)


def _dropped(task: Task, inputs: StatusInputs) -> TaskStatus | None:
    missing = inputs.missing
    if (dropped := missing.dropped.get(task.id)) is None:
        return None
    reason, first = f"it {dropped.said_of(inputs.branch)}", missing.held.get(task.id, task.id)
    if first != task.id:
        reason += f", and {first} must come back first"
    if first not in missing.dropped:
        return TaskStatus(task, "waiting", reason)
    reason += ". If you meant to drop it, remove the task by an amendment"
    kind = Next.RECHECK if missing.dropped[first].has_work else Next.RETRY
    return needs_person(task, reason, inputs.command(kind, task=first))


def _held(task: Task, inputs: StatusInputs) -> TaskStatus | None:
    first = inputs.missing.held.get(task.id)
    return TaskStatus(task, "waiting", why_held(first, inputs.branch)) if first else None


def _finished(task: Task, state: PlanState, inputs: StatusInputs) -> TaskStatus | None:
    if state.status(task.id) != "completed" or corrections.unsent(state, task.id):
        return None
    if attempts.is_on_branch(state, task.id):
        last = attempts.latest(state, task.id)
        made_no_commit = last and state_of(last) is AttemptState.LANDED and not last.landed_commit
        return TaskStatus(task, "completed", "it changed nothing on the branch" if made_no_commit else "")
    # The ledger counts a task with no gate as complete once it has started, but our own start proves nothing.
    if not task.gate_intent and _was_started_here(task, state, inputs):
        return None
    if loose := [path for path in inputs.outside_branch if covers(task.touched_surface, path)]:
        reason = f"its gates passed, but {inputs.branch} lacks its changes to {listed(loose)}"
        if not inputs.is_checked_out:
            reason += f"; first commit or merge them on {inputs.branch}"
            return needs_person(task, reason, inputs.command(Next.RUN))
        title = inert(task.title) if state.options.reaches_a_forge else task.title
        return needs_person(task, reason, inputs.command(Next.COMMIT, paths=loose, title=title))
    missing = state.marks_of(task.id).get(Mark.MISSING)
    if missing and missing.detail == inputs.tree and missing.seq > inputs.refusals_cleared_seq:
        reason = f"its gates passed, but {inputs.branch} has no change to its files and fails them"
        return needs_person(task, f"{reason}: commit the work there first", inputs.command(Next.RUN))
    return TaskStatus(task, "completed", step="confirm")
