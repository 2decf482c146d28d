"""The one place where a check's commands, hooks and set-up are started."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..run.directory import MARKER, RunDir
from ..sandbox.worktree_guard import guard_of
from ..util.commands import Finished, run_bounded
from ..util.json_lines import Json
from ..util.processes import Tree, reap_children

TIMED_OUT = 124
MAX_OUTPUT_BYTES = 4 << 20


class Shell:
    """Lives in a keeper, which is the parent of every process that a command leaves behind."""

    def __init__(self, run: RunDir, request: Json, stop: threading.Event) -> None:
        self.stop = stop
        self._run = run
        self._request = request

    def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        timeout_s: float,
        cap: int,
        stop: threading.Event,
    ) -> Finished:
        """As `run_bounded`, but not even a process that detaches and clears its environment survives."""
        self._run.note_activity()
        try:
            return run_bounded(
                argv,
                cwd=cwd,
                env=env,
                timeout_s=timeout_s,
                cap=cap,
                stop=stop,
                on_output=self._run.note_activity,
                on_tick=reap_children,
            )
        finally:
            if reap_children():
                Tree(MARKER, self._request["marker"], root=os.getpid()).end()
                reap_children()

    def run(self, command: str, cwd: Path, env: Mapping[str, str]) -> Json:
        """Run a command or a hook, and describe how it went. One that is cut short never passes."""
        timeout_s = self._request["timeout_s"]
        argv = ["/bin/sh", "-c", command]
        if guard := guard_of(self._request):
            argv = guard.users_command(argv, cwd, env)
        done = self.spawn(argv, cwd=cwd, env=env, timeout_s=timeout_s, cap=MAX_OUTPUT_BYTES, stop=self.stop)
        if guard:
            guard.tidy(cwd)
        exit_code, stdout, stderr = outcome_in_words(done, timeout_s, was_stopped=self.stop.is_set())
        return step(command, cwd, timeout_s, exit_code, stdout, stderr)


def outcome_in_words(done: Finished, timeout_s: float, *, was_stopped: bool) -> tuple[int, str, str]:
    """The exit code, output and errors that are recorded for a command."""
    exit_code, stderr = done.exit_code, _text(done.stderr)
    if done.timed_out:
        exit_code = TIMED_OUT
        stderr = "\n".join(filter(None, [stderr.rstrip("\n"), f"timeout after {timeout_s}s"]))
    elif was_stopped and exit_code == 0:
        exit_code = -signal.SIGTERM  # It may have caught the signal and left with 0, its checks unfinished.
    return exit_code, _text(done.stdout), stderr


def step(command: str, cwd: Path, timeout_s: float, exit_code: int, stdout: str, stderr: str) -> Json:
    return {
        "command": command,
        "cwd": str(cwd),
        "timeout_seconds": timeout_s,
        "exit_code": exit_code,
        "stdout": stdout,
        "stderr": stderr,
    }


def _text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
