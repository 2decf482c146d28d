"""Lands a plan's finished work. A task is done only when its checks passed on exactly the commit that lands.

The steps are: build a candidate, check it, write the proof, move the branch, and record the evidence.
Only the last needs the plan's lock. If the daemon dies before it, the proof and the branch say what
is left to record.

Locks are taken in this order: the run's own, `plan.moving_branch`, and the plan's lock.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.format.contract import Task
from dwp.record.vocabulary import RejectionKind, Role
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing import candidate_refs, candidates, no_change, repeats
from dwp.supervisor.landing.blame.without_work import Hold
from dwp.supervisor.landing.builder import CandidateBuilder
from dwp.supervisor.landing.candidate_checks import CandidateChecks, log_tail, write_failure, write_rejection
from dwp.supervisor.landing.candidates import Candidate, Rejection
from dwp.supervisor.landing.merge_train import Entry, MergeTrain
from dwp.supervisor.landing.no_change import Unchanged
from dwp.supervisor.landing.proof import CheckBasis, Proof, read_proof, write_proof
from dwp.supervisor.landing.records import LandingJournal
from dwp.supervisor.landing.target import BranchMoved, Landed, LandingTarget, Pending, Proposed
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.review import change
from dwp.supervisor.review.verdict import opinion_in
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.state import paths
from dwp_transports.runner.util.pruning import wait_for_gc

LAST_RECORD_TIMEOUT_S = 5
MAX_FINDINGS_CHARACTERS = 12_000  # They must fit in a brief.


class Lander:
    """Lands the runs of one plan, and keeps a landing and a cancellation of the same run apart."""

    def __init__(
        self, plan: PlanContext, checks: PlanChecks, train: MergeTrain, target: LandingTarget
    ) -> None:
        self.plan = plan
        self.checks = checks
        self.train = train
        self.target = target
        self.run_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        """A run's lock is held while its work is put on the branch, or while it is cancelled."""

    async def land(self, run_id: str) -> bool:
        """Take a completed run as far as it can go. Return False if it is pending, and worth another try."""
        settled = await _Landing(self, run_id).run()
        if not LandingJournal(self.plan, run_id).is_undecided():
            await run_sync(candidate_refs.release, self.plan, run_id)
        return settled

    @asynccontextmanager
    async def join_train(self, task: str) -> AsyncIterator[Entry]:
        """A task whose checks need a host that is away waits outside the train, so that others can land."""
        await self.checks.wait_for_pinned_host(task)
        async with self.train.join(gate_slots=self.checks.width) as entry:
            with self.checks.when_cut_off(task, entry.scope.cancel):
                yield entry

    async def cancel(self, run_ids: Sequence[str]) -> list[str]:
        """Bar these runs from landing, and return those for which it was not too late.

        A run that is moving the branch is waited for last, so that a slow hook delays no other.
        """
        moving = [each for each in run_ids if self.run_locks[each].locked()]
        others = [each for each in run_ids if each not in moving]
        barred = [*await self._cancel(others), *await self._cancel(moving)]
        with suppress(DwpError, OSError):  # `dwpd gc` removes what is left.
            for run_id in set(barred).intersection(await run_sync(candidate_refs.holders, self.plan)):
                await run_sync(candidate_refs.release, self.plan, run_id)
        return barred

    async def _cancel(self, run_ids: Sequence[str]) -> list[str]:
        async with AsyncExitStack() as locks:
            for run_id in sorted(run_ids):
                await locks.enter_async_context(self.run_locks[run_id])
            unlanded = [each for each in run_ids if not await self.has_moved_branch(each)]
            if not unlanded:
                return []
            return await self.plan.journal.write(
                lambda transaction: [
                    each for each in unlanded if LandingJournal(self.plan, each).record_cancelled(transaction)
                ]
            )

    async def has_moved_branch(self, run_id: str) -> bool:
        """Whether the run's work is on the branch, even if the journal does not say so yet."""
        proof = await run_sync(read_proof, self.plan, run_id)
        if proof is None or proof.candidate.is_empty:
            return False
        return await self.target.has_landed(proof.candidate.commit)


class _Landing:
    """One try at landing one run."""

    def __init__(self, lander: Lander, run_id: str) -> None:
        self._lander = lander
        self._plan = lander.plan
        self._target = lander.target
        self._id = run_id
        self._journal = LandingJournal(lander.plan, run_id)
        self._landed: Proof | None = None
        """The proof of the candidate, once that is known to be on the branch."""
        self._is_held = False

    async def run(self) -> bool:
        try:
            return await self._run()
        except anyio.get_cancelled_exc_class():
            # The daemon is stopping or the task was removed. In the second case, no later try will come.
            if self._landed and self._journal.is_undecided():
                with anyio.move_on_after(LAST_RECORD_TIMEOUT_S, shield=True), suppress(DwpError, OSError):
                    await self._record_landed(self._landed)
            raise

    async def _run(self) -> bool:
        plan, journal = self._plan, self._journal
        while journal.is_undecided() and not (self._is_held or journal.is_proposed()):
            proof = await run_sync(read_proof, plan, self._id)
            if proof and await self._is_on_branch(proof):
                await self._finish_recording(proof)
            elif reviewer := journal.objecting_reviewer():
                await self._send_findings_back(reviewer.id)
            elif not journal.is_wanted():
                break
            elif journal.is_superseded():
                await plan.journal.write(journal.record_superseded)
            else:
                self._landed = None
                async with self._lander.join_train(journal.task_id) as entry:
                    if not await self._check_and_land(entry, proof):
                        return False
        return True

    async def _check_and_land(self, entry: Entry, earlier: Proof | None) -> bool:
        """Nothing is recorded before the front of the train, as until then another's work may be to blame."""
        journal = self._journal
        if not journal.is_wanted() or journal.is_superseded():
            return True
        basis = journal.basis()
        tip = entry.base or await self._target.tip()
        result = await self._build_and_check(entry, earlier, basis, tip)
        if result is None:
            return False
        if isinstance(result, Unchanged):
            entry.withdraw()
            await self._plan.journal.write(partial(journal.record_unchanged, result, basis))
            return True
        if isinstance(result, Hold):
            entry.withdraw()
            await entry.wait_for_front()
            await self._hold(result, basis, tip)
            return True
        if isinstance(result, Rejection):
            entry.withdraw()
            await entry.wait_for_front()
            await run_sync(write_rejection, self._plan, self._id, result)
            await repeats.note_if_repeated(self._plan, journal.run, result)
            await self._plan.journal.write(partial(journal.record_rejected, result, basis))
            return True
        await entry.wait_for_front()
        if result is not earlier:
            await run_sync(write_proof, self._plan, self._id, result)
        if journal.is_current(basis) and journal.is_reviewed() and not await self._has_its_reviews(result):
            return True
        return await self._move_branch(entry, result)

    async def _build_and_check(
        self, entry: Entry, earlier: Proof | None, basis: CheckBasis, tip: str
    ) -> Proof | Rejection | Hold | Unchanged | None:
        """None while the branch lacks a prerequisite's work. A later loss moves the tip, and so is seen."""
        plan, journal, contract = self._plan, self._journal, self._plan.state.contract
        task, work_branch = contract.task_by_id[journal.task_id], paths.branch_of(plan.state, self._id)
        checks, may_wait = self._candidate_checks(), journal.may_wait_for_a_person()
        if task.id in (await run_sync(plan.branch_watch.read, plan.state)).held:
            return None
        work = await run_sync(plan.repo.find, work_branch)
        if earlier and not await run_sync(plan.repo.has_commit, earlier.candidate.commit):
            earlier = None
        if earlier and (earlier.candidate.tip, earlier.candidate.work, earlier.terms) == (tip, work, basis):
            return earlier
        if work is None:
            return Rejection(RejectionKind.INCOMPLETE, "its branch has been deleted")
        last_gc = await run_sync(wait_for_gc, plan.repo.common_dir)
        candidate = await CandidateBuilder(plan, self._lander.checks, journal.run).build(tip=tip, work=work)
        if isinstance(candidate, Rejection | Hold):
            return candidate
        if candidate.is_empty and (unchanged := await run_sync(self._unchanged, task, candidate)):
            return unchanged
        hold = partial(candidate_refs.hold_unless_pruned, tip=candidate.tip, last_gc=last_gc)
        if not await run_sync(hold, plan, self._id, candidate.commit):
            return await self._build_and_check(entry, None, basis, tip)
        # Nobody builds on work that will probably have to wait for a person.
        if not self._target.lands_in_order:
            entry.withdraw()
        elif not may_wait:
            entry.publish(candidate.commit)
        return await checks.run(candidate, basis)

    def _unchanged(self, task: Task, candidate: Candidate) -> Unchanged | None:
        """None if the agent did make a change, which the branch has gained meanwhile, or need not. Blocks."""
        plan, run = self._plan, self._journal.run
        # A final review that delivers no findings is rejected as incomplete.
        is_review = run.role is Role.PARENT and plan.state.options.is_final_review(task)
        if is_review or no_change.is_allowed(plan.state, task, run):
            return None
        base = candidates.base_of(plan.repo, run, tip=candidate.tip, work=candidate.work)
        if base and plan.repo.tree(base) != plan.repo.tree(candidate.work):
            return None
        return Unchanged(no_change.last_words(answer_of(plan.folder.path, run.id)))

    async def _hold(self, hold: Hold, basis: CheckBasis, tip: str) -> None:
        tree = await run_sync(self._plan.repo.tree, tip)
        await run_sync(write_failure, self._plan, paths.hold_file(self._id), log_tail(hold.failure))
        self._is_held = await self._plan.journal.write(partial(self._journal.record_held, hold, tree, basis))

    async def _has_its_reviews(self, proof: Proof) -> bool:
        """If it has not, the work leaves the train to wait for them."""
        plan, candidate = self._plan, proof.candidate
        if await self._target.tip() != candidate.tip:
            return False
        name, new_diff = await run_sync(
            partial(
                change.identify,
                plan,
                self._journal.run,
                work=candidate.work,
                tip=candidate.tip,
                commit=candidate.commit,
            )
        )
        return await plan.journal.write(partial(self._journal.record_change, proof, name, new_diff))

    async def _send_findings_back(self, reviewer: str) -> None:
        findings = opinion_in(await run_sync(answer_of, self._plan.folder.path, reviewer)).findings
        reason = f"its reviewer {reviewer} asks for changes"
        rejection = Rejection(RejectionKind.REVIEW, reason, findings[:MAX_FINDINGS_CHARACTERS])
        await run_sync(write_rejection, self._plan, self._id, rejection)
        await self._plan.journal.write(partial(self._journal.record_findings, rejection))

    async def _move_branch(self, entry: Entry, proof: Proof) -> bool:
        """Return False if the landing is pending. The plan's lock is free while git and its hooks run."""
        plan, journal, candidate = self._plan, self._journal, proof.candidate
        async with self._lander.run_locks[self._id], plan.moving_branch:
            # Taking the lock waits for an amendment that is half written, and reads it.
            if not await plan.journal.write(
                lambda _: journal.is_current(proof.terms) and not journal.lacks_a_review()
            ):
                return True
            match await self._target.land(candidate.commit, onto=candidate.tip):
                case Landed():
                    entry.mark_landed()
                    await self._record_landed(proof)
                case Pending(reason):
                    await plan.journal.write(partial(journal.record_pending, reason, proof.terms))
                    return False
                case Proposed():
                    await plan.journal.write(partial(journal.record_proposed, proof.terms))
                case BranchMoved():
                    pass
        return True

    async def _is_on_branch(self, proof: Proof) -> bool:
        # A candidate that changes nothing was on the branch all along, which proves no landing.
        if proof.candidate.is_empty and not self._journal.has_evidence_from(proof):
            return False
        return await self._target.has_landed(proof.candidate.commit)

    async def _record_landed(self, proof: Proof) -> None:
        self._landed = proof
        await self._plan.journal.write(partial(self._journal.record_landed, proof))

    async def _finish_recording(self, proof: Proof) -> None:
        """Record a landing that was cut short, or overtaken by an amendment, after the branch had moved.

        If the task's checks have changed, the new ones are run on the commit that landed.
        """
        journal = self._journal
        await self._record_landed(proof)
        if not journal.is_undecided() or not journal.takes_evidence():
            return
        basis = journal.basis()
        result = await self._candidate_checks().run(proof.candidate, basis)
        if isinstance(result, Hold):
            await self._hold(result, basis, await self._target.tip())
        elif isinstance(result, Rejection):
            await self._plan.journal.write(partial(journal.record_landed_but_failing, proof, result, basis))
        else:
            await run_sync(write_proof, self._plan, self._id, result)
            await self._record_landed(result)

    def _candidate_checks(self) -> CandidateChecks:
        return CandidateChecks(self._plan, self._lander.checks, self._journal.run)
