"""A plan's open runs: each is watched to its end, asked what it has used, and stopped when it must be."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio

from dwp.record import notes
from dwp.record.runs import Run
from dwp.record.vocabulary import Cause, Mark, Role
from dwp.supervisor.capacity.absences import Absence
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.feed import MemoryFeed, Subject
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.jobs import JobKind, Jobs
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.runs.collect import (
    OPERATOR_STOP,
    note_afresh,
    note_refused_hosts,
    record_end,
    retry_until_reachable,
    start,
    wait_and_fetch,
)
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.inputs import WaitsFor
from dwp.supervisor.state.machine import may_yet_land
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.review import reviews
from dwp_transports.errors import HostUnreachable
from dwp_transports.headless.accounts import Launcher, Lease
from dwp_transports.hosts.host import Host
from dwp_transports.runs import Action, Allowance, Launch, Outcome, Pulse

METERED_POLL_S = 0.25
QUIET_POLL_S = 3.0


class Heartbeat(NamedTuple):
    last_activity: float
    question: str | None  # the dialog that its agent waits at
    at: float
    quiet_since: float  # by our clock, since the host's may differ
    action: Action | None = None


class Need(NamedTuple):
    reason: str
    next: str | None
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
        self._launching: set[str] = set()
        self._checkpointed_at: dict[str, float] = {}
        self._ended: dict[str, Outcome] = {}  # on its host, but not yet in the journal

    def ours(self) -> list[Run]:
        open_now = self._plan.state.open_runs.values()
        return [each for each in open_now if each.launched_by == self._plan.actor.identity]

    def unconfirmed_ends(self) -> list[Run]:
        return attempts.unconfirmed_ends(self._plan.state, self._plan.actor.identity)

    def adopt(self) -> None:
        """Watch every run that may live, and stop those that an operator or a limit has ended.

        A stop needs no lock, so another writer cannot keep an agent spending.
        """
        ours = [each for each in self.ours() if each.id not in self._launching]
        halt = self._plan.budget.halt() if ours else None
        to_stop: dict[str, list[Run]] = defaultdict(list)
        for run in ours:
            if run.id not in self._ended and self._write_off_if_gone(run):
                continue
            self.watch(run, None)
            self._abandon_if_overdue(run)
            if Mark.CANCELLED in run.marks:
                to_stop[OPERATOR_STOP].append(run)
            elif run.task and run.task not in self._plan.state.contract.task_by_id:
                to_stop[notes.ending(Cause.AMENDED, "its task was removed")].append(run)
            elif halt:
                to_stop[halt].append(run)
            elif run.role is Role.REVIEWER and reviews.is_needless(self._plan.state, run):
                to_stop[notes.ending(Cause.CLOSED, "the change no longer waits for it")].append(run)
            elif Mark.SAID in run.marks:
                to_stop[notes.ending(Cause.MESSAGE, "stopped to be given a message")].append(run)
        for reason, runs in to_stop.items():
            self.stop(runs, reason)
        for run in self.unconfirmed_ends():
            if self._fleet.is_up(run.host):
                self._end_and_fetch(run)
            elif not self._write_off_if_gone(run):
                self._let_go(run)
        for run in attempts.written_off(self._plan.state, self._plan.actor.identity):
            if self._fleet.is_up(run.host) or run.id in self._ended:  # Its node has returned after all.
                self._end_and_fetch(run)
            else:
                self._let_go(run)

    def _end_and_fetch(self, run: Run) -> None:
        self.watch(run, None)
        self.stop([run], notes.ending(Cause.CLOSED, "the journal says that it has ended"))

    def _abandon_if_overdue(self, run: Run) -> None:
        host = self._fleet.hosts.get(run.host)
        if host and run.id not in self._ended and self._fleet.absences.of(host) is Absence.OVERDUE:
            why = f"its abandon_after_s has passed, and {self._fleet.why_away(run.host)}"
            self._jobs.ensure(JobKind.WRITE_OFF.of(run.id), partial(self.abandon, run, why))

    @contextmanager
    def launching(self, run_id: str) -> Iterator[None]:
        """Keep `adopt` from this run. It would find it in the journal but not on its host, and bar it."""
        self._launching.add(run_id)
        try:
            yield
        finally:
            self._launching.discard(run_id)

    def is_recording_a_launch(self) -> bool:
        return bool(self._launching)

    def _write_off_if_gone(self, run: Run) -> bool:
        async def write_off(why: str) -> None:
            await self.abandon(run, why)
            await self._plan.journal.mark(run.id, Mark.GONE, why)

        if why := self._fleet.why_gone(run.host):
            self._let_go(run)
            self._jobs.ensure(JobKind.WRITE_OFF.of(run.id), partial(write_off, why))
        return why is not None

    def _let_go(self, run: Run) -> None:
        """Its host may never return, so nothing waits for it."""
        for kind in JobKind.WATCH, JobKind.STOP:
            self._jobs.cancel(kind.of(run.id))
        self._fleet.free_slot(run.host, run.id)

    def why_unheard(self, run: Run) -> str | None:
        trouble = self._jobs.problems.get(JobKind.WATCH.of(run.id))
        return self._fleet.why_away(run.host) or trouble

    def needs(self) -> dict[str, Need]:
        """For each task, why its running delegate or gate could use a person."""
        plan, found = self._plan, {}
        stall_s = plan.settings.stall_s
        signs = f"no output, CPU use or file change for over {stall_s:g} s"
        for task, quiet_s in self._checks.quiet_s.items():
            last = attempts.latest(plan.state, task) if task else None
            if quiet_s >= stall_s and last and may_yet_land(last):
                found[task] = Need(
                    f"a gate of {last.id} seems stalled: {signs}", Next.CANCEL.spelt(run=last.id)
                )
            elif quiet_s >= stall_s:
                found[task] = Need(
                    f"a check of {plan.branch} seems stalled: {signs}; stop dwpd, put it right and run again",
                    Next.STOP.spelt(),
                )
        for each in self.ours():
            heartbeat = self.heartbeats.get(each.id)
            if why := self.why_unheard(each):
                found[each.task] = self._need_of_unheard(each, why)
            elif heartbeat and heartbeat.question:
                found[each.task] = Need(
                    f"{each.id} waits in its pane: {heartbeat.question}",
                    Next.ATTACH.spelt(run=each.id),
                    "pane",
                )
            elif heartbeat and heartbeat.at - heartbeat.quiet_since >= stall_s:
                found[each.task] = Need(f"{each.id} seems stalled: {signs}", Next.CANCEL.spelt(run=each.id))
        return found

    def _need_of_unheard(self, run: Run, why: str) -> Need:
        host = self._fleet.hosts.get(run.host)
        give_up = Need(f"{why}; wait, or give {run.id} up", Next.ABANDON.spelt(run=run.id))
        if host is None or host.state != "unreachable":
            return give_up
        if self._fleet.absences.of(host) is Absence.NEEDS_A_PERSON:
            return give_up._replace(waits_for="host")
        limit_s = host.settings.abandon_after_s
        then = f", and gives {run.id} up once it has been away for {limit_s:g} s" if limit_s else ""
        return Need(f"{why}; dwpd waits for it{then}", None, "host")

    def expects_a_host(self) -> bool:
        """Whether the host of a run with an unconfirmed end has yet to show if it is back."""
        return any(self._fleet.is_connecting(run.host) for run in self.unconfirmed_ends())

    async def abandon(self, run: Run, why: str) -> None:
        """Record an end that the host has not confirmed. If it returns, `adopt` sees to the run."""

        def record(transaction: Transaction) -> None:
            if run.id in transaction.state.open_runs:
                self._plan.budget.record_final_usage(run.id)
                transaction.end_run(
                    run, "cancelled", notes.ending(Cause.ABANDONED, f"outcome unknown; {why}")
                )

        await self._plan.journal.write(record)
        self._wake()

    def watch(self, run: Run, launch: Launch | None) -> None:
        name, host_name = run.id, run.host

        async def job() -> None:
            # The host is not asked twice: a worker that has handed its work over may have been stopped.
            if name not in self._ended:
                host = self._fleet.host(host_name)
                if launch:
                    await retry_until_reachable(host, partial(start, self._plan, host, launch))
                self._ended[name] = await retry_until_reachable(
                    host, partial(wait_and_fetch, self._plan, host, name)
                )
            # Before the end is recorded, because nothing would come back to the run after a kill.
            if not self._fleet.why_gone(host_name):
                await self._end_lease(self._fleet.host(host_name), run)
            # The slot is free even if the journal cannot be written.
            self._fleet.free_slot(host_name, name)
            await record_end(self._plan, name, self._ended[name])
            self.heartbeats.pop(name, None)
            self._checkpointed_at.pop(name, None)
            self._stopped.discard(name)
            del self._ended[name]

        if name not in self._ended:
            self._fleet.take_slot(
                host_name, name, parent_of=self._plan.repo.common_dir if run.role.is_parent_agent else None
            )
        self._jobs.ensure(JobKind.WATCH.of(name), job)

    async def _end_lease(self, host: Host, ended: Run) -> None:
        plan, account = self._plan, attempts.account_of(ended)
        launcher = Launcher(host, plan.settings.agent.variables)
        if not await Lease(launcher, *account, paths.lease_owner(ended.id)).release():
            # The first release took its leases in the name of the plan.
            await Lease(launcher, *account, f"{plan.actor.identity}:{plan.folder.name}"[:80]).release()

    def is_live(self, run_id: str) -> bool:
        """Whether its host has yet to confirm the run's end."""
        return JobKind.WATCH.of(run_id) in self._jobs.running and run_id not in self._ended

    def stop(self, runs: Iterable[Run], reason: str) -> None:
        """One job for each host, named after its first run. If that is let go, `adopt` stops the rest."""
        by_host: dict[str, list[str]] = defaultdict(list)
        for each in runs:
            if each.id not in self._stopped and each.id not in self._ended:
                by_host[each.host].append(each.id)
        for host, names in by_host.items():
            self._jobs.ensure(JobKind.STOP.of(names[0]), partial(self._stop_on, host, names, reason))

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

    async def poll(self, polls: Jobs) -> None:
        """Keep asking the hosts what the runs have used. A slow host delays no other."""
        budget, last_poll = self._plan.budget, 0.0
        while True:
            await anyio.sleep(METERED_POLL_S)
            is_due = time.monotonic() - last_poll >= QUIET_POLL_S
            if not (self._plan.state.open_runs and (is_due or budget.is_metering())):
                continue
            ours = self.ours()
            last_poll = time.monotonic()
            shares: dict[str, dict[str, Allowance]] = defaultdict(dict)
            for run, share in zip(ours, budget.shares([each.id for each in ours]), strict=True):
                shares[run.host][run.id] = share
            for host, on_host in shares.items():
                polls.ensure(JobKind.POLL.of(host), partial(self._poll_host, host, on_host))
            for each in ours:
                if self._checkpoint_is_due(each):
                    polls.ensure(JobKind.CHECKPOINT.of(each.id), partial(self._checkpoint, each))

    def _checkpoint_is_due(self, run: Run) -> bool:
        last = self._checkpointed_at.setdefault(run.id, time.monotonic())
        return run.role.writes and time.monotonic() - last >= self._plan.settings.checkpoint_s

    async def _checkpoint(self, run: Run) -> None:
        """Bring home what a run has written so far, in case its host is lost."""
        self._checkpointed_at[run.id] = time.monotonic()
        host, plan = self._fleet.host(run.host), self._plan
        with suppress(HostUnreachable):
            await host.checkpoint(run.id, plan.repo.path, paths.branch_of(plan.state, run.id))

    def _note_heartbeat(self, name: str, pulse: Pulse) -> None:
        before, now = self.heartbeats.get(name), time.time()
        quiet_since = before.quiet_since if before and before.last_activity == pulse.last_activity else now
        question = pulse.blocked and self._plan.one_line(pulse.blocked)
        action = before.action if before else None
        if pulse.action != action:  # Most pulses bring no new one, and redacting takes time.
            action = pulse.action and Action(
                kind=pulse.action.kind, text=self._plan.one_line(pulse.action.text)
            )
        self.heartbeats[name] = Heartbeat(pulse.last_activity, question, now, quiet_since, action)
        subject = Subject("heartbeat", str(self._plan.folder.path), name)
        self._feed.publish(subject, (pulse.last_activity, question, pulse.usage, action))

    async def _poll_host(self, host: str, shares: dict[str, Allowance]) -> None:
        budget, state = self._plan.budget, self._plan.state
        # An amendment may have raised the limit that a run's allowance came from.
        lifted = [name for name in shares if state.runs[name].launch["seq"] < state.approval_seq]
        with suppress(HostUnreachable):
            for name, pulse in (await self._fleet.host(host).pulse(shares, lifted=lifted)).items():
                if name in self._plan.state.open_runs:
                    self._note_heartbeat(name, pulse)
                    budget.update_usage(name, pulse.usage)
                    await note_afresh(self._plan, name, pulse.afresh)
                    await note_refused_hosts(self._plan, name, pulse.refused_hosts)
        if budget.is_due():
            self.adopt()
            self._wake()
