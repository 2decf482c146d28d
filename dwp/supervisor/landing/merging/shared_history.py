"""Work on a branch that people push to as well, whose history may only grow. All of it blocks."""

from typing import NamedTuple

from dwp.supervisor.git import Repository
from dwp.supervisor.landing.merging import append_only, trees
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import pulls

_MERGED = "Merge the latest commits"
_TOOK_THEIRS = "Take the other side of a conflict, for a follow-up to resolve"
_FORK = "DWP-Merge-Base"


class OneSidedMerge(NamedTuple):
    commit: str
    ours: str
    theirs: str
    fork: str


class Joined(NamedTuple):
    commit: str  # Files that conflict have markers in it.
    conflicts: list[str]


def fork_of(repo: Repository, one: str, other: str) -> str:
    return repo.git("merge-base", one, other)


def seen_by(repo: Repository, work: str, head: str, *, tip: str) -> str:
    """The pull request's newest commit that the work contains, rather than one of the base's commits."""
    forks = repo.git("merge-base", "--all", work, head).split()
    return next((each for each in forks if not descends(repo, tip, of=each)), forks[0])


def descends(repo: Repository, commit: str, *, of: str) -> bool:
    return repo.git("merge-base", commit, of, allow=[1, 128]) == of


def join(plan: PlanContext, ours: str, theirs: str) -> Joined:
    """A commit that has both in its history."""
    repo = plan.repo
    fork, *others = repo.git("merge-base", "--all", ours, theirs).split()
    if fork in (ours, theirs):
        return Joined(theirs if fork == ours else ours, [])
    # A merge from only one of several forks would bring back lines that one side has removed.
    for other in others:
        fork = join(plan, fork, other).commit
    merge = trees.merge(repo, ours, theirs, base=fork)
    merge = append_only.settle(repo, merge, plan.state.options, labels=(ours, theirs))
    return Joined(repo.commit(merge.tree, [ours, theirs], _MERGED, signed=True), list(merge.conflicts))


def join_with_theirs(plan: PlanContext, ours: str, theirs: str) -> str:
    """As `join`, but with their version of each file that conflicts."""
    commit, conflicts = join(plan, ours, theirs)
    if not conflicts:
        return commit
    tree = _with_files_of(plan.repo, theirs, conflicts, into=plan.repo.tree(commit))
    return plan.repo.commit(tree, [ours, theirs], _MERGED, signed=True)


def head_of(plan: PlanContext, task: str) -> str | None:
    """The head of the task's open pull request, as it was last fetched."""
    pull = pulls.open_of_task(plan.state, task)
    return (
        pull and plan.repo.git("rev-parse", "-q", "--verify", pulls.fetched_ref(pull.branch), allow=[1])
    ) or None


def given(plan: PlanContext, task: str, *, tip: str, work: str) -> str:
    """The tip with what the work took over from its pull request, for which its agent does not answer."""
    head = head_of(plan, task)
    return join(plan, tip, seen_by(plan.repo, work, head, tip=tip)).commit if head else tip


def conflicts(repo: Repository, ours: str, theirs: str) -> list[str]:
    """As a forge sees them, which settles none."""
    return list(trees.merge(repo, ours, theirs, base=fork_of(repo, ours, theirs)).conflicts)


def take_theirs(repo: Repository, ours: str, theirs: str, in_place_of: str | None) -> tuple[str, list[str]]:
    """Merge, with their version of each file that conflicts. Return the commit and those files.

    `theirs` may be a squash or a rebase of the commit `in_place_of`, which its history does not show.
    """
    if descends(repo, theirs, of=ours):
        return theirs, []
    fork = fork_of(repo, ours, in_place_of if in_place_of and repo.has_commit(in_place_of) else theirs)
    merge = trees.merge(repo, ours, theirs, base=fork)
    if not (paths := list(merge.conflicts)):
        return repo.commit(merge.tree, [ours, theirs], _MERGED, signed=True), []
    tree = _with_files_of(repo, theirs, paths, into=merge.tree)
    return repo.commit(tree, [ours, theirs], f"{_TOOK_THEIRS}\n\n{_FORK}: {fork}", signed=True), paths


def _with_files_of(repo: Repository, commit: str, paths: list[str], *, into: str) -> str:
    removed = dict.fromkeys(paths, trees.Entry("0", "0" * len(commit)))
    return trees.replaced(repo, into, removed | trees.entries(repo, commit, paths))


def one_sided_merges(repo: Repository, tip: str, *, since: str) -> list[OneSidedMerge]:
    """Those that `take_theirs` made on top of `since`, oldest first."""
    line = f"--format=%H %P %(trailers:key={_FORK},valueonly,separator=%x20)"
    only = ("--merges", "--ancestry-path", "--fixed-strings", f"--grep={_TOOK_THEIRS}")
    found = repo.git("log", "--no-show-signature", "--reverse", *only, line, f"{since}..{tip}", "--")
    return [OneSidedMerge(*ids) for ids in map(str.split, found.splitlines()) if len(ids) == 4]
