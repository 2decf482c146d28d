"""Reading what a delegation left, from the plan's folder and repository."""

import json
from pathlib import Path

from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.supervisor import attempts
from dwp.supervisor.open_plan import OpenPlan
from dwp.supervisor.spent_branches import landed_candidate
from dwp.supervisor.store import Store


def answer_of(folder: Path, delegation_id: str) -> str:
    path = folder / attempts.results_of(delegation_id) / "outcome.json"
    return str(json.loads(path.read_bytes())["answer"]) if path.exists() else ""


def diff_of(folder: Path, delegation_id: str, *, stat: bool) -> str:
    plan = OpenPlan(folder, Store(state_directory()))
    branch = attempts.branch_of(plan.state, delegation_id)
    work = plan.repo.find(branch)
    options = ["--no-ext-diff", "--no-color", "--stat" if stat else "--binary"]
    if work is None:
        if landed := landed_candidate(plan, plan.state.runs[delegation_id]):
            return plan.repo.git("diff", *options, landed.tip, landed.commit, "--")
        raise DwpError(f"{delegation_id} has left no work here: there is no branch {branch}")
    # Landing makes one new commit, so the work and the branch still part where the work began.
    return plan.repo.git("diff", *options, f"refs/heads/{plan.branch}...{work}", "--")
