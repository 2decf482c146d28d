"""Checks a candidate with its task's gates, the plan's invariants, and each criterion's control."""

from functools import partial

from anyio.to_thread import run_sync

from dwp.plan.security_review import SECURITY_REVIEW, reword
from dwp.record.evidence.control_pairs import (
    PairRun,
    conclusive,
    paths_in,
    scripts_of,
    start_fingerprint_of,
    why_no_old_side,
)
from dwp.record.evidence.dropped_landings import landings_of
from dwp.record.evidence.gates import TIMED_OUT, GateRun
from dwp.record.format.encoding import write_atomic
from dwp.record.runs import Run
from dwp.record.vocabulary import RejectionKind, Role
from dwp.supervisor.gates.check_runner import CheckResult, CouldNotRun, Failed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing.blame import reruns
from dwp.supervisor.landing.blame.without_work import Blame, Hold, why_broken
from dwp.supervisor.landing.candidates import Candidate, Rejection
from dwp.supervisor.landing.proof import CheckBasis, Proof
from dwp.supervisor.landing.rules.own_checks import TEST_FILE
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, paths
from dwp.wording import listed

LOG_TAIL = 6000
MAX_NAMED = 100  # A check may name a whole folder of tests, and the journal lists each.


class _HostLost(Exception):
    def __init__(self, result: CouldNotRun) -> None:
        self.hold = Hold(why_broken(result), result.step)


class CandidateChecks:
    """Runs the checks that a run's task has now, and records nothing."""

    def __init__(self, plan: PlanContext, checks: PlanChecks, run: Run) -> None:
        self._plan = plan
        self._checks = checks
        self._run = run
        self._contract = plan.state.contract
        self._task = self._contract.task_by_id[run.task]

    async def run(self, candidate: Candidate, basis: CheckBasis) -> Proof | Rejection | Hold:
        contract = self._contract
        await self._plan.presence.wait()
        if self._plan.state.options.is_final_review(self._task):
            if shortfall := await run_sync(self._review_shortfall):
                return Rejection(RejectionKind.INCOMPLETE, shortfall)
            await run_sync(reword, self._plan.folder, self._plan.state)
        checks = [(each.criterion, each.check) for each in attempts.observable(contract, self._task)]
        named = [*checks, *basis.invariants.items()]
        commands = [command for _, command in named]
        result, flaky = await reruns.until_passed(
            partial(self._run_on, candidate.commit, commands), self._plan.settings.check_reruns
        )
        blame = Blame(self._plan, self._checks, self._run, candidate)
        if isinstance(result, CouldNotRun):
            return await blame.for_set_up(result) or set_up_failed(result)
        plan_wide = {*self._plan.state.options.check, *basis.invariants.values()}
        if isinstance(result, Failed) and (hold := await blame.for_checks(result, commands, plan_wide)):
            return hold
        runs = result.runs
        if failures := [(name, runs[each]) for name, each in named if each in runs and not runs[each].passed]:
            reason = ", ".join(dict.fromkeys(_failure(name, run, basis) for name, run in failures))
            logs = "\n".join(f"{name}:\n{log_tail(run)}" for name, run in failures[:5])
            return Rejection(
                RejectionKind.CHECK,
                reason,
                logs,
                [(name, run) for name, run in failures if name not in basis.invariants],
            )
        if isinstance(result, Failed):
            reason = f"its checks change tracked files: {listed(result.changed_files)}"
            return Rejection(RejectionKind.CHECK, reason, "Run the checks, and keep what they change.")

        pairs = {}
        for criterion, check in checks:
            if contract.criterion_by_id[criterion].controlled:
                try:
                    pair = await self._control(candidate, criterion, runs[check])
                except _HostLost as lost:
                    return lost.hold
                if isinstance(pair, Rejection):
                    return pair
                pairs[criterion] = pair
        return Proof(candidate=candidate, terms=basis, runs=runs, pairs=pairs, flaky=flaky)

    def _review_shortfall(self) -> str | None:
        """What the parent agent's final review lacks, in ways that no gate would show. Blocks."""
        plan = self._plan
        if self._run.role is not Role.PARENT:
            return None
        if not (plan.folder.path / SECURITY_REVIEW).is_file():
            return f"the review wrote no {SECURITY_REVIEW}"
        if plan.state.review is None or plan.state.review.seq < self._run.launch["seq"]:
            return "the review's answer has no line `REVIEW: clean` or `REVIEW: critical: ...`"
        return None

    async def _control(self, candidate: Candidate, criterion: str, new: GateRun) -> PairRun | Rejection:
        """The check must fail without the work: where the task began, and on the tip that it lands on."""
        plan, check = self._plan, str(new.command)
        artifacts = plan.settings.of_task(self._task.id).artifacts or await run_sync(
            self._files_of, candidate, check
        )
        if not artifacts:
            return Rejection(
                RejectionKind.CHECK,
                f"{criterion} needs a test that fails without the work, and it adds or changes none;"
                f" if that test is committed already, name it in the setting tasks.{self._task.id}.artifacts",
                "Add one, unless there is one already. Only the operator can change that setting.",
            )
        if missing := sorted(
            set(artifacts) - set(await run_sync(plan.repo.files, candidate.commit, artifacts))
        ):
            return Rejection(
                RejectionKind.CHECK, f"it lacks the files of the check for {criterion}: {listed(missing)}"
            )

        start = start_fingerprint_of(plan.state.start(self._task.id))
        old = (
            None
            if why_no_old_side(start)
            else await self._without_work(candidate, start["revision"], artifacts, check)
        )
        pair = PairRun(artifacts=artifacts, start=start, old=old, new=new)
        advice = "Its test must run to its end and fail without your work."
        if pair.verdict != "discriminating":
            return Rejection(
                RejectionKind.CHECK,
                f"{criterion} is not proven: {pair.summary}",
                advice,
                failed_pair=(criterion, pair),
            )
        # The tip under a follow-up has the task's earlier work, so the check passes there.
        if candidate.tip != start["revision"] and not landings_of(plan.state, self._task.id):
            on_tip = await self._without_work(candidate, candidate.tip, artifacts, check)
            if on_tip is None or on_tip.passed:
                return Rejection(
                    RejectionKind.CHECK,
                    f"the check of {criterion} does not fail on the branch without it",
                    advice,
                )
        return pair

    async def _without_work(
        self, candidate: Candidate, base: str, artifacts: list[str], check: str
    ) -> GateRun | None:
        """Run the check on `base` with only the check's own files added. None if that shows nothing."""
        repo = self._plan.repo
        if not await run_sync(repo.has_commit, base):
            return None
        commit = await run_sync(repo.overlay, base, candidate.commit, artifacts)
        result = await self._run_on(commit, [check])
        if isinstance(result, CouldNotRun) and result.is_lost:
            raise _HostLost(result)
        if isinstance(result, CouldNotRun) or not conclusive(result.runs[check]):
            return None
        return result.runs[check]

    def _files_of(self, candidate: Candidate, check: str) -> list[str]:
        """The tests that the work brings, or else the committed ones that the check names."""
        if changed := self._changed_tests(candidate, check):
            return changed
        words = paths_in(check)
        named = self._plan.repo.files(candidate.commit, words) if words else {}
        return [path for path in named if TEST_FILE.search(path) or path in scripts_of(check)][:MAX_NAMED]

    def _changed_tests(self, candidate: Candidate, check: str) -> list[str]:
        repo = self._plan.repo
        changed = repo.changed("--diff-filter=d", candidate.tip, candidate.commit)
        for commit in (each.commit for each in landings_of(self._plan.state, self._task.id)):
            if repo.has_commit(commit) and (earlier := repo.changed(f"{commit}^", commit)):
                changed += [path for path in repo.files(candidate.commit, earlier) if path not in changed]
        return [path for path in changed if TEST_FILE.search(path) or path in scripts_of(check)]

    async def _run_on(self, commit: str, commands: list[str], *, afresh: bool = False) -> CheckResult:
        return await self._checks.run(
            commit, commands, task=self._task.id, role=self._run.role, afresh=afresh
        )


def _failure(name: str, run: GateRun, basis: CheckBasis) -> str:
    """A person named each invariant, but knows a check only by its command."""
    subject = name if name in basis.invariants else f"`{run.command}`"
    return f"{subject} failed ({_ending(run)})"


def _ending(run: GateRun) -> str:
    return f"exit {run.exit_code}" + (", at gate_timeout_s" if run.exit_code == TIMED_OUT else "")


def set_up_failed(result: CouldNotRun) -> Rejection:
    reason = f"the set-up failed on it (exit {result.step.exit_code})"
    return Rejection(RejectionKind.SETUP, reason, log_tail(result.step))


def write_failure(plan: PlanContext, path: str, text: str) -> None:
    """Keep an account of a failure in the plan's folder, where status and the next agent find it. Blocks."""
    file = plan.folder.path / path
    file.parent.mkdir(exist_ok=True)
    write_atomic(file, plan.redacted(text).encode(errors="backslashreplace"))


def write_rejection(plan: PlanContext, run_id: str, rejection: Rejection) -> None:
    text = f"It was rejected: {rejection.reason}.\n\n{rejection.details}".strip()
    write_failure(plan, paths.rejection_file(run_id), text)


def log_tail(run: GateRun) -> str:
    return f"```\n$ {run.command}\n{run.stdout[-LOG_TAIL:]}{run.stderr[-LOG_TAIL:]}\n```"
