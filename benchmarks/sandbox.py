"""Target 12: what the sandbox adds to a run on the host's network."""

import statistics
import time
from dataclasses import replace

import anyio

from benchmarks.figures import Figure, Unmeasured
from benchmarks.workload import Workload
from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.sandbox_settings import SandboxSettings
from tests.support.hosts import launch, serving

MOST_ADDED_S = 0.1


def added_time(bench):
    plain, sandboxed = anyio.run(_medians, bench.runs(21))
    yield Figure("A run in the sandbox", sandboxed, "ms", "without it", plain)
    yield Figure("What the sandbox adds", sandboxed - plain, "ms", "the limit", MOST_ADDED_S, most=1)


async def _medians(runs):
    work = Workload(tasks=1, width=1)
    host = open_host("local", HostSettings(ak="builtin"), home=work.state, commands={"sh": ["sh"]})
    async with serving(host):
        _cold, *rounds = [
            [await _run(host, work.repo, f"run{number}-{is_on}", is_on) for is_on in (False, True)]
            for number in range(1 + runs)
        ]
    return map(statistics.median, zip(*rounds, strict=True))


async def _run(host, repo, run_id, is_on):
    """The seconds from the request until the work is on its branch and the worktree is released."""
    request = replace(launch(repo, "echo right > d0/f0.txt", run_id), sandbox=SandboxSettings(enabled=is_on))
    began = time.perf_counter()
    await host.start(request)
    outcome = await host.wait(run_id)
    await host.release(run_id)
    seconds = time.perf_counter() - began
    if not outcome.changed:
        raise Unmeasured(f"a run did no work: {outcome.detail or outcome.capture_error or outcome.envelope}")
    return seconds
