"""`dwpd done`: a person says that they have done a task, or the final review."""

import typer

from dwp.cli.authority import ask_for_word, authority_in
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, can_ask, report
from dwp.cli.dwpd.selection import find_task, how_to_go_on
from dwp.control.session import Session, refuse_delegates
from dwp.home import state_directory
from dwp.plan.security_review import SECURITY_REVIEW
from dwp.supervisor.state import attempts
from dwp.wording import listed


def complete(
    name: str, plan: str | None, *, findings: str, since: str, human_note: str | None, as_json: bool
) -> int:
    refuse_delegates()
    ledger, task = find_task(name, plan)
    folder, tasks = ledger.folder, ledger.state.contract.task_by_id
    owes_findings = (
        attempts.is_the_review(ledger.state, tasks[task]) and not (folder.path / SECURITY_REVIEW).exists()
    )
    if owes_findings and not findings and can_ask():
        findings = typer.prompt("What did your review find?", prompt_suffix=" ", err=True)
    if not (marker := ask_for_word("This", human_note)):
        return NEEDS_A_PERSON
    word = {
        "authority": authority_in(folder.repo_root),
        "marker": marker,
        "findings": findings,
        "since": since,
    }
    with Session(state_directory()) as session:
        outcome = session.ask("done", plan=str(folder.path), task=task, **word)

    is_complete = not outcome["missing"]
    lines = [
        f"{task} is complete, at {outcome['commit'][:12]}" if is_complete else f"{task} is not complete:"
    ]
    lines += (f"  {each}" for each in outcome["missing"])
    lines += (f"  | {line}" for line in outcome["output"].splitlines())
    if outcome["uncommitted"]:
        lines.append(f"Your changes to these files are not on the branch: {listed(outcome['uncommitted'])}")
    ledger.refresh()
    has_more = any(ledger.state.status(each) != "completed" for each in tasks)
    if is_complete and has_more and not session.is_served:
        lines.append(how_to_go_on(folder.path))
    report(
        {"version": 1, "task": task, "complete": is_complete, **outcome}, "\n".join(lines), as_json=as_json
    )
    return 0 if is_complete else NEEDS_A_PERSON
