"""A person's approval of one change. It is written straight to the journal, so it needs no daemon."""

from dwp.errors import DwpError
from dwp.record.ledger import Ledger
from dwp.record.rules.append_rules import marked, person
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.review.change import keep_diff
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.machine import AttemptState, state_of
from dwp.supervisor.state.review import reviews


def run_to_approve(ledger: Ledger, task: str, change: str | None = None) -> Run:
    """With `change`, any other change is refused."""
    run = attempts.latest(ledger.state, task)
    if run is None or not reviews.may_be_approved(ledger.state, run):
        raise DwpError(
            f"{task} does not wait for an approval", remedy="`dwpd status` shows what it waits for"
        )
    if change is not None and change != reviews.change_of(run):
        raise DwpError(
            f"the change that waits in {task} is not {change!r:.80}, so nothing was done",
            remedy=f"read it with `dwpd review {task}`",
        )
    return run


def approve(ledger: Ledger, task: str, change: str, *, authority: str, marker: str) -> Run:
    """The sign-offs come first and count by themselves, so one that is cut short can simply be repeated."""
    with ledger.locked():
        run = run_to_approve(ledger, task, change)
        evidence = paths.reviewed_diff(run)
        for criterion in attempts.unsigned(ledger.state, run):
            if state_of(run) is AttemptState.UNCHANGED:
                keep_diff(ledger.folder, ledger.state, run, evidence, b"")
            ledger.signoff(criterion, task=task, evidence_path=evidence, authority=authority, marker=marker)
        approver = person(authority)
        ledger.mark(
            run.id, Mark.APPROVED, f"by {approver.identity}", actor=approver, note=marked(None, marker)
        )
    return run
