"""`dwpd create`: show the plan that some tasks make, and write it once it is approved."""

import json
from importlib.resources import files
from pathlib import Path

from dwp.cli.authority import ask_for_word, authority_in
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, is_agreed
from dwp.cli.dwpd.create.proposal import create_approved, show
from dwp.cli.dwpd.create.reading import Request, read_amendment, read_new_plan
from dwp.cli.dwpd.selection import find_plan, run_command
from dwp.cli.terminal import say
from dwp.control.session import refuse_delegates
from dwp.plan.create.amend import amend_plan
from dwp.plan.create.writing import rewrite
from dwp.plan.origin import generated_task_file, remember_task_file
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.supervisor.capacity.placement import can_delegate
from dwp.supervisor.git import Repository


def print_example() -> None:
    print((files("dwp.plan.create") / "example.toml").read_text(encoding="utf-8"), end="")


def create_from(request: Request, *, yes: bool, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    proposal, task_file, items = read_new_plan(request, repo)
    show(proposal, as_json=as_json)
    folder = None
    if is_agreed("Approve this plan?", yes=yes, as_json=as_json):
        folder = create_approved(proposal, repo, task_file)
        if items:
            items.write(folder)
    if as_json:
        say(json.dumps(proposal.as_json(folder), indent=2))
    elif folder:
        steps = "`dwpd doctor latest`, and `dwpd run latest`"
        if not can_delegate(repo):
            steps = "`dwpd init`, and then `dwpd create --amend latest`"
        say(f"Created .dwp/plans/{folder.name}\n\nNext: {steps}.")
    return 0 if folder else NEEDS_A_PERSON


def amend_from(request: Request, plan: str, *, human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    ledger = Ledger(folder := PlanFolder(find_plan(plan)))
    proposal, task_file, items = read_amendment(request, ledger)
    show(proposal, as_json=as_json)
    # --yes will not do: an agent could raise its own budget, or weaken its checks.
    if marker := ask_for_word("An amendment", human_note):
        amend_plan(ledger, proposal.draft, authority=authority_in(folder.repo_root), marker=marker)
        task_file = task_file or generated_task_file(folder)
        remember_task_file(folder, task_file)
        if items:
            rewrite(task_file, proposal.file)
            items.write(folder)
    if as_json:
        say(json.dumps(proposal.as_json(folder if marker else None), indent=2))
    elif marker:
        say(f"Amended {folder.name}\n\nNext: `{run_command(folder.path)}`.")
    return 0 if marker else NEEDS_A_PERSON
