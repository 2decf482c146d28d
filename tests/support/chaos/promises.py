"""dwpd's promises about a finished plan, judged by git, the journal and what its agents and checks noted."""

from itertools import pairwise

from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.record.vocabulary import Cause, Mark, RejectionKind

INTERRUPTIONS = Cause.KEEPER, Cause.NEVER_STARTED, Cause.UNPREPARED, Cause.LAUNCHER, Cause.MESSAGE


def attempts(project):
    """The journal's state, and the writing runs of each task by its name, oldest first."""
    state = Ledger(PlanFolder(project.folder)).state
    return state, {
        task.id.removeprefix("T-"): [each for each in state.runs_of(task.id) if each.role.writes]
        for task in state.contract.tasks
    }


def assert_nothing_lost_or_twice(project):
    landed = project.git("log", "--format=%(trailers:key=DWP-Delegation,valueonly)", "main").split()
    assert len(landed) == len(set(landed))
    state, runs = attempts(project)
    assert all(each.end for each in state.runs.values())
    for name in runs:
        assert project.git("show", f"main:{name}.txt").endswith("right")
        starts = project.starts(name)
        assert len(starts) == len(set(starts)) and set(starts) <= state.runs.keys()
        for run in starts:
            if (project.signals / f"wrote-{run}").exists():
                assert run in project.work(run, f"{name}.txt")


def assert_nothing_unproven(project, passed, reviews, approved):
    """`passed` has a file for each task, in which its check noted each tree that it passed on."""
    trailer = "%(trailers:key=DWP-Delegation,valueonly,separator=%x20)"
    moves = project.git(
        "log", "--walk-reflogs", "--grep-reflog=dwpd: land", f"--format=%H %T {trailer}", "main"
    )
    state, runs = attempts(project)
    assert len(moves.splitlines()) >= len(runs)
    for commit, tree, run in map(str.split, moves.splitlines()):
        name = state.runs[run].task.removeprefix("T-")
        assert tree in (passed / name).read_text(), f"{run} landed unchecked"
        if name in reviews and run not in approved:
            assert "person" not in reviews[name], f"{run} landed without an approval"
            assert "word-0" in project.git("show", f"{commit}:{name}.txt").split(), f"{run} landed unreviewed"


def assert_nothing_wasted(project):
    state, runs = attempts(project)
    for name, each in runs.items():
        for earlier, later in pairwise(each):
            assert _had_cause(project, state, name, earlier, later), f"{later.id} ran in vain after {earlier}"


def _had_cause(project, state, name, earlier, later):
    if any(
        earlier.launch["seq"] < said.seq < later.launch["seq"] for said in state.messages_of(earlier.task)
    ):
        return True
    if earlier.state != "completed":
        return earlier.cause in INTERRUPTIONS
    if earlier.rejection is RejectionKind.CHECK:
        return "right" not in project.work(earlier.id, f"{name}.txt")
    return earlier.rejection in (RejectionKind.CONFLICT, RejectionKind.REVIEW)


def assert_conversations_went_on(project):
    """Only a run that was cut short may leave no conversation to continue."""
    for each in attempts(project)[1].values():
        for earlier, later in pairwise(each):
            if earlier.state == later.state == "completed":
                first, second = (
                    (project.signals / f"thread-{run.id}").read_text() for run in (earlier, later)
                )
                assert first == second, later.marks.get(Mark.AFRESH)
