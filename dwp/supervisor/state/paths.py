"""The names of a run's id, branch and files. Paths are relative to the plan's folder."""

import secrets

from dwp.record.runs import Run, work_branch
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, Role

# How the ids of the runs of `dwpd doctor` and `dwpd plan` begin. No other run's id has a dot.
DOCTOR_PREFIX = "rehearsal."
PLANNER_PREFIX = "planner."
# The end of the output with which the plan's check last failed on the branch.
BROKEN_BRANCH_FILE = "analysis_results/broken_branch.md"


def new_id(state: PlanState, task: str, role: Role = Role.DELEGATE) -> str:
    is_review = role is Role.REVIEWER
    count = sum((run.role is Role.REVIEWER) == is_review for run in state.runs_of(task)) + 1
    attempt = f"review-{count}" if is_review else count
    return f"{task.removeprefix('T-')[:40] or 'invariants'}-{attempt}-{secrets.token_hex(3)}"


def lease_owner(run_id: str) -> str:
    return f"dwpd:{run_id}"


def undo_id(asked_seq: int) -> str:
    """It stands in for a run's id in the names of a revert's ref and files."""
    return f"undo.{asked_seq}"


def branch_of(state: PlanState, run_id: str) -> str:
    return work_branch(state.contract.plan, run_id)


def results_of(run_id: str) -> str:
    return f"analysis_results/delegations/{run_id}"


def brief_file(run_id: str) -> str:
    return f"{results_of(run_id)}/brief.md"


def brought_file(run_id: str) -> str:
    """It lists where the plan's files that the run wrote were put, one on each line."""
    return f"{results_of(run_id)}/brought.txt"


def full_brief_file(run_id: str) -> str:
    """Only a run that continues a conversation has one, since its brief holds only what is new."""
    return f"{results_of(run_id)}/full_brief.md"


def candidate_diff(run_id: str, change: str = "") -> str:
    """A run's first change has the plain name, and any later one has its id in the name."""
    return f"{results_of(run_id)}/candidate{change and '.'}{change}.diff"


def reviewed_diff(run: Run) -> str:
    """The diff of its present change, which a sign-off must cite."""
    change = run.marks.get(Mark.CHANGE)
    return change.note if change else candidate_diff(run.id)


def sign_off_file(task: str, seq: int) -> str:
    return f"analysis_results/done/{task}-{seq}.md"


def hold_file(run_id: str) -> str:
    return f"{results_of(run_id)}/hold.md"


def rejection_file(run_id: str) -> str:
    return f"{results_of(run_id)}/rejection.md"
