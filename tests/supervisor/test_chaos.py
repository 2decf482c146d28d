"""SIGKILL the daemon, the runner and keepers at random moments. `--kills 500` makes a long run of it."""

import itertools
import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.project import Project, task

pytestmark = pytest.mark.long

NAMES = [f"n{number}" for number in range(30)]
AGENT = """
echo "$DWP_DELEGATION" >> $NAME.txt; tell "wrote-$DWP_DELEGATION"
sleep 0.$(( $$ % 4 ))
case $NAME-$ATTEMPT in n?7-1) ;; *) echo right >> $NAME.txt ;; esac
"""


def role(project, process):
    command = " ".join(process.cmdline())
    if process.pid == project.children[-1].pid:
        return "daemon"
    if "runner" not in command or "launcher" in command or "python" not in process.name():
        return None
    return "keeper" if "/runs/" in process.cwd() else "runner"


def kill_one(project, chance):
    victims = {}
    for process in project.processes():
        with suppress(psutil.Error):
            victims.setdefault(role(project, process), []).append(process)
    kind = chance.choice(["daemon", "runner", "keeper", "keeper"])
    with suppress(psutil.NoSuchProcess, KeyError):
        chance.choice(victims[kind]).kill()
        return kind
    return None


def survive(project, chance, kills, wanted):
    """Run a plan to its end, killing something every so often."""
    project.plan(
        *(task(name, after=NAMES[max(number - 9, 0) : number : 9]) for number, name in enumerate(NAMES)),
        invariants=[{"id": "INV-sane", "statement": "Nothing is wrong."}],
    )
    project.configure(gate_slots=3, invariants={"INV-sane": "! git grep wrong"})
    for name in NAMES:
        project.agent(name, AGENT)
    while True:
        daemon = project.spawn("run", "1")
        while daemon.poll() is None and kills.total() < wanted:
            time.sleep(chance.uniform(0, 0.9))
            if daemon.poll() is None and (kind := kill_one(project, chance)):
                kills[kind] += 1
        if daemon.wait() == 0:
            return
        assert daemon.returncode == -9, daemon.output.read_text()


@pytest.mark.timeout(0)
def test_no_crash_starts_an_agent_twice_loses_work_or_leaves_a_process(tmp_path, home, request):
    chance, kills, ends = random.Random(7), Counter(), Counter()
    wanted = request.config.getoption("--kills")
    for number in itertools.takewhile(lambda _: kills.total() < wanted, itertools.count()):
        project = Project(tmp_path / str(number), home)
        try:
            survive(project, chance, kills, wanted)
            project.assert_sound()
        finally:
            project.close()

        assert sorted(project.landed()) == sorted(NAMES)
        assert len(project.events("task_start")) == len(project.events("gate_run", exit_code=0)) == 30
        for name in NAMES:
            starts = project.starts(name)
            assert len(starts) == len(set(starts))
            for delegation in starts:
                if (project.signals / f"wrote-{delegation}").exists():
                    assert delegation in project.work(delegation, f"{name}.txt")
        ends.update(each["state"] for each in project.events("delegation"))
    print(f"{number + 1} plans; killed {dict(kills)}; delegation events {dict(ends)}")
