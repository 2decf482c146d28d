"""Running a command within a time limit and an output limit, leaving no process behind."""

from __future__ import annotations

import os
import selectors
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .processes import Tree

_CHUNK = 1 << 16
_TICK_S = 0.05


class Finished(NamedTuple):
    """How a command ended. A negative `exit_code` is the signal that killed it."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    truncated: bool


class ProbeFailed(Exception):
    """A probe's program was not run."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def cut_mark(count: int) -> bytes:
    """What stands in capped output for the bytes that were dropped."""
    return f"\n[... {count} bytes cut ...]\n".encode()


class Capped:
    """Keeps `cap` bytes of a stream: half from its head, half from its tail."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._kept = bytearray()
        self.cut = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - self._cap) > 0:
            del self._kept[self._cap // 2 : self._cap // 2 + excess]
            self.cut += excess

    def __bytes__(self) -> bytes:
        middle = self._cap // 2
        return bytes(
            self._kept[:middle] + cut_mark(self.cut) + self._kept[middle:] if self.cut else self._kept
        )


def run_bounded(
    argv: Sequence[str],
    *,
    cwd: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout_s: float,
    cap: int,
    stop: threading.Event | None = None,
    on_output: Callable[[], object] | None = None,
    on_tick: Callable[[int], object] | None = None,
) -> Finished:
    """Run `argv` with no shell and no input, until it exits, the time is up or `stop` is set.

    Its whole tree is then ended. `env` replaces the environment. Safe in any thread.
    `on_tick` is given the command's pid many times a second.
    Raises `OSError` if the command cannot start.
    """
    # The name is the unique part, so that a bounded command inside another keeps both markers.
    marker = f"DWP_TREE_{os.urandom(8).hex()}"
    deadline = time.monotonic() + timeout_s
    stdout, stderr = Capped(cap), Capped(cap)
    timed_out = False
    process = subprocess.Popen(
        argv,
        cwd=cwd,
        env={**(os.environ if env is None else env), marker: "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    with process, selectors.PollSelector() as pipes:
        try:
            assert process.stdout and process.stderr
            pipes.register(process.stdout, selectors.EVENT_READ, stdout)
            pipes.register(process.stderr, selectors.EVENT_READ, stderr)
            # The end of output says nothing: a command may close its pipes, or leave them to a child.
            while process.poll() is None and not (stop and stop.is_set()):
                if timed_out := time.monotonic() >= deadline:
                    break
                if on_tick:
                    on_tick(process.pid)
                if pipes.get_map():
                    if _read_ready(pipes, _TICK_S) and on_output:
                        on_output()
                else:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_TICK_S)
        finally:
            Tree(marker, "1", root=process.pid).end()
        give_up = time.monotonic() + 1
        while _read_ready(pipes, 0) and time.monotonic() < give_up:
            pass
    return Finished(
        process.returncode, bytes(stdout), bytes(stderr), timed_out, bool(stdout.cut or stderr.cut)
    )


def _read_ready(pipes: selectors.BaseSelector, timeout_s: float) -> bool:
    ready = pipes.select(timeout_s)
    for key, _ in ready:
        if chunk := os.read(key.fd, _CHUNK):
            key.data.add(chunk)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)


def without_virtual_env(inherited: Mapping[str, str]) -> dict[str, str]:
    """As after `deactivate`, so that nothing gets installed into the person's own environment."""
    if not (active := inherited.get("VIRTUAL_ENV")):
        return dict(inherited)
    names = [name for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT") if inherited.get(name) == active]
    programs = os.path.realpath(f"{active}/bin")
    path = os.pathsep.join(each for each in os.get_exec_path(inherited) if os.path.realpath(each) != programs)
    return {**{name: value for name, value in inherited.items() if name not in names}, "PATH": path}


def locate(program: str, env: Mapping[str, str]) -> str:
    """The absolute path of `program`. A relative PATH entry would let a repository supply the program."""
    found = shutil.which(program, path=env.get("PATH", os.defpath))
    if found is None:
        raise ProbeFailed(f"{program} not installed")
    if not Path(found).is_absolute():
        raise ProbeFailed(f"{program} resolved through a relative PATH entry; refused")
    return found


def probe(
    argv: Sequence[str], *, env: Mapping[str, str] | None = None, timeout_s: float, cap: int
) -> Finished:
    """Run a detection command. Raises `ProbeFailed` if it was not run; a timeout or failure is a result."""
    program = locate(argv[0], os.environ if env is None else env)
    try:
        return run_bounded([program, *argv[1:]], env=env, timeout_s=timeout_s, cap=cap)
    except OSError as error:
        raise ProbeFailed(f"detect failed to start ({error})") from error
