"""What the release began, the current code finishes."""

import os
import shlex
import signal

import pytest

from tests.release.plans import SETTINGS, create, keep_alerts, task_file
from tests.release.versions import CURRENT, ask, reaches
from tests.support.sshd import Sshd
from tests.support.tools import until

pytestmark = pytest.mark.long

HOSTS = ("local", "far")
# What each agent's file holds in the end. A line from before the upgrade shows that no work was lost.
IN_FLIGHT = {
    "ended": ["committed", "right"],
    "running": ["committed", "uncommitted", "right"],
    "careless": ["wrong", "right"],
    "cancelled": ["right"],
}
SECOND_TRY = ("careless", "cancelled")


def kill(daemon):
    os.killpg(daemon.pid, signal.SIGKILL)
    daemon.wait()


def lines_on_main(project, name):
    return project.git("show", f"main:{name}.txt").split()


class Homes:
    """The agents' signals on both machines."""

    def __init__(self, *folders):
        self.folders = folders

    def files(self, pattern):
        return [file for folder in self.folders for file in folder.glob(pattern)]

    def tell(self, word):
        for folder in self.folders:
            (folder / word).touch()

    def starts(self):
        """For each task, the delegations whose agent really started."""
        found = {}
        for file in self.files("*.starts"):
            found.setdefault(file.stem, []).extend(file.read_text().split())
        return found


@pytest.fixture
def far():
    with Sshd() as sshd:
        yield sshd


def test_plans_in_every_state_are_finished_after_an_upgrade(release, project, home, far):
    homes, alerts = Homes(home, far.home), keep_alerts(project)
    flying = [f"{part}-{host}" for host in HOSTS for part in IN_FLIGHT]
    later = {f"later-{host}": {"after": [f"running-{each}" for each in HOSTS]} for host in HOSTS}
    pins = {name: name.partition("-")[2] for name in [*flying, *later]}
    pins |= {"done": "far", "rejected": "local", "costly": "far", "gated": "local", "paused": "local"}
    project.configure(
        **SETTINGS,
        hosts={"local": {"ak": "builtin", "slots": 9}, "far": far.entry(slots=9)},
        tasks={f"T-{name}": {"host": host} for name, host in pins.items()},
        fan_out=9,
        setup=["true"],
    )
    # This gate hangs the first time, so the release dies in the middle of a landing.
    mark = shlex.quote(str(home / "gate.waits"))
    gate = f"grep right gated.txt && {{ test -e {mark} || {{ touch {mark}; sleep 1000; }}; }}"

    finished = create(release, project, "Finished", {"done": {}})
    rejected = create(release, project, "Rejected", {"rejected": {}})
    spent = create(release, project, "Spent", {"costly": {}}, tokens=100)
    paused = create(release, project, "Paused", {"paused": {}})
    busy = create(
        release, project, "Busy", {name: {} for name in flying} | later | {"gated": {"check": gate}}
    )
    daemon = release.serve(project)
    ask(project, "pause", plan=paused)
    resting = {finished: "completed", rejected: "needs_parent", spent: "needs_parent"}
    for plan in resting:
        ask(project, "submit", plan=plan)
    for plan, state in resting.items():
        reaches(project, plan, state)
    ask(project, "submit", plan=busy)
    until(lambda: all(homes.files(f"{name}.waits") for name in [*flying, "gate"]) and len(alerts()) == 3)
    # An alert is remembered only once its notifier has ended, and would be repeated after an earlier kill.
    until(lambda: daemon.output.read_text().count('"alerted"') >= 3)
    assert CURRENT.run(project, "dwpd", "status").stdout.count("running-") >= len(HOSTS)
    kill(daemon)
    assert project.landed() == ["done"]
    before, tip = homes.starts(), project.git("rev-parse", "main")
    journals = {plan: (plan / "journal.ndjson").read_bytes() for plan in [*resting, paused, busy]}

    with release.uninstalled():
        homes.tell("killed")
        for host in HOSTS:
            (run,) = before[f"ended-{host}"]
            until(lambda run=run: homes.files(f".local/state/dwpd/hosts/*/runs/{run}/outcome.json"))
        CURRENT.serve(project)

        # The daemon takes up what was submitted, and leaves alone what was at rest.
        for plan, state in (resting | {paused: "paused"}).items():
            reaches(project, plan, state)
        for host in HOSTS:
            (run,) = before[f"cancelled-{host}"]
            project.dwpd("cancel", run)
        assert homes.starts() == before
        homes.tell("upgraded")
        for host in HOSTS:
            project.dwpd("retry", busy, "--task", f"T-cancelled-{host}")
        reaches(project, busy, "completed")

        project.dwpd("resume", paused)
        reaches(project, paused, "completed")

        larger = task_file(project, "Spent", {"costly": {}}, tokens=1000)
        project.dwpd("create", larger, "--amend", spent, "--no-review", "--human-note", larger)
        project.dwpd("run", spent)
        limits = {each["unit"]: each["spent"] for each in ask(project, "progress", plan=spent)["limits"]}
        assert limits["tokens"] == 200

        project.configure(parent={})
        project.dwpd("run", rejected)

        expected = {f"{part}-{host}": lines for host in HOSTS for part, lines in IN_FLIGHT.items()}
        expected |= {name: ["right"] for name in ["done", "gated", "paused", *later]}
        expected["costly"] = ["half", "right"]
        expected["rejected"] = ["wrong"] * len(before["rejected"]) + ["right"]
        assert {name: lines_on_main(project, name) for name in expected} == expected
        assert sorted(project.landed()) == sorted(expected)
        project.folder = busy
        assert {project.work(before[f"cancelled-{each}"][0], f"cancelled-{each}.txt") for each in HOSTS} == {
            "half"
        }
        assert project.git("merge-base", tip, "main") == tip
        assert project.git("status", "--porcelain") == ""

        starts = homes.starts()
        counts = {name: 2 if name.startswith((*SECOND_TRY, "costly")) else 1 for name in expected}
        counts["rejected"] = len(before["rejected"]) + 1
        assert {name: len(runs) for name, runs in starts.items()} == counts
        assert all(len(set(runs)) == len(runs) for runs in starts.values())
        assert {file.stem for file in far.home.glob("*.starts")} == {n for n in pins if pins[n] == "far"}

        for name in "done", "running-local", "running-far":
            assert f"Done with {name}" in project.dwpd("logs", starts[name][0]).stdout
            assert "+right" in project.dwpd("diff", starts[name][0]).stdout
        assert (finished / "journal.ndjson").read_bytes() == journals[finished]
        for plan in resting:
            kinds = [each["kind"] for each in alerts() if each["folder"] == str(plan)]
            assert len(kinds) == len(set(kinds)), "an alert was repeated"

        project.dwpd("gc", "--older-than", "0")
        assert not homes.files(".local/state/dwpd/hosts/*/worktrees/*")
        project.dwpd("stop")
        for plan, journal in journals.items():
            assert (plan / "journal.ndjson").read_bytes().startswith(journal)
            project.dwpd("report", plan)
            project.folder = plan
            project.assert_sound()


def test_work_that_the_release_merged_but_never_recorded_lands_once(release, project, home):
    project.configure(**SETTINGS)
    gates = shlex.quote(str(home / "gates"))
    tasks = {"a": {"check": f"grep right a.txt >> {gates}"}, "b": {"after": "a"}}
    project.folder = create(release, project, "Merged", tasks)
    hook = project.repo / ".git/hooks/post-merge"
    wait = "touch merged; until [ -e killed ]; do sleep 0.05; done"
    hook.write_text(f"#!/bin/sh\ncd {shlex.quote(str(project.signals))}; {wait}\n")
    hook.chmod(0o755)
    daemon = release.serve(project)
    ask(project, "submit", plan=project.folder)
    project.wait_for("merged")
    kill(daemon)
    project.tell("killed")
    assert not project.events("gate_run")

    with release.uninstalled():
        project.run()

    assert project.landed() == ["a", "b"]
    assert lines_on_main(project, "a") == (home / "gates").read_text().split() == ["right"]
    assert [len(runs) for runs in Homes(home).starts().values()] == [1, 1]
    project.assert_sound()
