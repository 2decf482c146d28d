"""Running a gate's command. Recording the run is the ledger's job."""

import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from dwp.record.errors import RecordError
from dwp.record.format.encoding import JsonObject
from dwp.record.format.events import MAX_COMMAND_LENGTH
from dwp_transports.runner.checks.shell import MAX_OUTPUT_BYTES as MAX_OUTPUT_BYTES
from dwp_transports.runner.checks.shell import TIMED_OUT as TIMED_OUT
from dwp_transports.runner.checks.shell import outcome_in_words
from dwp_transports.runner.util.commands import run_bounded

Command = str | list[str]
"""A string is run by `/bin/sh -c`; a list is run directly."""

DEFAULT_TIMEOUT_S = 600


class GateRun(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    command: Command
    cwd: str
    timeout_seconds: int | float
    exit_code: int
    stdout: str
    stderr: str
    host: str | None = None
    tree: str | None = None
    """Where and on what a keeper ran it. Both are None for a command that ran in the person's checkout."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    def log_text(self) -> str:
        place = f"on host {self.host}, tree {self.tree or 'unknown'}\n" if self.host else ""
        return (
            f"$ {self.command}\n{place}\n--- stdout ---\n{self.stdout}\n--- stderr ---\n{self.stderr}\n"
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


def run_gate(command: Command, *, cwd: Path, timeout_s: float = DEFAULT_TIMEOUT_S) -> GateRun:
    """Run to the end or the timeout, leaving no process behind. A run cut short never passes."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    try:
        done = run_bounded(argv, cwd=cwd, timeout_s=timeout_s, cap=MAX_OUTPUT_BYTES)
    except (OSError, ValueError) as error:
        raise RecordError(
            f"cannot run the gate `{command_text(command)}`: {error}",
            remedy="check the command, and that its program is on PATH",
        ) from error
    exit_code, stdout, stderr = outcome_in_words(done, timeout_s, was_stopped=False)
    return GateRun(
        command=command,
        cwd=str(cwd),
        timeout_seconds=timeout_s,
        exit_code=exit_code,
        stdout=stdout,
        stderr=stderr,
    )
