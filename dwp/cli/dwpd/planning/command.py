"""`dwpd plan`: show the planner's draft, and let a person approve it, edit it or have it changed."""

import json
import os
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import typer

from dwp.cli.dwpd import display
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, can_ask
from dwp.cli.dwpd.create.proposal import Proposal, create_approved, propose, show
from dwp.cli.dwpd.planning.drafting import Drafting
from dwp.cli.dwpd.run import INTERRUPTED, run_plan
from dwp.cli.dwpd.sentences.start import set_up_first, unseen_changes
from dwp.cli.dwpd.sentences.typed import typed_text
from dwp.cli.terminal import complain, interrupt_at_ending_signals, say
from dwp.control.session import Session, refuse_delegates
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.plan.create.drafts import drafts_folder
from dwp.plan.create.sentence import checked_text
from dwp.plan.planner.findings import checks_of
from dwp.record.files.folder import PlanFolder
from dwp.supervisor.git import Repository
from dwp.wording import listed

_CHOICES = ("approve", "edit", "change", "quit")


def plan(text: str, *, review: bool, yes: bool, as_json: bool) -> int:
    refuse_delegates()
    repo, goal = Repository.around(Path.cwd()), checked_text(typed_text(text), "goal")
    if not goal:
        raise DwpError("the goal is empty", remedy='say what you want, such as "Add search to the blog"')
    repo.head()
    if not set_up_first(repo, yes=yes, as_json=as_json):
        return NEEDS_A_PERSON
    drafts_folder(repo.path).mkdir(parents=True, exist_ok=True)  # Before anything is paid for.
    interrupt_at_ending_signals()
    with Session(state_directory()) as session:
        planning = _Planning(goal, session, repo, review=review, yes=yes, as_json=as_json)
        status = planning.carry_out()
    if planning.folder and not as_json:
        if planning.may_ask and typer.confirm("Run it now?", default=True):
            return run_plan(planning.folder.path)
        say(f"Next: `dwpd run {planning.folder.name}`.")
    return status


class _Planning:
    def __init__(
        self, goal: str, session: Session, repo: Repository, *, review: bool, yes: bool, as_json: bool
    ) -> None:
        self.may_ask = can_ask() and not (yes or as_json)
        self.folder: PlanFolder | None = None
        self._repo = repo
        self._review = review
        self._yes = yes
        self._as_json = as_json
        self._console = display.new_console()
        self._console.quiet = as_json
        self._drafting = Drafting(goal, session, repo, self._console, may_ask=self.may_ask)
        self._proposal: Proposal | None = None

    def carry_out(self) -> int:
        """However it ends, the person learns where the draft is and what it cost."""
        problem = None
        try:
            for warning in unseen_changes(self._repo):
                complain(f"warning: {warning}")
            self._console.print("The planner is studying the repository.")
            self._drafting.begin()
            proposal = self._decide() if self.may_ask else self._decide_unattended()
            if proposal:
                self.folder = create_approved(proposal, self._repo, self._drafting.saved.path)
            status = 0 if self.folder else NEEDS_A_PERSON
        except (KeyboardInterrupt, typer.Abort):
            status = INTERRUPTED
        except (DwpError, OSError) as error:
            status, problem = 1, str(error)
            complain(f"error: {problem}")
        say(json.dumps(self._document(problem), indent=2) if self._as_json else "\n".join(self._account()))
        return status

    def _decide_unattended(self) -> Proposal | None:
        proposal = self._show()
        if self._yes and any(each.weight == "mistake" for each in self._drafting.findings):
            complain("--yes does not approve a plan that could not start.")
            return None
        return proposal if self._yes else None

    def _decide(self) -> Proposal | None:
        """The proposal, if it is approved. An error in a step costs only that step."""
        drafting = self._drafting
        proposal: Proposal | None = self._show()
        while (choice := _choose()) != "quit":
            try:
                if choice == "approve" and proposal and drafting.is_as_saved():
                    return proposal
                proposal = None
                if choice == "change":
                    drafting.change(checked_text(typer.prompt("What should change"), "change"))
                else:
                    if choice == "edit":
                        drafting.saved.edit()
                    drafting.read_edits()
                proposal = self._show()
            except DwpError as error:
                complain(f"error: {error}")
        return None

    def _show(self) -> Proposal:
        drafting = self._drafting
        assert drafting.file
        proposal = propose(drafting.file, self._repo, review=self._review, in_full=True)
        warnings = [*proposal.warnings, *(each.text for each in drafting.findings)]
        if untried := [f"`{each}`" for each in checks_of(drafting.file) if each not in drafting.tried]:
            warnings.append(f"there is no sandbox, so these checks have not been tried: {listed(untried)}")
        remarks = textwrap.indent(drafting.remarks, "  | ", lambda _: True)
        opening = [f"\nThe planner said:\n{remarks}\n" if remarks else ""]
        self._proposal = replace(proposal, preview=[*opening, *proposal.preview], warnings=warnings)
        show(self._proposal, as_json=self._as_json)
        return self._proposal

    def _account(self) -> Iterator[str]:
        used, path = self._drafting.planner.used, self._drafting.saved.path
        if turns := used["turns"]:
            yield f"The planner took {turns} turn{'s' * (turns > 1)}: {display.usage(used)}."
        if self.folder:
            yield f"Created .dwp/plans/{self.folder.name}\n"
        elif path:
            name = shlex.quote(os.path.relpath(path))
            yield "No plan was made, and the draft is saved.\n"
            yield f"Next: read or edit it, and `dwpd create {name}`."

    def _document(self, problem: str | None) -> Json:
        drafting = self._drafting
        proposed = self._proposal.as_json(self.folder) if self._proposal else {"version": 1, "plan": None}
        return proposed | {
            "file": drafting.saved.path and str(drafting.saved.path),
            "remarks": drafting.remarks,
            "tried": [each._asdict() for each in drafting.tried.values()],
            "planner": drafting.planner.used,
            "error": problem,
        }


def _choose() -> str:
    while True:
        typed = typer.prompt("Approve, edit, change in words, or quit? [a/e/c/q]").strip().lower()
        if chosen := next((each for each in _CHOICES if typed in (each, each[0])), None):
            return chosen
