"""A lane: one plan under supervision. It surveys the records, starts the jobs they call for, and repeats."""

import time
from functools import partial

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from dwp.plan import schedule
from dwp.record.contract import Task
from dwp.record.errors import DelegationRefused
from dwp.supervisor import attempts, invariants
from dwp.supervisor.attempts import Fate
from dwp.supervisor.attendance import OPERATOR_STOP, attend, persistently
from dwp.supervisor.briefs import BriefRefused, Errand
from dwp.supervisor.dispatch import NotNow, record_launch
from dwp.supervisor.fleet import Fleet, Round, Seat
from dwp.supervisor.gatehouse import Gatehouse
from dwp.supervisor.jobs import REST_S, Jobs, describe
from dwp.supervisor.landing import Landing
from dwp.supervisor.open_plan import OpenPlan
from dwp.supervisor.standing import Scene, Standing, survey
from dwp.supervisor.tip_checks import confirm, judge_invariants
from dwp_transports.runs import Launch

JOURNAL_POLL_S = 0.2


class Lane:
    def __init__(self, plan: OpenPlan, fleet: Fleet, gatehouse: Gatehouse, group: TaskGroup) -> None:
        self.plan = plan
        self.scene: Scene | None = None
        self.standings: dict[str, Standing] = {}
        self.idle = False
        """Nothing is under way, and nothing will be until somebody else acts."""
        self._fleet = fleet
        self._gatehouse = gatehouse
        self._jobs = Jobs(group, on_end=self.wake)
        self._woken = anyio.Event()
        self._unreadable: str | None = None

    @property
    def problem(self) -> str | None:
        stranded = self._fleet.problem if self._ready() else None
        return self._unreadable or next(iter(self._jobs.problems.values()), stranded)

    def wake(self) -> None:
        self.idle = False
        self._woken.set()

    async def serve(self) -> None:
        while True:
            self._woken = anyio.Event()
            try:
                await self._step()
                self._unreadable = None
                await self._until_news()
            except Exception as error:
                self._unreadable, self.idle = describe(error), not self._jobs.running
                await anyio.sleep(REST_S)

    async def _until_news(self) -> None:
        """Return when a job ends or the records change, and now and then for what git may hold."""
        deadline = time.monotonic() + REST_S
        while not self._woken.is_set() and time.monotonic() < deadline and not self.plan.ledger.refresh():
            with anyio.move_on_after(JOURNAL_POLL_S):
                await self._woken.wait()

    async def _step(self) -> None:
        plan, jobs = self.plan, self._jobs
        plan.ledger.refresh()
        self._adopt()
        surveyed_seq = plan.state.last_seq
        self.scene = await run_sync(plan.scene)
        self.standings = survey(plan.state, self.scene)

        for standing in self.standings.values():
            if standing.step == "land" and (last := attempts.latest(plan.state, standing.task.id)):
                jobs.ensure(f"land {last.id}", Landing(plan, self._gatehouse, last.id).run)
            elif standing.step == "confirm" and plan.state.last_seq == surveyed_seq:
                jobs.ensure(
                    f"confirm {standing.task.id}", partial(confirm, plan, self._gatehouse, standing.task)
                )
        ready = self._ready()
        if invariants.unjudged(plan.state, plan.settings.invariants, self.scene.tree, plan.forgiven_seq):
            jobs.ensure("invariants", partial(judge_invariants, plan, self._gatehouse))
        elif ready and self._has_room():
            jobs.ensure("dispatch", self._dispatch)
        jobs.forget_unwanted()
        current = not self._woken.is_set() and plan.state.last_seq == surveyed_seq
        self.idle = current and not jobs.running and (not ready or bool(self.problem) or self._is_crowded())

    def _adopt(self) -> None:
        """Attend every open delegation of ours, and pass on any cancellation that the journal asks for."""
        for delegation in self.plan.state.open_delegations.values():
            if attempts.launched_by(delegation, self.plan.actor.identity):
                host = attempts.host_of(delegation)
                self._fleet.occupy(host, delegation.id)
                self._jobs.ensure(f"attend {delegation.id}", partial(self._attend, host, delegation.id, None))
                if Fate.CANCELLED in delegation.marks:
                    self._jobs.ensure(f"stop {delegation.id}", partial(self._stop, host, delegation.id))

    def _ready(self) -> list[Standing]:
        ready = [standing for standing in self.standings.values() if standing.state == "ready"]
        return sorted(ready, key=lambda standing: schedule.waiting(self.plan.state, standing.task).since_seq)

    def _is_crowded(self) -> bool:
        return len(self.plan.state.open_delegations) >= self.plan.settings.fan_out

    def _has_room(self) -> bool:
        return not self._is_crowded() and self._fleet.has_room()

    async def _dispatch(self) -> bool:
        """One round. Returns whether it recorded anything."""
        before = self.plan.state.last_seq
        detection = await self._fleet.new_round(self.plan.folder.dwp_root)
        for standing in self._ready():
            if not self._has_room():
                break
            try:
                await self._launch(standing.task, Errand(), detection, retry=standing.step == "retry")
            except NotNow:
                continue
            except (DelegationRefused, BriefRefused) as refusal:
                async with self.plan.writing():
                    self.plan.mark(standing.task.id, Fate.REFUSED, str(refusal))
        return self.plan.state.last_seq > before

    async def _launch(
        self, task: Task, errand: Errand, detection: Round, *, retry: bool = False
    ) -> str | None:
        seat = detection.place(self.plan.settings.of_task(task.id).host)
        # The writer would refuse this too, but only once the task had been started for nothing.
        if not self.plan.state.contract.grants("agent_delegation"):
            seat = "the contract does not grant agent_delegation"
        if seat is None:
            raise NotNow("no host that can run it has a free slot")
        if not isinstance(seat, Seat):
            await self._refuse(task, seat)
            raise DelegationRefused(seat)
        delegation_id, host = attempts.new_id(self.plan.state, task.id), seat.host.name
        # Taken before the first await, so that lanes cannot race for a slot.
        self._fleet.occupy(host, delegation_id)
        try:
            launch = await record_launch(self.plan, task, delegation_id, errand, seat, retry=retry)
        except BriefRefused as refusal:
            await self._refuse(task, str(refusal))
            raise
        finally:
            if delegation_id not in self.plan.state.open_delegations:
                self._fleet.vacate(host, delegation_id)
        if launch is None:
            return None
        self._jobs.ensure(f"attend {delegation_id}", partial(self._attend, host, delegation_id, launch))
        return delegation_id

    async def _refuse(self, task: Task, reason: str) -> None:
        async with self.plan.writing() as ledger:
            ledger.refuse(f"delegate {task.id}", "dispatch", self.plan.one_line(reason))

    async def _attend(self, host: str, delegation_id: str, launch: Launch | None) -> None:
        await attend(self.plan, self._fleet.host(host), delegation_id, launch)
        self._fleet.vacate(host, delegation_id)

    async def _stop(self, name: str, delegation_id: str) -> bool:
        host = self._fleet.host(name)
        await persistently(host, partial(host.stop, delegation_id, OPERATOR_STOP))
        return False
