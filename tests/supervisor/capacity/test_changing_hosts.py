"""Hosts that die, are drained, or are added and removed while a plan runs."""

import time

import anyio
import pytest

from dwp.supervisor.capacity.absences import Absence, Absences
from dwp_transports.hosts import HostSettings, open_host
from tests.support.far_hosts import FarHost, far_hosts
from tests.support.project import task
from tests.support.tools import until


def targets(project):
    return [(each["task"][2:], each["target"]) for each in project.events("delegation", state="launched")]


@pytest.mark.anyio
async def test_a_sleep_of_the_controller_is_no_absence_of_the_host(tmp_path):
    host = open_host("mini", HostSettings(abandon_after_s=1.0), home=tmp_path, commands={})
    host.state, host.since = "unreachable", time.time() - 86400
    overdue = anyio.Event()
    absences = Absences(lambda: {"mini": host}, overdue.set)
    async with anyio.create_task_group() as group:
        group.start_soon(absences.count)
        await anyio.wait_all_tasks_blocked()
        time.sleep(1.1)  # Nothing of the daemon runs meanwhile, as when the lid is closed.
        await anyio.wait_all_tasks_blocked()
        assert absences.of(host) is Absence.BLIP
        await overdue.wait()
        assert absences.of(host) is Absence.OVERDUE
        host.state = "up"


@pytest.mark.long
def test_a_night_goes_on_without_a_dead_host(project):
    dead, spare = far_hosts(project, dead={"silence_s": 2, "abandon_after_s": 3600}, spare={})
    project.configure(fan_out=1)
    project.plan(task("a"), task("b"))
    project.agent("a", "[ $ATTEMPT != 1 ] || { tell up; await never; }; echo right > a.txt")
    project.dwpd("drain", "spare")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("up")
    project.ask("drain", host="spare", undo=True)
    dead.cut()

    until(lambda: project.landed() == ["b"])
    waiting = project.tasks()["a"]
    assert (waiting["state"], waiting["waits_for"], waiting["next"]) == ("running", "host", None)

    project.configure(hosts={"dead": dead.settings | {"abandon_after_s": 3}, "spare": spare.settings})
    assert "changed dead" in project.dwpd("reload").stdout
    project.reaches("completed")
    assert targets(project) == [("a", "dead"), ("b", "spare"), ("a", "spare")]
    assert "abandon_after_s" in project.events("delegation", state="cancelled")[0]["note"]
    dead.restore()
    until(lambda: project.marks("fetched"))
    project.assert_sound()


@pytest.mark.long
def test_a_host_is_drained_and_replaced_while_a_plan_runs(project):
    (old,) = far_hosts(project, old={"slots": 1})
    new = FarHost(project.signals / "host-new", gate_slots=1)
    project.plan(task("a"), task("b", check=f"grep right b.txt && pwd > '{project.signals}/checked-in'"))
    project.agent("a", "tell up; await go; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("up")

    assert "name one of old" in project.dwpd("drain", "odl", expect=1).stderr
    project.configure(hosts={"new": {"slots": -1}})
    assert "hosts.new.slots" in project.dwpd("reload", expect=1).stderr
    alert = ["sh", "-c", f": > '{project.signals}/alerted'"]
    project.configure(hosts={"new": new.settings}, notify=[alert])
    assert "`dwpd drain old`" in project.dwpd("reload", expect=1).stderr
    project.dwpd("drain", "old")
    project.tell("go")
    until(lambda: project.landed() == ["a"])
    assert "`dwpd drain old --undo`" in project.tasks()["b"]["reason"]

    link = old.link()
    assert "added new; removed old" in project.dwpd("reload").stdout
    project.reaches("completed")
    project.wait_for("alerted")
    assert targets(project) == [("a", "old"), ("b", "new")]
    assert (project.signals / "checked-in").read_text().startswith(str(new.folder))
    until(lambda: not link.is_running())
    project.assert_sound()
