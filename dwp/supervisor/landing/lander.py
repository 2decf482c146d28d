"""Landing: a task is done only when its gates passed on exactly the tree that reaches the branch."""

from anyio.to_thread import run_sync
from pydantic import ValidationError

from dwp.errors import DwpError
from dwp.record import landing_notes
from dwp.record.format.encoding import pretty, write_atomic
from dwp.record.state import Run
from dwp.supervisor.gates.local import LocalCheckRunner
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.landing import candidates
from dwp.supervisor.landing.candidates import Candidate, Rejection
from dwp.supervisor.landing.checks import CandidateChecks, CheckBasis, LandingRecord
from dwp.supervisor.landing.merge_train import Entry
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.state import attempts, invariants
from dwp.supervisor.state.attempts import Fate

RECORD_FILE = "landing.json"


class Landing:
    """Takes one completed delegation to a mark that says what became of it."""

    def __init__(self, plan: PlanContext, gatehouse: LocalCheckRunner, delegation_id: str) -> None:
        self._plan = plan
        self._gatehouse = gatehouse
        self._id = delegation_id
        self._task_id = plan.state.runs[delegation_id].task

    async def run(self) -> bool:
        """Return False if a person's local edits are in the way, so that it is worth trying later."""
        while self._still_wanted():
            record = _read_record(self._plan, self._id)
            if (record and await self._finish_interrupted(record)) or await self._superseded():
                break
            async with self._gatehouse.train.join(gate_slots=self._plan.settings.gate_slots) as entry:
                if not await self._check_and_land(entry, record):
                    return False
        return True

    async def _check_and_land(self, entry: Entry, record: LandingRecord | None) -> bool:
        """Nothing is recorded before the front, since until then a result may be another's doing."""
        plan = self._plan
        if not self._still_wanted() or self._is_done_without_it():
            return True
        terms = self._terms()
        result = await self._check(entry, record, terms)
        if isinstance(result, Rejection):
            entry.withdraw()
        await entry.wait_for_front()
        if isinstance(result, Rejection):
            await self._reject(result, terms)
            return True
        if result is not record:
            write_atomic(plan.results(self._id) / RECORD_FILE, pretty(result.model_dump(mode="json")))
        unhindered = await self._advance(result)
        if Fate.LANDED in self._delegation.marks:
            entry.mark_landed()
        return unhindered

    @property
    def _delegation(self) -> Run:
        return self._plan.state.runs[self._id]

    def _still_wanted(self) -> bool:
        delegation = self._delegation
        if self._task_id not in self._plan.state.contract.task_by_id or not attempts.awaits_landing(
            delegation
        ):
            return False
        return not (Fate.AWAITING in delegation.marks and attempts.unsigned(self._plan.state, delegation))

    def _terms(self) -> CheckBasis:
        state = self._plan.state
        start = state.start(self._task_id)
        return CheckBasis(
            contract_id=state.contract.id,
            start_seq=start["seq"] if start else 0,
            invariants=invariants.commands(state, self._plan.settings.invariants),
        )

    def _stands(self, terms: CheckBasis) -> bool:
        return self._still_wanted() and terms == self._terms()

    def _checks(self) -> list[tuple[str, str]]:
        contract = self._plan.state.contract
        intents = attempts.observable(contract, contract.task_by_id[self._task_id])
        return [(intent.criterion, intent.check) for intent in intents]

    def _is_done_without_it(self) -> bool:
        """Whether somebody else has passed the task's gates. A sign-off alone is what we asked for."""
        return bool(self._checks()) and self._plan.state.status(self._task_id) == "completed"

    async def _superseded(self) -> bool:
        if not self._is_done_without_it():
            return False
        async with self._plan.writing():
            self._plan.mark(self._id, Fate.SUPERSEDED, "the task was completed without it")
        return True

    async def _check(
        self, entry: Entry, record: LandingRecord | None, terms: CheckBasis
    ) -> LandingRecord | Rejection:
        plan, contract = self._plan, self._plan.state.contract
        task, branch = contract.task_by_id[self._task_id], attempts.branch_of(plan.state, self._id)
        tip = entry.base or await run_sync(plan.repo.tip, plan.branch)
        work = await run_sync(plan.repo.find, branch)
        if record and (record.candidate.tip, record.candidate.work, record.terms) == (tip, work, terms):
            return record
        if work is None:
            return Rejection("its branch has been deleted")
        candidate = await run_sync(
            lambda: candidates.build(plan.repo, contract, task, self._id, tip=tip, work=work)
        )
        if isinstance(candidate, Rejection):
            return candidate
        # Nobody builds on work that will probably have to wait for a person.
        if Fate.BLOCKED not in self._delegation.marks and not attempts.unsigned(plan.state, self._delegation):
            entry.publish(candidate.commit)
        return await CandidateChecks(plan, self._gatehouse, task, candidate, self._delegation).run(terms)

    async def _reject(self, rejection: Rejection, terms: CheckBasis) -> None:
        """Only failures are recorded: a passing gate would complete its criterion for good."""
        plan = self._plan
        text = plan.redacted(f"It was rejected: {rejection.reason}.\n\n{rejection.details}".strip())
        write_atomic(
            plan.folder.path / attempts.rejection_file(self._id), text.encode(errors="backslashreplace")
        )
        async with plan.writing() as ledger:
            if self._stands(terms):
                for criterion, run in rejection.failed_gates:
                    ledger.record_gate(self._task_id, criterion, run, note=landing_notes.rejected(self._id))
                if rejection.failed_pair:
                    ledger.record_pair(
                        self._task_id, *rejection.failed_pair, note=landing_notes.rejected(self._id)
                    )
                plan.mark(self._id, Fate.REJECTED, rejection.reason)

    async def _advance(self, record: LandingRecord) -> bool:
        """Move the branch and record the evidence, unless anything has moved since the gates ran."""
        plan, candidate = self._plan, record.candidate
        async with plan.writing():
            if not self._stands(record.terms):
                return True
            if attempts.unsigned(plan.state, self._delegation):
                if await run_sync(plan.repo.tip, plan.branch) == candidate.tip:
                    await run_sync(self._write_diff, candidate)
                    plan.mark(self._id, Fate.AWAITING, f"candidate {candidate.commit}")
                return True
            try:
                await run_sync(
                    lambda: plan.repo.advance(plan.branch, old=candidate.tip, new=candidate.commit)
                )
            except RepositoryError as error:
                if await run_sync(plan.repo.tip, plan.branch) != candidate.tip:
                    return True
                earlier = self._delegation.marks.get(Fate.BLOCKED)
                if not earlier or earlier.detail != plan.one_line(str(error)):
                    plan.mark(self._id, Fate.BLOCKED, str(error))
                return False
            self._record_evidence(record)
        return True

    async def _finish_interrupted(self, record: LandingRecord) -> bool:
        """Record the evidence of a landing that was cut short after the branch had moved."""
        candidate = record.candidate
        # A candidate that changes nothing was on the branch all along, which proves no landing.
        if candidate.commit == candidate.tip and not self._recorded(record):
            return False
        if not await run_sync(self._plan.repo.contains, self._plan.branch, candidate.commit):
            return False
        async with self._plan.writing():
            if stands := self._stands(record.terms):
                self._record_evidence(record)
        return stands

    def _note(self, record: LandingRecord) -> str:
        return landing_notes.landed(record.candidate.commit, record.candidate.tree, self._id)

    def _recorded(self, record: LandingRecord) -> set[tuple[str, str]]:
        """The checks whose pass on this candidate is in the journal already."""
        return {
            (criterion, check)
            for criterion, check in self._checks()
            for event in self._plan.state.gate_runs(self._task_id, criterion)
            if event.get("note") == self._note(record) and event["command"] == check
        }

    def _record_evidence(self, record: LandingRecord) -> None:
        plan, recorded = self._plan, self._recorded(record)
        for invariant, command in record.terms.invariants.items():
            invariants.record(plan.ledger, plan.actor, invariant, record.runs[command], record.candidate.tree)
        for criterion, pair in record.pairs.items():
            if all(each.get("note") != self._note(record) for each in plan.state.control_pairs(criterion)):
                plan.ledger.record_pair(self._task_id, criterion, pair, note=self._note(record))
        for criterion, check in self._checks():
            if (criterion, check) not in recorded:
                plan.ledger.record_gate(self._task_id, criterion, record.runs[check], note=self._note(record))
        plan.mark(self._id, Fate.LANDED, record.candidate.commit)

    def _write_diff(self, candidate: Candidate) -> None:
        path = self._plan.folder.path / attempts.candidate_diff(self._id)
        self._plan.repo.git("diff-tree", "-p", f"--output={path}", candidate.tip, candidate.commit)


def has_moved_branch(plan: PlanContext, delegation_id: str) -> bool:
    """Whether the work is on the branch, even if the journal does not say so yet. Blocks."""
    record = _read_record(plan, delegation_id)
    if record is None or record.candidate.commit == record.candidate.tip:
        return False
    return plan.repo.contains(plan.branch, record.candidate.commit)


def _read_record(plan: PlanContext, delegation_id: str) -> LandingRecord | None:
    path = plan.results(delegation_id) / RECORD_FILE
    try:
        return LandingRecord.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise DwpError(
            f"{path} is not a landing record", remedy="remove it, to gate the work again"
        ) from error
