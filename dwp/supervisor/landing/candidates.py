"""A candidate: a delegate's work merged onto the branch's tip, as the one commit that would land."""

from collections.abc import Sequence
from dataclasses import dataclass

from dwp.record import notes
from dwp.record.evidence.control_pairs import PairRun
from dwp.record.evidence.gates import GateRun
from dwp.record.runs import Run
from dwp.record.vocabulary import RejectionKind
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.rules import bounds
from dwp.supervisor.plan_context import PlanContext
from dwp.wording import listed

# How `merge-tree` labels the sides of a conflict, given two commit ids.
_CONFLICT_MARKER = "^(<{7}|>{7}) [0-9a-f]{40}"


@dataclass(frozen=True)
class Candidate:
    tip: str
    work: str
    commit: str  # the tip itself, if the work changes nothing
    tree: str

    @property
    def is_empty(self) -> bool:
        return self.commit == self.tip


@dataclass(frozen=True)
class Rejection:
    kind: RejectionKind
    reason: str
    details: str = ""  # for the next attempt's brief
    failed_gates: Sequence[tuple[str, GateRun]] = ()  # by criterion
    failed_pair: tuple[str, PairRun] | None = None


def build(
    plan: PlanContext, run: Run, message: str, *, tip: str, work: str, base: str
) -> Candidate | Rejection:
    """Apply the change from `base` to `work` to `tip`, without changing any branch or checkout. Blocks."""
    merge = plan.repo.merge(tip, work, base=base)
    if merge.conflicts:
        return Rejection(
            RejectionKind.CONFLICT,
            notes.conflict(merge.conflicts),
            "The branch has been merged into your worktree. Resolve the conflict markers in those files.",
        )
    return of_tree(plan, run, message, tip=tip, work=work, tree=merge.tree)


def of_tree(
    plan: PlanContext, run: Run, message: str, *, tip: str, work: str, tree: str
) -> Candidate | Rejection:
    """Commit `tree` on `tip`, if it stays within the task's bounds. Blocks."""
    repo = plan.repo
    if not (changed := bounds.changes(repo, tip, tree)):
        return Candidate(tip, work, tip, tree)
    if breach := bounds.breach(plan, run.task, changed, tip=tip, tree=tree):
        return Rejection(RejectionKind.OUT_OF_BOUNDS, breach.reason, breach.advice)
    if marked := repo.changed(f"-G{_CONFLICT_MARKER}", tip, tree):
        return Rejection(RejectionKind.INCOMPLETE, f"it leaves a conflict unresolved in {listed(marked)}")
    return Candidate(tip, work, repo.commit(tree, [tip], message, signed=True), tree)


def base_of(repo: Repository, run: Run, *, tip: str, work: str) -> str | None:
    """The commit that the run's work is a change to. Git's guess serves only where none is on record."""
    if run.base and (run.base == tip or repo.has_commit(run.base)):
        return run.base
    return repo.git("merge-base", tip, work, allow=[1]) or None


def resume_from(repo: Repository, earlier: Run, *, tip: str, work: str) -> str:
    """The commit that a later attempt starts from: earlier work on today's tip, conflicts marked. Blocks."""
    base = base_of(repo, earlier, tip=tip, work=work)
    if base is None or base == work:
        return tip
    if base == tip:
        return work
    return repo.commit(
        repo.merge(tip, work, base=base).tree, [work, tip], "Merge the branch into earlier work"
    )
