"""A plan's way to its forge, and the steps that are the same for any of its pull requests."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.notes import Pull
from dwp.record.vocabulary import Mark
from dwp.supervisor.forges.connect import connect
from dwp.supervisor.forges.forge import Forge, ForgeUnavailable, PullRequest, Review, Status, StatusState
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.landing.merging import shared_history
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.pulls import feedback
from dwp.supervisor.pulls.feedback import OWN_STATUS, Piece
from dwp.supervisor.state import pulls
from dwp.wording import listed

SLOWEST_POLL_S = 60.0
WAKE_S = 0.5
BACK_OFF = 1.25


class Wait(NamedTuple):
    reason: str
    for_people: bool = False
    for_tasks: bool = False

    @property
    def note(self) -> str | None:
        return notes.NEEDS_PEOPLE if self.for_people else notes.NEEDS_TASKS if self.for_tasks else None


BEHIND = Wait("is behind its base, which the forge's rules do not allow")


@dataclass(frozen=True)
class Verdicts:
    """What others say of a pull request's head."""

    statuses: Sequence[Status]
    objections: Sequence[Review]
    conflicts: Sequence[str]


class Link:
    def __init__(self, plan: PlanContext, insist_on_lead: Callable[[], Awaitable[None]]) -> None:
        self.plan = plan
        self.base = plan.base or plan.branch
        self.insist_on_lead = insist_on_lead
        self._forge: Forge | None = None
        self._connecting = anyio.Lock()

    async def forge(self) -> Forge:
        async with self._connecting:
            if self._forge is None:
                _, self._forge = await run_sync(connect, self.plan.repo, self.plan.settings, self.base)
            return self._forge

    async def aclose(self) -> None:
        if self._forge:
            await self._forge.aclose()

    async def poll(
        self, subject: str, step: Callable[[], Awaitable[Wait | None]], goes_on: Callable[[], bool]
    ) -> None:
        """Repeat `step`, ever more slowly while its answer stays the same. None asks for no pause."""
        shortest = self.plan.settings.forge_poll_s
        pause, earlier, failed = shortest, None, False
        while goes_on():
            not_before, has_failed, failed = 0.0, failed, False
            seen = self._news()
            try:
                wait = await step()
            except ForgeUnavailable as error:
                wait, not_before = Wait(f"waits for the forge: {error}", bool(error.remedy)), error.retry_at
            except DwpError as error:
                # Git loses a race with a person's push now and then, so one failure alarms nobody.
                wait, failed = Wait(f"cannot go on: {error}", True), True
            if wait is None:
                pause = shortest
                await anyio.lowlevel.checkpoint()
                continue
            if not failed or has_failed:
                await self.plan.journal.write(partial(self._record_wait, subject, wait, goes_on, seen))
            pause, earlier = min(pause * BACK_OFF, SLOWEST_POLL_S) if wait == earlier else shortest, wait
            await self._rest(max(pause, shortest, not_before - time.time()), goes_on, seen)

    def _news(self) -> object:
        return self.plan.resumed_seq, pulls.last_landing_seq(self.plan.state)

    async def _rest(self, seconds: float, goes_on: Callable[[], bool], seen: object) -> None:
        """A landing or `dwpd run` cuts it short."""
        with anyio.move_on_after(seconds):
            while goes_on() and seen == self._news():
                await anyio.sleep(min(seconds, WAKE_S))

    def _record_wait(
        self, subject: str, wait: Wait, goes_on: Callable[[], bool], seen: object, transaction: Transaction
    ) -> None:
        state = self.plan.state
        run = state.runs.get(subject)
        pull = pulls.open_of_task(state, run.task) if run else pulls.of_plan(state)
        reason = self.plan.one_line(f"{(pull and pull.url) or 'its pull request'} {wait.reason}")
        said = (run.marks if run else state.marks_of(subject)).get(Mark.PROPOSED)
        is_said = said and said.detail == reason and (run or said.seq > pulls.last_landing_seq(state))
        if goes_on() and seen == self._news() and not is_said:
            transaction.mark(subject, Mark.PROPOSED, reason, note=wait.note)

    async def record(self, subject: str, pull: Pull) -> None:
        await self.plan.journal.write(lambda it: it.mark(subject, Mark.PULL, pull.detail, note=pull.note))

    async def read(self, pull: Pull) -> PullRequest | None:
        """A daemon may have died between opening it and saying so."""
        forge = await self.forge()
        return await (
            forge.read(pull.number) if pull.number else forge.find(branch=pull.branch, base=self.base)
        )

    async def fetch(self, branch: str) -> str:
        return await run_sync(lambda: self.plan.remote.fetch(branch, into=pulls.fetched_ref(branch)))

    async def head(self, pull: Pull, found: PullRequest | None) -> str | None:
        """The branch's commit on the remote, which a forge's own answer can lag behind."""
        repo, ref = self.plan.repo, pulls.fetched_ref(pull.branch)
        if found and found.head == await run_sync(
            partial(repo.git, "rev-parse", "-q", "--verify", ref, allow=[1])
        ):
            return found.head
        if found or await self._exists(pull.branch):
            return await self.fetch(pull.branch)
        return None

    async def _exists(self, branch: str) -> bool:
        return await run_sync(lambda: self.plan.remote.has(branch))

    async def push(self, commit: str, pull: Pull) -> None:
        await self.insist_on_lead()
        await run_sync(lambda: self.plan.remote.push(commit, pull.branch))
        await self.fetch(pull.branch)

    async def describe(
        self, pull: Pull, found: PullRequest | None, title: str, body: str, *, draft: bool
    ) -> Pull:
        """Open it, or bring its description up to date."""
        forge = await self.forge()
        if found:
            await forge.edit(found.number, title=title, body=body, draft=draft)
        else:
            found = await forge.open(branch=pull.branch, base=self.base, title=title, body=body, draft=draft)
        return replace(pull, number=found.number, url=found.url)

    async def set_status(self, commit: str, state: StatusState, description: str) -> None:
        await (await self.forge()).set_status(commit, Status(OWN_STATUS, state, description))

    async def base_with(self, found: PullRequest, fetch: Callable[[], Awaitable[str]]) -> str:
        """The commit that a merged pull request put on the base."""
        commit, tip = found.merge_commit, await fetch()
        if commit:
            is_there = await run_sync(partial(shared_history.descends, self.plan.repo, tip, of=commit))
            if is_there:
                return commit
        raise RepositoryError(f"it is merged, but {self.base} does not have that commit")

    async def verdicts(self, found: PullRequest, fetch_base: Callable[[], Awaitable[str]]) -> Verdicts:
        forge, conflicts = await self.forge(), list[str]()
        statuses = [each for each in await forge.statuses(found.head) if each.name != OWN_STATUS]
        reviews = [each for each in await forge.reviews(found.number) if each.verdict == "changes_requested"]
        if found.has_conflict:  # The forge's word may be out of date, so git is asked too.
            conflicts = await run_sync(
                shared_history.conflicts, self.plan.repo, found.head, await fetch_base()
            )
        return Verdicts(statuses, reviews, conflicts)

    def pieces(self, found: PullRequest, verdicts: Verdicts) -> list[Piece]:
        return [
            *feedback.of_statuses(verdicts.statuses, found.head),
            *map(feedback.of_review, verdicts.objections),
            *(
                [feedback.of_conflict(verdicts.conflicts, found.head, self.base)]
                if verdicts.conflicts
                else []
            ),
        ]

    async def merge_or_wait(self, found: PullRequest, verdicts: Verdicts) -> Wait | None:
        """For a head whose checks have passed, once all feedback has been passed on."""
        if pieces := self.pieces(found, verdicts):
            return Wait(f"has been answered, and waits for people: {feedback.headline(pieces)}", True)
        if running := [each.name for each in verdicts.statuses if each.state == "pending"]:
            return Wait(f"waits for {listed(sorted(running))}")
        if (method := self.plan.state.options.merge) is None:
            return Wait("waits to be merged", True)
        await self.insist_on_lead()
        refused = await (await self.forge()).merge(found.number, head=found.head, method=method)
        if refused and refused.is_behind:
            return BEHIND
        return Wait(f"cannot be merged yet: {refused.reason}", True) if refused else None


def out_of_rounds(pieces: Sequence[Piece]) -> Wait:
    advice = "push to it yourself, or use `dwpd say`"
    return Wait(f"has had its {pulls.MAX_ROUNDS} rounds, so {advice}: {feedback.headline(pieces)}", True)
