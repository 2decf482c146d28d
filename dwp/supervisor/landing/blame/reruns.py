"""Running failed checks again, so that a failure by chance is blamed on nobody."""

from collections.abc import Awaitable, Callable, Mapping

from dwp.record.evidence.gates import GateRun
from dwp.supervisor.gates.check_runner import CheckResult, CouldNotRun, Failed, Passed
from dwp.supervisor.landing.blame.symptoms import how_it_failed


async def until_passed(
    run: Callable[..., Awaitable[CheckResult]], reruns: int
) -> tuple[CheckResult, dict[str, GateRun]]:
    """The last result, and the first failure of each command that failed before it.

    All the commands are run again, and afresh, so that the evidence comes from one run and no command
    passes on what its own failure left behind.
    """
    result, failures = await run(), dict[str, GateRun]()
    for _ in range(reruns):
        if isinstance(result, Passed) or (isinstance(result, Failed) and result.changed_files):
            break
        if not isinstance(result, CouldNotRun):
            failures = {command: each for command, each in result.runs.items() if not each.passed} | failures
        result = await run(afresh=True)
    return result, failures


def name_flaky(failures: Mapping[str, GateRun]) -> str:
    return "a flaky check passed only when run again: " + "; ".join(map(how_it_failed, failures.values()))
