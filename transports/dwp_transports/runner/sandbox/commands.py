"""Putting a run's commands in its sandbox. Where the sandbox is off, each command stays as it is."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from ..util.git import Git
from ..util.json_lines import Json
from . import bubblewrap, layout, private_network
from .mounts import READ, WRITE, Mounts

_LAYOUT_VARIABLES = ("PATH", "HOME", "XDG_CONFIG_HOME", "RUSTUP_HOME")


def is_on(request: Json) -> bool:
    return bool(request.get("sandbox", {}).get("enabled"))


def is_private(request: Json) -> bool:
    return is_on(request) and request["sandbox"]["network"] == "private"


def require(request: Json) -> None:
    """Raises `NoSandbox` if the run needs a sandbox and this host cannot make one."""
    if is_on(request):
        bubblewrap.try_out(private_network=is_private(request))


def obstacle(request: Json) -> str | None:
    """What `require` would raise, in words."""
    try:
        require(request)
    except bubblewrap.NoSandbox as error:
        return str(error)
    return None


def wrap(
    request: Json,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    is_agent: bool = False,
    also_read: Sequence[Path] = (),
) -> list[str]:
    """The command that runs `argv` in the run's sandbox, in the folder that it is started in.

    There is no `--die-with-parent`. Bubblewrap dies of SIGTERM at once, and would take with it a command
    that is still cleaning up. The keeper signals every process itself, as it does with no sandbox.
    Each caller gives the command a session or a terminal of its own.
    """
    if not is_on(request):
        return list(argv)
    mounts = mounts_of(request, env)
    layout.add_certificates(mounts, env)
    if is_agent:
        layout.add_agent(mounts, request, env)
    for path in also_read:
        mounts.add(READ, path)
    if own_temp := request["env"].get("TMPDIR"):
        mounts.add(WRITE, Path(own_temp))
    options = [*mounts.arguments(), "--dir", env.get("TMPDIR") or "/tmp"]
    if is_private(request):
        way_out, argv = private_network.connect(request, argv, env, is_agent=is_agent)
        command = bubblewrap.command([*options, *way_out], argv, private_network=True)
        return private_network.with_proxy_variables(command)
    return bubblewrap.command(options, argv, private_network=False)


def mounts_of(request: Json, env: Mapping[str, str]) -> Mounts:
    """All but the worktree is worked out once for a run."""
    kept = json.dumps({name: request.get(name) for name in ("marker", "worktree", "repo", "sandbox")})
    sources = json.dumps(request.get("provisions", {}).get("submodules", {}))
    mounts = _of_run(
        kept, sources, tuple((name, env[name]) for name in _LAYOUT_VARIABLES if name in env)
    ).copy()
    layout.add_worktree(mounts, Path(request["worktree"]))
    return mounts


def repository_of(request: Json) -> Git:
    return _repository(request["repo"], request["marker"])


@lru_cache(maxsize=64)
def _of_run(kept: str, sources: str, env: tuple[tuple[str, str], ...]) -> Mounts:
    request = json.loads(kept)
    submodules = [Git(Path(each)) for each in json.loads(sources).values()]
    return layout.of_run(request, repository_of(request), submodules, dict(env))


@lru_cache(maxsize=64)
def _repository(path: str, _marker: str) -> Git:
    """It remembers where its git directory is, but only for one run."""
    return Git(Path(path))
