"""The conversation with the planner, which the daemon runs one turn at a time."""

from pathlib import Path

from rich.console import Console
from rich.status import Status

from dwp.cli.dwpd import display
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.plan.planner.prompts import GO_ON

MAX_STARTS = 4  # for one turn
# Its daemon fell silent, its keeper died, or its account is spent and the next one may not be.
_WORTH_ANOTHER_START = ("limit", "keeper", "usage_limit")
_MAY_BE_THE_ANSWER = ("message", "output")  # That is shown once it has been read.


class Planner:
    def __init__(self, session: Session, repo: Path, console: Console) -> None:
        self._session = session
        self._repo = repo
        self._console = console
        self._conversation: Json | None = None
        self._runs: dict[str, Json] = {}
        """The latest news of each."""

    def ask(self, brief: str, follow_up: str) -> str:
        """Its answer. An agent that cannot continue the conversation gets `brief` in place of `follow_up`."""
        problem = "the daemon was stopped"
        for _ in range(MAX_STARTS):
            ended = self._take_turn(brief, follow_up)
            if not ended["interrupted"]:
                if not ended["cause"]:
                    return str(ended["answer"])
                problem = ended["detail"]
                if ended["cause"] not in _WORTH_ANOTHER_START:
                    break
            follow_up = follow_up or GO_ON
        raise DwpError(
            f"the planner gave no answer: {problem.rstrip('.')}", remedy="`dwpd doctor` gives the remedy"
        )

    @property
    def used(self) -> Json:
        """The sums over all its turns. None is unknown, which is not 0."""
        started = [run for run in self._runs.values() if "agent" in run]

        def total(figure: str) -> float | None:
            known = [run[figure] for run in started if run.get(figure) is not None]
            return sum(known) if known else None

        return {"turns": len(started), "tokens": total("tokens"), "cost_usd": total("cost_usd")}

    def _take_turn(self, brief: str, follow_up: str) -> Json:
        with self._console.status("Starting the planner") as status:
            return self._session.ask(
                "ask_planner",
                lambda news: self._hear(news, status),
                repo=str(self._repo),
                brief=brief,
                follow_up=follow_up,
                conversation=self._conversation,
            )

    def _hear(self, news: Json, status: Status) -> None:
        before = self._runs.get(news["run"], {})
        self._runs[news["run"]] = news
        self._conversation = news.get("conversation") or self._conversation
        if (why := news.get("waiting")) and why != before.get("waiting"):
            self._console.print(display.text(f"  waiting: {why}", "yellow"))
        action = news.get("action")
        if action and action != before.get("action") and action["kind"] not in _MAY_BE_THE_ANSWER:
            line = display.text("  " + " ".join(display.doing(news).split()), "dim")
            self._console.print(line, no_wrap=True, overflow="ellipsis")
        if "agent" in news:
            tokens = f", {self.used['tokens']:,} tokens so far" if self.used["tokens"] else ""
            status.update(display.text(f"{news['agent']} is planning on {news['host']}{tokens}"))
