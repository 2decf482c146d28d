"""Which of a host's files a run's sandbox has."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..agents.registry import BUILTIN, adapter_of
from ..agents.sessions import profiles_of
from ..agents.variables import CERTIFICATES
from ..util.commands import locate
from ..util.git import Git
from ..util.json_lines import Json
from ..worktree import git_directory
from .mounts import EMPTY, READ, WRITE, Mounts
from .toolchains import Toolchains

# All of `/` will not do, since even a read-only folder lets a program connect to the sockets in it.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"),
    *("/nix/store", "/gnu/store", "/var/lib/ca-certificates", "/etc/resolv.conf"),
)
_GIT_PATHS = ("lfs.storage", "core.excludesfile", "core.attributesfile", "core.hookspath")
_RUNNER = Path(__file__).parents[1]


def of_system() -> Mounts:
    mounts = Mounts()
    for path in _SYSTEM:
        mounts.add(READ, Path(path))
    return mounts


def of_run(request: Json, repo: Git, submodules: list[Git], env: Mapping[str, str]) -> Mounts:
    """What every command of a run has, besides its worktree."""
    settings, worktree = request["sandbox"], Path(request["worktree"])
    home, mounts = _home(env), of_system()
    private = _private(request, env) | {repo.common_dir()}
    writable = [Path(each).expanduser() for each in settings["write"]]
    for folder in sorted(writable):  # These come first, so that no link in them is followed.
        if not os.path.lexists(folder):
            folder.mkdir(parents=True, exist_ok=True)  # A cache may not have been used yet.
        mounts.add(WRITE, folder)
    tools = Toolchains(env, private=private, writable=[worktree, *(each.resolve() for each in writable)])
    tools.add_program(Path(sys.executable))
    for path in dict.fromkeys([*tools.paths, _RUNNER, *_git_settings(repo, env)]):
        mounts.add(READ, path)
    for folder in private:  # One may lie in a folder that is given, as /usr/src/app does.
        mounts.add(EMPTY, folder)
    mounts.add(EMPTY, home)
    for folder in _gh_logins(env):  # These stay hidden even if all of `~/.config` is given.
        mounts.add(EMPTY, folder)
    for lender in repo, *submodules:
        for folder in *_object_stores(lender.common_dir() / "objects"), lender.common_dir() / "lfs/objects":
            mounts.add(READ, folder)
    for each in settings["read"]:
        mounts.add(READ, Path(each).expanduser())
    return mounts


def add_worktree(mounts: Mounts, worktree: Path) -> None:
    mounts.add(WRITE, worktree)
    mounts.add(WRITE, git_directory.of(worktree))
    mounts.add(READ, worktree / ".git")  # By this, dwpd and a person's own git find the git directory.


def add_certificates(mounts: Mounts, env: Mapping[str, str]) -> None:
    for path in _named_files(env, CERTIFICATES):
        mounts.add(READ, path)


def add_agent(mounts: Mounts, request: Json, env: Mapping[str, str]) -> None:
    """What only the agent has: its launcher, its command's files and its account."""
    launcher, kind, home = request["launcher"], request["kind"], _home(env)
    adapter, profile = adapter_of(kind, launcher["commands"]), request["profile"].removeprefix("@").lower()
    if profile in ("default", "1"):
        account = [each for each in adapter.account_paths(env, home) if each.is_absolute()]
        for folder in account:
            if not (folder.suffix or os.path.lexists(folder)):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Or its sessions would be lost.
    else:
        account = [profiles_of(name, env) / profile for name in (kind, adapter.name)]
    tools = Toolchains({**env, "PATH": ""}, private=_private(request, env), writable=account)
    for word in launcher["commands"].get(kind, ()) if launcher["ak"] == BUILTIN else ():
        if word.startswith(("/", "~/")):
            tools.add_program(Path(word).expanduser())
    if launcher["ak"] != BUILTIN:
        _add_kit(mounts, launcher["ak"], env, tools)
    for path in account:
        mounts.add(WRITE, path)
    for path in *tools.paths, *_named_files(env, adapter.plain_variables):
        mounts.add(READ, path)


def _add_kit(mounts: Mounts, ak: str, env: Mapping[str, str], tools: Toolchains) -> None:
    """`ak` needs its own code and its env file. Other profiles, which may lie beside its code, stay out."""
    program = Path(locate(str(Path(ak).expanduser()), os.environ))
    tools.add_program(program)
    config = Path(env.get("XDG_CONFIG_HOME") or _home(env) / ".config")
    mounts.add(READ, Path(env.get("AGENTKIT_ENV") or config / "agentkit/env"))
    profiles = profiles_of("any", env).parent
    if profiles.parent.resolve() in program.resolve().parents:
        mounts.add(READ, profiles.parent)
    mounts.add(EMPTY, profiles)


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def _private(request: Json, env: Mapping[str, str]) -> set[Path]:
    host_dir = Path(request["worktree"]).parents[1]
    named = (_home(env), request["repo"], host_dir, *request["sandbox"].get("hidden", ()))
    return {Path(each).resolve() for each in named} - {Path("/")}


def _gh_logins(env: Mapping[str, str]) -> Iterator[Path]:
    yield _home(env) / ".config/gh"
    for variable, below in ("XDG_CONFIG_HOME", "gh"), ("GH_CONFIG_DIR", ""):
        if os.environ.get(variable, "").startswith("/"):
            yield Path(os.environ[variable], below)


def _named_files(env: Mapping[str, str], variables: Iterable[str]) -> Iterator[Path]:
    """What the variables name that hold a certificate or a CLI's settings."""
    for name in variables:
        if env.get(name, "").startswith("/") and ("CERT" in name or "_CA" in name or "OPENCODE" in name):
            yield Path(env[name])


def _git_settings(repo: Git, env: Mapping[str, str]) -> Iterator[Path]:
    """The person's own, which give commits their author and say what is ignored. No credentials file."""
    usual = Path(env.get("XDG_CONFIG_HOME") or _home(env) / ".config", "git")
    yield from (usual / "ignore", usual / "attributes")
    fields = repo.records("config", "--list", "-z", "--show-scope", "--show-origin")
    found = []
    for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3]):
        key, _, value = setting.partition("\n")
        if scope in ("global", "system"):
            found.append(origin.removeprefix("file:"))
        if key in _GIT_PATHS and scope != "command":
            found.append(value)
    yield from (Path(each).expanduser() for each in dict.fromkeys(found) if each.startswith(("/", "~/")))


def _object_stores(objects: Path) -> list[Path]:
    """A repository's objects, and those that it borrows."""
    stores = [objects]
    for store in stores:
        with suppress(OSError):
            lines = os.fsdecode((store / "info/alternates").read_bytes()).splitlines()
            named = ((store / line).resolve() for line in lines if line and not line.startswith("#"))
            stores += [each for each in named if each not in stores]
    return stores
