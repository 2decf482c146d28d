"""Follows one run's work through its task's pull request, until it is merged or goes back.

Each step reads the journal, the run's proof and the forge afresh, and does the first thing that is missing.
So a daemon that dies at any point repeats nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from dwp.record import notes
from dwp.record.notes import Pull
from dwp.record.vocabulary import Mark, RejectionKind
from dwp.supervisor.forges.forge import PullRequest
from dwp.supervisor.landing import candidate_refs
from dwp.supervisor.landing.blame.without_work import Hold
from dwp.supervisor.landing.candidate_checks import CandidateChecks, write_rejection
from dwp.supervisor.landing.candidates import Candidate, Rejection
from dwp.supervisor.landing.lander import Lander
from dwp.supervisor.landing.merging import shared_history, trees
from dwp.supervisor.landing.proof import Proof, read_proof, write_proof
from dwp.supervisor.landing.records import LandingJournal
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.pulls import feedback, wording
from dwp.supervisor.pulls.feedback import Piece
from dwp.supervisor.pulls.link import BEHIND, Link, Wait, out_of_rounds
from dwp.supervisor.state import attempts, pulls
from dwp.wording import listed


class TaskPull:
    def __init__(self, link: Link, lander: Lander, run_id: str) -> None:
        self._link = link
        self._lander = lander
        self._plan = link.plan
        self._id = run_id
        self._journal = LandingJournal(link.plan, run_id)
        self._task = self._journal.task_id
        self._failed: tuple[object, Rejection] | None = None
        self._vouched_for: str | None = None

    async def follow(self) -> None:
        await self._link.poll(self._id, self._step, self._goes_on)
        if not self._journal.is_undecided():
            await run_sync(candidate_refs.release, self._plan, self._id)

    def _goes_on(self) -> bool:
        return self._journal.is_proposed() and self._journal.is_wanted()

    async def _step(self) -> Wait | None:
        plan, link, run = self._plan, self._link, self._journal.run
        if self._journal.is_superseded():
            await plan.journal.write(self._journal.record_superseded)
            return None
        if self._task in pulls.needless(plan.state):
            return Wait("is being withdrawn, to make way for a new one")
        proof = await run_sync(read_proof, plan, self._id)
        if proof is None or not await run_sync(plan.repo.has_commit, proof.candidate.commit):
            return await self._build_again("its checked commit is gone")
        if (pull := pulls.open_of_task(plan.state, self._task)) is None:
            again = run.marks.get(Mark.RECHECK)
            name = f"{self._id}-{again.seq}" if again else self._id
            await link.record(self._id, Pull(pulls.pushed_branch(plan.state, name)))
            return None
        if found := await link.read(pull):
            pull = replace(pull, number=found.number, url=found.url)
        if found and found.state == "merged":
            return await self._merged(pull, found, proof)
        if found and found.state == "closed":
            await self._reject(Rejection(RejectionKind.UNMERGED, f"{found.url} was closed without a merge"))
            await link.record(self._id, replace(pull, state="closed", head=""))
            return None
        head = await link.head(pull, found)
        if not (found and pulls.was_pushed(run)):
            return await self._publish(pull, found, head, proof)
        return (
            await self._tend(pull, found, proof)
            if head == found.head
            else Wait("waits for the forge to see a push")
        )

    async def _publish(
        self, pull: Pull, found: PullRequest | None, head: str | None, proof: Proof
    ) -> Wait | None:
        plan, link = self._plan, self._link
        commit = proof.candidate.commit
        if head:
            commit, conflicts = await run_sync(self._on_top_of, head, proof.candidate)
            if conflicts:
                reason = f"it conflicts with commits that were pushed meanwhile, in {listed(conflicts)}"
                return await self._send_back(pull.url, [Piece(f"pushed {self._id}", reason)])
        result = await self._prove(proof, commit)
        if not isinstance(result, Proof):
            return await self._not_proven(result)
        async with self._lander.run_locks[self._id]:
            if not self._goes_on():
                return None
            if commit != head:
                await link.push(commit, pull)
        await self._vouch_for(result)
        task = plan.state.contract.task_by_id[self._task]
        body = await run_sync(wording.of_task, plan, task, self._id, result.candidate.tree)
        is_an_answer = bool(pull.head)
        pull = await link.describe(pull, found, wording.title(plan, task.title), body, draft=False)
        if is_an_answer:
            what = "changed nothing" if commit == head and commit == pull.head else f"answered with {commit}"
            text = f"The agent {what}:\n\n{await run_sync(wording.summary, plan, self._id)}"
            await (await link.forge()).comment_once(pull.number, text, key=self._id)
        await link.record(self._id, replace(pull, head=commit))
        return None

    def _on_top_of(self, head: str, candidate: Candidate) -> shared_history.Joined:
        """The work as a new commit on the part of the branch that it saw, merged with the rest. Blocks."""
        plan, repo, own = self._plan, self._plan.repo, candidate.commit
        seen = shared_history.seen_by(repo, candidate.work, head, tip=candidate.tip)
        # An earlier try may have put the work on top already, and then failed to push it.
        if not shared_history.descends(repo, own, of=seen):
            # A forge's rebase drops merge commits, so none of the work may be in one.
            own = shared_history.join_with_theirs(plan, seen, candidate.tip)
            if repo.tree(own) != candidate.tree:
                message = repo.git("log", "-1", "--no-show-signature", "--format=%B", candidate.commit)
                own = repo.commit(candidate.tree, [own], message, signed=True)
        return shared_history.join(plan, head, own)

    async def _tend(self, pull: Pull, found: PullRequest, proof: Proof) -> Wait | None:
        plan, link = self._plan, self._link
        verdicts = await link.verdicts(found, plan.follow_base)
        pieces = link.pieces(found, verdicts)
        result = await self._prove(proof, found.head)
        if isinstance(result, Hold):
            return await self._not_proven(result)
        if isinstance(result, Rejection):
            if self._vouched_for != found.head:
                await link.set_status(found.head, "failure", "A check of the task fails")
                self._vouched_for = found.head
            pieces.append(Piece(f"checks {self._id} {found.head}", result.reason, result.details))
        else:
            await self._vouch_for(result)
        heard = pulls.heard(plan.state, self._task)
        if news := [each for each in pieces if each.key not in heard]:
            if pulls.rounds(plan.state, self._task) >= pulls.MAX_ROUNDS:
                return out_of_rounds(news)
            return await self._send_back(found.url, news[: feedback.MAX_PIECES])
        async with self._lander.run_locks[self._id]:
            is_current = isinstance(result, Proof) and self._journal.is_current(result.terms)
            if not (is_current and self._goes_on()):
                return Wait("waits for its checks")
            wait = await link.merge_or_wait(found, verdicts)
        return await self._catch_up(pull, found, proof) if wait is BEHIND else wait

    async def _catch_up(self, pull: Pull, found: PullRequest, proof: Proof) -> Wait | None:
        """Merge the base in, check that, and push it. The agent is needed only if that fails."""
        plan, base = self._plan, self._link.base
        commit, conflicts = await run_sync(shared_history.join, plan, found.head, await plan.follow_base())
        if conflicts or commit == found.head:
            return BEHIND  # The forge has yet to see the conflict, or the last push.
        result = await self._prove(proof, commit)
        if isinstance(result, Hold):
            return await self._not_proven(result)
        if isinstance(result, Rejection):
            piece = Piece(f"behind {self._id}", f"with {base} merged in, {result.reason}", result.details)
            if pulls.rounds(plan.state, self._task) >= pulls.MAX_ROUNDS:
                return out_of_rounds([piece])
            return await self._send_back(found.url, [piece])
        async with self._lander.run_locks[self._id]:
            if self._goes_on():
                await self._link.push(commit, pull)
        return None

    async def _merged(self, pull: Pull, found: PullRequest, proof: Proof) -> Wait | None:
        plan, journal = self._plan, self._journal
        commit = await self._link.base_with(found, plan.follow_base)
        if await run_sync(self._was_left_out, pull, found.head, proof, commit):
            await self._build_again(f"{found.url} was merged without it")
        else:
            result = await self._prove(proof, commit)
            if isinstance(result, Hold):
                return await self._not_proven(result)
            if isinstance(result, Rejection):
                await self._reject(replace(result, reason=f"once {found.url} was merged, {result.reason}"))
            else:
                async with self._lander.run_locks[self._id], plan.moving_branch:
                    await plan.journal.write(partial(journal.record_landed, result))
                if journal.is_undecided():
                    return None  # An amendment has changed its checks meanwhile.
        await self._link.record(self._id, replace(pull, state="merged", head=""))
        return None

    def _was_left_out(self, pull: Pull, merged_head: str, proof: Proof, merge: str) -> bool:
        """A push still succeeds after the merge, so having pushed the work proves nothing. Blocks."""
        repo = self._plan.repo
        if not pulls.was_pushed(self._journal.run):
            return merged_head != proof.candidate.commit
        if merged_head == pull.head or not shared_history.descends(repo, pull.head, of=merged_head):
            return False
        # The forge may merge a push before it has noted the new head, so git has the last word.
        return trees.merge(repo, merge, pull.head, base=merged_head).tree != repo.tree(merge)

    async def _prove(self, proof: Proof, commit: str) -> Proof | Rejection | Hold:
        """The checks are run only if the tree or the checks themselves are new."""
        plan, basis = self._plan, self._journal.basis()
        if (proof.candidate.commit, proof.terms) == (commit, basis):
            return proof
        candidate = replace(proof.candidate, commit=commit, tree=await run_sync(plan.repo.tree, commit))
        if self._failed and self._failed[0] == (candidate.tree, basis):
            return self._failed[1]
        result: Proof | Rejection | Hold = proof.model_copy(update={"candidate": candidate})
        if (candidate.tree, basis) != (proof.candidate.tree, proof.terms):
            result = await CandidateChecks(plan, self._lander.checks, self._journal.run).run(candidate, basis)
        if isinstance(result, Proof):
            await run_sync(partial(candidate_refs.hold, plan, self._id, commit, tip=candidate.tip))
            await run_sync(write_proof, plan, self._id, result)
        elif isinstance(result, Rejection):
            self._failed = (candidate.tree, basis), result
        return result

    async def _not_proven(self, result: Rejection | Hold) -> Wait | None:
        if isinstance(result, Hold):
            return Wait(f"cannot be checked at present: {result.reason}", True)
        return await self._reject(result)

    async def _vouch_for(self, proof: Proof) -> None:
        if self._vouched_for != (commit := proof.candidate.commit):
            await self._link.set_status(
                commit, "success", f"Its checks passed on the tree {proof.candidate.tree}"
            )
            self._vouched_for = commit

    async def _send_back(self, url: str, pieces: Sequence[Piece]) -> Wait | None:
        await self._plan.follow_base()
        keys = notes.heard([each.key for each in pieces])
        await self._plan.journal.mark(self._id, Mark.HEARD, keys)
        reason = f"on {url}, {feedback.headline(pieces)}"
        return await self._reject(Rejection(RejectionKind.FEEDBACK, reason, feedback.for_the_agent(pieces)))

    async def _reject(self, rejection: Rejection) -> Wait | None:
        await run_sync(write_rejection, self._plan, self._id, rejection)
        await self._plan.journal.write(
            partial(self._journal.record_rejected, rejection, self._journal.basis())
        )
        return None

    async def _build_again(self, why: str) -> Wait | None:
        def record(transaction: Transaction) -> None:
            if self._goes_on():
                base = self._journal.run.base
                transaction.mark(self._id, Mark.RECHECK, why, note=notes.base(base) if base else None)

        await self._plan.journal.write(record)
        return None


async def withdraw(link: Link, task: str) -> None:
    """Close a pull request through which no work is going to land, or record how it has ended."""
    pull, last = pulls.open_of_task(link.plan.state, task), attempts.latest(link.plan.state, task)
    if pull is None or last is None:
        return
    found = await link.read(pull)
    if found and found.state == "open":
        forge = await link.forge()
        await forge.comment_once(found.number, "This work was withdrawn in dwpd.", key="withdrawn")
        await forge.close(found.number)
    is_merged = found is not None and found.state == "merged"
    await link.record(last.id, replace(pull, state="merged" if is_merged else "closed", head=""))
