"""Which adapter speaks for a kind of agent, or for an event. A new CLI is one more entry of `CLIS`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..util.json_lines import Json
from .acp.adapter import MARK, Acp
from .adapter import AgentAdapter, Result
from .claude_code import ClaudeCode
from .codex import Codex
from .opencode import OpenCode
from .plain_command import PlainCommand
from .steps import Step

# `dwpd init` proposes the first that is installed.
CLIS: dict[str, AgentAdapter] = {cli.name: cli for cli in (Codex(), ClaudeCode(), OpenCode())}
FORMATS: tuple[AgentAdapter, ...] = (*CLIS.values(), Acp())
"""An adapter for each format of events. A command of any name may print any of them."""
BUILTIN = "builtin"  # In place of a path to `ak`.
_PROVIDERS = ("azure", "glm", "xai")


def launchable(commands: Mapping[str, Sequence[str]]) -> dict[str, AgentAdapter]:
    """The kinds that the built-in launcher can start."""
    return {**CLIS, **{kind: _of_command(kind, argv) for kind, argv in commands.items()}}


def _of_command(kind: str, argv: Sequence[str]) -> AgentAdapter:
    return Acp(kind, argv[1:]) if argv[0] == MARK else PlainCommand(kind, argv, CLIS.get(kind))


def cli_of(kind: str) -> AgentAdapter | None:
    """The known CLI behind a kind, such as Codex for `ak`'s kind `codex-azure`."""
    name, dash, provider = kind.partition("-")
    return CLIS.get(name) if not dash or provider in _PROVIDERS else None


def adapter_of(kind: str, commands: Mapping[str, Sequence[str]] | None = None) -> AgentAdapter:
    """For reading what a run leaves. A kind that only `ak` knows is read like a plain command."""
    if commands and kind in commands and commands[kind][0] == MARK:
        return _of_command(kind, commands[kind])
    return cli_of(kind) or PlainCommand(kind, [kind])


def reports_true_cost(kind: str) -> bool:
    """Behind another provider, a CLI still works out cost from its own maker's prices."""
    return kind in CLIS or cli_of(kind) is None


def meters_of(kind: str) -> frozenset[str]:
    """The abilities that a limit may rely on. Another kind's usage is still read if its format is known."""
    meters = adapter_of(kind).meters
    return meters if reports_true_cost(kind) else meters - {"meter_spend"}


def read_result(event: Json) -> tuple[AgentAdapter, Result] | None:
    """What a closing event says, and whose it is.

    A command of any name may wrap any CLI, so every adapter is asked. Several have an event called `error`,
    and the one that can read a reason in it is right.
    """
    readings = [(cli, result) for cli in FORMATS if (result := cli.result(event))]
    return max(readings, key=lambda each: each[1].cause != "agent" or each[1].message != "", default=None)


def steps_in(event: Json) -> list[Step]:
    """What an event shows. Here too every adapter is asked."""
    return next(filter(None, (cli.steps(event) for cli in FORMATS)), [])
