"""Agents that are quicker than the gates do not run ever further ahead of them."""

import shlex

import pytest

from dwp.supervisor.launch.dispatcher import LANDING_BACKLOG
from tests.support.project import task
from tests.support.tools import until

pytestmark = pytest.mark.long


def test_launches_wait_while_too_much_finished_work_has_yet_to_land(project):
    gate = project.signals / "gate.sh"
    gate.write_text(f"until [ -e {shlex.quote(str(project.signals / 'go'))} ]; do sleep 0.05; done\n")
    project.configure(fan_out=1)
    names = [f"n{number}" for number in range(LANDING_BACKLOG + 1)]
    project.plan(*(task(name, check=f"sh {shlex.quote(str(gate))}") for name in names), task("last"))
    project.serve()
    project.dwpd("submit", project.folder)

    def last_task():
        return project.ask("progress", plan=str(project.folder), tasks=True)["tasks"][-1]

    for name in names:
        until(lambda name=name: project.starts(name))
    until(lambda: "have yet to land" in (last_task()["reason"] or ""))
    assert not project.events("selection", task="T-last")

    project.tell("go")
    until(lambda: project.starts("last"))
