"""Taking a turn through the kit's `ak` where `ak run` cannot: with a model, an effort or a conversation.

`ak KIND @PROFILE -- ARGUMENTS` prepares the profile, adds the CLI's permission flags, and then becomes the
CLI. So it is given the CLI's own headless arguments, and the built-in launcher watches over it.
"""

from __future__ import annotations

from ..util.json_lines import Json
from .adapter import AgentAdapter, Turn
from .registry import BUILTIN, cli_of, launchable


def cli_behind(kind: str) -> AgentAdapter:
    if cli := cli_of(kind):
        return cli
    raise ValueError(
        f"`ak run` takes no model, effort or conversation, and dwpd does not know the options of {kind}"
    )


def headless_arguments(kind: str, profile: str, turn: Turn) -> list[str]:
    """What follows `ak`."""
    cli = cli_behind(kind)
    # Only the kit turns permission checks off, since its env file may opt out of that.
    autonomy = cli.interactive_argv(ask=False, trust=None)[1:]
    words = [word for word in cli.headless_argv(turn)[1:] if word not in autonomy]
    if cli.name == "opencode":
        # The kit puts `--auto` first, and OpenCode would take a `run` right after it for its value.
        words[:3] = [*words[1:3], words[0]]
    return [kind, f"@{profile}", *(["--ask"] if turn.ask else []), "--", *words]


def pane_arguments(kind: str, model: str, effort: str) -> list[str]:
    """The last arguments of an interactive `ak KIND`."""
    if not effort and not cli_of(kind):
        return ["--model", model] if model else []
    cli = cli_behind(kind)
    plain = cli.interactive_argv(ask=False, trust=None)
    chosen = cli.interactive_argv(ask=False, trust=None, model=model, effort=effort)[len(plain) :]
    return ["--", *cli.pane_flags, *chosen] if cli.pane_flags or chosen else []


def why_not_passed(launcher: Json, kind: str, model: str, effort: str, *, in_a_pane: bool) -> str | None:
    """Why this launcher could not start the agent with that model and effort. It asks no host."""
    turn = Turn("", model=model, effort=effort)
    try:
        if launcher["ak"] != BUILTIN:
            if in_a_pane:
                pane_arguments(kind, model, effort)
            elif model or effort:
                cli_behind(kind)
        elif agent := launchable(launcher["commands"]).get(kind):
            agent.headless_argv(turn)
            if in_a_pane and (model or effort):
                agent.interactive_argv(ask=False, trust=None, model=model, effort=effort)
    except ValueError as error:
        return str(error)
    return None
