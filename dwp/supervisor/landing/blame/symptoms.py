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
# `make` exits with 2 whatever went wrong, but says how its recipe ended.
_MAKE_CANNOT_RUN = re.compile(r"^g?make(?:\[\d+\])?: \*\*\* .* Error 12[67]$", re.MULTILINE)
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|ENOSPC")
_SEARCHED = 4000


def lacks_a_program(run: GateRun) -> bool:
    return run.exit_code in NOT_RUNNABLE or bool(_MAKE_CANNOT_RUN.search(_end_of(run)))


def missing_program(run: GateRun) -> str | None:
    found = _NO_PROGRAM.findall(_end_of(run)) if lacks_a_program(run) else []
    return found[-1] if found else None


def missing_module(run: GateRun) -> str | None:
    found = _NO_MODULE.search(_end_of(run).rstrip())
    return found[1] if found else None


def met_a_full_disk(run: GateRun) -> bool:
    return bool(_FULL_DISK.search(_end_of(run)))


def points_at_the_machine(run: GateRun) -> bool:
    lacks_something = lacks_a_program(run) or bool(missing_module(run))
    return run.exit_code == TIMED_OUT or lacks_something or met_a_full_disk(run)


def how_it_failed(run: GateRun) -> str:
    """One line, with the setting that stopped it or its own last words."""
    command = f"`{str(run.command)[:120]}`"
    if run.exit_code == TIMED_OUT:
        return f"{command} did not end within gate_timeout_s ({run.timeout_seconds:g} s)"
    # A line that only underlines the one above it says nothing once the lines are joined.
    lines = [line for line in _end_of(run).strip().splitlines() if not line.rstrip().endswith("^")]
    said = " ".join(" ".join(lines[-2:]).split())[-240:]
    return f"{command} failed (exit {run.exit_code}{said and ': '}{said})"


def why_unprepared(result: CouldNotRun) -> str:
    said = " ".join(result.step.stderr.split())
    said = said if len(said) <= 340 else f"{said[:140]} … {said[-200:]}"
    if result.is_lost:
        return f"the checks could not be run: {said}"
    return f"no worktree can be checked out and given its `setup`: {said}"


def _end_of(run: GateRun) -> str:
    return f"{run.stdout[-_SEARCHED:]}\n{run.stderr[-_SEARCHED:]}"
