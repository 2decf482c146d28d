"""Recording a person's decision about a run, and then seeing what comes of it."""

from pathlib import Path

from dwp.cli.authority import ask_for_word, authority_in
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, report
from dwp.cli.dwpd.selection import find_task, how_to_go_on
from dwp.cli.dwpd.steering import runs
from dwp.cli.terminal import complain
from dwp.control.session import Session, refuse_delegates
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.plan.create.widen import widening
from dwp.plan.origin import is_from_a_task_file
from dwp.record.ledger import Ledger
from dwp.record.vocabulary import Mark
from dwp.supervisor.review import approval
from dwp.supervisor.state import attempts
from dwp.supervisor.state.machine import AttemptState, state_of
from dwp.supervisor.state.review import reviews
from dwp.wording import listed


def approve(name: str, plan: str | None, *, change: str | None, human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    ledger, task = find_task(name, plan)
    # The person may take long to answer, and must not approve a change that came meanwhile.
    change = reviews.change_of(approval.run_to_approve(ledger, task, change))
    if not (marker := ask_for_word("An approval", human_note)):
        return NEEDS_A_PERSON
    run = approval.approve(
        ledger, task, change, authority=authority_in(ledger.folder.repo_root), marker=marker
    )
    with Session(state_directory()) as session:
        return wait_for_outcome(session, ledger.folder.path, run.id, as_json=as_json)


def recheck(name: str, plan: str | None, *, allow: list[str], human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    ledger, task = find_task(name, plan)
    last, asked_at = attempts.latest(ledger.state, task), ledger.state.last_seq
    if allow and not _widen(ledger, task, allow, human_note):
        return NEEDS_A_PERSON
    with Session(state_directory()) as session:
        try:
            run_id = session.ask("recheck", plan=str(ledger.folder.path), task=task)["id"]
        except DwpError:
            # A daemon that saw the amendment may have begun the recheck by itself.
            ledger.refresh()
            begun = last and ledger.state.runs[last.id].marks.get(Mark.RECHECK)
            if not (last and begun and begun.seq > asked_at):
                raise
            run_id = last.id
        return wait_for_outcome(session, ledger.folder.path, run_id, as_json=as_json)


def _widen(ledger: Ledger, task: str, allow: list[str], human_note: str | None) -> bool:
    """Return False if the person's word is lacking."""
    last, change = attempts.latest(ledger.state, task), widening(ledger.state, task, allow)
    if last is None or state_of(last) not in (AttemptState.REJECTED, AttemptState.FAILED):
        raise DwpError(f"{task} has no rejected or failed work", remedy="`dwpd status` shows where it stands")
    if not change.paths:
        return True
    complain(f"{task} will also be allowed to change {', '.join(change.paths)}.")
    if change.no_longer_parallel:
        complain(
            f"These may then share files, so are no longer parallel_safe: {listed(change.no_longer_parallel)}"
        )
    if not (marker := ask_for_word("An amendment", human_note)):
        return False
    authority = authority_in(ledger.folder.repo_root)
    with ledger.locked():
        draft = widening(ledger.state, task, allow).draft
        ledger.amend(draft, authority=authority, reason=f"{task} may change more files", marker=marker)
    if is_from_a_task_file(ledger.state.contract):
        complain("Change its `files` in the task file too, or your next amendment will undo this.")
    return True


def wait_for_outcome(session: Session, folder: Path, run_id: str, *, as_json: bool) -> int:
    """Wait until the run's work has landed or needs a person again, and return the exit status."""
    run = runs.wait(session, folder, run_id)
    has_landed = run["fate"] == Mark.LANDED
    lines = [
        f"{run['task']} is complete" if has_landed else f"{run['task']} is {run['fate']}: {run['reason']}"
    ]
    lines += runs.failure_of(folder, run)
    if run["fate"] == Mark.AWAITING:
        lines = [f"{run['task']} has passed its checks, and its change as it is now needs a review"]
    if run["fate"] == Mark.HELD:
        lines.append("The work is kept, and no retry is spent. First remove the cause.")
    if not session.is_served:
        lines.append(how_to_go_on(folder))
    report(run, "\n".join(lines), as_json=as_json)
    return 0 if has_landed else NEEDS_A_PERSON
