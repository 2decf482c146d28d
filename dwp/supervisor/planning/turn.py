"""One turn of the planner: a read-only run that belongs to no plan, and lasts only while someone waits."""

import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.format.encoding import JsonObject
from dwp.record.vocabulary import NO_TASK, Cause, Role
from dwp.supervisor import accounts
from dwp.supervisor.capacity.placement import NoPlacement, Placement, Preference, detect_hosts
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.gates.keeper_runner import patiently
from dwp.supervisor.git import Repository
from dwp.supervisor.launch.unrecorded import UnrecordedRun
from dwp.supervisor.settings import Account, Settings
from dwp.supervisor.state import paths
from dwp.supervisor.state.run_spec import RunSpec, spec_of
from dwp.wording import local_time
from dwp_transports.headless.verdict import Verdict, classify
from dwp_transports.hosts import Host
from dwp_transports.runner.util.redaction import redact
from dwp_transports.runs import Allowance, Launch, Outcome, Usage

PULSE_EVERY_S = 0.3
# A share holds only while the daemon is silent, so with this one a keeper ends a planner that nobody follows.
_ONLY_WHILE_FOLLOWED = Allowance(seconds=0)

Tell = Callable[[JsonObject], Awaitable[None]]


class Conversation(NamedTuple):
    id: str
    host: str
    kind: str
    profile: str

    @property
    def preference(self) -> Preference:
        return Preference(self.host, Account(self.kind, self.profile))


@dataclass(frozen=True)
class Message:
    brief: str
    """All that a new conversation has to be told."""
    follow_up: str
    """What is said in its place if `conversation` can be continued."""
    conversation: Conversation | None


class PlannerTurn:
    def __init__(self, supervisor: Supervisor, repo: Repository, settings: Settings, tell: Tell) -> None:
        self._fleet = supervisor.fleet
        self._notes = supervisor.planner_notes
        self._repo = repo
        self._settings = settings
        self._tell = tell
        self._id = paths.PLANNER_PREFIX + secrets.token_hex(4)
        self._told: JsonObject = {}

    async def take(self, message: Message) -> Verdict:
        """The run's usage and conversation are told as news, so a turn that is cancelled gives them too."""
        base = await run_sync(self._repo.head)
        await self._notes.discard_abandoned()
        async with self._slot(message.conversation) as placement:
            host = placement.host
            run = UnrecordedRun(host, self._repo, self._id)
            launch = await self._launch(run, placement, base, message)
            if placement.lease:
                await placement.lease.keep_for_a_run(launch.timeout_s)
            await self._update(agent=str(placement.spec), host=host.name, waiting=None)
            await host.pulse({})  # Or a keeper could take the time before its start for the daemon's silence.
            outcome = None
            try:
                with self._notes.noted(run, host, self._repo):
                    async with run.started(launch):
                        outcome = await patiently(host, partial(self._follow, host))
            finally:
                if ended := outcome or run.outcome:
                    with anyio.move_on_after(1, shield=True):
                        await self._tell_the_end(ended, placement)
        # What it wrote is thrown away, which is no reason to throw away its answer too.
        verdict = classify(outcome.model_copy(update={"capture_error": None}), read_only=False)
        await run_sync(self._note_account, verdict, placement)
        return replace(verdict, detail=self._redacted(verdict.detail), answer=self._redacted(verdict.answer))

    @asynccontextmanager
    async def _slot(self, conversation: Conversation | None) -> AsyncIterator[Placement]:
        fleet, spec = self._fleet, spec_of(self._settings, None, NO_TASK, Role.PLANNER)
        await run_sync(accounts.clear_failed_logins, fleet.store)  # The person may have signed in since.
        fleet.fair_share.claim(self, running=0)
        try:
            placement = await self._place(spec, conversation.preference if conversation else None)
            fleet.take_slot(placement.host.name, self._id)
        finally:
            fleet.give_way(self)
        try:
            yield placement
        finally:
            fleet.free_slot(placement.host.name, self._id)
            if placement.lease:
                with anyio.CancelScope(shield=True):
                    await placement.lease.release()

    async def _place(self, spec: RunSpec, prefer: Preference | None) -> Placement:
        """It waits for a free slot, and for nothing else, since a person is waiting too."""
        fleet = self._fleet
        while True:
            await fleet.wait_for_slot(None)
            if prefer and prefer.host in fleet.hosts:
                await fleet.settled(prefer.host)
            if not fleet.has_room():
                await self._update(waiting=fleet.why_full())
                await fleet.until(lambda: fleet.has_room() or bool(fleet.problem))
            with fleet.placing():
                hosts = await detect_hosts(fleet, self._settings, self._repo.path / ".dwp", [spec])
                placement = await hosts.place(spec, owner=paths.lease_owner(self._id), prefer=prefer)
            if not isinstance(placement, NoPlacement):
                return placement
            if placement.lasting or fleet.has_room() or fleet.problem:
                reasons = [fleet.problem or placement.reason, *await run_sync(self._parked, spec)]
                raise DwpError(f"the planner cannot start: {'; '.join(reasons)}")

    def _parked(self, spec: RunSpec) -> list[str]:
        return [
            f"{each.account} is at its usage limit, and is tried again after {local_time(each.until)}"
            for each in self._fleet.store.cooldowns()
            if each.account in spec.accounts and not each.needs_a_person and each.until > time.time()
        ]

    async def _launch(self, run: UnrecordedRun, placement: Placement, base: str, message: Message) -> Launch:
        brief, earlier = self._redacted(message.brief), message.conversation
        launch = await run.launch(
            self._settings, placement.spec, base=base, task="planner", prompt=brief, role=Role.PLANNER
        )
        if earlier and earlier.preference == (placement.host.name, placement.account):
            follow_up = self._redacted(message.follow_up)
            launch = replace(launch, prompt=follow_up, resume=earlier.id, full_brief=brief)
        return replace(launch, share=_ONLY_WHILE_FOLLOWED)

    async def _follow(self, host: Host) -> Outcome:
        while True:
            with anyio.move_on_after(PULSE_EVERY_S):
                return await host.wait(self._id)
            if pulse := (await host.pulse({self._id: _ONLY_WHILE_FOLLOWED})).get(self._id):
                action = pulse.action and {
                    "kind": pulse.action.kind,
                    "text": self._redacted(pulse.action.text),
                }
                await self._update(pulse.usage, action=action)

    async def _tell_the_end(self, outcome: Outcome, placement: Placement) -> None:
        name = outcome.conversation
        conversation = Conversation(name, placement.host.name, *placement.account)._asdict() if name else None
        await self._update(outcome.usage, action=None, conversation=conversation)

    async def _update(self, usage: Usage | None = None, **changes: object) -> None:
        news = {**self._told, "run": self._id, **(usage.model_dump() if usage else {}), **changes}
        if news != self._told:
            self._told = news
            await self._tell(news)

    def _note_account(self, verdict: Verdict, placement: Placement) -> None:
        store, account, host = self._fleet.store, placement.account, placement.host.entry
        if verdict.cause == "usage_limit":
            accounts.cool_down(
                store,
                account,
                host,
                cause=Cause.USAGE_LIMIT,
                detail=self._redacted(verdict.detail),
                resets_at=verdict.resets_at,
                first_s=self._settings.backoff_s,
            )
        elif not verdict.cause:
            accounts.note_success(store, account, host)

    def _redacted(self, text: str) -> str:
        return redact(text, os.environ, self._settings.agent.env)
