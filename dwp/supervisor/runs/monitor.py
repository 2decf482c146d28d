"""A lane's open delegations: each is attended, listened to, and stopped when it must be."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio

from dwp.record.state import Run
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.feed import MemoryFeed, Subject
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.jobs import Jobs
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.runs.collect import (
    OPERATOR_STOP,
    begin,
    close,
    record_end,
    retry_until_reachable,
    wait_and_fetch,
)
from dwp.supervisor.state import attempts
from dwp.supervisor.state.attempts import Fate
from dwp.supervisor.state.inputs import WaitsFor
from dwp_transports.errors import HostUnreachable
from dwp_transports.headless.accounts import release_lease
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Allowance, Launch, Outcome, Pulse

METERED_PULSE_S = 0.25
QUIET_PULSE_S = 3.0


class Heartbeat(NamedTuple):
    last_activity: float
    question: str | None  # the dialog that its agent waits at
    at: float
    quiet_since: float  # by our clock, since the host's may differ


class Need(NamedTuple):
    reason: str
    next: str
    waits_for: WaitsFor | None = None


class RunMonitor:
    def __init__(
        self,
        plan: PlanContext,
        fleet: Fleet,
        checks: PlanChecks,
        jobs: Jobs,
        wake: Callable[[], None],
        feed: MemoryFeed,
    ) -> None:
        self.heartbeats: dict[str, Heartbeat] = {}
        self._plan = plan
        self._fleet = fleet
        self._checks = checks
        self._jobs = jobs
        self._wake = wake
        self._feed = feed
        self._stopped: set[str] = set()  # or being stopped
        self._checkpointed_at: dict[str, float] = {}
        self._ended: dict[str, Outcome] = {}  # on its host, but not yet in the journal

    def ours(self) -> list[Run]:
        open_now = self._plan.state.open_runs.values()
        return [each for each in open_now if attempts.launched_by(each, self._plan.actor.identity)]

    def unconfirmed_ends(self) -> list[Run]:
        return attempts.unconfirmed_ends(self._plan.state, self._plan.actor.identity)

    def adopt(self) -> None:
        """Attend every run that may live, and stop those that an operator or a limit has ended.

        A stop needs no lock, so another writer cannot keep an agent spending.
        """
        ours = self.ours()
        halt = self._plan.budget.halt() if ours else None
        doomed: dict[str, list[Run]] = defaultdict(list)
        for delegation in ours:
            if delegation.id not in self._ended and self._write_off_if_gone(delegation):
                continue
            self.attend(delegation, None)
            if Fate.CANCELLED in delegation.marks:
                doomed[OPERATOR_STOP].append(delegation)
            elif delegation.task and delegation.task not in self._plan.state.contract.task_by_id:
                doomed["amended: its task was removed"].append(delegation)
            elif halt:
                doomed[halt].append(delegation)
        for reason, delegations in doomed.items():
            self.stop(delegations, reason)
        for stray in self.unconfirmed_ends():
            if self._fleet.is_up(attempts.host_of(stray)):
                self.attend(stray, None)
                self.stop([stray], "closed: the journal says that it has ended")
            elif not self._write_off_if_gone(stray):
                self._let_go(stray)

    def _write_off_if_gone(self, delegation: Run) -> bool:
        async def write_off(why: str) -> None:
            await self.abandon(delegation, why)
            async with self._plan.writing():
                self._plan.mark(delegation.id, Fate.GONE, why)

        if why := self._fleet.why_gone(attempts.host_of(delegation)):
            self._let_go(delegation)
            self._jobs.ensure(f"write off {delegation.id}", partial(write_off, why))
        return why is not None

    def _let_go(self, delegation: Run) -> None:
        """Its host may never return, so nothing waits for it."""
        for job in ("attend", "stop"):
            self._jobs.cancel(f"{job} {delegation.id}")
        self._fleet.free_slot(attempts.host_of(delegation), delegation.id)

    def why_unheard(self, delegation: Run) -> str | None:
        trouble = self._jobs.problems.get(f"attend {delegation.id}")
        return self._fleet.why_away(attempts.host_of(delegation)) or trouble

    def needs(self) -> dict[str, Need]:
        """For each task, why its running delegate or gate could use a person."""
        plan, found = self._plan, {}
        stall_s = plan.settings.stall_s
        signs = f"no output, CPU use or file change for over {stall_s:g} s"
        for task, quiet_s in self._checks.quiet_s.items():
            last = attempts.latest(plan.state, task) if task else None
            if quiet_s >= stall_s and last and attempts.awaits_landing(last):
                found[task] = Need(f"a gate of {last.id} seems stalled: {signs}", f"dwpd cancel {last.id}")
            elif quiet_s >= stall_s:
                found[task] = Need(f"a check of {plan.branch} seems stalled: {signs}", "dwpd stop")
        for each in self.ours():
            heartbeats = self.heartbeats.get(each.id)
            if why := self.why_unheard(each):
                host = self._fleet.hosts.get(attempts.host_of(each))
                found[each.task] = Need(
                    f"{why}; wait, or give {each.id} up",
                    f"dwpd cancel --abandon {each.id}",
                    "host" if host and host.state == "unreachable" else None,
                )
            elif heartbeats and heartbeats.question:
                found[each.task] = Need(
                    f"{each.id} waits in its pane: {heartbeats.question}", f"dwpd attach {each.id}", "pane"
                )
            elif heartbeats and heartbeats.at - heartbeats.quiet_since >= stall_s:
                found[each.task] = Need(f"{each.id} seems stalled: {signs}", f"dwpd cancel {each.id}")
        return found

    def expects_a_host(self) -> bool:
        """Whether the host of a stray has yet to show if it is back."""
        return any(self._fleet.is_connecting(attempts.host_of(stray)) for stray in self.unconfirmed_ends())

    async def abandon(self, delegation: Run, why: str) -> None:
        """Record an end that the host has not confirmed. If it returns, `adopt` sees to the run."""
        plan = self._plan
        async with plan.writing():
            if delegation.id in plan.state.open_runs:
                plan.budget.settle(delegation.id)
                close(plan, delegation, "cancelled", f"abandoned: outcome unknown; {why}")
        self._wake()

    def attend(self, delegation: Run, launch: Launch | None) -> None:
        name, host_name = delegation.id, attempts.host_of(delegation)

        async def job() -> None:
            # The host is not asked twice: a worker that has handed its work over may have been dismissed.
            if name not in self._ended:
                host = self._fleet.host(host_name)
                if launch:
                    await retry_until_reachable(host, partial(begin, self._plan, host, launch))
                self._ended[name] = await retry_until_reachable(
                    host, partial(wait_and_fetch, self._plan, host, name)
                )
            # The slot is free even if the journal cannot be written.
            self._fleet.free_slot(host_name, name)
            await record_end(self._plan, name, self._ended[name])
            if not self._fleet.why_gone(host_name):
                await self._end_lease(self._fleet.host(host_name), delegation)
            self.heartbeats.pop(name, None)
            self._checkpointed_at.pop(name, None)
            self._stopped.discard(name)
            del self._ended[name]

        if name not in self._ended:
            self._fleet.take_slot(
                host_name, name, parent_of=self._plan.repo.common_dir if delegation.by_parent else None
            )
        self._jobs.ensure(f"attend {name}", job)

    async def _end_lease(self, host: Host, ended: Run) -> None:
        account = attempts.account_of(ended)
        if not any(
            (attempts.host_of(each), attempts.account_of(each)) == (host.name, account)
            and attempts.launched_by(each, self._plan.actor.identity)
            for each in self._plan.state.open_runs.values()
        ):
            await release_lease(host, *account, owner=self._plan.lease_owner)

    def is_live(self, delegation_id: str) -> bool:
        """Whether its host has yet to confirm the run's end."""
        return f"attend {delegation_id}" in self._jobs.running and delegation_id not in self._ended

    def stop(self, delegations: Iterable[Run], reason: str) -> None:
        """One job for each host, named after its first run. If that is let go, `adopt` stops the rest."""
        by_host: dict[str, list[str]] = defaultdict(list)
        for each in delegations:
            if each.id not in self._stopped and each.id not in self._ended:
                by_host[attempts.host_of(each)].append(each.id)
        for host, names in by_host.items():
            self._jobs.ensure(f"stop {names[0]}", partial(self._stop_on, host, names, reason))

    async def _stop_on(self, host_name: str, names: list[str], reason: str) -> None:
        host, forgotten = self._fleet.host(host_name), names
        self._stopped.update(names)
        try:
            await retry_until_reachable(host, partial(host.stop_many, names, reason))
            forgotten = [name for name in names if not self.is_live(name)]
        finally:
            self._stopped.difference_update(forgotten)

    def stop_all(self, reason: str) -> None:
        self.stop(self.ours(), reason)

    async def listen(self, pulses: Jobs) -> None:
        """Keep asking the hosts what the runs have used. A slow host delays no other."""
        budget, last_pulse = self._plan.budget, 0.0
        while True:
            await anyio.sleep(METERED_PULSE_S)
            is_due = time.monotonic() - last_pulse >= QUIET_PULSE_S
            if not (self._plan.state.open_runs and (is_due or budget.is_metering())):
                continue
            ours = self.ours()
            last_pulse = time.monotonic()
            shares: dict[str, dict[str, Allowance]] = defaultdict(dict)
            for delegation, share in zip(ours, budget.shares([each.id for each in ours]), strict=True):
                shares[attempts.host_of(delegation)][delegation.id] = share
            for host, on_host in shares.items():
                pulses.ensure(host, partial(self._pulse, host, on_host))
            for each in ours:
                if self._checkpoint_is_due(each):
                    pulses.ensure(f"checkpoint {each.id}", partial(self._checkpoint, each))

    def _checkpoint_is_due(self, delegation: Run) -> bool:
        last = self._checkpointed_at.setdefault(delegation.id, time.monotonic())
        return not delegation.read_only and time.monotonic() - last >= self._plan.settings.checkpoint_s

    async def _checkpoint(self, delegation: Run) -> None:
        """Bring home what a run has written so far, in case its host is lost."""
        self._checkpointed_at[delegation.id] = time.monotonic()
        host, plan = self._fleet.host(attempts.host_of(delegation)), self._plan
        with suppress(HostUnreachable):
            await host.checkpoint(
                delegation.id, plan.repo.path, attempts.branch_of(plan.state, delegation.id)
            )

    def _hear(self, name: str, pulse: Pulse) -> None:
        before, now = self.heartbeats.get(name), time.time()
        quiet_since = before.quiet_since if before and before.last_activity == pulse.last_activity else now
        question = pulse.blocked and self._plan.one_line(pulse.blocked)
        self.heartbeats[name] = Heartbeat(pulse.last_activity, question, now, quiet_since)
        subject = Subject("heartbeat", str(self._plan.folder.path), name)
        self._feed.publish(subject, (pulse.last_activity, question, pulse.usage))

    async def _pulse(self, host: str, shares: dict[str, Allowance]) -> None:
        budget, state = self._plan.budget, self._plan.state
        # An amendment may have raised the limit that a run's allowance came from.
        lifted = [name for name in shares if state.runs[name].launch["seq"] < state.approval_seq]
        with suppress(HostUnreachable):
            for name, pulse in (await self._fleet.host(host).pulse(shares, lifted=lifted)).items():
                if name in self._plan.state.open_runs:
                    self._hear(name, pulse)
                    budget.update_usage(name, pulse.usage)
        if budget.is_due():
            self.adopt()
            self._wake()
