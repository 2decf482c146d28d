"""Running a control pair for work that is in the repository's own checkout."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from dwp.record.errors import RecordError
from dwp.record.evidence.control_pairs import (
    PairRun,
    conclusive,
    scripts_of,
    start_fingerprint_of,
    why_no_old_side,
)
from dwp.record.evidence.fingerprints import inside
from dwp.record.evidence.gates import GateRun, run_gate
from dwp.record.format.encoding import JsonObject
from dwp.record.ledger import Ledger
from dwp.record.rules import task_rules
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.worktree import git_worktree


class _NoOldSide(Exception):
    pass


def run_control(
    ledger: Ledger,
    task: str,
    criterion: str,
    command: str,
    *,
    artifacts: Sequence[str],
    setup: Sequence[str],
    timeout_s: float,
) -> JsonObject:
    """Run both sides, without the plan's lock, and return the recorded event."""
    root = ledger.folder.repo_root
    with ledger.locked():
        task_rules.check_gate(ledger.state, task, criterion, command)
        if not ledger.state.contract.criterion_by_id[criterion].controlled:
            raise RecordError(f"{criterion} has no regression or discrimination control", remedy="use a gate")
        window, start = ledger.state.window(task, criterion), ledger.state.start(task)
    for name in artifacts:
        path = PurePosixPath(name)
        if (
            path.is_absolute()
            or ".." in path.parts
            or not inside(root, root / name)
            or not (root / name).is_file()
        ):
            raise RecordError(
                f"the artifact {name!r} is not a file of {root}", remedy="give its path from there"
            )

    fingerprint = start_fingerprint_of(start)
    try:
        old, reason = _old_side(root, fingerprint, command, artifacts, setup, timeout_s), None
    except (_NoOldSide, GitError) as error:
        old, reason = None, str(error)
    new = run_gate(command, cwd=root, timeout_s=timeout_s)
    pair = PairRun(artifacts=list(artifacts), start=fingerprint, old=old, new=new)
    with ledger.locked():
        if ledger.state.window(task, criterion) != window:
            raise RecordError(f"{task} was restarted or amended while its pair ran", remedy="run it again")
        return ledger.record_pair(task, criterion, pair, note=(reason or pair.summary)[:400])


def _old_side(
    root: Path,
    fingerprint: JsonObject,
    command: str,
    artifacts: Sequence[str],
    setup: Sequence[str],
    timeout_s: float,
) -> GateRun:
    if reason := why_no_old_side(fingerprint):
        raise _NoOldSide(reason)
    repo = Git(root)
    if repo.commit_at(fingerprint["revision"]) is None:
        raise _NoOldSide("the starting revision is not in the repository")
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Path(scratch, "old")
        try:
            git_worktree.add(repo, checkout, fingerprint["revision"])
            for name in artifacts:
                _copy_in(root / name, checkout, name)
            for step in setup:
                if not run_gate(step, cwd=checkout, timeout_s=timeout_s).passed:
                    raise _NoOldSide(f"the set-up `{step}` fails on the starting revision")
            for script in scripts_of(command):
                if (root / script).exists() and not (checkout / script).exists():
                    raise _NoOldSide(f"the starting revision has no {script}; give it as an --artifact")
            run = run_gate(command, cwd=checkout, timeout_s=timeout_s)
        finally:
            git_worktree.remove(repo, checkout)
    if not conclusive(run):
        raise _NoOldSide("the check did not finish on the starting revision")
    return run


def _copy_in(source: Path, checkout: Path, name: str) -> None:
    target = checkout / name
    if not inside(checkout, target.parent):
        raise _NoOldSide(f"in the starting revision, {name} lies behind a link")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)
