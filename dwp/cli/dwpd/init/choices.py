"""What the person chooses, by a flag or in answer to a question."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import typer
from pydantic import ValidationError

from dwp.cli.terminal import inert
from dwp.errors import DwpError
from dwp.supervisor.git import Repository
from dwp.supervisor.run_files.left_out import left_out
from dwp.supervisor.settings import Settings
from dwp_addons.config import Config
from dwp_transports.runner.agents.registry import CLIS
from dwp_transports.runner.agents.variables import withheld
from dwp_transports.runner.sandbox.bubblewrap import NoSandbox, try_out

BUILTIN = "builtin"


@dataclass(frozen=True)
class Choices:
    """What the flags say. None means that the flag was not given."""

    agent: str | None = None
    launcher: str | None = None
    env: list[str] | None = None
    setup: list[str] | None = None
    check: list[str] | None = None
    parent: bool | None = None
    sandbox: bool | None = None
    work_folder: str | None = None  # No flag gives this one: dwpd proposes it.


def ask(
    flags: Choices, config: Config, settings: Settings, found: dict[str, str], *, asking: bool
) -> Choices:
    """Ask for what no flag says. Where we cannot ask, the current settings stay."""
    agent = flags.agent or _agent(settings, found, asking=asking)
    launcher, env, parent = flags.launcher, flags.env, flags.parent
    is_new = "dwpd" not in config.repository.data
    if launcher is None and (host := local_host(settings)) and settings.hosts[host].ak == "ak":
        has_ak = shutil.which("ak", path=_path_of(settings, host))
        use_ak = has_ak and (not asking or typer.confirm("Start agents through ak?", default=True))
        launcher = None if use_ak else BUILTIN
    if env is None and asking:
        env = [
            key
            for key in withheld_keys(agent, settings)
            # Most people's AWS keys have nothing to do with their agent.
            if typer.confirm(f"Give agents your {key}?", default=not key.startswith("AWS_"))
        ]
    if parent is None and is_new and settings.parent is None:
        question = "Have an agent also do the final review, and what delegates cannot?"
        parent = not asking or typer.confirm(question, default=True)
    sandbox = flags.sandbox
    if sandbox and (obstacle := why_no_sandbox(settings)):
        raise DwpError(f"the sandbox cannot start: {obstacle.cause}", remedy=obstacle.remedy)
    is_open = asking and "enabled" not in settings.sandbox.model_fields_set
    if sandbox is None and is_open and not why_no_sandbox(settings):
        sandbox = typer.confirm(
            "Run agents and checks in a sandbox, away from your other files?", default=True
        )
    chosen = replace(flags, agent=agent, launcher=launcher, env=env, parent=parent, sandbox=sandbox)
    _check(chosen)
    return chosen


def ask_for_setup(chosen: Choices) -> Choices:
    question = "A command that readies a fresh clone, such as `npm ci` (or none)"
    answer = typer.prompt(question, default="", show_default=False).strip()
    return replace(chosen, setup=[answer]) if answer else chosen


def files_to_include(repo: Repository, *, asking: bool) -> list[str]:
    """Ignored files for worktrees to get. A `.env` holds secrets, so it takes a yes to that very file."""
    lacking = left_out(repo)
    if not asking:
        return lacking.agent_settings
    offers = [(path, "", True) for path in lacking.agent_settings]
    offers += [(path, " Agents could then read its secrets.", False) for path in lacking.env_files]
    return [
        path
        for path, caution, default in offers
        if typer.confirm(inert(f"Copy your {path} into each worktree?{caution}"), default=default)
    ]


def why_no_sandbox(settings: Settings) -> NoSandbox | None:
    try:
        try_out(private_network=settings.sandbox.network == "private")
    except NoSandbox as obstacle:
        return obstacle
    return None


def _agent(settings: Settings, found: dict[str, str], *, asking: bool) -> str:
    kinds = [
        *(kind for kind in CLIS if kind in found),
        *(kind for kind in settings.commands if kind not in found),
    ]
    if "kind" in settings.agent.model_fields_set:
        kinds = list(dict.fromkeys([settings.agent.kind, *kinds]))
    if not kinds:
        raise DwpError(
            f"found none of {', '.join(CLIS)} on PATH",
            remedy="install one and sign in to it, or name one that your hosts have with --agent KIND",
        )
    while asking and len(kinds) > 1:
        answer = typer.prompt(f"Which agent: {', '.join(kinds)}?", default=kinds[0]).strip()
        if answer in kinds:
            return str(answer)
    return kinds[0]


def local_host(settings: Settings) -> str | None:
    return next((name for name, host in settings.agent_hosts.items() if host.is_local), None)


def _path_of(settings: Settings, host: str) -> str:
    ahead = [str(Path(each).expanduser()) for each in settings.hosts[host].path]
    return os.pathsep.join([*ahead, *os.get_exec_path()])


def withheld_keys(agent: str | None, settings: Settings) -> list[str]:
    return withheld(agent or settings.agent.kind, set_variables(), settings.agent.variables)


def set_variables() -> list[str]:
    return [name for name, value in os.environ.items() if value]


def _check(chosen: Choices) -> None:
    """The message never repeats a value, which may be a key given in place of its name."""
    trials: dict[str, tuple[dict[str, object], str]] = {
        "--agent": ({"agent": {"kind": chosen.agent}}, "give a kind, such as codex"),
        "--env": (
            {"agent": {"env": chosen.env or []}},
            "give only the variable's name, such as CODEX_API_KEY",
        ),
        "--setup": ({"setup": chosen.setup or []}, "give a shell command"),
        "--check": ({"check": chosen.check or []}, "give a shell command"),
    }
    for flag, (section, remedy) in trials.items():
        try:
            Settings.model_validate(section)
        except ValidationError:
            raise typer.BadParameter(remedy, param_hint=flag) from None
