"""A lane: one plan under supervision. It reads the records, starts the jobs they call for, and repeats."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Protocol

import anyio
import structlog
from anyio.abc import TaskGroup

from dwp.errors import DwpError
from dwp.plan import consent
from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.vocabulary import NO_TASK, Cause
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.capacity.lead_check import insist_on_lead, learn_lead
from dwp.supervisor.capacity.whereabouts import Whereabouts, whereabouts
from dwp.supervisor.feed import MemoryFeed, Subject
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.jobs import REST_S, JobKind, Jobs, describe
from dwp.supervisor.landing import branch_checks
from dwp.supervisor.landing.lander import Lander
from dwp.supervisor.landing.led_target import LedTarget
from dwp.supervisor.landing.local_branch import LocalBranch
from dwp.supervisor.landing.recheck import after_an_amendment
from dwp.supervisor.landing.shared_branch import SharedBranch
from dwp.supervisor.launch.dispatcher import Dispatcher
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.pulls.for_a_task import TaskPull, withdraw
from dwp.supervisor.pulls.for_the_plan import PlanPull
from dwp.supervisor.pulls.link import Link
from dwp.supervisor.pulls.target import PullRequests
from dwp.supervisor.runs.monitor import RunMonitor
from dwp.supervisor.state import attempts, holds, invariants, pulls
from dwp.supervisor.state.inputs import StatusInputs, TaskStatus
from dwp.supervisor.state.plan_blockers import unfinished as what_is_left
from dwp.supervisor.state.task_status import TaskStatuses, is_complete
from dwp.supervisor.steering import by_child, by_hand
from dwp.supervisor.steering.undo import steps as undo

JOURNAL_POLL_S = 0.2
PAUSE_PER_WORK = 8  # A pass that took 1 ms is followed by no other for 8 ms.
LOGGED_FIELDS = ("task", "delegation_id", "state", "exit_code")


class OtherLanes(Protocol):
    """What a lane needs of the plans that it waits for."""

    def tend(self, hub: "Lane", jobs: Jobs) -> None: ...

    def at_work_for(self, hub: "Lane") -> Iterator[tuple[str, "Lane"]]: ...

    def is_moving(self, lane: "Lane") -> bool: ...


class Lane:
    def __init__(
        self,
        plan: PlanContext,
        inputs: StatusInputs,
        fleet: Fleet,
        branch: SharedBranch,
        group: TaskGroup,
        feed: MemoryFeed,
        family: OtherLanes,
    ) -> None:
        self.plan = plan
        self.inputs = inputs
        self.family = family
        self.statuses = TaskStatuses(plan.state, self.inputs)
        self.opened_at = self.reconciled_at = time.time()
        self.requests = 0
        """How many are being answered with it. It must stay open for them."""
        self._idle_at_seq: int | None = None
        self._log = structlog.get_logger().bind(plan=plan.folder.name)
        self._logged = len(plan.state.events)
        self._fleet = fleet
        self._train = branch.train
        self._checks = PlanChecks(plan, branch.check_runner, fleet.checks)
        self._group = group
        self._jobs = Jobs(group, self._log, on_end=self.wake)
        self._woken = anyio.Event()
        self._closing = anyio.CancelScope()
        self._unreadable: str | None = None
        self._feed = feed
        self._outcome: object = None
        self._next_pass_at = 0.0
        for_each_task, insist = (
            plan.state.options.land == "pull-requests",
            partial(insist_on_lead, plan, fleet),
        )
        target = PullRequests(plan) if for_each_task else LocalBranch(plan.repo, plan.branch)
        self.lander = Lander(plan, self._checks, branch.train, LedTarget(target, insist))
        self._forge = Link(plan, insist)
        self._plan_pull = PlanPull(self._forge, self.lander, self._lacks_only_its_merge)
        self.monitor = RunMonitor(plan, fleet, self._checks, self._jobs, self.wake, feed)
        self.dispatcher = Dispatcher(plan, fleet, self.monitor)

    @property
    def problem(self) -> str | None:
        return self._unreadable or next(iter(self._jobs.problems.values()), self._why_stranded())

    def _why_stranded(self) -> str | None:
        """Why no host has ever answered for what the plan needs now."""
        if (problem := self._fleet.problem) and (any(self._ready()) or self.monitor.ours()):
            return problem
        checks = self._fleet.checks
        return checks.problem if checks.of_plan(self.plan.folder.path) and not self.monitor.ours() else None

    def whereabouts(self) -> dict[str, Whereabouts]:
        return whereabouts(self._fleet.checks, self.plan.folder.path)

    @property
    def waits_for_a_host(self) -> bool:
        """Whether its problem is that no host has ever answered."""
        return self.problem is not None and self.problem == self._why_stranded()

    @property
    def stall(self) -> str | None:
        """Why a delegate could use a person; or why none is under way, although a task is ready."""
        if held_up := self.plan.journal.why_held_up():
            return held_up
        if cut_off := next((each for each in self.whereabouts().values() if each.is_cut_off), None):
            return cut_off.words
        if (needs := self.monitor.needs()) or self.monitor.ours():
            told = (": ".join(filter(None, [need.reason, need.next])) for need in needs.values())
            return next(told, self._dropped_landing())
        if earlier := self.inputs.order_blocker:
            return earlier.reason
        if stalled := next(filter(None, (each.stall for _, each in self.family.at_work_for(self))), None):
            return stalled
        if self._fleet.is_connecting(None):
            return None
        timed = (each.reason for each in self.statuses.pending() if each.until and each.moves_by_itself)
        return self.dispatcher.why_any_waits(self._to_launch()) or next(timed, None)

    def _dropped_landing(self) -> str | None:
        dropped = (self.statuses[task] for task in self.inputs.missing.dropped if task in self.statuses)
        return next(
            (f"{each.task.id}: {each.reason}. Next: {each.next}" for each in dropped if each.next), None
        )

    def is_over(self) -> bool:
        return (
            is_complete(self.plan.state, self.inputs, self.statuses) and not self.monitor.unconfirmed_ends()
        )

    def stop_landing(self, run_id: str) -> None:
        self._jobs.cancel(JobKind.LAND.of(run_id))

    def is_landing(self, run_id: str) -> bool:
        return JobKind.LAND.of(run_id) in self._jobs.running

    def is_launching(self) -> bool:
        return JobKind.DISPATCH.of() in self._jobs.running

    def is_working(self) -> bool:
        return any(key.kind is not JobKind.LEAD for key in self._jobs.running)

    @property
    def idle(self) -> bool:
        """Nothing is under way, and nothing will be until somebody else acts. A new event ends that."""
        return self._idle_at_seq == self.plan.state.last_seq

    @idle.setter
    def idle(self, is_idle: bool) -> None:
        self._idle_at_seq = self.plan.state.last_seq if is_idle else None

    def wake(self) -> None:
        self.idle = False
        self._woken.set()
        self._publish()

    def close(self) -> None:
        self.dispatcher.withdraw()
        self._closing.cancel()
        self._outcome = "closed"
        self._publish()

    def _publish(self) -> None:
        """Call it whenever `idle` or `_outcome` may have changed, or a client may wait in vain."""
        folder = str(self.plan.folder.path)
        self._feed.publish(Subject("journal", folder), self.plan.state.last_seq)
        self._feed.publish(Subject("plan", folder), (self.idle, self._outcome))

    def _reconciled_to(self) -> object:
        """What the plan's status rests on, apart from the clock. It is only compared with the last."""
        plan, inputs = self.plan, self.inputs
        given = plan.state.last_seq, plan.mode, inputs.settings, inputs.tree, inputs.outside_branch
        return (
            inputs.children,
            inputs.tree_of_plans,
            inputs.order_blocker,
            given,
            self.statuses.pending(),
            self.monitor.needs(),
            self.problem,
            self.stall,
            self.whereabouts(),
        )

    async def check_invariants(self) -> None:
        state = self.plan.state
        if invariants.commands(state, self.plan.settings.invariants) and not consent.awaited_by_the_plan(
            state
        ):
            await branch_checks.check_invariants(self.plan, self._checks, self._train)

    async def check_branch(self) -> None:
        if self.plan.state.options.check and not consent.awaited_by_the_plan(self.plan.state):
            await branch_checks.run_plan_check(self.plan, self._checks, self._train)

    async def complete_by_hand(self, task: Task, word: by_hand.Word) -> by_hand.Outcome:
        await self.plan.follow_base()
        await self.check_invariants()
        return await by_hand.complete(self.plan, self._checks, task, word)

    async def close_child(self, task: Task) -> bool:
        await self.check_invariants()
        return await by_child.complete(self.plan, self._checks, task)

    async def serve(self) -> None:
        with self._closing:
            async with anyio.create_task_group() as group:
                group.start_soon(self.monitor.poll, Jobs(group, self._log, on_end=lambda: None))
                while True:
                    await self._reconcile_and_wait()
        await self._forge.aclose()

    async def _reconcile_and_wait(self) -> None:
        self._woken = anyio.Event()
        try:
            await self._reconcile()
            self._unreadable = None
            self._outcome = self._reconciled_to()
            self._publish()
            await self._until_news()
            await anyio.sleep_until(self._next_pass_at)
        except Exception as error:  # One plan's failure never stops another.
            if self.plan.presence.is_away():
                return  # The next pass waits for the folder.
            if self._unreadable != (problem := describe(error)):
                self._log.error("survey_failed", problem=problem)
            self.dispatcher.withdraw()
            if self.plan.presence.is_removed():
                self.monitor.stop_all(notes.ending(Cause.OPERATOR, "its plan was removed"))
            self._unreadable, self.idle = problem, not self._jobs.running
            self._outcome = problem
            self._publish()
            await anyio.sleep(REST_S)

    async def _until_news(self) -> None:
        """Return when a job ends or the records change, and now and then for what git and the clock hold."""
        timers = (each.until - time.time() for each in self.statuses.pending() if each.until)
        deadline = time.monotonic() + min(REST_S, min(timers, default=REST_S))
        was_idle = self.idle
        while not self._woken.is_set() and time.monotonic() < deadline:
            if await self.plan.journal.refresh() or was_idle != self.idle:
                return
            self._publish()  # A job that is still running may have added to the journal.
            with anyio.move_on_after(JOURNAL_POLL_S):
                await self._woken.wait()

    async def _reconcile(self) -> None:
        plan, jobs = self.plan, self._jobs
        await plan.journal.refresh()
        if plan.is_replaced():
            raise DwpError("a new plan has taken this one's folder", remedy="run or submit the new plan")
        self._log_news()
        self.monitor.adopt()
        plan.quiet_hosts = self._fleet.absences.quiet_hosts()
        read_seq = plan.state.last_seq
        # Asked first too, since another plan may come to its end just after we have read its records.
        follows_another = self.family.is_moving(self)
        self.inputs = await plan.inputs()
        began = time.thread_time()
        self.statuses.update(plan.state, self.inputs)
        # When hundreds of runs end at once, a pass for each would leave no time to record them.
        self._next_pass_at = anyio.current_time() + PAUSE_PER_WORK * (time.thread_time() - began)
        self.reconciled_at, pending = time.time(), self.statuses.pending()
        current = plan.state.last_seq == read_seq

        if plan.state.why_not_led_by(plan.actor.identity):
            self._stand_by()
            self.idle = current and not self._woken.is_set() and not jobs.running
            return
        if any(
            key.kind in (JobKind.WATCH, JobKind.STOP) for key in jobs.problems
        ):  # A host may have refused us.
            jobs.ensure(JobKind.LEAD.of(), partial(learn_lead, plan, self._fleet))
        self._stop_landing_removed_tasks()
        for status in pending:
            task = status.task
            if status.step == "land" and (last := attempts.latest(plan.state, task.id)):
                jobs.ensure(JobKind.LAND.of(last.id), partial(self.lander.land, last.id))
            elif status.step == "follow" and (last := attempts.latest(plan.state, task.id)):
                jobs.ensure(JobKind.LAND.of(last.id), TaskPull(self._forge, self.lander, last.id).follow)
            elif status.step == "undo":
                jobs.ensure(JobKind.UNDO.of(task.id), partial(undo.carry_out, self.lander, task.id))
            elif status.step == "confirm" and current:
                jobs.ensure(
                    JobKind.CONFIRM.of(task.id), partial(branch_checks.confirm, plan, self._checks, task)
                )
        self._tend_pull_requests()
        ready, wants_a_judge = any(self._ready()), self._wants_a_judge()
        self.dispatcher.queue(wants_a_slot=(ready or wants_a_judge) and not self.problem)
        self.dispatcher.demand(self._to_launch())
        # The clock must not exhaust a plan that is finished, or that nobody is running.
        unfinished = not self.statuses.all_completed()
        if (self.monitor.ours() or (plan.mode == "driven" and unfinished)) and plan.budget.is_due():
            jobs.ensure(JobKind.BUDGET.of(), partial(plan.journal.write, lambda _: plan.budget.record()))
        elif plan.mode == "driven":
            self._drive(ready=ready, wants_a_judge=wants_a_judge and current)
        self.family.tend(self, jobs)
        jobs.forget_unwanted()

        resumes_later = plan.mode == "driven" and any(each.until and each.moves_by_itself for each in pending)
        stuck = (
            not (ready or wants_a_judge or resumes_later)
            or bool(self.problem)
            or bool(self.dispatcher.why_full())
        )
        stranded = bool(self._fleet.problem or self._why_stranded())
        busy = (jobs.running and not stranded) or self.monitor.expects_a_host()
        busy = busy or (plan.mode == "driven" and (follows_another or self.family.is_moving(self)))
        self.idle = current and not self._woken.is_set() and not busy and stuck
        if plan.progress_files.is_due(at_once=self.idle) and not plan.journal.why_held_up():
            jobs.ensure(JobKind.PROGRESS.of(), plan.progress_files.write)
            self.idle = False

    def _tend_pull_requests(self) -> None:
        for task in pulls.needless(self.plan.state):
            self._jobs.ensure(JobKind.PULL.of(task), partial(withdraw, self._forge, task))
        if self._plan_pull.is_due():
            self._jobs.ensure(JobKind.PULL.of(), self._plan_pull.follow)

    def _lacks_only_its_merge(self) -> bool:
        left = what_is_left(self.plan.state, self.inputs) if self.statuses.all_completed() else None
        return left is not None and left.step == "follow"

    def _stand_by(self) -> None:
        """Let go of all work, which is another controller's now."""
        plan, jobs = self.plan, self._jobs
        self.dispatcher.withdraw()
        for key in jobs.running:
            if key.kind is not JobKind.LEAD:
                jobs.cancel(key)
        for run in plan.state.open_runs.values():
            self._fleet.free_slot(run.host, run.id)
        if plan.state.lead and plan.state.lead.is_vacant:
            jobs.ensure(JobKind.LEAD.of(), partial(learn_lead, plan, self._fleet))
        jobs.forget_unwanted()

    def _stop_landing_removed_tasks(self) -> None:
        """Their gates would hold up the train for nothing."""
        state = self.plan.state
        for kind, name in self._jobs.running:
            if kind is JobKind.LAND and state.runs[name].task not in state.contract.task_by_id:
                self.stop_landing(name)

    def _drive(self, *, ready: bool, wants_a_judge: bool) -> None:
        plan, jobs = self.plan, self._jobs
        if self.inputs.order_blocker:
            return
        if consent.awaited_by_the_plan(plan.state):
            return
        for task in (each.task for each in self.statuses.pending() if each.step == "recheck"):
            jobs.ensure(JobKind.AMENDED.of(task.id), partial(after_an_amendment, plan, self._checks, task))
        if invariants.commands_due(
            plan.state, plan.settings.invariants, self.inputs.tree, plan.refusals_cleared_seq
        ):
            jobs.ensure(JobKind.INVARIANTS.of(), self.check_invariants)
        elif (ready or wants_a_judge) and holds.is_branch_check_due(plan.state, self.inputs):
            jobs.ensure(JobKind.PLAN_CHECK.of(), self.check_branch)
        elif wants_a_judge and self.dispatcher.has_room():
            jobs.ensure(JobKind.DISPATCH.of(), self.dispatcher.launch_judge)
        elif ready and self.dispatcher.has_room():
            jobs.ensure(JobKind.DISPATCH.of(), partial(self.dispatcher.launch_ready, self._ready))
        elif self.monitor.is_recording_a_launch():
            return  # A task whose launch is half recorded counts against a limit, and would seem refused.
        elif held := next((each for each in self.statuses.pending() if each.step == "refuse"), None):
            jobs.ensure(JobKind.REFUSE.of(), partial(self.dispatcher.refuse, held.task.id, held.reason))

    def _wants_a_judge(self) -> bool:
        """Only once the tip has stopped moving, since a verdict is about one tree and costs a run."""
        if self.plan.mode != "driven" or not self.inputs.settings.parent or self.monitor.ours():
            return False
        blocker = self.statuses.blocker
        if blocker is None or blocker.step != "judge":
            return False
        return not self.statuses.admission.under_way.writing.ids

    def _to_launch(self) -> Iterable[str]:
        return [NO_TASK] if self._wants_a_judge() else (each.task.id for each in self._ready())

    def _ready(self) -> Iterator[TaskStatus]:
        for each in self.statuses.ready() if self.plan.mode == "driven" else ():
            # The statuses may be older than an amendment.
            if self.plan.state.contract.task_by_id.get(each.task.id) == each.task:
                yield each

    def _log_news(self) -> None:
        """Names and numbers only: an event's text may be an agent's."""
        events = self.plan.state.events
        for event in events[self._logged :]:
            facts = {key: event[key] for key in LOGGED_FIELDS if key in event}
            self._log.info(event["type"], seq=event["seq"], **facts)
        self._logged = len(events)
