"""Follows the one pull request of a plan, whose tasks land on a branch of dwpd's that is pushed.

Feedback becomes a message to the task whose files it concerns, whose follow-up lands as usual.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from dwp.record import notes
from dwp.record.evidence.dropped_landings import landings_of
from dwp.record.format.contract import Task
from dwp.record.notes import Pull
from dwp.record.vocabulary import THE_BRANCH, Mark
from dwp.supervisor.forges.forge import PullRequest
from dwp.supervisor.gates.check_runner import CouldNotRun
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.journal_writer import Transaction
from dwp.supervisor.landing.blame.without_work import why_broken
from dwp.supervisor.landing.candidate_checks import log_tail
from dwp.supervisor.landing.lander import Lander
from dwp.supervisor.landing.merging import shared_history
from dwp.supervisor.landing.target import Pending
from dwp.supervisor.pulls import feedback, wording
from dwp.supervisor.pulls.feedback import Piece
from dwp.supervisor.pulls.link import BEHIND, Link, Wait, out_of_rounds
from dwp.supervisor.state import attempts, corrections, pulls
from dwp.wording import listed

_YIELDED = "Take the other side of a conflict, for a follow-up to resolve"
_KEY = "forge."
_DRAFT = Wait("is a draft until every task is complete", for_tasks=True)

Addressed = Sequence[tuple[str, Piece]]  # each with its task


class PlanPull:
    def __init__(self, link: Link, lander: Lander, is_ready: Callable[[], bool]) -> None:
        self._link = link
        self._lander = lander
        self._plan = link.plan
        self._is_ready = is_ready
        """Whether the plan lacks nothing but the merge."""
        self._failures: dict[tuple[str, str], Addressed] = {}
        self._shown: object = None

    def is_due(self) -> bool:
        """A draft is not watched, so that a plan which needs a person comes to rest."""
        state = self._plan.state
        return pulls.plan_is_unmerged(state) and (not pulls.draft_is_current(state) or self._is_ready())

    async def follow(self) -> None:
        await self._link.poll(THE_BRANCH, self._step, self.is_due)

    async def _step(self) -> Wait | None:
        plan, link = self._plan, self._link
        pull, tip = pulls.of_plan(plan.state), await self._lander.target.tip()
        if pull is None or pull.state == "merged":
            is_news = await self._differs_from_base(tip)
            return await (self._begin() if is_news else self._finish(pull or Pull(plan.branch), tip))
        if found := await link.read(pull):
            pull = replace(pull, number=found.number, url=found.url)
        if found and found.state == "merged":
            return await self._merged(pull, found)
        if found and found.state == "closed":
            return Wait("was closed without a merge; reopen it to go on", True)
        head = await link.head(pull, found)
        if head and not await run_sync(partial(shared_history.descends, plan.repo, tip, of=head)):
            return await self._take_in(head)
        if await self._pass_on(await run_sync(self._yielded, tip), bounded=False):
            return None
        is_ready = self._is_ready() and not any(
            corrections.unsent(plan.state, each.id) for each in self._tasks()
        )
        failures = await self._check(tip) if is_ready else []
        if head != tip:
            if found and not found.is_draft and not is_ready:  # Half of the work must not be merged.
                await self._describe(pull, found, draft=True)
            await link.push(tip, pull)
        await self._show(pull, found, tip, is_ready=is_ready, has_failed=bool(failures))
        if not is_ready:
            return _DRAFT
        if found is None or found.head != tip:
            return Wait("waits for the forge to see a push")
        return await self._tend(found, failures)

    async def _begin(self) -> Wait | None:
        await self._link.record(THE_BRANCH, Pull(pulls.pushed_branch(self._plan.state, secrets.token_hex(3))))
        return None

    async def _fetch_base(self) -> str:
        return await self._link.fetch(self._link.base)

    async def _differs_from_base(self, tip: str) -> bool:
        base = await self._fetch_base()
        return bool(await run_sync(self._plan.repo.changed, f"{base}...{tip}"))

    async def _show(
        self, pull: Pull, found: PullRequest | None, tip: str, *, is_ready: bool, has_failed: bool
    ) -> None:
        if self._shown == (shown := (pull.branch, tip, is_ready, has_failed)):
            return
        if not is_ready:
            await self._link.set_status(tip, "pending", "Some tasks are not complete")
        elif has_failed:
            await self._link.set_status(tip, "failure", "A task's check fails")
        else:
            tree = await run_sync(self._plan.repo.tree, tip)
            await self._link.set_status(tip, "success", f"Every task's checks passed on the tree {tree}")
        pull = await self._describe(pull, found, draft=not is_ready)
        if pull != pulls.of_plan(self._plan.state):
            await self._link.record(THE_BRANCH, pull)
        self._shown = shown

    async def _describe(self, pull: Pull, found: PullRequest | None, *, draft: bool) -> Pull:
        plan, contract = self._plan, self._plan.state.contract

        def body() -> str:
            landed = (
                (task, each) for task in contract.tasks for each in landings_of(plan.state, task.id)[-1:]
            )
            sections = [
                wording.of_task(plan, task, each.run, plan.repo.tree(each.commit)) for task, each in landed
            ]
            return wording.of_plan(plan, sections)

        title = wording.title(plan, contract.title or contract.outcome.statement)
        return await self._link.describe(pull, found, title, await run_sync(body), draft=draft)

    async def _tend(self, found: PullRequest, failures: Addressed) -> Wait | None:
        verdicts = await self._link.verdicts(found, self._fetch_base)
        if verdicts.conflicts:
            return await self._take_in(await self._fetch_base())
        owners, addressed = await run_sync(self._owners), [*failures]
        last = max(self._tasks(), key=self._landed_seq).id
        for piece in feedback.of_statuses(verdicts.statuses, found.head):
            addressed.append(
                (next((task for path, task in owners.items() if path in piece.text), last), piece)
            )
        for review in verdicts.objections:
            for task in dict.fromkeys(owners.get(each.path, last) for each in review.comments) or [last]:
                own = tuple(each for each in review.comments if owners.get(each.path, last) == task)
                addressed.append((task, feedback.of_review(replace(review, comments=own))))
        if await self._pass_on(addressed):
            return None
        if unheard := [piece for task, piece in addressed if not self._has_heard(task, piece)]:
            return out_of_rounds(unheard)
        if failures:
            return Wait(f"has been answered, but {feedback.headline([each for _, each in failures])}", True)
        async with self._plan.moving_branch:
            if not self._is_ready() or await self._lander.target.tip() != found.head:
                return Wait("is about to get more work")
            wait = await self._link.merge_or_wait(found, verdicts)
        if wait is BEHIND:
            base = await self._fetch_base()
            if not await run_sync(partial(shared_history.descends, self._plan.repo, found.head, of=base)):
                return await self._take_in(base)
        return wait

    async def _merged(self, pull: Pull, found: PullRequest) -> Wait | None:
        plan = self._plan
        commit = await self._link.base_with(found, self._fetch_base)
        tip = await self._lander.target.tip()
        if not await run_sync(partial(shared_history.descends, plan.repo, tip, of=commit)):
            return await self._take_in(commit, in_place_of=found.head)
        if await self._pass_on(await run_sync(self._yielded, tip), bounded=False):
            return None
        if await run_sync(plan.repo.changed, commit, tip):
            return await self._begin()  # More has landed than was merged.
        if failures := await self._check(commit):
            await self._pass_on(failures)
            return Wait(f"is merged, but {feedback.headline([each for _, each in failures])}", True)
        return await self._finish(pull, tip)

    async def _finish(self, pull: Pull, tip: str) -> Wait | None:
        async with self._plan.moving_branch:
            if await self._lander.target.tip() == tip:
                await self._link.record(THE_BRANCH, replace(pull, state="merged"))
        return None

    async def _take_in(self, theirs: str, *, in_place_of: str | None = None) -> Wait | None:
        """Merge other people's commits into the plan's branch. In a conflict their side is taken."""
        plan, target = self._plan, self._lander.target
        async with self._lander.train.paused(), plan.moving_branch:
            tip = await target.tip()
            commit = await run_sync(shared_history.yield_to, plan.repo, tip, theirs, in_place_of, _YIELDED)
            result = await target.land(commit, onto=tip)
        return (
            Wait(f"cannot take new commits in: {result.reason}", True)
            if isinstance(result, Pending)
            else None
        )

    def _yielded(self, tip: str) -> Addressed:
        """What tasks lost in the latest such conflict. Git is asked, so a kill forgets nothing. Blocks."""
        repo, found = self._plan.repo, list[tuple[str, Piece]]()
        line = repo.git("rev-list", "-n1", "--parents", tip).split()
        if len(line) != 3 or repo.git("log", "-1", "--no-show-signature", "--format=%s", tip) != _YIELDED:
            return found
        _, ours, theirs = line
        owners, fork = self._owners(), shared_history.fork_of(repo, ours, theirs)
        lost = [
            path
            for path in repo.changed(ours, tip)
            if path in owners and path not in repo.changed(theirs, tip)
        ]
        for task in dict.fromkeys(owners[path] for path in lost):
            files = [path for path in lost if owners[path] == task]
            patch = repo.git(
                "diff", "--no-ext-diff", fork, ours, "--", *(f":(literal){each}" for each in files)
            )
            what = f"others changed {listed(files)} too, and the branch now has their version"
            text = f"Make this change again there, and keep what both sides meant to do:\n\n{patch}"
            found.append((task, Piece(f"conflict {tip}", what, text)))
        return found

    async def _check(self, commit: str) -> Addressed:
        """Run every completed task's checks on a tree, once."""
        plan, contract = self._plan, self._plan.state.contract
        key = await run_sync(plan.repo.tree, commit), contract.id
        if key not in self._failures:
            failures, passed = [], set[str]()
            for task in (each for each in self._tasks() if plan.state.status(each.id) == "completed"):
                commands = [
                    each.check for each in attempts.observable(contract, task) if each.check not in passed
                ]
                if not commands:
                    continue
                result = await self._lander.checks.run(commit, commands, task=task.id)
                if isinstance(result, CouldNotRun):
                    raise RepositoryError(f"no check can run on it: {why_broken(result)}")
                passed.update(commands)
                for run in (each for each in result.runs.values() if not each.passed):
                    piece = Piece(f"check {key} {run.command}", f"`{run.command}` fails", log_tail(run))
                    failures.append((task.id, piece))
            self._failures[key] = failures
        return self._failures[key]

    def _tasks(self) -> Sequence[Task]:
        return self._plan.state.contract.tasks

    def _landed_seq(self, task: Task) -> int:
        runs = self._plan.state.runs_of(task.id)
        return max((run.marks[Mark.LANDED].seq for run in runs if run.landed_commit), default=0)

    def _owners(self) -> dict[str, str]:
        """The task that last changed each file. Blocks."""
        plan = self._plan
        return {
            path: task.id
            for task in sorted(self._tasks(), key=self._landed_seq)
            for each in landings_of(plan.state, task.id)
            for path in plan.repo.changed(f"{each.commit}^", each.commit)
        }

    def _has_heard(self, task: str, piece: Piece) -> bool:
        return any(each.key == _KEY + piece.key for each in self._plan.state.messages_of(task))

    def _rounds(self, task: str) -> int:
        """The runs that began with feedback, since a person last had a word for the task."""
        state, rounds = self._plan.state, set[int]()
        for message in state.messages_of(task):
            if not (message.key or "").startswith(_KEY):
                rounds.clear()
            elif later := [
                run.launch["seq"] for run in state.runs_of(task) if run.launch["seq"] > message.seq
            ]:
                rounds.add(later[0])
        return len(rounds)

    async def _pass_on(self, addressed: Addressed, *, bounded: bool = True) -> bool:
        """Return whether any of it was news."""
        plan = self._plan

        def is_due(task: str, piece: Piece) -> bool:
            return not self._has_heard(task, piece) and not (
                bounded and self._rounds(task) >= pulls.MAX_ROUNDS
            )

        def record(transaction: Transaction) -> None:
            for task, piece in due:
                text, note = plan.redacted(feedback.for_the_agent([piece])), notes.request(_KEY + piece.key)
                headline = plan.one_line(piece.headline)
                transaction.ledger.mark(
                    task, Mark.SAID, headline, actor=plan.actor, note=note, log=("message", text)
                )

        if due := [each for each in addressed if is_due(*each)]:
            await plan.journal.write(record)
        return bool(due)
