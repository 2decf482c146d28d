"""Undoing a task: a person asks, a revert goes through the merge train, and the task is open again.

The steps are those of any landing. The request is in the journal first, and the proof is on disk before the
branch moves, so a daemon that dies at any point leaves enough for the next one to finish.
"""

from functools import partial

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan import consent
from dwp.record import notes
from dwp.record.evidence.dropped_landings import MAX_NAMED_PATHS, landings_of
from dwp.record.format.contract import Task
from dwp.record.rules.append_rules import marked, person
from dwp.record.state import PlanState
from dwp.record.vocabulary import THE_BRANCH, Mark
from dwp.supervisor.landing import candidate_refs
from dwp.supervisor.landing.candidate_checks import write_failure
from dwp.supervisor.landing.lander import Lander
from dwp.supervisor.landing.merge_train import Entry
from dwp.supervisor.landing.proof import CheckBasis, Proof, read_proof, write_proof
from dwp.supervisor.landing.target import Landed, Pending
from dwp.supervisor.open_plan import invariant_records
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, corrections, holds, paths, pulls
from dwp.supervisor.state.admission import GRANTS
from dwp.supervisor.state.machine import may_yet_land
from dwp.supervisor.state.missing_work import held_by
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.steering.undo import revert
from dwp.supervisor.steering.undo.revert import CannotRevert
from dwp_transports.runner.util.pruning import wait_for_gc


def check_undoable(state: PlanState, task: str) -> None:
    if not landings_of(state, task):
        why = "it has been undone already" if state.undone_seq(task) else "dwpd has landed no commit of it"
        raise DwpError(f"{task} has nothing to undo: {why}")
    if state.options.land == "pull-requests":
        where = pulls.url_of(state, task) or "its pull request"
        raise DwpError(
            f"{task} was merged on the forge, so dwpd cannot undo it", remedy=f"revert {where} there"
        )
    if (last := attempts.latest(state, task)) and (last.end is None or may_yet_land(last)):
        cancel = Next.CANCEL.spelt(run=last.id)
        raise DwpError(f"{last.id} is still under way", remedy=f"wait for it, or first run `{cancel}`")
    if withheld := [grant for grant in GRANTS if not state.contract.grants(grant)]:
        raise DwpError(f"{task} cannot be undone: the contract does not grant {', '.join(withheld)}")
    if consent.awaited_by_the_plan(state) or consent.awaited_by(state, task):
        raise DwpError("the contract needs your go-ahead first", remedy="see `dwpd status`")


async def request(plan: PlanContext, task: Task, *, authority: str, marker: str, key: str) -> bool:
    """Record a person's word. False if it is on record already, under this `key` or as an open request."""

    def is_known() -> bool:
        asked = plan.state.marks_of(task.id).get(Mark.UNDO)
        is_same = asked is not None and notes.read_request(asked.note) == key
        return is_same or corrections.open_undo(plan.state, task.id) is not None

    if is_known():
        return False
    dropped = (await plan.inputs()).missing.dropped.get(task.id)

    def record(transaction: Transaction) -> bool:
        if is_known():
            return False
        check_undoable(plan.state, task.id)
        if dropped:
            raise DwpError(f"{task.id} {dropped.said_of(plan.branch)}", remedy="see `dwpd status`")
        who, note = person(authority), marked(notes.request(key), marker)
        transaction.ledger.mark(task.id, Mark.UNDO, f"asked for by {who.identity}", actor=who, note=note)
        return True

    return await plan.journal.write(record)


async def carry_out(lander: Lander, task: str) -> None:
    """See the task's open request to its end."""
    plan = lander.plan
    while task in plan.state.contract.task_by_id and (asked := corrections.open_undo(plan.state, task)):
        await _Undo(lander, task, asked.seq).run()


class _Undo:
    """One try. It records nothing if the branch or the plan moves under it."""

    def __init__(self, lander: Lander, task: str, asked_seq: int) -> None:
        self._lander = lander
        self._plan = lander.plan
        self._task = task
        self._asked_seq = asked_seq
        self._id = paths.undo_id(asked_seq)

    async def run(self) -> None:
        plan, lander = self._plan, self._lander
        proof = await run_sync(read_proof, plan, self._id)
        if proof and await lander.target.has_landed(proof.candidate.commit):
            await self._finish(proof)
            return
        async with lander.train.join(gate_slots=lander.checks.width) as entry:
            if self._task in plan.state.contract.task_by_id:
                await self._check_and_land(entry)

    async def _check_and_land(self, entry: Entry) -> None:
        plan, lander = self._plan, self._lander
        basis, tip = CheckBasis.current(plan, self._task), entry.base or await lander.target.tip()
        last_gc = await run_sync(wait_for_gc, plan.repo.common_dir)
        candidate = await revert.build(plan, lander.checks, self._task, tip)
        result: Proof | CannotRevert
        if isinstance(candidate, CannotRevert):
            result = candidate
        else:
            hold = partial(candidate_refs.hold_unless_pruned, tip=tip, last_gc=last_gc)
            if not await run_sync(hold, plan, self._id, candidate.commit):
                return
            # It is not published, because work that needs this task must not be built on the revert.
            result = await revert.check(plan, lander.checks, candidate, basis)
        await entry.wait_for_front()
        if isinstance(result, CannotRevert):
            if await lander.target.tip() == tip:
                await self._give_up(result)
            return
        await run_sync(plan.folder.make_subfolder, plan.results(self._id))
        await run_sync(write_proof, plan, self._id, result)
        async with plan.moving_branch:
            if basis != await plan.journal.write(lambda _: CheckBasis.current(plan, self._task)):
                return
            match await lander.target.land(result.candidate.commit, onto=tip):
                case Landed():
                    await self._finish(result)
                case Pending(reason):
                    # A revert that landed by itself, hours later, would be a surprise.
                    await self._give_up(CannotRevert(f"the revert cannot land: {reason}"))

    async def _give_up(self, failure: CannotRevert) -> None:
        plan = self._plan
        await run_sync(plan.folder.make_subfolder, plan.results(self._id))
        await run_sync(write_failure, plan, paths.rejection_file(self._id), failure.log)
        await run_sync(candidate_refs.release, plan, self._id)
        await plan.journal.mark(self._task, Mark.STAYS, failure.reason)

    async def _finish(self, proof: Proof) -> None:
        await run_sync(candidate_refs.release, self._plan, self._id)
        await self._plan.journal.write(partial(self._record, proof))

    def _record(self, proof: Proof, transaction: Transaction) -> None:
        """The mark comes last, since it closes the request."""
        state, candidate = self._plan.state, proof.candidate
        if self._task not in state.contract.task_by_id:
            return
        if state.start_seq(self._task) < self._asked_seq:
            fingerprint = {"revision": candidate.commit, "dirty": ""}
            transaction.ledger.reopen(self._task, actor=transaction.actor, fingerprint=fingerprint)
        if proof.terms.contract_id == state.contract.id:
            for invariant, command in proof.terms.invariants.items():
                invariant_records.record(transaction, invariant, proof.runs[command], candidate.tree)
            if state.options.check:
                transaction.mark(THE_BRANCH, Mark.PASSED, note=holds.branch_stamp(state, candidate.tree))
        transaction.mark(self._task, Mark.UNDONE, candidate.commit)


def built_on(plan: PlanContext, task: str) -> list[str]:
    """The tasks that have begun and come after it, or that have since changed the same files. Blocks."""
    state, repo = plan.state, plan.repo
    found = {each for each in held_by(state.contract, {task}) if state.start(each)}
    for commit in filter(None, (run.landed_commit for run in state.runs_of(task))):
        if repo.has_commit(commit):
            files = [f":(literal){path}" for path in repo.changed(f"{commit}^", commit)[:MAX_NAMED_PATHS]]
            span, trailer = f"{commit}..refs/heads/{plan.branch}", "%(trailers:key=DWP-Delegation,valueonly)"
            later = repo.git("log", "--no-show-signature", f"--format={trailer}", span, "--", *files).split()
            found.update(state.runs[run].task for run in later if run in state.runs)
    others = (each for each in state.contract.task_by_id if each in found and each != task)
    return [
        each for each in others if not corrections.rests_after_undo(state, state.contract.task_by_id[each])
    ]
