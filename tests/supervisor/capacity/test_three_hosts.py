"""A plan on three machines with real SSH servers, through the faults of a night."""

from contextlib import ExitStack

import pytest

from tests.support.network import network
from tests.support.project import task
from tests.support.sshd import Sshd
from tests.support.tools import until

pytestmark = pytest.mark.long

NAMES = [f"n{number}" for number in range(30)]
# Each third of the plan waits for the test to let it go.
AGENT = """
name=${DWP_TASK#T-}; cat > /dev/null; echo "$DWP_DELEGATION" >> ~/starts
until [ -e ~/go$(( ${name#n} / 10 )) ]; do sleep 0.1; done
[ $name = n0 ] || echo right > $name.txt
"""


def test_every_task_lands_once_through_a_partition_an_sshd_restart_and_a_killed_daemon(project):
    project.commit("n0.txt", "right")  # so that one delegate has nothing to change
    project.plan(*map(task, NAMES))
    with network(3) as (hub, machines), ExitStack() as stack:
        servers = [
            stack.enter_context(Sshd(f"host{number}", address=machine.address, prefix=machine.prefix))
            for number, machine in enumerate(machines)
        ]
        hosts = {each.alias: each.entry(slots=2, silence_s=3) for each in servers}
        project.configure(hosts=hosts, fan_out=6, commands={"script": ["sh", "-c", AGENT]})

        def starts():
            files = [each.home / "starts" for each in servers]
            return [name for file in files if file.exists() for name in file.read_text().split()]

        def let_go(third):
            for each in servers:
                (each.home / f"go{third}").touch()

        daemon = project.serve(prefix=hub.prefix)
        project.dwpd("submit", "1")
        until(lambda: len(starts()) == 6)

        machines[0].partition()
        let_go(0)
        until(lambda: project.ask("status")["hosts"][0]["state"] == "unreachable")
        # The other two hosts go on.
        until(lambda: len(project.marks("landed") + project.marks("unchanged")) == 8)
        machines[0].heal()
        until(lambda: project.marks("unchanged"))
        project.dwpd("approve", "n0", "--human-note", project.config)
        until(lambda: len(starts()) == 16)

        let_go(1)
        servers[1].restart()
        until(lambda: len(starts()) >= 24)

        let_go(2)
        daemon.kill()
        daemon.wait()
        project.serve(prefix=hub.prefix)
        project.reaches("completed")

        assert sorted(project.landed()) == sorted(NAMES[1:])
        assert sorted(name.partition("-")[0] for name in starts()) == sorted(NAMES)
        assert len(project.events("gate_run")) == 30
        assert not [
            tree for each in servers for tree in each.home.glob(".local/state/dwpd/hosts/*/worktrees/*")
        ]
        project.assert_sound()
