"""Follows the one pull request of a plan, whose tasks land on a branch of dwpd's that is pushed.

Feedback becomes a message to the task whose files it concerns, whose follow-up lands as usual.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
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
from dwp.supervisor.landing.blame.without_work import why_broken
from dwp.supervisor.landing.candidate_checks import log_tail
from dwp.supervisor.landing.lander import Lander
from dwp.supervisor.landing.merging import shared_history
from dwp.supervisor.landing.target import Pending
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.pulls import feedback, owners, wording
from dwp.supervisor.pulls.feedback import Piece
from dwp.supervisor.pulls.link import BEHIND, Link, Verdicts, Wait, out_of_rounds
from dwp.supervisor.state import attempts, corrections, pulls
from dwp.wording import listed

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
        found = await link.read(pull) if pull and pull.state != "merged" else None
        if found is None:
            base = await self._fetch_base()
            if not await run_sync(plan.repo.changed, f"{base}...{tip}"):
                return await self._nothing_to_merge(pull or Pull(plan.branch), tip, base)
        if pull is None or pull.state == "merged":
            return await self._begin()
        if found:
            pull = replace(pull, number=found.number, url=found.url)
        if found and found.state == "merged":
            return await self._merged(pull, found)
        if found and found.state == "closed":
            return Wait("was closed without a merge; reopen it to go on", True)
        head = await link.head(pull, found)
        if head and not await self._descends(tip, of=head):
            return await self._take_in(head)
        if await self._pass_on(await run_sync(self._lost_in_conflicts, tip), bounded=False):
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
        plan, into = self._plan, pulls.fetched_ref(self._plan.branch)  # Plans that share a base share no ref.
        return await run_sync(lambda: plan.remote.fetch(self._link.base, into=into))

    async def _descends(self, commit: str, *, of: str) -> bool:
        return await run_sync(partial(shared_history.descends, self._plan.repo, commit, of=of))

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
        addressed = [*failures, *await run_sync(lambda: list(self._address(verdicts, found.head)))]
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
            if not await self._descends(found.head, of=base):
                return await self._take_in(base)
        return wait

    def _address(self, verdicts: Verdicts, head: str) -> Iterator[tuple[str, Piece]]:
        """Blocks."""
        for piece in feedback.of_statuses(verdicts.statuses, head):
            by_file, last = self._recipients(piece)
            yield next((task for path, task in by_file.items() if path in piece.text), last), piece
        for review in verdicts.objections:
            by_file, last = self._recipients(feedback.of_review(review))
            for task in dict.fromkeys(by_file.get(each.path, last) for each in review.comments) or [last]:
                own = tuple(each for each in review.comments if by_file.get(each.path, last) == task)
                yield task, feedback.of_review(replace(review, comments=own))

    def _recipients(self, piece: Piece) -> tuple[dict[str, str], str]:
        """Each file's task, and the one that landed last. Blocks.

        They stay as they were when the piece was first passed on, or each answer could send it to another.
        """
        landed = owners.landings(self._plan.state, before_seq=self._first_heard_seq(piece.key))
        return owners.of_files(self._plan.repo, landed), landed[-1].task if landed else self._tasks()[0].id

    async def _merged(self, pull: Pull, found: PullRequest) -> Wait | None:
        plan = self._plan
        commit = await self._link.base_with(found, self._fetch_base)
        tip = await self._lander.target.tip()
        if not await self._descends(tip, of=commit):
            return await self._take_in(commit, in_place_of=found.head)
        if await self._pass_on(await run_sync(self._lost_in_conflicts, tip), bounded=False):
            return None
        if await run_sync(plan.repo.changed, commit, tip):
            return await self._begin()  # More has landed than was merged.
        return await self._finish(pull, tip)

    async def _nothing_to_merge(self, pull: Pull, tip: str, base: str) -> Wait | None:
        """A person may have merged the plan's branch by hand, so the base's tree has yet to be checked."""
        if not await self._descends(tip, of=base):
            return await self._take_in(base)
        return await self._finish(pull, tip)

    async def _finish(self, pull: Pull, tip: str) -> Wait | None:
        """`tip` has the same tree as a commit of the base."""
        if failures := await self._check(tip):
            await self._pass_on(failures)
            return Wait(f"is merged, but {feedback.headline([each for _, each in failures])}", True)
        async with self._plan.moving_branch:
            if await self._lander.target.tip() == tip:
                await self._link.record(THE_BRANCH, replace(pull, state="merged"))
        return None

    async def _take_in(self, theirs: str, *, in_place_of: str | None = None) -> Wait | None:
        """Merge other people's commits into the plan's branch.

        In a conflict their side is taken, but only if some task can make our side's change again.
        """
        plan, target = self._plan, self._lander.target
        async with self._lander.train.paused(), plan.moving_branch:
            tip = await target.tip()
            commit, conflicts = await run_sync(
                shared_history.take_theirs, plan.repo, tip, theirs, in_place_of
            )
            by_file = await run_sync(
                owners.of_files, plan.repo, owners.landings(plan.state) if conflicts else []
            )
            if by_people := [path for path in conflicts if path not in by_file]:
                advice = f"merge {theirs[:12]} into {plan.branch} yourself"
                return Wait(f"has a conflict in {listed(by_people)}, which no task changed; {advice}", True)
            result = await target.land(commit, onto=tip)
        return (
            Wait(f"cannot take new commits in: {result.reason}", True)
            if isinstance(result, Pending)
            else None
        )

    def _lost_in_conflicts(self, tip: str) -> Addressed:
        """What tasks have lost and not been told of. Git is asked, so a kill forgets nothing. Blocks."""
        repo, landed = self._plan.repo, owners.landings(self._plan.state)
        merges = shared_history.one_sided_merges(repo, tip, since=landed[0].commit) if landed else []
        return [
            each
            for merge in merges
            if self._first_heard_seq(feedback.key_of(owners.loss_identity(merge))) is None
            for each in owners.losses(repo, merge, landed)
        ]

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

    def _first_heard_seq(self, key: str) -> int | None:
        messages = (each for task in self._tasks() for each in self._plan.state.messages_of(task.id))
        return min((each.seq for each in messages if each.key == _KEY + key), default=None)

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
