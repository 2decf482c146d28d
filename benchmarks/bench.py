"""Measure dwpd beside its peers and floors. docs/internals/performance.md gives the method.

    make bench
    make bench ARGS="1 2 --scale 0.25 --runs 1"

It exits 0 if everything was measured and every result was right, whether or not the targets were met.
"""

import argparse
import os
import platform
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import busy, check_hosts, crowd, growth, history, overhead, pool, remote, sandbox, train, web
from benchmarks.figures import Unmeasured, print_table
from benchmarks.scratch import use_scratch_home
from dwp.errors import DwpError
from dwp_transports.runner.util.processes import end_marked

TARGETS = {
    1: ("40 instant tasks, 200 files", overhead.small_repository),
    2: ("40 instant tasks, 20,000 files", overhead.large_repository),
    3: ("the merge train", train.critical_path),
    4: ("a start on a warm SSH host", remote.warm_start),
    5: ("500 delegates at once", crowd.supervision),
    6: ("a long journal and a large plan", growth.journals_and_plans),
    7: ("status and help", crowd.commands),
    8: ("a pool of 80 workers", pool.scale),
    9: ("24 commits of real history", history.real_history),
    10: ("checks on four SSH hosts", check_hosts.over_ssh),
    11: ("checks on a pool of four workers", check_hosts.on_a_pool),
    12: ("a run in the sandbox", sandbox.added_time),
    13: ("the overview with 500 agents", web.crowded_overview),
    14: ("a plan with five pages open", web.open_pages),
    15: ("a large diff and log on the page", web.large_task),
    16: ("status while 100 tasks land", busy.status_under_load),
}


class Bench:
    """What a target is told of this run, and where it reports what it could not measure."""

    def __init__(self, options):
        self.scale, self._runs, self.history = options.scale, options.runs, options.history
        self.problems = []

    def size(self, full):
        return max(1, round(full * self.scale))

    def runs(self, usual):
        return self._runs or usual

    def report(self, problem):
        if problem not in self.problems:
            self.problems.append(problem)


def parse_options():
    listing = "\n".join(f"{number}: {title}" for number, (title, _) in TARGETS.items())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", type=int, help=f"all, or some of:\n{listing}")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the sizes to this share (1)")
    parser.add_argument("--runs", type=int, help="take each median over this many runs")
    parser.add_argument(
        "--history",
        default=history.OWN_HISTORY,
        metavar="REPOSITORY[@COMMIT]",
        help="replay the commits up to this one in target 9 (dwpd's own, up to its first release)",
    )
    options = parser.parse_args()
    if set(options.targets) - set(TARGETS):
        parser.error(f"the targets are:\n{listing}")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0, and at most 1")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def main():
    options = parse_options()
    bench, rows = Bench(options), []
    root = Path(tempfile.mkdtemp(prefix="dwpd-bench-")).resolve()
    use_scratch_home(home := root / "home")
    for number in options.targets or TARGETS:
        title, measure = TARGETS[number]
        print(f"{number}: {title}", end=" ... ", file=sys.stderr, flush=True)
        began = time.monotonic()
        try:
            for figure in measure(bench):
                rows.append((number, figure))
        except (Unmeasured, DwpError, AssertionError) as error:
            bench.report(f"target {number}: {error}")
        finally:
            end_marked("HOME", str(home))  # Agents outlive a daemon, and only ours have this HOME.
        print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}")
    print_table(rows)
    if options.scale < 1:
        print(f"Sizes were scaled by {options.scale:g}. The targets are set for full size.")
    if bench.problems:
        sys.exit("\n".join([*bench.problems, f"Not everything was measured; the files are in {root}"]))
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
