"""A check's environment: the host's, less dwpd's tokens and what would lead to the person's checkout."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..agents.variables import known_secrets
from ..run.command_line import login_env
from ..util.git import Git

# What dwpd itself signs in with. A check gets one only if `gate_env` names it.
_OWN_TOKENS = ("NOMAD_TOKEN", "NOMAD_HTTP_AUTH", "NOMAD_CLIENT_KEY")

# With any of these inherited, say from a hook, a gate's git would work on another repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "MYPYPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH")
_ACTIVE_PREFIXES = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_NAMED_PREFIX = re.compile(r"""(?:^|[\s"'=;&|(])((?:/|~/|\$HOME/)[^\s"':;]*)/bin/""")


class TestsTheCheckout(Exception):
    """The commands could import the code of the person's checkout."""

    def __init__(self, problem: str, *, remedy: str) -> None:
        super().__init__(problem)
        self.remedy = remedy


def gate_environment(
    inherited: Mapping[str, str],
    checkout: Git | None,
    worktree: Path,
    commands: Iterable[str],
    *,
    has_setup: bool,
    only: Iterable[str] | None,
    forge_tokens: Iterable[str] = (),
) -> dict[str, str]:
    """`only` is the setting `gate_env`. `checkout` is None on a host that does not have the person's."""
    if only is None:
        withheld = {*_OWN_TOKENS, *forge_tokens}
        env = {name: value for name, value in inherited.items() if name not in withheld}
    else:
        env = login_env(inherited, only)
        if "VIRTUAL_ENV" in inherited:  # It explains an entry of PATH, which the set-up must not get.
            env["VIRTUAL_ENV"] = inherited["VIRTUAL_ENV"]
    env = {name: value for name, value in env.items() if name not in _LOCATING}
    if checkout:
        env = _away_from(checkout, env, worktree, commands, has_setup)
    return {**env, "PWD": str(worktree), "DWP_CHECK": "1"}


def without_logins(env: Mapping[str, str], agents_secrets: Iterable[str]) -> dict[str, str]:
    """Less what an agent could sign in with. A profile's own key has its name after an underscore."""
    from ..agents.launcher import PROFILE_KEYS  # Most keepers never need the launcher's module.

    logins = {*known_secrets(), *PROFILE_KEYS, *agents_secrets}
    of_profiles = tuple(f"{key}_" for key in PROFILE_KEYS)
    return {
        name: value for name, value in env.items() if not (name in logins or name.startswith(of_profiles))
    }


def _away_from(
    checkout: Git, env: dict[str, str], worktree: Path, commands: Iterable[str], has_setup: bool
) -> dict[str, str]:
    for name in env.keys() & _SEARCH_PATHS:
        entries = ((entry, _tracked_part(checkout, entry)) for entry in env[name].split(os.pathsep))
        env[name] = os.pathsep.join(str(worktree / part) if part else entry for entry, part in entries)

    on_path = [Path(entry).parent for entry in os.get_exec_path(env) if entry.startswith("/")]
    active = [Path(env[name]) for name in _ACTIVE_PREFIXES if env.get(name)]
    user = Path(env.get("PYTHONUSERBASE") or Path.home() / ".local")
    named = [
        Path(os.path.expandvars(prefix)).expanduser()
        for command in commands
        for prefix in _NAMED_PREFIX.findall(command)
    ]
    for prefix in dict.fromkeys([*on_path, *active, user, *named]):
        if not any(_tracked_part(checkout, source) for source in _editable_sources(prefix)):
            continue
        if not (has_setup and (prefix / "pyvenv.cfg").exists()) or prefix in named:
            raise TestsTheCheckout(
                f"gates would test {checkout.cwd} and not the work, since {prefix} has an editable "
                "install of it",
                remedy="have `setup` make a virtual environment in the worktree for the gates to use, "
                "or start dwpd without that install",
            )
        # The set-up brings what the gates need, and must not install into the person's environment.
        env["PATH"] = os.pathsep.join(each for each in os.get_exec_path(env) if Path(each).parent != prefix)
        env = {k: v for k, v in env.items() if not (k in _ACTIVE_PREFIXES and Path(v) == prefix)}
    return env


def _tracked_part(checkout: Git, entry: str) -> Path | None:
    """Where in the checkout an absolute path leads, if there are tracked files there."""
    if entry.startswith("/"):
        path, top = Path(os.path.realpath(entry)), checkout.cwd.resolve()
        if path.is_relative_to(top) and checkout.records("ls-files", "-z", "--", f":(literal){path}"):
            return path.relative_to(top)
    return None


def _editable_sources(prefix: Path) -> Iterator[str]:
    for packages in prefix.glob("lib/python*/*-packages"):
        for file in packages.glob("*.pth"):
            with suppress(OSError):
                yield from os.fsdecode(file.read_bytes()).splitlines()
        # An install that works through an import hook names its source only here.
        for file in packages.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                origin = json.loads(file.read_bytes())
                if origin["dir_info"]["editable"]:
                    yield unquote(urlsplit(origin["url"]).path)
