"""Target 3: slow agents and slow gates, where a plan should take as long as its critical path."""

import math

from benchmarks.figures import Figure, medians
from benchmarks.workload import REWRITE, Workload

TASKS, WIDTH = 24, 8


def critical_path(bench):
    agent_s, gate_s = 10 * bench.scale, 3 * bench.scale

    def run():
        agent = f"sleep {agent_s:g}; {REWRITE}"
        work = Workload(tasks=TASKS, width=WIDTH, agent=agent, before_gate=f"sleep {gate_s:g} && ")
        return work.time_dwpd(gate_slots=WIDTH)

    name = f"{TASKS} tasks, {agent_s:g} s agents, {gate_s:g} s gates"
    ideal = math.ceil(TASKS / WIDTH) * agent_s + gate_s
    yield Figure(name, medians({"dwpd": run}, bench.runs(1))["dwpd"], "s", "the ideal", ideal, most=1.05)
