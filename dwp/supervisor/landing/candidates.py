"""A candidate: a delegate's work merged onto the branch's tip, as the one commit that would land."""

from collections.abc import Sequence
from dataclasses import dataclass

from dwp.record import notes
from dwp.record.evidence.control_pairs import PairRun
from dwp.record.evidence.gates import GateRun
from dwp.record.runs import Run
from dwp.record.vocabulary import RejectionKind
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.merging import append_only, generated, shared_history, trees
from dwp.supervisor.landing.merging.trees import OURS, THEIRS, Merge
from dwp.supervisor.landing.rules import bounds
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.wording import listed

# How `merge-tree` labels the sides of a conflict, given two commit ids. Attributes can lengthen it.
_CONFLICT_MARKER = "^(<{7,}|>{7,}) [0-9a-f]{40}"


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


@dataclass(frozen=True)
class Outdated:
    """A candidate but for its generated files, which are the tip's and have yet to be made again."""

    draft: Candidate
    commands: dict[str, str]  # by file
    conflicts: bool  # If not, an agent has left the markers of an earlier conflict in them.

    def rejection(self, details: str) -> Rejection:
        """What follows if they cannot be made again."""
        files = list(self.commands)
        return _conflict(files, details) if self.conflicts else _unresolved(files, details)


def build(
    plan: PlanContext, run: Run, message: str, *, tip: str, work: str, base: str
) -> Candidate | Outdated | Rejection:
    """Apply the change from `base` to `work` to `tip`, without changing any branch or checkout. Blocks."""
    repo, options = plan.repo, plan.state.options
    merge = _merge(plan, tip=tip, work=work, base=base)
    # Markers that an agent was handed in a generated file, and left there, are settled in the same way.
    left = marked(repo, tip, merge.tree) if options.regenerate else []
    commands = generated.commands_for(options, [*merge.conflicts, *left])
    # No command can say whether a file that one side deleted should exist.
    if any(path not in commands or {OURS, THEIRS} - set(stages) for path, stages in merge.conflicts.items()):
        return _conflict(list(merge.conflicts))
    tree = (
        trees.replaced(repo, merge.tree, trees.entries(repo, tip, list(commands))) if commands else merge.tree
    )
    draft = of_tree(plan, run, message, tip=tip, work=work, tree=tree)
    if commands and isinstance(draft, Candidate):
        return Outdated(draft, commands, conflicts=bool(merge.conflicts))
    return draft


def _conflict(files: Sequence[str], details: str = "") -> Rejection:
    advice = "The branch has been merged into your worktree. Resolve the conflict markers in those files."
    return Rejection(RejectionKind.CONFLICT, notes.conflict(files), f"{advice}\n\n{details}".strip())


def _unresolved(files: Sequence[str], details: str = "") -> Rejection:
    return Rejection(RejectionKind.INCOMPLETE, f"it leaves a conflict unresolved in {listed(files)}", details)


def marked(repo: Repository, tip: str, tree: str) -> list[str]:
    """The files in which `tree` has the markers of a conflict with the branch."""
    return repo.changed(f"-G{_CONFLICT_MARKER}", tip, tree)


def _merge(plan: PlanContext, *, tip: str, work: str, base: str) -> Merge:
    merge = trees.merge(plan.repo, tip, work, base=base)
    return append_only.settle(plan.repo, merge, plan.state.options, labels=(tip, work))


def of_tree(
    plan: PlanContext, run: Run, message: str, *, tip: str, work: str, tree: str
) -> Candidate | Rejection:
    """Commit `tree` on `tip`, if it stays within the task's bounds. Blocks."""
    repo = plan.repo
    if not (changed := repo.changes(tip, tree)):
        return Candidate(tip, work, tip, tree)
    if (given := shared_history.given(plan, run.task, tip=tip, work=work)) != tip:
        changed = repo.changes(given, tree)
    if breach := bounds.breach(plan, run.task, changed, tip=given, tree=tree):
        return Rejection(RejectionKind.OUT_OF_BOUNDS, breach.reason, breach.advice)
    if unresolved := marked(repo, tip, tree):
        return _unresolved(unresolved)
    return Candidate(tip, work, repo.commit(tree, [tip], message, signed=True), tree)


def base_of(repo: Repository, run: Run, *, tip: str, work: str) -> str | None:
    """The commit that the run's work is a change to. Git's guess serves only where none is on record."""
    if run.base and (run.base in repo.known_history(tip) or repo.has_commit(run.base)):
        return run.base
    return repo.git("merge-base", tip, work, allow=[1]) or None


def resume_from(plan: PlanContext, earlier: Run, *, tip: str, work: str) -> str:
    """The commit that a later attempt starts from: earlier work on today's tip, conflicts marked. Blocks."""
    base = base_of(plan.repo, earlier, tip=tip, work=work)
    if base is None or base == work:
        return tip
    if base == tip:
        return work
    tree = _merge(plan, tip=tip, work=work, base=base).tree
    return plan.repo.commit(tree, [work, tip], "Merge the branch into earlier work")
