"""`dwpd init`: find what is installed, ask, show the changes, and make them once they are agreed."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from pydantic import ValidationError

from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, can_ask, is_agreed
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.record.files.catalogue import list_plans
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import Settings, load_settings
from dwp_addons.config import Config, read_config
from dwp_addons.config_writer import editable_document, set_values
from dwp_addons.errors import AddonError
from dwp_transports.runner.agents.registry import CLIS
from dwp_transports.runner.agents.variables import about_mistaken_keys, withheld
from dwp_transports.runner.sandbox.bubblewrap import NoSandbox, try_out

IGNORE_RULES = [".dwp/*", "!.dwp/config.json"]
BUILTIN = "builtin"

Values = dict[tuple[str, ...], Any]


@dataclass(frozen=True)
class Choices:
    """What the flags say. None means that the flag was not given."""

    agent: str | None = None
    launcher: str | None = None
    env: list[str] | None = None
    setup: list[str] | None = None
    parent: bool | None = None
    sandbox: bool | None = None


def initialise(flags: Choices, *, yes: bool, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    repo.check()
    config, (settings, warnings) = read_config(repo.path / ".dwp"), load_settings(repo.path / ".dwp")
    for warning in warnings:
        complain(f"warning: {warning}")
    found = {name: path for name in (*CLIS, "ak") if (path := shutil.which(name))}
    if not as_json:
        say("\n".join([*(f"Found {name}: {path}" for name, path in found.items()), ""] if found else []))
    chosen = _ask(flags, config, settings, found, asking=can_ask() and not (yes or as_json))
    is_sandboxed = settings.sandbox.enabled if chosen.sandbox is None else chosen.sandbox
    edits = _edits(chosen, config, settings)
    rules = [] if repo.ignores(".dwp/plans/") else IGNORE_RULES

    changes = _changes(edits, repo, rules)
    if not as_json:
        say(_account(changes, is_sandboxed=is_sandboxed))
    agreed = not changes or is_agreed("Make these changes?", yes=yes, as_json=as_json)
    if agreed:
        _write(edits, repo.path / ".gitignore", rules)
    if as_json:
        say(json.dumps({"version": 1, "found": found, "changes": changes, "written": agreed}, indent=2))
    elif agreed:
        say("\n".join(_what_next(chosen, settings, repo)))
    return 0 if agreed else NEEDS_A_PERSON


def ensure_set_up(repo: Repository, *, yes: bool, check: Sequence[str] = ()) -> bool:
    """Set a repository up with the defaults unless it is already, after one question. False if declined.

    `check` is the caller's own. With one, no default check is proposed, and it is not saved.
    """
    config, (settings, _) = read_config(repo.path / ".dwp"), load_settings(repo.path / ".dwp")
    if "dwpd" in config.repository.data or config.addons["agentkit"].enabled:
        return True
    repo.check()
    found = {name: path for name in CLIS if (path := shutil.which(name))}
    edits = _edits(_ask(Choices(), config, settings, found, asking=False), config, settings)
    rules = [] if repo.ignores(".dwp/plans/") else IGNORE_RULES
    say(_account(_changes(edits, repo, rules), is_sandboxed=settings.sandbox.enabled))
    if agreed := is_agreed("Make these changes?", yes=yes, as_json=False):
        _write(edits, repo.path / ".gitignore", rules)
    return agreed


def _changes(edits: dict[Path, Values], repo: Repository, rules: list[str]) -> dict[str, list[str]]:
    changes = {
        str(path): [f"{'.'.join(keys)} = {json.dumps(value)}" for keys, value in values.items()]
        for path, values in edits.items()
    }
    return changes | ({str(repo.path / ".gitignore"): rules} if rules else {})


def _ask(
    flags: Choices, config: Config, settings: Settings, found: dict[str, str], *, asking: bool
) -> Choices:
    """Ask for what no flag says. Where we cannot ask, the current settings stay."""
    agent = flags.agent or _agent(settings, found, asking=asking)
    launcher, env, setup, parent = flags.launcher, flags.env, flags.setup, flags.parent
    is_new = "dwpd" not in config.repository.data
    if launcher is None and (host := _local_host(settings)) and settings.hosts[host].ak == "ak":
        has_ak = shutil.which("ak", path=_path_of(settings, host))
        use_ak = has_ak and (not asking or typer.confirm("Start agents through ak?", default=True))
        launcher = None if use_ak else BUILTIN
    if env is None and asking:
        env = [
            key
            for key in _withheld_keys(agent, settings)
            # Most people's AWS keys have nothing to do with their agent.
            if typer.confirm(f"Give agents your {key}?", default=not key.startswith("AWS_"))
        ]
    if setup is None and asking and is_new:
        question = "A command that readies a fresh clone, such as `npm ci` (or none)"
        answer = typer.prompt(question, default="", show_default=False).strip()
        setup = [answer] if answer else None
    if parent is None and is_new and settings.parent is None:
        question = "Have an agent also do the final review, and what delegates cannot?"
        parent = not asking or typer.confirm(question, default=True)
    sandbox = flags.sandbox
    if sandbox and (obstacle := _why_no_sandbox(settings)):
        raise DwpError(f"the sandbox cannot start: {obstacle.cause}", remedy=obstacle.remedy)
    is_open = asking and "enabled" not in settings.sandbox.model_fields_set
    if sandbox is None and is_open and not _why_no_sandbox(settings):
        sandbox = typer.confirm(
            "Run agents and checks in a sandbox, away from your other files?", default=True
        )
    return Choices(agent, launcher, env, setup, parent, sandbox)


def _why_no_sandbox(settings: Settings) -> NoSandbox | None:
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


def _local_host(settings: Settings) -> str | None:
    return next((name for name, host in settings.agent_hosts.items() if host.is_local), None)


def _path_of(settings: Settings, host: str) -> str:
    ahead = [str(Path(each).expanduser()) for each in settings.hosts[host].path]
    return os.pathsep.join([*ahead, *os.get_exec_path()])


def _withheld_keys(agent: str | None, settings: Settings) -> list[str]:
    return withheld(agent or settings.agent.kind, _set_variables(), settings.agent.variables)


def _set_variables() -> list[str]:
    return [name for name, value in os.environ.items() if value]


def _edits(chosen: Choices, config: Config, settings: Settings) -> dict[Path, Values]:
    """By file, the values that differ from those in force."""
    _check(chosen)
    shared: Values = {}
    own: Values = {}
    if not config.addons["agentkit"].enabled:
        shared["addons", "agentkit"] = {"enabled": True}
    if chosen.agent != settings.agent.kind or "kind" not in settings.agent.model_fields_set:
        shared["dwpd", "agent", "kind"] = chosen.agent
    if chosen.parent not in (None, settings.parent is not None):
        shared["dwpd", "parent"] = {} if chosen.parent else None
    if chosen.setup not in (None, settings.setup):
        shared["dwpd", "setup"] = chosen.setup
    if (names := list(dict.fromkeys([*settings.agent.env, *(chosen.env or ())]))) != settings.agent.env:
        own["dwpd", "agent", "env"] = names
    is_decided = "enabled" in settings.sandbox.model_fields_set
    if chosen.sandbox is not None and (chosen.sandbox != settings.sandbox.enabled or not is_decided):
        own["dwpd", "sandbox", "enabled"] = chosen.sandbox
    if chosen.launcher:
        host = _local_host(settings)
        if host is None:
            raise DwpError(
                "--launcher is for this machine, which is not in dwpd.hosts", remedy="leave it out"
            )
        if chosen.launcher != settings.hosts[host].ak:
            own["dwpd", "hosts", host, "ak"] = chosen.launcher
    assert config.repository.path and config.user.path
    edits = {config.repository.path: shared}
    # The user's file may well be a link into their dotfiles.
    edits.setdefault(config.user.path.resolve(), {}).update(own)
    return {path: values for path, values in edits.items() if values}


def _check(chosen: Choices) -> None:
    """The message never repeats a value, which may be a key given in place of its name."""
    trials: dict[str, tuple[dict[str, object], str]] = {
        "--agent": ({"agent": {"kind": chosen.agent}}, "give a kind, such as codex"),
        "--env": (
            {"agent": {"env": chosen.env or []}},
            "give only the variable's name, such as CODEX_API_KEY",
        ),
        "--setup": ({"setup": chosen.setup or []}, "give a shell command"),
    }
    for flag, (section, remedy) in trials.items():
        try:
            Settings.model_validate(section)
        except ValidationError:
            raise typer.BadParameter(remedy, param_hint=flag) from None


def _account(changes: dict[str, list[str]], *, is_sandboxed: bool) -> str:
    if not changes:
        return "This repository is set up already."
    files = (f"{path}\n" + "".join(f"  + {line}\n" for line in lines) for path, lines in changes.items())
    how = "in the sandbox, with" if is_sandboxed else "with your account's rights, and"
    return "".join(files) + f"\nAgents will run {how} their permission prompts off."


def _write(edits: dict[Path, Values], gitignore: Path, rules: list[str]) -> None:
    try:
        for path in edits:  # Neither is written if one would be refused.
            editable_document(path, [])
        for path, values in edits.items():
            set_values(path, values)
    except AddonError as error:
        raise DwpError(str(error)) from error
    if rules:
        before = gitignore.read_bytes() if gitignore.exists() else b""
        lines = rules if before[-1:] in (b"", b"\n") else ["", *rules]
        with gitignore.open("a", newline="\r\n" if b"\r\n" in before else "\n") as file:
            file.write("".join(f"{line}\n" for line in lines))


def _what_next(chosen: Choices, settings: Settings, repo: Repository) -> list[str]:
    left_out = [key for key in _withheld_keys(chosen.agent, settings) if key not in (chosen.env or ())]
    if list_plans(repo.path / ".dwp" / "plans"):
        step = "`dwpd doctor latest`"
    elif Path("tasks.toml").exists():  # The example would be written over it.
        step = "`dwpd create`"
    else:
        step = "`dwpd create --example > tasks.toml`, edit that, and `dwpd create`"
    return [
        *(
            f"Agents do not get your {key}. If {chosen.agent} signs in with it: dwpd init --env {key}"
            for key in left_out
        ),
        *(f"{each}." for each in about_mistaken_keys(chosen.agent or settings.agent.kind, _set_variables())),
        *_about_the_sandbox(chosen, settings),
        f"\nNext: {step}.",
    ]


def _about_the_sandbox(chosen: Choices, settings: Settings) -> list[str]:
    if chosen.sandbox is not None or "enabled" in settings.sandbox.model_fields_set:
        return []
    if obstacle := _why_no_sandbox(settings):
        return [f"The sandbox is not available here: {obstacle.cause}."]
    return ["The sandbox works on this machine. To turn it on: dwpd init --sandbox"]
