"""A candidate: a delegate's work merged onto the branch's tip, as the one commit that would land."""

from collections.abc import Sequence
from dataclasses import dataclass

from dwp.record.evidence.control_pairs import PairRun
from dwp.record.evidence.gates import GateRun
from dwp.record.format.contract import Contract, Task
from dwp.record.format.surfaces import covers
from dwp.record.runs import Run
from dwp.record.vocabulary import RejectionKind
from dwp.supervisor.git import Repository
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
    repo: Repository, contract: Contract, task: Task, run: Run, *, tip: str, work: str
) -> Candidate | Rejection:
    """Apply the run's change to `tip`, without changing any branch or checkout. Blocks."""
    base = base_of(repo, run, tip=tip, work=work)
    if base is None:
        return Rejection(RejectionKind.OUT_OF_BOUNDS, "its work shares no history with the branch")
    merge = repo.merge(tip, work, base=base)
    if merge.conflicts:
        return Rejection(
            RejectionKind.CONFLICT,
            f"it conflicts with the branch in {listed(merge.conflicts)}",
            "The branch has been merged into your worktree. Resolve the conflict markers in those files.",
        )
    changed = repo.changed(tip, merge.tree)
    if outside := [path for path in changed if not _may_change(contract, task, path)]:
        return Rejection(
            RejectionKind.OUT_OF_BOUNDS,
            f"it changes files outside the task's surface or the plan's scope: {listed(outside)}",
            f"Restore these files to what they are in commit {tip}:\n" + "\n".join(outside[:200]),
        )
    if not changed:
        return Candidate(tip, work, tip, merge.tree)
    if marked := repo.changed(f"-G{_CONFLICT_MARKER}", tip, merge.tree):
        return Rejection(RejectionKind.INCOMPLETE, f"it leaves a conflict unresolved in {listed(marked)}")
    subject = " ".join(task.title.replace("\0", "").split())
    trailers = f"DWP-Plan: {contract.plan}\nDWP-Task: {task.id}\nDWP-Delegation: {run.id}"
    commit = repo.commit(merge.tree, [tip], f"{subject}\n\n{trailers}", signed=True)
    return Candidate(tip, work, commit, merge.tree)


def _may_change(contract: Contract, task: Task, path: str) -> bool:
    # Case is ignored, because on macOS `.DWP/` is the same folder.
    records = path.partition("/")[0].lower() == ".dwp"
    return not records and covers(task.touched_surface, path) and covers(contract.scope.allowed_paths, path)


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
