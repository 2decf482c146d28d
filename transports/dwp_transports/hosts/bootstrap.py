"""From a bare shell on a host to a running runner.

The far command is the one word `sh`, which means the same whether a carrier joins its arguments for a login
shell, as ssh does, or passes them on, as kubectl does. A shell may read ahead, so nothing is sent to it
between a command and the answer that shows it has read that command.
"""

import base64
import hashlib
import json
import re
import secrets
import shlex
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anyio

from dwp_transports import runner
from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts.channel import BROKEN
from dwp_transports.hosts.pipes import Pipes
from dwp_transports.hosts.settings import HostSettings

SHELL = "sh"
OLDEST = {"python3": (3, 9), "git": (2, 30)}
MAX_NOISE = 1 << 20
_SHORTEST_PATIENCE_S = 5


class Package(NamedTuple):
    """The runner's files, ready to send, and the hash that names their folder on a host."""

    digest: str
    packed: str


@cache
def package(folder: Path) -> Package:
    sources = sorted(folder.rglob("*.py"))
    files = {str(file.relative_to(folder)): file.read_text(encoding="utf-8") for file in sources}
    content = json.dumps(files).encode()
    return Package(
        hashlib.sha256(content).hexdigest()[:20], base64.b64encode(zlib.compress(content)).decode()
    )


def patience_s(settings: HostSettings) -> float:
    """How long each step of making a link may take."""
    return max(settings.silence_s, _SHORTEST_PATIENCE_S)


async def start_runner(
    shell: Pipes, name: str, settings: HostSettings, directory: str, *, connecting_s: float = 0
) -> None:
    """Check the host's programs, send it this runner if it lacks it, and have the shell become the runner."""
    ours = package(Path(runner.__file__).parent)
    preamble = [f"folder={_far_path(directory)}/runner/{ours.digest}"]
    preamble += _path_setting(settings)
    facts = [f'"$({program} --version 2>/dev/null </dev/null)"' for program in OLDEST]
    facts += ['"$PATH"', '"$(test -f "$folder/__main__.py" && echo yes)"']
    *versions, path, installed = await _ask(shell, settings, "; ".join(preamble), facts, extra_s=connecting_s)
    shell.has_answered = True
    for program, version in zip(OLDEST, versions, strict=True):
        _check_version(name, program, version, path)

    shell.forget_errors()
    install = ":"
    if not installed:
        installer = shlex.quote(Path(__file__).with_name("installer.py").read_text(encoding="utf-8"))
        install = f'printf %s {ours.packed} | python3 -I -S -c {installer} "$folder"'
    become = 'test -f "$folder/__main__.py" || exit; exec python3 -I -S "$folder/__main__.py"'
    try:
        # A failure is told in words, since Nomad notices a shell's exit only at the next input.
        if await _ask(shell, settings, install, ["$?"], then=become) != ["0"]:
            raise HostUnreachable("the installer failed")
    except HostUnreachable as error:
        raise HostUnreachable(f"cannot put the runner in {directory} (hosts.{name}.dir): {error}") from error


def worker_script(settings: HostSettings, folder: str, name: str, orphan_s: float) -> str:
    """The main process of a pool's worker, whose `name` is a word for its shell to expand.

    It waits for a controller to send the runner, and then has the runner's program `worker` stay.
    If a signal or a crash ends that, it has the program leave in good order.
    """
    worker = 'python3 -I -S "$main" worker "$root"'

    def with_runner(command: str) -> str:
        return f'for main in "$root"/runner/*/__main__.py; do test -f "$main" && {{ {command}; }}; done'

    # KILL, since a child that has only just been forked still has this shell's handler for TERM.
    end_stay = 'test -z "$!" || kill -9 $! 2>/dev/null'
    leave = f'leave() {{ trap "" INT TERM; {end_stay}; {with_runner(f"exec {worker} leave")}; exit 0; }}'
    stay = with_runner(f"{worker} stay {orphan_s} & wait $! && exit; leave")
    wait = f"waited=0; while [ $waited -le {orphan_s:.0f} ]; do {stay}; sleep 1; waited=$((waited + 1)); done"
    # The trap itself leaves. If it only set a flag, a signal just before `wait` would interrupt nothing.
    return "; ".join(
        [f"root={_far_path(folder)}/{name}", *_path_setting(settings), leave, "trap leave INT TERM", wait]
    )


def _path_setting(settings: HostSettings) -> list[str]:
    ahead = (f"ahead={_far_path(entry)}; PATH=$ahead:$PATH" for entry in reversed(settings.path))
    return [*ahead, "export PATH"]


async def _ask(
    shell: Pipes,
    settings: HostSettings,
    command: str,
    words: list[str],
    *,
    then: str = ":",
    extra_s: float = 0,
) -> list[str]:
    """Run `command` and return what `words` expand to. Whatever else is printed before them is skipped."""
    token = secrets.token_hex(16)
    script = f"{{ {command}; printf '%s\\000' {token} {' '.join(words)}; {then}; }}\n"
    limit_s = patience_s(settings) + extra_s
    try:
        with anyio.fail_after(limit_s):
            await shell.send(script.encode())
            await shell.stdout.receive_until(f"{token}\0".encode(), MAX_NOISE)
            answers = [await shell.stdout.receive_until(b"\0", MAX_NOISE) for _ in words]
    except TimeoutError as error:
        raise HostUnreachable(f"the host's shell did not answer within {limit_s:g} s") from error
    except anyio.DelimiterNotFound as error:
        raise HostUnreachable(
            f"the host printed over {MAX_NOISE >> 20} MiB in place of an answer",
            remedy="quieten its login scripts",
        ) from error
    except BROKEN as error:
        raise HostUnreachable("the link closed before the host's shell answered") from error
    return [answer[:4000].decode(errors="replace") for answer in answers]


def _check_version(name: str, program: str, version: str, path: str) -> None:
    found = re.search(r"([0-9]{1,4})\.([0-9]{1,4})", version)
    if found and (int(found[1]), int(found[2])) >= OLDEST[program]:
        return
    has = f"only {program} {found[0]}" if found else f"no working {program}"
    major, minor = OLDEST[program]
    raise HostUnreachable(
        f"host {name} has {has} on its PATH ({path})",
        remedy=f"install {program} {major}.{minor} or later there, or add its folder to hosts.{name}.path",
    )


def _far_path(path: str) -> str:
    """`path` as the value of a shell assignment, in which only a leading ~ or ~user is expanded."""
    first, _, rest = path.partition("/")
    if re.fullmatch(r"~[\w.-]*", first):
        return f"{first}/{shlex.quote(rest)}"
    return shlex.quote(path) if path.startswith("/") else f"$PWD/{shlex.quote(path)}"
