"""Trying a draft's checks. One that an agent wrote runs only in the sandbox, or with a person's consent."""

from collections.abc import Iterable, Sequence

import typer
from rich.console import Console

from dwp.cli.terminal import say
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.plan.create.task_file import TaskFile
from dwp.plan.planner.findings import Tried, checks_of
from dwp.supervisor.git import Repository


class CheckTrial:
    def __init__(self, session: Session, repo: Repository, console: Console, *, may_ask: bool) -> None:
        self._session = session
        self._repo = repo
        self._console = console
        self._may_ask = may_ask
        self._allowed: set[str] = set()
        self._declined: set[str] = set()
        self._tried: dict[tuple[str, str | None], dict[str, Tried]] = {}
        """By the commit that is checked out and the plan's branch, since a test suite can take minutes."""

    def allow(self, commands: Iterable[str]) -> None:
        """These are the person's own."""
        self._allowed.update(commands)

    def of(self, file: TaskFile) -> dict[str, Tried]:
        """How each check fares today. Those that may not be run are left out."""
        tried = self._tried.setdefault((self._repo.head(), file.branch), {})
        new = [each for each in checks_of(file) if each not in tried]
        unseen = [each for each in new if each not in self._allowed]
        found = self._try(new, file.branch, only_in_a_sandbox=bool(unseen))
        if found is None:
            self._ask_about([each for each in unseen if each not in self._declined])
            allowed = [each for each in new if each in self._allowed]
            found = self._try(allowed, file.branch, only_in_a_sandbox=False)
        tried.update((each["command"], Tried(**each)) for each in found or ())
        return {each: tried[each] for each in checks_of(file) if each in tried}

    def _ask_about(self, commands: Sequence[str]) -> None:
        if commands and self._may_ask:
            say("\n".join(["\nThe planner wrote these checks:", *(f"  {each}" for each in commands)]))
            agreed = typer.confirm("Try them now, in a fresh worktree with no sandbox?")
            (self._allowed if agreed else self._declined).update(commands)

    def _try(self, commands: list[str], branch: str | None, *, only_in_a_sandbox: bool) -> list[Json] | None:
        """None if there is no sandbox."""
        if not commands:
            return []
        request = {"commands": commands, "branch": branch, "only_in_a_sandbox": only_in_a_sandbox}
        with self._console.status("Trying the checks on the branch"):
            while True:  # If another command's daemon ends, the session takes over from it.
                answer = self._session.ask("try_checks", repo=str(self._repo.path), **request)
                if not answer["interrupted"]:
                    checks: list[Json] | None = answer["checks"]
                    return checks
