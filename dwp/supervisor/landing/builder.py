"""Makes a run's candidate, and has the repository's commit hooks judge it as they would a person's commit."""

from typing import NamedTuple

from anyio.to_thread import run_sync

from dwp.record.runs import Run
from dwp.record.vocabulary import Mark, RejectionKind
from dwp.supervisor.gates.check_runner import COMMIT_MSG, Committed, CouldNotRun, Hooks, Passed, TrialCommit
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.git import Repository
from dwp.supervisor.landing import candidates
from dwp.supervisor.landing.blame.without_work import Blame, Hold
from dwp.supervisor.landing.candidate_checks import log_tail, set_up_failed
from dwp.supervisor.landing.candidates import Candidate, Outdated, Rejection
from dwp.supervisor.landing.merging.regenerate import regenerate
from dwp.supervisor.landing.rules import hooks as commit_hooks
from dwp.supervisor.landing.rules import messages, own_checks
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, invariants

_MESSAGE_ADVICE = "Make a commit whose message the hook accepts. It may be an empty commit."


class _Drafted(NamedTuple):
    draft: Candidate | Outdated | Rejection
    hooks: Hooks | None
    messages: list[str]
    warning: str


class CandidateBuilder:
    def __init__(self, plan: PlanContext, checks: PlanChecks, run: Run) -> None:
        self._plan = plan
        self._checks = checks
        self._run = run

    async def build(self, *, tip: str, work: str) -> Candidate | Rejection | Hold:
        plan, run = self._plan, self._run
        if (drafted := await run_sync(self._draft, tip, work, self._commands())) is None:
            return Rejection(RejectionKind.OUT_OF_BOUNDS, "its work shares no history with the branch")
        draft, hooks, choices, warning = drafted
        earlier = run.marks.get(Mark.WARNING)
        if warning and not (earlier and earlier.detail == plan.one_line(warning)):
            await plan.journal.mark(run.id, Mark.WARNING, warning)
        if isinstance(draft, Outdated):
            remade = await regenerate(plan, self._checks, run, draft, choices[0])
            if remade is None:
                return await self.build(tip=tip, work=work)
            if isinstance(remade, Hold):
                return remade
            draft = remade
        if hooks is None or isinstance(draft, Rejection) or draft.is_empty:
            return draft
        return await self._through_hooks(draft, TrialCommit(hooks, tip, choices))

    def _commands(self) -> list[str]:
        plan, contract = self._plan, self._plan.state.contract
        checks = [each.check for each in attempts.observable(contract, contract.task_by_id[self._run.task])]
        return [*checks, *invariants.commands(plan.state, plan.settings.invariants).values()]

    def _draft(self, tip: str, work: str, commands: list[str]) -> _Drafted | None:
        """None if the work has no base. Blocks."""
        plan, run = self._plan, self._run
        if (base := candidates.base_of(plan.repo, run, tip=tip, work=work)) is None:
            return None
        hooks = commit_hooks.find(plan.repo, tip) if plan.settings.commit_hooks else None
        warning = own_checks.warning(plan.repo, commands, hooks, base=base, work=work)
        choices = messages.choices(plan, run, tip=tip, work=work, base=base)
        draft = candidates.build(plan, run, choices[0], tip=tip, work=work, base=base)
        return _Drafted(draft, hooks, choices, warning)

    async def _through_hooks(self, draft: Candidate, trial: TrialCommit) -> Candidate | Rejection | Hold:
        judged = await run_sync(with_the_hooks_of_the_tip, self._plan.repo, draft, trial.hooks)
        result = await self._checks.run(judged, [], task=self._run.task, role=self._run.role, trial=trial)
        if not await run_sync(self._plan.repo.has_commit, draft.commit):
            # No ref holds a draft, so the person's `git gc --prune=now` may take it while a hook runs.
            return await self.build(tip=draft.tip, work=draft.work)
        blame = Blame(self._plan, self._checks, self._run, draft)
        if isinstance(result, CouldNotRun):
            return await blame.for_set_up(result) or set_up_failed(result)
        if isinstance(result, Passed) and result.committed:
            return await run_sync(self._as_the_hooks_left_it, draft, trial.messages[0], result.committed)
        name, run = list(result.runs.items())[-1]
        if hold := await blame.for_hook(name, run, trial):
            return hold
        said = " ".join(f"{run.stdout} {run.stderr}".split())[-200:]
        return Rejection(
            RejectionKind.HOOK,
            f"the {name} hook refused it (exit {run.exit_code})" + (f": {said}" if said else ""),
            log_tail(run) + (f"\n\n{_MESSAGE_ADVICE}" if name == COMMIT_MSG else ""),
        )

    def _as_the_hooks_left_it(self, draft: Candidate, drafted: str, left: Committed) -> Candidate | Rejection:
        plan, message = self._plan, drafted
        if left.message and left.message.strip() != drafted:
            message = messages.after_hook(plan, self._run, left.message) or drafted
        if not left.patch and message == drafted:
            return draft
        tree = plan.repo.patched(draft.commit, left.patch) if left.patch else draft.tree
        result = candidates.of_tree(plan, self._run, message, tip=draft.tip, work=draft.work, tree=tree)
        if isinstance(result, Rejection):
            return Rejection(result.kind, f"after the pre-commit hook, {result.reason}", result.details)
        if result.is_empty:
            return Rejection(RejectionKind.HOOK, "the pre-commit hook undoes all that it changes")
        return result


def with_the_hooks_of_the_tip(repo: Repository, draft: Candidate, hooks: Hooks) -> str:
    """A change to a hook counts from the next commit on, so that no work can switch off its judge."""
    changed = repo.changed(draft.tip, draft.commit)
    if scripts := [path for path in changed if commit_hooks.is_script(hooks, path)]:
        return repo.overlay(draft.commit, draft.tip, scripts)
    return draft.commit
