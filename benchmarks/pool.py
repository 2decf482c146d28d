"""Measure 8: one daemon with a large pool, on a real Nomad on this machine."""

import shutil
import statistics
import time

import psutil
import pytest

from benchmarks.crowd import MB, QUIET_S, SETTLE_S, await_count, core_shares, pss
from benchmarks.figures import Figure, Unmeasured, timed
from benchmarks.workload import REWRITE, Workload
from dwp.control import client
from tests.support.nomad import cluster
from tests.support.tools import PROJECT

SLOTS = 4
AGENT = f'mkfifo "$1/$DWP_TASK"; read go < "$1/$DWP_TASK"; {REWRITE}'


def scale(bench):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(PROJECT / ".peers/bin"), prepend=":")
        if not (psutil.LINUX and shutil.which("nomad")):
            raise Unmeasured("needs Linux, and Nomad on PATH or in .peers/bin")
        with cluster() as nomad:
            nomad.enter(patch)
            yield from _measure(nomad, bench.size(80), bench.scale)


def _measure(nomad, workers, scale):
    size = workers * SLOTS
    work = Workload(tasks=size, width=size, agent=AGENT)
    (pipes := work.root / "pipes").mkdir()
    work.agent += ["agent", str(pipes)]
    pool = {"max_workers": workers, "idle_s": 1, "job": nomad.job(work.root / "worker.nomad.hcl")}
    work.plan(hosts={"farm": {"ak": "builtin", "slots": SLOTS, "nomad": pool}})

    def completed():
        tasks = client.ask(work.state, "progress", plan=str(work.folder)).result["tasks"]
        return sum(each["state"] == "completed" for each in tasks)

    def finish():
        for pipe in pipes.iterdir():
            pipe.write_text("go\n")
        await_count(size, "tasks landed", completed)

    with work.daemon() as process:
        work.dwpd("submit", work.folder)
        grown = timed(await_count, size, "agents started", lambda: len(list(pipes.iterdir())))
        yield Figure(f"From none to {workers} workers and {size} agents", grown, "s")
        time.sleep(SETTLE_S)
        daemon = psutil.Process(process.pid)
        links = [each for each in daemon.children() if "exec" in each.cmdline()]
        shares = core_shares([[daemon], links], QUIET_S * scale)
        yield Figure("RSS of the daemon", daemon.memory_info().rss / MB, "MB")
        yield Figure(f"PSS of one of its {len(links)} links", pss(links) / len(links), "MB")
        yield Figure("Descriptors of the daemon", daemon.num_fds(), "files")
        yield Figure("CPU of the quiet daemon", shares[0], "% of a core")
        yield Figure("CPU of all quiet links", shares[1], "% of a core")
        yield Figure("dwpd status", statistics.median(timed(work.dwpd, "status") for _ in range(15)), "ms")
        yield Figure("From the agents' end to the last landing", work.time(finish), "s")
        gone = timed(await_count, workers, "workers ended", lambda: workers - len(nomad.workers()))
        yield Figure("From there to no worker", gone, "s")
