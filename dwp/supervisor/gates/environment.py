"""A gate's environment: the daemon's, less whatever would have it test the person's checkout instead."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dwp.errors import DwpError
from dwp.supervisor.git import Checkout

# With any of these inherited, say from a hook, a gate's git would work on another repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "MYPYPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH")
_ACTIVE_PREFIXES = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_NAMED_PREFIX = re.compile(r"""(?:^|[\s"'=;&|(])((?:/|~/|\$HOME/)[^\s"':;]*)/bin/""")


def gate_environment(
    checkout: Checkout, worktree: Path, commands: Iterable[str], *, has_setup: bool
) -> dict[str, str]:
    """Raises `DwpError` if `commands` could still import the checkout's code. Blocks."""
    env = {name: value for name, value in os.environ.items() if name not in _LOCATING}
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
            raise DwpError(
                f"gates would test {checkout.path} and not the work, since {prefix} has an editable "
                "install of it",
                remedy="have `setup` make a virtual environment in the worktree for the gates to use, "
                "or start dwpd without that install",
            )
        # The set-up brings what the gates need, and must not install into the person's environment.
        env["PATH"] = os.pathsep.join(each for each in os.get_exec_path(env) if Path(each).parent != prefix)
        env = {k: v for k, v in env.items() if not (k in _ACTIVE_PREFIXES and Path(v) == prefix)}
    return env | {"PWD": str(worktree), "DWP_CHECK": "1"}


def _tracked_part(checkout: Checkout, entry: str) -> Path | None:
    """Where in the checkout an absolute path leads, if there are tracked files there."""
    if entry.startswith("/"):
        path, top = Path(os.path.realpath(entry)), checkout.path.resolve()
        if path.is_relative_to(top) and checkout.paths("ls-files", "--", f":(literal){path}"):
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
