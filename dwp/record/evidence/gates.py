"""Running a gate's command. Recording the run is the ledger's job."""

import re
import signal
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from dwp.record.errors import RecordError
from dwp.record.format.encoding import MIB, JsonObject
from dwp.record.format.events import MAX_COMMAND_LENGTH
from dwp_transports.runner.util.commands import run_bounded

Command = str | list[str]
"""A string is run by `/bin/sh -c`; a list is run directly."""

DEFAULT_TIMEOUT_S = 600
TIMED_OUT = 124
MAX_OUTPUT_BYTES = 4 * MIB


class GateRun(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    command: Command
    cwd: str
    timeout_seconds: int | float
    exit_code: int
    stdout: str
    stderr: str

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    def log_text(self) -> str:
        return (
            f"$ {self.command}\n\n--- stdout ---\n{self.stdout}\n--- stderr ---\n{self.stderr}\n"
            f"--- exit {self.exit_code} ---\n"
        )

    def event_fields(self) -> JsonObject:
        """The run's part of a `gate_run` event. A command too long for one is whole in the log."""
        command = command_text(self.command)
        if len(command) > MAX_COMMAND_LENGTH:
            command = command[: MAX_COMMAND_LENGTH - 3] + "..."
        return {
            "command": command,
            "cwd": self.cwd,
            "timeout_seconds": self.timeout_seconds,
            "exit_code": self.exit_code,
        }


def command_text(command: Command) -> str:
    return command if isinstance(command, str) else " ".join(command)


def log_name(seq: int, subject: str) -> str:
    slug = re.sub(r"[^A-Za-z0-9._-]+", "-", subject)[:40].strip("-")
    return f"{seq:03}-{slug or 'gate'}.log"


def run_gate(
    command: Command,
    *,
    cwd: Path,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    env: Mapping[str, str] | None = None,
    stop: threading.Event | None = None,
    on_output: Callable[[], object] | None = None,
) -> GateRun:
    """Run to the end, the timeout or `stop`, leaving no process behind. A run cut short never passes."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    try:
        done = run_bounded(
            argv, cwd=cwd, env=env, timeout_s=timeout_s, cap=MAX_OUTPUT_BYTES, stop=stop, on_output=on_output
        )
    except (OSError, ValueError) as error:
        raise RecordError(
            f"cannot run the gate `{command_text(command)}`: {error}",
            remedy="check the command, and that its program is on PATH",
        ) from error
    exit_code, stderr = done.exit_code, _text(done.stderr)
    if done.timed_out:
        exit_code = TIMED_OUT
        stderr = "\n".join(filter(None, [stderr.rstrip("\n"), f"timeout after {timeout_s}s"]))
    elif stop and stop.is_set() and exit_code == 0:
        exit_code = -signal.SIGTERM  # It may have caught the signal and left with 0, its checks unfinished.
    return GateRun(
        command=command,
        cwd=str(cwd),
        timeout_seconds=timeout_s,
        exit_code=exit_code,
        stdout=_text(done.stdout),
        stderr=stderr,
    )


def _text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
