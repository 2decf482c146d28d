"""The command line and the environment that an agent's launcher is given."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..agents import kit
from ..agents.adapter import options
from ..agents.launcher import doctor
from ..agents.registry import BUILTIN, CLIS
from ..agents.variables import is_plain
from ..util.commands import Finished, ProbeFailed, locate, probe, without_virtual_env
from ..util.json_lines import Json
from ..worktree import build_folders
from .directory import MARKER

_LOGIN_NAMES = {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}
_LOGIN_NAMES |= {
    f"XDG_{name}" for name in ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "STATE_HOME", "RUNTIME_DIR")
}


def program_argv(*words: str) -> list[str]:
    """The command that starts one of this runner's programs, which `__main__.py` lists."""
    return [sys.executable, "-I", "-S", str(Path(__file__).parents[1] / "__main__.py"), *words]


def launcher_argv(launcher: Json) -> list[str]:
    """The words that stand for `ak` on this host. Raises `ProbeFailed` if there is no such program."""
    if launcher["ak"] == BUILTIN:
        return program_argv("launcher")
    return [locate(str(Path(launcher["ak"]).expanduser()), os.environ)]


def launcher_env(launcher: Json, names: Iterable[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """What `ak` sees, whether it is asked a question or runs an agent, so that its answers hold for a run."""
    env = login_env(without_virtual_env(inherited), [*names, *filter(is_plain, inherited)])
    if inherited.get("AGENTKIT_PERMISSIONS") == "ask":
        env["AGENTKIT_PERMISSIONS"] = "ask"
    if launcher["ak"] == BUILTIN:
        env["DWP_COMMANDS"] = json.dumps(launcher["commands"])
    return env


def probe_launcher(
    launcher: Json, words: list[str], *, names: Iterable[str], timeout_s: float, cap: int
) -> Finished:
    env = launcher_env(launcher, names, os.environ)
    if launcher["ak"] == BUILTIN and words == ["doctor", "--json"]:
        # It is asked in every dispatch round, and runs nothing, so it needs no process of its own.
        return Finished(0, json.dumps(doctor(env)).encode(), b"", timed_out=False, truncated=False)
    return probe([*launcher_argv(launcher), *words], env=env, timeout_s=timeout_s, cap=cap)


def run_command(request: Json) -> list[str]:
    """The command for a headless run, with the prompt on standard input."""
    launcher = launcher_argv(request["launcher"])
    beyond_ak_run = options({f"--{name}": request.get(name, "") for name in ("model", "effort", "resume")})
    beyond_ak_run += options({"--max-usd": max_usd(request)})
    if beyond_ak_run and request["launcher"]["ak"] != BUILTIN:
        launcher, beyond_ak_run = program_argv("launcher"), [*beyond_ak_run, "--kit", *launcher]
    return [
        *launcher,
        *("run", request["kind"], "@" + request["profile"].removeprefix("@")),
        *("--cwd", request["worktree"]),
        *("--timeout", str(request["timeout_s"]).removesuffix(".0")),
        *("--output-format", "json"),
        *(["--ask"] if request["ask"] else []),
        *beyond_ak_run,
        *("--", "-"),
    ]


def builtin_run_words(request: Json) -> list[str] | None:
    """What follows `run` in that command, if it is one for the built-in launcher."""
    start = program_argv("launcher", "run")
    with suppress(ProbeFailed):
        if (command := run_command(request))[: len(start)] == start:
            return command[len(start) :]
    return None


def max_usd(request: Json) -> str:
    """The run's allowance of money, if it has one and its CLI must be told of it."""
    kind, launcher, amount = (
        request["kind"],
        request["launcher"],
        request.get("allowance", {}).get("cost_usd"),
    )
    is_replaced = launcher["ak"] == BUILTIN and kind in launcher["commands"]
    return f"{amount:.9f}" if amount and kind in CLIS and CLIS[kind].takes_budget and not is_replaced else ""


def pane_arguments(request: Json) -> list[str]:
    """The arguments with which `ak` becomes the agent's own interface."""
    kind = request["kind"]
    model, effort = request.get("model", ""), request.get("effort", "")
    if request["launcher"]["ak"] == BUILTIN:
        cli = None if kind in request["launcher"]["commands"] else CLIS.get(kind)
        last = options({"--model": model, "--effort": effort})
        last += ["--", *cli.pane_flags] if cli and cli.pane_flags else []
    else:
        last = kit.pane_arguments(kind, model, effort)
    return [
        *(kind, "@" + request["profile"].removeprefix("@")),
        *(["--ask"] if request["ask"] else []),
        *(["--trust-cwd"] if request["trust_cwd"] else []),
        *last,
    ]


def login_env(inherited: Mapping[str, str], also: Iterable[str] = ()) -> dict[str, str]:
    allowed = _LOGIN_NAMES.union(also)
    return {name: value for name, value in inherited.items() if name in allowed or name.startswith("LC_")}


def agent_env(request: Json, inherited: Mapping[str, str]) -> dict[str, str]:
    """What a login shell has, the plain variables, the names that were asked for, and the marks."""
    env = {**launcher_env(request["launcher"], request["env_names"], inherited), **request["env"]}
    env.update({"PWD": request["worktree"], "HERDR_PEERS_DEPTH": "1", MARKER: request["marker"]})
    return build_folders.made_private(Path(request["worktree"]), env)
