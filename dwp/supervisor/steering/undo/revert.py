"""Making the one commit that takes back all that a task has landed, and checking it. Nothing is recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from anyio.to_thread import run_sync

from dwp.record.evidence.dropped_landings import landings_of
from dwp.record.vocabulary import NO_TASK
from dwp.supervisor.gates.check_runner import CouldNotRun, Failed, Passed, TrialCommit
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing.blame import reruns
from dwp.supervisor.landing.blame.without_work import first_failure, why_broken
from dwp.supervisor.landing.builder import with_the_hooks_of_the_tip
from dwp.supervisor.landing.candidate_checks import log_tail
from dwp.supervisor.landing.candidates import Candidate
from dwp.supervisor.landing.merging import append_only, trees
from dwp.supervisor.landing.proof import CheckBasis, Proof
from dwp.supervisor.landing.rules import hooks as commit_hooks
from dwp.supervisor.landing.rules.messages import for_the_forge
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.wording import listed


@dataclass(frozen=True)
class CannotRevert:
    reason: str
    log: str = ""


async def build(plan: PlanContext, checks: PlanChecks, task: str, tip: str) -> Candidate | CannotRevert:
    commits = [each.commit for each in reversed(landings_of(plan.state, task))]
    messages = _messages(plan, task, commits)
    draft = await run_sync(_draft, plan, commits, tip, messages[0])
    if isinstance(draft, CannotRevert) or draft.is_empty or not plan.settings.commit_hooks:
        return draft
    if (hooks := await run_sync(commit_hooks.find, plan.repo, tip)) is None:
        return draft
    judged = await run_sync(with_the_hooks_of_the_tip, plan.repo, draft, hooks)
    result = await checks.run(judged, [], task=NO_TASK, trial=TrialCommit(hooks, tip, messages))
    if isinstance(result, CouldNotRun):
        return _failed(result)
    if not (isinstance(result, Passed) and (left := result.committed)):
        name, run = list(result.runs.items())[-1]
        return CannotRevert(f"the {name} hook refused the revert (exit {run.exit_code})", log_tail(run))
    tree = await run_sync(plan.repo.patched, draft.commit, left.patch) if left.patch else draft.tree
    message = plan.redacted(left.message or "").strip() or messages[0]
    return await run_sync(_candidate, plan, tip, tree, message)


async def check(
    plan: PlanContext, checks: PlanChecks, candidate: Candidate, basis: CheckBasis
) -> Proof | CannotRevert:
    """The task's own checks are left out, since they are meant to fail without its work."""
    commands = [*plan.state.options.check, *basis.invariants.values()]
    if not commands:
        return Proof(candidate=candidate, terms=basis, runs={})
    run = partial(checks.run, candidate.commit, commands, task=NO_TASK)
    result, flaky = await reruns.until_passed(run, plan.settings.check_reruns)
    if isinstance(result, Passed):
        return Proof(candidate=candidate, terms=basis, runs=result.runs, flaky=flaky)
    return _failed(result)


def _failed(result: Failed | CouldNotRun) -> CannotRevert:
    return CannotRevert(f"without its work, {why_broken(result)}", log_tail(first_failure(result)))


def _draft(plan: PlanContext, commits: Sequence[str], tip: str, message: str) -> Candidate | CannotRevert:
    """`commits` has the newest first. Blocks."""
    repo, so_far = plan.repo, tip
    for commit in commits:
        if not repo.has_commit(commit):
            return CannotRevert(f"its commit {commit[:12]} was rewritten, and git has discarded it")
        merge = trees.merge(repo, so_far, f"{commit}^", base=commit)
        merge = append_only.take_back(repo, merge, plan.state.options)
        if merge.conflicts:
            return CannotRevert(f"the revert conflicts with later changes to {listed(list(merge.conflicts))}")
        so_far = repo.commit(merge.tree, [so_far], "A part of a revert")
    return _candidate(plan, tip, repo.tree(so_far), message)


def _candidate(plan: PlanContext, tip: str, tree: str, message: str) -> Candidate:
    """It is empty if somebody has taken the work out already. Blocks."""
    repo = plan.repo
    commit = tip if tree == repo.tree(tip) else repo.commit(tree, [tip], message, signed=True)
    return Candidate(tip, commit, commit, tree)


def _messages(plan: PlanContext, task: str, commits: Sequence[str]) -> list[str]:
    """Git's form, and then that of Conventional Commits. Neither has the trailers that claim a landing."""
    contract = plan.state.contract
    title = for_the_forge(plan, plan.one_line(contract.task_by_id[task].title))
    body = "".join(f"This reverts commit {each}.\n" for each in commits)
    rest = f"{body}\nDWP-Plan: {contract.plan}\nDWP-Undo: {task}"
    return [f'Revert "{title}"\n\n{rest}', f"revert: {title[:1].lower()}{title[1:]}\n\n{rest}"]
