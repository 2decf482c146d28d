"""Targets 1 and 2: what a task costs when its agent and its gate take no time."""

import sys
from functools import partial

import anyio

from benchmarks import peers
from benchmarks.figures import Figure, Unmeasured, command, medians, timed
from benchmarks.scratch import write_settings
from benchmarks.workload import Workload
from dwp.abilities import local_probe
from dwp_addons.abilities import effective_abilities
from dwp_addons.config import read_config
from dwp_transports.runner.run.command_line import BUILTIN, launcher_argv

MOST = {"GNU parallel": 1.5, "pueue": 1}


def small_repository(bench):
    found = peers.installed(bench.report)
    each = _per_task(bench, found, files=200, runs=bench.runs(3), bare=[False, True])
    name = "A task, 200 files"
    if not found:
        yield Figure(name, each["dwpd"], "ms")
    for peer in found:
        yield Figure(name, each["dwpd"], "ms", peer, each[peer, False], most=MOST[peer])
    for peer in found:
        yield Figure(name, each["dwpd"], "ms", f"{peer}, bare shell agent", each[peer, True])
    yield _detection(bench)


def large_repository(bench):
    found, files = peers.installed(bench.report), bench.size(20_000)
    each = _per_task(bench, found, files=files, runs=bench.runs(1), bare=[False])
    name = f"A task, {files:,} files"
    if not found:
        yield Figure(name, each["dwpd"], "ms")
    for place, peer in enumerate(sorted(found, key=lambda peer: each[peer, False])):
        is_faster = place == 0 and len(found) == len(peers.PEERS)
        yield Figure(name, each["dwpd"], "ms", peer, each[peer, False], most=0.33 if is_faster else None)


def _per_task(bench, found, *, files, runs, bare):
    tasks = bench.size(40)
    fresh = partial(Workload, tasks=tasks, width=4, files=files)

    def time_peer(peer, is_bare):
        return peers.time_peer(peer, fresh(), bare=is_bare)

    sides = {"dwpd": lambda: fresh().time_dwpd()}
    sides |= {(name, each): partial(time_peer, peer, each) for name, peer in found.items() for each in bare}
    return {side: seconds / tasks for side, seconds in medians(sides, runs).items()}


def _detection(bench):
    write_settings({})

    async def probe(argv, timeout_s):
        return await local_probe([*launcher_argv({"ak": BUILTIN}), *argv[1:]], timeout_s)

    def detect():
        if not anyio.run(effective_abilities, read_config(None), probe).transports:
            raise Unmeasured("the built-in launcher was not detected")

    python = partial(timed, command, sys.executable, "-I", "-S", "-c", "pass")
    took = medians({"detection": partial(timed, detect), "python": python}, bench.runs(21))
    return Figure("Addon detection, once", took["detection"], "ms", "starting Python", took["python"])
