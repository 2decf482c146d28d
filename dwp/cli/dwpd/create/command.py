"""`dwpd create`: show the plan that a task file makes, and write it once it is approved."""

import json
from importlib.resources import files
from pathlib import Path

from dwp.cli.authority import authority_in, human_marker
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, is_agreed
from dwp.cli.dwpd.create.proposal import can_delegate, create_approved, propose, show, task_file_defaults
from dwp.cli.dwpd.selection import find_plan, run_command
from dwp.cli.terminal import complain, say
from dwp.control.session import refuse_delegates
from dwp.errors import DwpError
from dwp.plan.create.amend import amend_plan
from dwp.plan.create.task_file import read_task_file
from dwp.plan.origin import remember_task_file, task_file_of
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.supervisor.git import Repository


def print_example() -> None:
    print((files("dwp.plan.create") / "example.toml").read_text(encoding="utf-8"), end="")


def create_from(path: Path, *, review: bool, yes: bool, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    proposal = propose(read_task_file(path, task_file_defaults(repo)), repo, review=review)
    show(proposal, as_json=as_json)
    folder = None
    if is_agreed("Approve this plan?", yes=yes, as_json=as_json):
        folder = create_approved(proposal, repo, path)
    if as_json:
        say(json.dumps(proposal.as_json(folder), indent=2))
    elif folder:
        steps = "`dwpd doctor latest`, and `dwpd run latest`"
        if not can_delegate(repo):
            steps = "`dwpd init`, and then add `--amend latest` to this command"
        say(f"Created .dwp/plans/{folder.name}\n\nNext: {steps}.")
    return 0 if folder else NEEDS_A_PERSON


def amend_from(named: Path | None, plan: str, *, review: bool, human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    ledger = Ledger(folder := PlanFolder(find_plan(plan)))
    repo, path = Repository(folder.repo_root), _task_file(folder, named)
    proposal = propose(read_task_file(path, task_file_defaults(repo)), repo, review=review, live=ledger.state)
    show(proposal, as_json=as_json)
    # --yes will not do: an agent could raise its own budget, or weaken its checks.
    if marker := human_marker(human_note):
        amend_plan(ledger, proposal.draft, authority=authority_in(repo.path), marker=marker)
        remember_task_file(folder, path)
    else:
        complain("Nothing was written. An amendment needs your word at a terminal, or --human-note FILE.")
    if as_json:
        say(json.dumps(proposal.as_json(folder if marker else None), indent=2))
    elif marker:
        say(f"Amended {folder.name}\n\nNext: `{run_command(folder.path)}`.")
    return 0 if marker else NEEDS_A_PERSON


def _task_file(folder: PlanFolder, named: Path | None) -> Path:
    """Outside the plan's repository, a file of the folder that we are in is likely another plan's."""
    home = folder.repo_root.resolve()
    is_at_home = _repository_of(Path.cwd()) == home
    usual = Path("tasks.toml")
    own = task_file_of(folder, usual if is_at_home and usual.exists() else None)
    other = _repository_of(named.resolve()) if named and named.resolve() != own.resolve() else None
    if other not in (None, home) and not is_at_home:
        raise DwpError(
            f"{named} belongs to {other}, and {folder.name} to {home}",
            remedy=f"leave the file out, to use {own}; or give this command in the plan's repository",
        )
    return named or own


def _repository_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if (each / ".git").exists()), None)
