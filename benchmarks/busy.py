"""Target 16: `status` while tasks land and their checks print megabytes."""

import fcntl
import statistics
import sys
import time
from functools import partial

from benchmarks.crowd import await_count
from benchmarks.figures import Figure, Unmeasured, command, timed
from benchmarks.workload import REWRITE, Workload
from dwp.control import client

WIDTH, QUIET_ROUNDS = 4, 15
PRINT_MEGABYTES = "head -c 2000000 /dev/urandom | base64 && "


def status_under_load(bench):
    size = bench.size(100)
    work = Workload(
        tasks=size, width=WIDTH, agent=f'flock -s "$1" true; {REWRITE}', before_gate=PRINT_MEGABYTES
    )
    work.agent += ["agent", str(hold := work.root / "hold")]
    work.plan()
    sides = {
        "dwpd status": partial(work.dwpd, "status"),
        "Its request on the socket": partial(client.ask, work.state, "status"),
        # This does not touch the daemon, so it shows what sharing the cores costs any command.
        "import typer": partial(command, sys.executable, "-c", "import typer"),
    }

    def one_round():
        return {name: timed(side) for name, side in sides.items()}

    def count(kind):
        return sum(each["type"] == kind for each in work.events())

    with work.daemon():
        with hold.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            work.dwpd("submit", work.folder)
            await_count(min(size, WIDTH), "agents started", partial(count, "delegation"))
            time.sleep(1)
            quiet = [one_round() for _ in range(QUIET_ROUNDS)]
        busy, deadline = [], time.monotonic() + 600
        while count("gate_run") < size:
            if time.monotonic() > deadline:
                raise Unmeasured(f"the plan in {work.repo} did not end")
            busy.append(one_round())
    work.verify()
    for name in sides:
        usual, times = statistics.median(each[name] for each in quiet), [each[name] for each in busy]
        most = 3 if name == "dwpd status" else None
        yield Figure(f"{name}, slowest of {len(times)}", max(times), "ms", "quiet", usual, most)
        yield Figure(f"{name}, median", statistics.median(times), "ms", "quiet", usual)
