"""Which task answers for a file, and for what a conflict took from it, in a plan with one pull request."""

from collections.abc import Iterator, Sequence

from dwp.record.evidence.dropped_landings import Landing, landings_of
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.merging import shared_history, trees
from dwp.supervisor.landing.merging.shared_history import OneSidedMerge
from dwp.supervisor.pulls.feedback import Piece
from dwp.wording import listed


def landings(state: PlanState, *, before_seq: int | None = None) -> list[Landing]:
    """Those of all tasks, oldest first."""
    by_seq = {
        state.runs[each.run].marks[Mark.LANDED].seq: each
        for task in state.contract.tasks
        for each in landings_of(state, task.id)
    }
    return [by_seq[seq] for seq in sorted(by_seq) if before_seq is None or seq < before_seq]


def of_files(repo: Repository, landed: Sequence[Landing]) -> dict[str, str]:
    """The task that last changed each file. Blocks."""
    # Work that changed nothing has landed as somebody else's commit, which lacks its trailer.
    options = ("--no-walk", "--no-show-signature", "--format=", "--name-only", "--no-renames", "-F")
    return {
        path: each.task
        for each in landed
        for path in repo.paths("log", *options, f"--grep=DWP-Delegation: {each.run}", each.commit, "--")
    }


def losses(repo: Repository, merge: OneSidedMerge, landed: Sequence[Landing]) -> Iterator[tuple[str, Piece]]:
    """What each task has to do again. Blocks."""
    owners = of_files(
        repo, [each for each in landed if shared_history.descends(repo, merge.ours, of=each.commit)]
    )
    lost = trees.merge(repo, merge.ours, merge.theirs, base=merge.fork).conflicts
    for task in dict.fromkeys(owners[path] for path in lost if path in owners):
        files = [path for path in lost if owners.get(path) == task]
        literal = (f":(literal){each}" for each in files)
        patch = repo.git("diff", "--no-ext-diff", "--no-color", merge.fork, merge.ours, "--", *literal)
        what = f"others changed {listed(files)} too, and the branch now has their version"
        text = (
            "Make this change again there, and keep what both sides meant to do. If it is cut short or"
            f" binary, the commit {merge.ours} has your version.\n\n{patch}"
        )
        yield task, Piece(loss_identity(merge), what, text)


def loss_identity(merge: OneSidedMerge) -> str:
    return f"conflict {merge.commit}"
