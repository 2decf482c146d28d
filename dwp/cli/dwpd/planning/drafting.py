"""Getting a sound draft from the planner, by sending its mistakes back a bounded number of times."""

import re
import textwrap

from rich.console import Console

from dwp.cli.dwpd import display
from dwp.cli.dwpd.planning.draft_file import DraftFile
from dwp.cli.dwpd.planning.planner import Planner
from dwp.cli.dwpd.planning.trial import CheckTrial
from dwp.control.session import Session
from dwp.errors import DwpError
from dwp.plan.create.task_file import TaskFile, read_task_file
from dwp.plan.create.writing import as_toml
from dwp.plan.planner import prompts
from dwp.plan.planner.answer import Answer, drafted_file, split_answer
from dwp.plan.planner.findings import Finding, Tried, checks_of, findings_in
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import load_settings

MAX_CORRECTIONS = 3  # for the goal, and again for each change that the person asks for


class Drafting:
    def __init__(
        self, goal: str, session: Session, repo: Repository, console: Console, *, may_ask: bool
    ) -> None:
        settings, _ = load_settings(repo.path / ".dwp")
        self.planner = Planner(session, repo.path, console)
        self.saved = DraftFile(repo.path)
        self.file: TaskFile | None = None
        """The latest draft that was valid."""
        self.remarks = ""
        self.tried: dict[str, Tried] = {}
        self.findings: list[Finding] = []
        self._goal = goal
        self._console = console
        self._defaults = settings.task_file_defaults
        self._trial = CheckTrial(session, repo, console, may_ask=may_ask)
        self._trial.allow(map(str.strip, settings.check))
        self._brief = prompts.brief(
            goal, checks=settings.check, setup=settings.setup, regenerate=settings.regenerate
        )
        self._wishes: list[str] = []
        self._doubts_told: set[str] = set()

    def begin(self) -> None:
        self._ask_until_sound("")

    def change(self, wish: str) -> None:
        edited = as_toml(self.read_edits()) if self.saved.is_edited() else None
        self._wishes.append(wish)
        self._ask_until_sound(prompts.about_a_change(wish, edited=edited))

    def is_as_saved(self) -> bool:
        """False if the person has edited the file elsewhere since it was read."""
        assert self.saved.path
        return not self.saved.is_edited() or read_task_file(self.saved.path, self._defaults) == self.file

    def read_edits(self) -> TaskFile:
        """Take the saved file as the draft. The checks that it has gained are the person's own."""
        assert self.file and self.saved.path
        file = read_task_file(self.saved.path, self._defaults)
        self._trial.allow(set(checks_of(file)) - set(checks_of(self.file)))
        self.remarks = ""
        self._take(file)
        return file

    def _ask_until_sound(self, follow_up: str) -> None:
        """Raises `DwpError` if no answer was valid. What is wrong with a valid one is left in `findings`."""
        has_a_draft, last_draft = False, as_toml(self.file) if self.file else None
        for corrections_left in range(MAX_CORRECTIONS, -1, -1):
            brief = prompts.from_the_start(self._brief, self._wishes, last_draft, follow_up)
            answer = split_answer(self.planner.ask(brief, follow_up))
            last_draft = answer.toml or last_draft
            try:
                file = drafted_file(answer, self._defaults, self.file)
            except DwpError as error:
                mistakes = [str(error)]
                self._keep_invalid(answer)
            else:
                has_a_draft, self.remarks = True, answer.remarks
                self.saved.save(as_toml(file), title=file.title or self._goal)
                self._take(file)
                mistakes = self._worth_telling()
            if not (mistakes and corrections_left):
                break
            told = textwrap.indent("\n".join(mistakes), "  ")
            self._console.print(display.text(f"Sending this back to the planner:\n{told}"), soft_wrap=True)
            follow_up = prompts.about_mistakes(mistakes)
        if not has_a_draft:
            said = "" if answer.toml else f"\nThe planner said: {answer.remarks[:2000] or 'nothing'}"
            raise DwpError(
                f"after {MAX_CORRECTIONS} corrections, there is still a mistake in {mistakes[0]}{said}"
            )

    def _keep_invalid(self, answer: Answer) -> None:
        """Until there is a valid draft, even this is worth having, since a person can put it right."""
        if self.file is None and answer.toml:
            has_overlap = re.search(r"^overlap\s*=", answer.toml, re.MULTILINE)
            self.saved.save(("" if has_overlap else 'overlap = "merge"\n') + answer.toml, title=self._goal)

    def _take(self, file: TaskFile) -> None:
        self.file, self.tried, self.findings = file, {}, []
        self.tried = self._trial.of(file)
        self.findings = findings_in(file, self.tried, defaults=list(map(str.strip, self._defaults["check"])))

    def _worth_telling(self) -> list[str]:
        """A doubt is told once, since the planner may have a good reason to keep what it wrote."""
        new = [
            each for each in self.findings if each.weight == "doubt" and each.subject not in self._doubts_told
        ]
        self._doubts_told.update(each.subject for each in new)
        return [each.text for each in self.findings if each.weight == "mistake" or each in new]
