"""Targets 10 and 11: slow checks, on one host for checks and on four."""

import shutil
from contextlib import ExitStack

import psutil
import pytest

from benchmarks.figures import Figure, Unmeasured, medians
from benchmarks.workload import Workload
from tests.support.nomad import cluster
from tests.support.sshd import Sshd, has_openssh
from tests.support.tools import PROJECT

TASKS, AGENTS, HOSTS, CHECK_S, SPEED_UP = 48, 4, 4, 5, 3.2
FOR_CHECKS = {"slots": 0, "gate_slots": 1}


def over_ssh(bench):
    if not has_openssh():
        raise Unmeasured("this needs OpenSSH's sshd and, for root, the account that .ci/run makes")

    def run(count):
        with ExitStack() as stack:
            servers = [stack.enter_context(Sshd(f"host{number}")) for number in range(count)]
            return _time(_workload(bench), {each.alias: each.entry(**FOR_CHECKS) for each in servers})

    yield _compare(bench, run, "SSH hosts")


def on_a_pool(bench):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(PROJECT / ".peers/bin"), prepend=":")
        if not (psutil.LINUX and shutil.which("nomad")):
            raise Unmeasured("needs Linux, and Nomad on PATH or in .peers/bin")
        with cluster() as nomad:
            nomad.enter(patch)

            def run(count):
                work = _workload(bench)
                pool = {"max_workers": count, "job": nomad.job(work.root / "worker.nomad.hcl")}
                return _time(work, {"farm": FOR_CHECKS | {"nomad": pool}})

            yield _compare(bench, run, "Nomad workers")


def _workload(bench):
    return Workload(tasks=bench.size(TASKS), width=AGENTS, before_gate=f"sleep {CHECK_S:g} && ")


def _time(work, hosts):
    return work.time_dwpd(hosts={"local": {"ak": "builtin", "slots": AGENTS}} | hosts)


def _compare(bench, run, what):
    taken = medians({"many": lambda: run(HOSTS), "one": lambda: run(1)}, bench.runs(1))
    name = f"{bench.size(TASKS)} tasks, {CHECK_S:g} s checks, {HOSTS} {what}"
    return Figure(name, taken["many"], "s", "on one", taken["one"], most=1 / SPEED_UP)
