"""Judging a candidate: its task's gates, the plan's invariants, and the pair of each controlled criterion."""

import re
from typing import Literal

from anyio.to_thread import run_sync
from pydantic import BaseModel

from dwp.record.evidence.control_pairs import (
    PairRun,
    conclusive,
    scripts_of,
    start_fingerprint_of,
    why_no_old_side,
)
from dwp.record.evidence.gates import GateRun
from dwp.record.format.contract import Task
from dwp.record.state import Run
from dwp.supervisor.gates.local import LocalCheckRunner
from dwp.supervisor.gates.worktree import CheckResult
from dwp.supervisor.landing.candidates import Candidate, Rejection
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.state import attempts, parent
from dwp.supervisor.state.attempts import Fate

LOG_TAIL = 6000
# In a folder of tests, or named like test_a.py, a_test.go, a.spec.ts or ATest.java.
_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata)/|(^|/)(test[_.-]|conftest\.)[^/]*$"
    r"|([_.-](tests?|spec)|[a-z0-9](Tests?|Spec))\.[^/]+$"
)


class CheckBasis(BaseModel, frozen=True):
    """What a candidate was judged by. If any of it changes, the result is void."""

    contract_id: str
    start_seq: int
    invariants: dict[str, str]


class LandingRecord(BaseModel, frozen=True):
    """Proof that a candidate passed, on disk before the branch moves. Recovery trusts nothing else."""

    version: Literal[1] = 1
    candidate: Candidate
    terms: CheckBasis
    runs: dict[str, GateRun]  # by command
    pairs: dict[str, PairRun] = {}  # by criterion


class CandidateChecks:
    """Runs checks, and records nothing."""

    def __init__(
        self, plan: PlanContext, gatehouse: LocalCheckRunner, task: Task, candidate: Candidate, run: Run
    ) -> None:
        self._run = run
        self._plan = plan
        self._gatehouse = gatehouse
        self._task = task
        self._candidate = candidate

    async def run(self, terms: CheckBasis) -> LandingRecord | Rejection:
        contract = self._plan.state.contract
        if self._run.by_parent and (shortfall := self._parents_shortfall()):
            return Rejection(shortfall)
        checks = [(each.criterion, each.check) for each in attempts.observable(contract, self._task)]
        named = [*checks, *terms.invariants.items()]
        inspection = await self._inspect(self._candidate.commit, [command for _, command in named])
        runs = inspection.runs
        if failed := inspection.failed_setup:
            return Rejection(f"the set-up failed on it (exit {failed.exit_code})", _tail(failed))
        if failures := [(name, runs[each]) for name, each in named if each in runs and not runs[each].passed]:
            reason = ", ".join(f"{name} failed (exit {run.exit_code})" for name, run in failures)
            logs = "\n".join(f"{name}:\n{_tail(run)}" for name, run in failures[:5])
            return Rejection(
                reason, logs, [(name, run) for name, run in failures if name not in terms.invariants]
            )
        if inspection.altered:
            reason = f"its checks change tracked files: {attempts.listed(inspection.altered)}"
            return Rejection(reason, "Run the checks, and keep what they change.")

        pairs = {}
        for criterion, check in checks:
            if contract.criterion_by_id[criterion].controlled:
                pair = await self._control(criterion, runs[check])
                if isinstance(pair, Rejection):
                    return pair
                pairs[criterion] = pair
        return LandingRecord(candidate=self._candidate, terms=terms, runs=runs, pairs=pairs)

    def _parents_shortfall(self) -> str | None:
        """What no gate would show."""
        plan = self._plan
        if self._task.is_final_review:
            return parent.why_unreviewed(plan.state, self._run, plan.folder.path)
        changed = self._candidate.commit != self._candidate.tip or Fate.BROUGHT in self._run.marks
        return None if self._task.gate_intent or changed else "the task has no gate, and nothing was changed"

    async def _control(self, criterion: str, new: GateRun) -> PairRun | Rejection:
        """The check must fail without the work: where the task began, and on the tip that it lands on."""
        plan, candidate, check = self._plan, self._candidate, str(new.command)
        artifacts = plan.settings.of_task(self._task.id).artifacts or await run_sync(
            self._changed_tests, check
        )
        if not artifacts:
            return Rejection(
                f"{criterion} needs a test that fails without the work, and it adds or changes none",
                f"Add one, unless the operator names the check's files in tasks.{self._task.id}.artifacts.",
            )
        if missing := sorted(
            set(artifacts) - set(await run_sync(plan.repo.files, candidate.commit, artifacts))
        ):
            return Rejection(f"it lacks the files of the check for {criterion}: {attempts.listed(missing)}")

        start = start_fingerprint_of(plan.state.start(self._task.id))
        old = (
            None if why_no_old_side(start) else await self._without_work(start["revision"], artifacts, check)
        )
        pair = PairRun(artifacts=artifacts, start=start, old=old, new=new)
        advice = "Its test must run to its end and fail without your work."
        if pair.verdict != "discriminating":
            return Rejection(
                f"{criterion} is not proven: {pair.summary}", advice, failed_pair=(criterion, pair)
            )
        if candidate.tip != start["revision"]:
            on_tip = await self._without_work(candidate.tip, artifacts, check)
            if on_tip is None or on_tip.passed:
                return Rejection(f"the check of {criterion} does not fail on the branch without it", advice)
        return pair

    async def _without_work(self, base: str, artifacts: list[str], check: str) -> GateRun | None:
        """Run the check on `base` with only the check's own files added. None if that shows nothing."""
        repo = self._plan.repo
        if not await run_sync(repo.has_commit, base):
            return None
        commit = await run_sync(repo.overlay, base, self._candidate.commit, artifacts)
        run = (await self._inspect(commit, [check])).runs.get(check)
        return run if run and conclusive(run) else None

    def _changed_tests(self, check: str) -> list[str]:
        changed = self._plan.repo.changed("--diff-filter=d", self._candidate.tip, self._candidate.commit)
        return [path for path in changed if _TEST_FILE.search(path) or path in scripts_of(check)]

    async def _inspect(self, commit: str, commands: list[str]) -> CheckResult:
        return await self._plan.inspect(
            self._gatehouse, commit, commands, task=self._task.id, for_parent=self._run.by_parent
        )


def _tail(run: GateRun) -> str:
    return f"```\n$ {run.command}\n{run.stdout[-LOG_TAIL:]}{run.stderr[-LOG_TAIL:]}\n```"
