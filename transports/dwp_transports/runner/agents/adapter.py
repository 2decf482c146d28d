"""The seam between dwpd and an agent's CLI.

The launcher loads every adapter each time it starts an agent. So at the top of its module an adapter imports
only what the launcher has loaded anyway, and compiles no pattern.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from ..util.json_lines import Json
from .sessions import SessionFiles, SessionSearch
from .steps import Step
from .usage import Count

FailureCause = Literal["agent", "login", "usage_limit"]
HTTP_CAUSES: dict[str, FailureCause] = {"401": "login", "429": "usage_limit"}


class Turn(NamedTuple):
    """What one run asks of a CLI. Whatever is empty is left to the CLI."""

    prompt: str
    ask: bool = False
    """Its permission checks stay on."""
    model: str = ""
    effort: str = ""
    resume: str = ""
    """The id of the conversation that the prompt continues."""
    max_usd: str = ""
    """What it may spend, for a CLI that `takes_budget`."""


class Result(NamedTuple):
    """What a closing event says of a run. The last one stands."""

    failed: bool
    cause: FailureCause = "agent"
    message: str = ""
    may_recover: bool = False
    """The CLI reports this failure also while it is still retrying."""
    clears_errors: bool = False
    """This success shows that the CLI recovered from any failure that it reported earlier."""
    over_budget: bool = False
    """The CLI stopped itself for what it had spent."""


class AgentAdapter(Protocol):
    """All that dwpd knows of one CLI. An adapter keeps nothing about a run.

    Events are the agent's output, so they may have any shape. No method raises for one, and each method
    passes over the events that it does not know.
    """

    name: str
    """The kind, as the settings and `ak` spell it."""
    program: str
    login_variables: Sequence[str]
    """The secrets that it can sign in with. An agent gets one only if `agent.env` names it."""
    plain_variables: Sequence[str] = ()
    """The variables that choose its account, provider or model and are no secrets. They always pass."""
    mistaken_keys: Sequence[str] = ()
    """Keys that one would expect it to sign in with, in place of the first of `login_variables`."""
    hosts: Sequence[str] = ()
    """Where its maker serves models and renews logins. On a private network, the agent may reach these."""
    project_files: Sequence[str] = ()
    """The files and folders of a project that hold its instructions and settings. A bare name is anywhere."""
    profile_folders: Mapping[str, str]
    """The variables that send it to a named profile, each with its folder within that profile."""
    meters: frozenset[str]
    """The abilities that a limit may rely on: `meter_tokens` and `meter_spend`."""
    takes_budget: bool = False
    """It reports its cost too late for a keeper to stop it, unless it is given `Turn.max_usd`."""
    prompt_on_stdin: bool
    pane_flags: Sequence[str]
    """What it needs in a pane, whichever launcher starts it."""
    closing_types: Sequence[str]
    """The `type` of each event that `result` reads. A keeper stores the last few of these."""
    usage_marks: Sequence[str]
    """Each event that `count_usage` reads holds one of these strings. Other lines are never parsed."""

    def account_paths(self, env: Mapping[str, str], home: Path) -> list[Path]:
        """Where its default account keeps its login and sessions. In a sandbox it may write these."""
        return []

    def headless_argv(self, turn: Turn) -> list[str]:
        """The command that takes one turn and exits. Raises `ValueError` if it cannot do all of it."""

    def interactive_argv(
        self, *, ask: bool, trust: Path | None, model: str = "", effort: str = ""
    ) -> list[str]:
        """The command for its own interface. The model and the effort come last.

        Raises `ValueError`, with the reason, if it has no such interface, or cannot pass those on.
        """

    def answer(self, event: Json, so_far: str | None) -> str | None:
        """The agent's last message once this event has passed."""

    def steps(self, event: Json) -> list[Step]:
        """What this event shows the agent saying or doing, for `dwpd logs` and `dwpd status`."""

    def result(self, event: Json) -> Result | None:
        """The one place that decides whether a CLI reported a failure, and of which kind."""

    def reset_time(self, event: Json, *, after: float, utc_offset_s: float | None) -> float | None:
        """When the usage limit that this event reports is over, in epoch seconds, if it says."""

    def count_usage(self, event: Json, count: Count) -> None:
        """Add what an event says was used. An event that is given twice counts once."""

    def session_files(self, search: SessionSearch, count: Count) -> SessionFiles:
        """A reader of the usage that the CLI notes on disk and prints late, or never."""


def options(values: Mapping[str, str]) -> list[str]:
    """The words of each option that has a value."""
    return [word for option, value in values.items() if value for word in (option, value)]
