"""The changes to settings and rule files, which are shown before they are made."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dwp.cli.dwpd.init.choices import Choices, local_host
from dwp.cli.dwpd.init.recipe import Recipe, settings_of
from dwp.errors import DwpError
from dwp.supervisor.git import Repository
from dwp.supervisor.run_files.left_out import rule_for
from dwp.supervisor.run_files.worktree_inputs import INCLUDE_FILE
from dwp.supervisor.settings import Settings
from dwp_addons.config import Config
from dwp_addons.config_writer import editable_document, set_values
from dwp_addons.errors import AddonError

IGNORE_RULES = [".dwp/*", "!.dwp/config.json"]

Values = dict[tuple[str, ...], Any]


@dataclass(frozen=True)
class Changes:
    values: dict[Path, Values]
    rules: dict[Path, list[str]]

    def lines(self) -> dict[str, list[str]]:
        settings = {
            path: [f"{'.'.join(keys)} = {json.dumps(value)}" for keys, value in values.items()]
            for path, values in self.values.items()
        }
        return {str(path): lines for path, lines in (settings | self.rules).items()}

    def write(self) -> None:
        try:
            for path in self.values:  # Neither is written if one would be refused.
                editable_document(path, [])
            for path, values in self.values.items():
                set_values(path, values)
        except AddonError as error:
            raise DwpError(str(error)) from error
        for path, rules in self.rules.items():
            _append(path, _new_in(path, rules))  # Another command may have added them during the trial.


def new_values(
    chosen: Choices, recipes: Sequence[Recipe], config: Config, settings: Settings
) -> dict[Path, Values]:
    """By file, the values that differ from those in force."""
    shared: Values = {}
    own: Values = {}
    if not config.addons["agentkit"].enabled:
        shared["addons", "agentkit"] = {"enabled": True}
    if chosen.agent != settings.agent.kind or "kind" not in settings.agent.model_fields_set:
        shared["dwpd", "agent", "kind"] = chosen.agent
    if chosen.parent not in (None, settings.parent is not None):
        shared["dwpd", "parent"] = {} if chosen.parent else None
    shared |= {("dwpd", key): value for key, value in settings_of(recipes).items()}
    if (names := list(dict.fromkeys([*settings.agent.env, *(chosen.env or ())]))) != settings.agent.env:
        own["dwpd", "agent", "env"] = names
    needed = dict.fromkeys(name for each in recipes for name in each.variables)
    if lacking := [name for name in needed if name not in (*names, *settings.agent.pass_env)]:
        own["dwpd", "agent", "pass_env"] = [*settings.agent.pass_env, *lacking]
    if chosen.work_folder and (host := local_host(settings)):
        own["dwpd", "hosts", host, "dir"] = chosen.work_folder
    is_decided = "enabled" in settings.sandbox.model_fields_set
    if chosen.sandbox is not None and (chosen.sandbox != settings.sandbox.enabled or not is_decided):
        own["dwpd", "sandbox", "enabled"] = chosen.sandbox
    if chosen.launcher:
        host = local_host(settings)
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


def new_rules(repo: Repository, litter: Sequence[str], included: Sequence[str]) -> dict[Path, list[str]]:
    """By file, the lines to add."""
    ignored = [*([] if repo.ignores(".dwp/plans/") else IGNORE_RULES), *litter]
    wanted = {
        repo.path / ".gitignore": ignored,
        # Until .gitignore is committed, worktrees lack its new rules, and `git stash` takes them away.
        repo.common_dir / "info/exclude": ignored,
        repo.path / INCLUDE_FILE: [rule_for(path) for path in included],
    }
    return {path: new for path, rules in wanted.items() if (new := _new_in(path, rules))}


def _new_in(path: Path, rules: Sequence[str]) -> list[str]:
    if rules and path.is_symlink() and path.name != "exclude":  # A clone's link may lead anywhere.
        raise DwpError(f"{path} is a symbolic link", remedy="replace it with a file")
    present = _content(path).splitlines()
    return [rule for rule in rules if os.fsencode(rule) not in present]


def _append(path: Path, rules: list[str]) -> None:
    before = _content(path)
    lines = rules if before[-1:] in (b"", b"\n") else ["", *rules]
    ending = "\r\n" if b"\r\n" in before else "\n"
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(os.fsencode("".join(line + ending for line in lines)))


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
