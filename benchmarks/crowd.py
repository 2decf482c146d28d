"""Targets 5 and 7: a daemon with many quiet delegates."""

import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.figures import Figure, Unmeasured, command, medians, timed
from benchmarks.workload import Workload
from dwp.control import client
from tests.support.tools import until

MB = 1e6
PATIENCE_S = 600
SETTLE_S, QUIET_S = 3, 20
HEAVY_IMPORTS = {"asyncssh", "pydantic"}

# The signal ends `wait`, and the time of the second file says when it came.
AGENT = """
trap : TERM
sleep 3600 &
echo $$ > "$1/$DWP_TASK.started"
wait
: > "$1/$DWP_TASK.signalled"
"""


@contextmanager
def _crowd(size):
    work = Workload(tasks=size, width=size, agent=AGENT)
    (marks := work.root / "marks").mkdir()
    work.agent += ["agent", str(marks)]
    work.plan()
    with work.daemon() as daemon:
        work.dwpd("submit", work.folder)
        await_count(size, "agents started", lambda: len(list(marks.glob("*.started"))))
        time.sleep(SETTLE_S)
        yield work, psutil.Process(daemon.pid), marks


def await_count(wanted, what, count):
    try:
        until(lambda: count() == wanted or time.sleep(0.2), PATIENCE_S)
    except AssertionError:
        raise Unmeasured(f"only {count()} of {wanted} {what} in {PATIENCE_S} s") from None


def supervision(bench):
    if not psutil.LINUX:
        raise Unmeasured("only Linux reports PSS")
    size = bench.size(500)
    with _crowd(size) as (work, daemon, marks):
        agents = {psutil.Process(int(mark.read_text())) for mark in marks.glob("*.started")}
        keepers = {each.parent() for each in agents}
        if len(keepers) != size or not all(Path(each.cwd()).parent.name == "runs" for each in keepers):
            raise Unmeasured("not every agent is the child of a keeper of its own")
        beside_agents = {child for each in keepers for child in each.children()} - agents
        runners = {parent for each in keepers for parent in each.parents()} & {*daemon.children(True)}
        shares = core_shares([[daemon], runners, keepers], QUIET_S * bench.scale)
        each_mb = pss(keepers | beside_agents) / size
        yield Figure(f"PSS of a keeper with its launcher, {size} alive", each_mb, "MB", "limit", 6, most=1)
        yield Figure("PSS of the runner", pss(runners), "MB")
        yield Figure("RSS of the daemon", daemon.memory_info().rss / MB, "MB", "limit", 150, most=1)
        yield Figure("CPU of the quiet daemon", shares[0], "% of a core", "limit", 2, most=1)
        yield Figure("CPU of the quiet runner", shares[1], "% of a core")
        yield Figure("CPU of all quiet keepers", shares[2], "% of a core")
        yield from _cancel(work, marks, size)


def pss(processes):
    return sum(each.memory_full_info().pss for each in processes) / MB


def core_shares(groups, seconds):
    def used():
        return [sum(sum(each.cpu_times()[:4]) for each in group) for group in groups]

    before, began = used(), time.monotonic()
    time.sleep(seconds)
    after, elapsed = used(), time.monotonic() - began
    return [100 * (late - early) / elapsed for early, late in zip(before, after, strict=True)]


def _cancel(work, marks, size):
    def recorded():
        return sum(each["type"] == "delegation" and each["state"] == "cancelled" for each in work.events())

    (asked := marks / "asked").touch()  # By the same clock as the agents' files.
    client.ask(work.state, "cancel", plan=str(work.folder), id=None)
    await_count(size, "ends were recorded", recorded)
    began = asked.stat().st_mtime
    recorded_s = time.time() - began
    signalled = [mark.stat().st_mtime for mark in marks.glob("*.signalled")]
    yield Figure("Cancel: the last is recorded", recorded_s, "s", "limit", 10, most=1)
    if len(signalled) != size:
        raise Unmeasured(f"{size - len(signalled)} of {size} agents were killed before they saw a TERM")
    yield Figure("Cancel: the last is signalled", max(signalled) - began, "s", "limit", 1, most=1)


def commands(bench):
    size = bench.size(50)
    with _crowd(size) as (work, _, _):
        if len(client.ask(work.state, "status").result["delegations"]) != size:
            raise Unmeasured(f"the status does not hold {size} delegates")
        typer = partial(timed, command, sys.executable, "-c", "import typer")
        took = medians({"status": partial(timed, work.dwpd, "status"), "typer": typer}, bench.runs(15))
    yield Figure(f"dwpd status, {size} delegates", took["status"], "ms", "import typer", took["typer"], 2.5)
    yield _help_imports(work)


def _help_imports(work):
    report = work.root / "imports"
    command("sh", "-c", 'PYTHONPROFILEIMPORTTIME=1 dwpd --help 2> "$1"', "sh", report)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.read_text().splitlines()}
    if "dwp" not in imported:
        raise Unmeasured("Python did not report the imports of `dwpd --help`")
    heavy = len(imported & HEAVY_IMPORTS)
    return Figure("dwpd --help imports asyncssh or pydantic", heavy, "packages", "of", len(HEAVY_IMPORTS), 0)
