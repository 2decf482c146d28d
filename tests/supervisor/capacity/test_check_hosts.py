"""Plans whose checks can run only on other machines."""

from contextlib import ExitStack

import psutil
import pytest

from tests.support.far_hosts import FarHost
from tests.support.network import network
from tests.support.project import task
from tests.support.sshd import Sshd
from tests.support.tools import until

pytestmark = pytest.mark.long

# It notes each call beside itself, and holds a file's check for as long as the test says.
PROGRAM = """#!/bin/sh
here=${0%/*}; echo "$1" >> "$here/calls"
while [ -e "$here/hold-$1" ]; do sleep 0.1; done
[ "$1" = ready ] || grep right "$1.txt"
"""
AGENTS = {"local": {"ak": "builtin"}}


def install(folder):
    (folder / "judge").write_text(PROGRAM)
    (folder / "judge").chmod(0o755)
    return {"slots": 0, "gate_slots": 1, "path": [str(folder)]}


def calls(folder, name):
    return (folder / "calls").read_text().split().count(name) if (folder / "calls").exists() else 0


def judged(name, **changes):
    return task(name, check=f"judge {name}", **changes)


def shown(project, name):
    tasks = project.ask("progress", plan=str(project.folder))["tasks"]
    return next(each for each in tasks if each["id"] == f"T-{name}")


def why_cut_off(project, name):
    """It looks only once, since a task waits for nothing while it leaves the merge train."""
    task = shown(project, name)
    return task["waits_for"] == "host" and task["reason"]


def test_a_plan_completes_where_only_the_hosts_have_the_program_through_a_partition_and_a_kill(project):
    project.plan(judged("moves"), judged("waits", after=["moves"]), judged("adopted", after=["waits"]))
    (hook := project.repo / ".git/hooks/pre-commit").parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\njudge ready\n")
    hook.chmod(0o755)
    with network(2) as (hub, machines), ExitStack() as stack:
        servers = [
            stack.enter_context(Sshd(f"host{number}", address=machine.address, prefix=machine.prefix))
            for number, machine in enumerate(machines)
        ]
        homes = [each.home for each in servers]
        hosts = {each.alias: each.entry(silence_s=4, **install(each.home)) for each in servers}
        pins = {f"T-{name}": {"gate_host": "host1"} for name in ("waits", "adopted")}
        project.configure(hosts=AGENTS | hosts, tasks=pins, check_reruns=0)
        for name in "moves", "waits", "adopted":
            for home in homes:
                (home / f"hold-{name}").touch()
        daemon = project.serve(prefix=hub.prefix)
        project.dwpd("submit", "1")

        # A check whose host is lost goes on elsewhere.
        until(lambda: any(calls(home, "moves") for home in homes))
        lost = 0 if calls(homes[0], "moves") else 1
        assert f"its checks run on host{lost}" in shown(project, "moves")["reason"]
        assert "1 of 1 check slots" in project.dwpd("status").stdout
        machines[lost].partition()
        (homes[1 - lost] / "hold-moves").unlink()
        until(lambda: project.landed() == ["moves"])
        machines[lost].heal()

        # One that is pinned waits for its host, and is not started again.
        until(lambda: calls(homes[1], "waits"))
        machines[1].partition()
        assert "host1 has been unreachable" in until(lambda: why_cut_off(project, "waits"))
        (homes[1] / "hold-waits").unlink()
        machines[1].heal()

        until(lambda: calls(homes[1], "adopted"))
        daemon.kill()
        daemon.wait()
        project.serve(prefix=hub.prefix)
        until(lambda: "run on host1" in (shown(project, "adopted")["reason"] or ""))
        (homes[1] / "hold-adopted").unlink()
        project.reaches("completed")

        assert project.landed() == ["moves", "waits", "adopted"]
        assert [len(project.starts(name)) for name in ("moves", "waits", "adopted")] == [1, 1, 1]
        assert not project.marks("rejected") + project.marks("held") + project.marks("flaky")
        assert [calls(home, "waits") for home in homes] == [0, 1]
        assert [calls(home, "adopted") for home in homes] == [0, 1]
        assert calls(homes[1], "ready")
        until(lambda: not any(map(is_judging, homes)))
        project.assert_sound()


def is_judging(folder):
    return any(
        str(folder / "judge") in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])
    )


def test_a_task_whose_pinned_host_is_away_lets_later_work_land(project):
    mac, other = (FarHost(project.signals / name) for name in ("mac", "other"))
    hosts = {each.folder.name: each.settings | install(each.folder) for each in (mac, other)}
    hosts["mac"]["silence_s"] = 2
    project.configure(hosts=AGENTS | hosts, tasks={"T-pinned": {"gate_host": "mac"}})
    project.plan(judged("pinned"), judged("later"))
    project.agent("later", "await cut; echo right > later.txt")
    (mac.folder / "hold-pinned").touch()
    project.serve()
    project.dwpd("submit", "1")
    until(lambda: calls(mac.folder, "pinned"))

    mac.cut()
    project.tell("cut")
    until(lambda: project.landed() == ["later"])
    until(lambda: why_cut_off(project, "pinned"))
    (mac.folder / "hold-pinned").unlink()
    mac.restore()
    project.reaches("completed")

    assert project.landed() == ["later", "pinned"]
    assert (calls(other.folder, "pinned"), len(project.starts("pinned"))) == (0, 1)
    project.assert_sound()


def test_run_ends_and_says_why_if_no_host_for_checks_ever_answers(project):
    away = FarHost(project.signals / "away", slots=0, gate_slots=1)
    away.keep_down()
    project.configure(hosts=AGENTS | {"away": away.settings})
    project.plan(task("a"))

    ended = project.run(expect=None)
    assert ended.returncode
    assert "host away cannot be reached" in " ".join((ended.stdout + ended.stderr).split())
    assert not project.landed()

    away.restore()
    project.run()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)


def test_doctor_tries_the_checks_on_each_host_that_offers_slots(project):
    good, bare, away = (
        FarHost(project.signals / name, slots=0, gate_slots=1) for name in ("good", "bare", "away")
    )
    away.keep_down()
    hosts = {"good": good.settings | install(good.folder), "bare": bare.settings, "away": away.settings}
    pins = {"T-b": {"gate_host": "good"}, "T-c": {"gate_host": "local"}}
    project.configure(hosts=AGENTS | hosts, tasks=pins)
    project.plan(judged("a"), judged("b"), judged("c"))

    said = " ".join(project.dwpd("doctor", project.folder, expect=1).stdout.split())

    assert "on good, T-a: `judge a` fails until the work is done" in said
    assert "on good, T-b: `judge b` fails until the work is done" in said
    assert "on bare, T-a: `judge a` cannot run" in said
    assert "on bare, T-b" not in said
    assert "no check was tried on away" in said
    assert "its checks are set to run on local, which has no gate_slots" in said


def test_a_pool_grows_for_checks_keeps_a_worker_in_mid_check_and_outlives_a_stopped_one(project, nomad):
    folder = project.signals
    pool = {"job": nomad.job(folder / "worker.nomad.hcl"), "idle_s": 0.5, "max_workers": 2}
    project.configure(hosts=AGENTS | {"farm": install(folder) | {"nomad": pool}}, check_reruns=0)
    project.plan(judged("a"), judged("b"))
    project.agent("b", "await a-is-checked; echo right > b.txt")
    for name in "ab":
        (folder / f"hold-{name}").touch()
    project.serve()
    project.dwpd("submit", "1")
    until(lambda: calls(folder, "a"))
    [first] = nomad.workers()
    project.tell("a-is-checked")
    until(lambda: calls(folder, "b"))
    [second] = set(nomad.workers()) - {first}

    nomad.nomad("alloc", "stop", "-detach", second)
    until(lambda: calls(folder, "b") == 2)
    for name in "ab":
        (folder / f"hold-{name}").unlink()
    project.reaches("completed")

    assert project.landed() == ["a", "b"]
    assert calls(folder, "a") == len(project.starts("b")) == 1
    until(lambda: not nomad.workers())
    project.assert_sound()
