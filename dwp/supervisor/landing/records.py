"""What a landing reads from the plan's journal, and what it writes there. Nothing here waits or runs git.

The methods whose names begin with `record` run under the plan's lock. Each one first makes sure that
what it is about to say is still true, since the checks ran and the branch moved without that lock.
"""

from dwp.record import notes
from dwp.record.format.contract import GateIntent
from dwp.record.rules.contract_rules import command_class
from dwp.record.runs import Run
from dwp.record.vocabulary import THE_BRANCH, Mark
from dwp.supervisor.landing.blame import reruns
from dwp.supervisor.landing.blame.without_work import Hold
from dwp.supervisor.landing.candidates import Candidate, Rejection
from dwp.supervisor.landing.no_change import Unchanged
from dwp.supervisor.landing.proof import CheckBasis, Proof
from dwp.supervisor.open_plan import invariant_records
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, holds
from dwp.supervisor.state.machine import AttemptState, may_yet_land, state_of, was_offered
from dwp.supervisor.state.review import reviews
from dwp.supervisor.state.review.agent_reviews import Stage, reviewers_of


class LandingJournal:
    def __init__(self, plan: PlanContext, run_id: str) -> None:
        self.task_id = plan.state.runs[run_id].task
        self._plan = plan
        self._id = run_id

    @property
    def run(self) -> Run:
        return self._plan.state.runs[self._id]

    def basis(self) -> CheckBasis:
        return CheckBasis.current(self._plan, self.task_id)

    def is_undecided(self) -> bool:
        return may_yet_land(self.run)

    def is_proposed(self) -> bool:
        return state_of(self.run) is AttemptState.PROPOSED

    def is_wanted(self) -> bool:
        """Whether dwpd should go on trying to land the work."""
        if self._is_task_removed() or not self.is_undecided():
            return False
        return not reviews.is_waiting(self._plan.state, self.run)

    def is_current(self, basis: CheckBasis) -> bool:
        """Whether a result that was reached on `basis` may still be acted on."""
        return self.is_wanted() and basis == self.basis()

    def is_reviewed(self) -> bool:
        return reviews.is_reviewed(self._plan.state, self._plan.state.contract.task_by_id[self.task_id])

    def lacks_a_review(self) -> bool:
        return reviews.lacks_a_review(self._plan.state, self.run)

    def may_wait_for_a_person(self) -> bool:
        return Mark.BLOCKED in self.run.marks or Mark.HELD in self.run.marks or self.lacks_a_review()

    def is_superseded(self) -> bool:
        """Whether somebody else has passed the task's gates. A sign-off alone does not count as that."""
        return bool(self._gates()) and self._plan.state.status(self.task_id) == "completed"

    def has_evidence_from(self, proof: Proof) -> bool:
        return not self._is_task_removed() and any(self._has_passed(each, proof) for each in self._gates())

    def record_superseded(self, transaction: Transaction) -> None:
        if self.is_wanted() and self.is_superseded():
            transaction.mark(self._id, Mark.SUPERSEDED, "the task was completed without it")

    def record_cancelled(self, transaction: Transaction) -> bool:
        """Return False if it is too late, because the work has landed or been turned down meanwhile."""
        if Mark.CANCELLED in self.run.marks:
            return True
        if was_offered(self.run) and not self.is_undecided():
            return False
        transaction.mark(self._id, Mark.CANCELLED, notes.BY_AN_OPERATOR)
        return True

    def record_rejected(self, rejection: Rejection, basis: CheckBasis, transaction: Transaction) -> None:
        if self.is_current(basis):
            self._record_failures(rejection, transaction)
            transaction.mark(self._id, Mark.REJECTED, rejection.reason, note=notes.rejection(rejection.kind))

    def objecting_reviewer(self) -> Run | None:
        """The reviewer whose findings are to go back to the author."""
        run = reviews.waiting_at(self._plan.state, self.task_id, Stage.FINDINGS)
        return reviewers_of(self._plan.state, run)[-1] if run and run.id == self._id else None

    def record_findings(self, rejection: Rejection, transaction: Transaction) -> None:
        if self.objecting_reviewer():
            transaction.mark(self._id, Mark.REJECTED, rejection.reason, note=notes.rejection(rejection.kind))

    def record_held(self, hold: Hold, tree: str, basis: CheckBasis, transaction: Transaction) -> bool:
        """No gate is recorded, since its failure says nothing of the work. False if it is out of date."""
        if not self.is_current(basis):
            return False
        earlier, only = self.run.marks.get(Mark.HELD), self._plan.one_line(hold.only)[:200]
        terms = holds.following(earlier, tree, self._plan.settings.backoff_s, only)
        transaction.mark(self._id, Mark.HELD, hold.reason, note=str(terms))
        return True

    def record_unchanged(self, unchanged: Unchanged, basis: CheckBasis, transaction: Transaction) -> None:
        if self.is_current(basis):
            transaction.mark(self._id, Mark.UNCHANGED, unchanged.last_words)

    def record_change(
        self, proof: Proof, change: str, new_diff: str | None, transaction: Transaction
    ) -> bool:
        """Return whether the change may land. Reviews of any earlier one lapse if it has a `new_diff`."""
        if not self.is_current(proof.terms):
            return False
        if new_diff:
            transaction.mark(self._id, Mark.CHANGE, change, note=new_diff)
        if lacks_a_review := self.lacks_a_review():
            transaction.mark(self._id, Mark.AWAITING, notes.candidate(proof.candidate.commit))
        return not lacks_a_review

    def record_pending(self, reason: str, basis: CheckBasis, transaction: Transaction) -> None:
        earlier = None if state_of(self.run) is AttemptState.HELD else self.run.marks.get(Mark.BLOCKED)
        if self.is_current(basis) and not (earlier and earlier.detail == self._plan.one_line(reason)):
            transaction.mark(self._id, Mark.BLOCKED, reason)

    def record_proposed(self, basis: CheckBasis, transaction: Transaction) -> None:
        if self.is_current(basis):
            transaction.mark(self._id, Mark.PROPOSED, "its checks passed, and it is about to be pushed")

    def record_landed(self, proof: Proof, transaction: Transaction) -> None:
        """Record a candidate that is on the branch, unless its task's checks have changed and must be run."""
        if not self.is_undecided():
            return
        if not self.takes_evidence():
            self._mark_landed(proof.candidate, transaction)
        elif self._still_proves_the_task(proof):
            with transaction.ledger.sharing_the_next_sync():
                self._record_passes(proof, transaction)
            self._mark_landed(proof.candidate, transaction)

    def record_landed_but_failing(
        self, proof: Proof, rejection: Rejection, basis: CheckBasis, transaction: Transaction
    ) -> None:
        """Record a candidate that is on the branch, but fails its task's newer checks."""
        if not self.is_undecided() or basis != self.basis():
            return
        self._record_failures(rejection, transaction)
        self._mark_landed(proof.candidate, transaction)
        # The task is launched again, as it would be if the amendment had come just after the landing.
        if basis.contract_id != proof.terms.contract_id:
            transaction.mark(self._id, Mark.RELEASED, f"after an amendment, {rejection.reason}")

    def _mark_landed(self, candidate: Candidate, transaction: Transaction) -> None:
        note = notes.NO_COMMIT if candidate.is_empty else notes.branch(self._plan.branch)
        transaction.mark(self._id, Mark.LANDED, candidate.commit, note=note)

    def _is_task_removed(self) -> bool:
        return self.task_id not in self._plan.state.contract.task_by_id

    def _gates(self) -> list[GateIntent]:
        contract = self._plan.state.contract
        return attempts.observable(contract, contract.task_by_id[self.task_id])

    def takes_evidence(self) -> bool:
        """Whether the contract still has the task, and still allows its checks to be run."""
        contract = self._plan.state.contract
        if self._is_task_removed() or not contract.grants("gate_command_exec"):
            return False
        allowed = contract.scope.allowed_command_classes
        return all(command_class(each.check) in allowed for each in self._gates())

    def _still_proves_the_task(self, proof: Proof) -> bool:
        """An amendment that left the task's criteria alone does not void a proof, as it voids no evidence."""
        state, then, now = self._plan.state, proof.terms, self.basis()
        if then == now:
            return True
        approval = state.approval_of(then.contract_id)
        if not approval or (then.start_seq, then.invariants) != (now.start_seq, now.invariants):
            return False
        return all(state.cutoff(each.criterion) < approval["seq"] for each in self._gates())

    def _has_passed(self, gate: GateIntent, proof: Proof) -> bool:
        """Whether this pass is in the journal already, and counts. A crash can leave some recorded."""
        state, note = self._plan.state, self._note(proof.candidate)
        opens = state.window(self.task_id, gate.criterion) or 0
        return any(
            event.get("note") == note and event["command"] == gate.check and event["seq"] >= opens
            for event in state.gate_runs(self.task_id, gate.criterion)
        )

    def _record_passes(self, proof: Proof, transaction: Transaction) -> None:
        plan, note = self._plan, self._note(proof.candidate)
        if proof.flaky:
            transaction.mark(self._id, Mark.FLAKY, reruns.name_flaky(proof.flaky))
        if plan.state.options.check and proof.runs.keys() >= set(plan.state.options.check):
            transaction.mark(
                THE_BRANCH, Mark.PASSED, note=holds.branch_stamp(plan.state, proof.candidate.tree)
            )
        for invariant, command in proof.terms.invariants.items():
            invariant_records.record(transaction, invariant, proof.runs[command], proof.candidate.tree)
        for criterion in dict.fromkeys(each.criterion for each in self._gates()):
            pair, opens = proof.pairs.get(criterion), plan.state.window(self.task_id, criterion) or 0
            recorded = plan.state.control_pairs(criterion)
            if pair and not any(each.get("note") == note and each["seq"] >= opens for each in recorded):
                transaction.ledger.record_pair(self.task_id, criterion, pair, note=note)
        for gate in [each for each in self._gates() if not self._has_passed(each, proof)]:
            transaction.ledger.record_gate(self.task_id, gate.criterion, proof.runs[gate.check], note=note)

    def _record_failures(self, rejection: Rejection, transaction: Transaction) -> None:
        """Only failures are recorded, because a passing gate would complete its criterion for good."""
        ledger, note = transaction.ledger, notes.gate_of_rejected(self._id)
        for criterion, run in rejection.failed_gates:
            ledger.record_gate(self.task_id, criterion, run, note=note)
        if rejection.failed_pair:
            ledger.record_pair(self.task_id, *rejection.failed_pair, note=note)

    def _note(self, candidate: Candidate) -> str:
        return notes.gate_of_landed(candidate.commit, candidate.tree, self._id)
