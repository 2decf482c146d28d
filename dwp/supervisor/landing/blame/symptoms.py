"""What a failed command's exit status and output say about the machine that it ran on."""

import re

from dwp.record.evidence.gates import TIMED_OUT, GateRun
from dwp.supervisor.gates.check_runner import CouldNotRun

NOT_RUNNABLE = (126, 127)  # What `sh` exits with for a program that it cannot run, or find.
_NO_PROGRAM = re.compile(
    r"(?:^|[\s'\u2018])([^\s:'\u2018\u2019]+)['\u2019]?: "
    r"(?:(?:command )?not found|No such file|Permission denied)",
    re.MULTILINE,
)
# As `python -m` words it for an installed tool. An import that fails has the name in quotes.
_NO_MODULE = re.compile(r": No module named (\w+)$")
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|ENOSPC")
_SEARCHED = 4000


def missing_program(run: GateRun) -> str | None:
    found = _NO_PROGRAM.findall(_end_of(run)) if run.exit_code in NOT_RUNNABLE else []
    return found[-1] if found else None


def missing_module(run: GateRun) -> str | None:
    found = _NO_MODULE.search(_end_of(run).rstrip())
    return found[1] if found else None


def met_a_full_disk(run: GateRun) -> bool:
    return bool(_FULL_DISK.search(_end_of(run)))


def points_at_the_machine(run: GateRun) -> bool:
    return run.exit_code in (TIMED_OUT, *NOT_RUNNABLE) or met_a_full_disk(run) or bool(missing_module(run))


def how_it_failed(run: GateRun) -> str:
    """One line, with the setting that stopped it or its own last words."""
    command = f"`{str(run.command)[:120]}`"
    if run.exit_code == TIMED_OUT:
        return f"{command} did not end within gate_timeout_s ({run.timeout_seconds:g} s)"
    said = " ".join(" ".join(_end_of(run).strip().splitlines()[-5:]).split())[-240:]
    return f"{command} failed (exit {run.exit_code}{said and ': '}{said})"


def why_unprepared(result: CouldNotRun) -> str:
    said = " ".join(result.step.stderr.split())
    said = said if len(said) <= 340 else f"{said[:140]} … {said[-200:]}"
    return f"no worktree can be checked out and given its `setup`: {said}"


def _end_of(run: GateRun) -> str:
    return f"{run.stdout[-_SEARCHED:]}\n{run.stderr[-_SEARCHED:]}"
