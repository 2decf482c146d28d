"""A plan moves between two controllers, which share a host and nothing else."""

import copy
import json
import os
import shlex
import shutil
import signal
import zipfile

import pytest

from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import git, run, until

pytestmark = pytest.mark.long
WAITS = 'tell "$NAME-began"; await go; echo right > "$NAME.txt"'


class Controller:
    """Another state directory, with a clone of the repository at another path."""

    def __init__(self, project, root):
        self.env = {"DWPD_HOME": str(root / "state")}
        self.view = copy.copy(project)
        self.view.repo = root / "clone"
        self.view.folder = self.view.repo / ".dwp/plans" / project.folder.name
        root.mkdir()
        git(root, "clone", "-q", str(project.repo), "clone")
        self.view.git("config", "user.name", "Second")
        self.view.git("config", "user.email", "second@example.com")
        (self.view.repo / ".git/info/exclude").write_text(".dwp\n")

    def dwpd(self, *arguments, expect=0):
        return self.view.dwpd(*arguments, env=self.env, expect=expect)

    def finish(self):
        self.dwpd("run", self.view.folder)
        journal, contract = self.view.folder / "journal.ndjson", self.view.folder / "contract.json"
        run("dwp", "contract", "validate-journal", journal, "--contract", contract, expect=0)
        return sorted(self.view.landed())


def altered(file, name, content):
    other = file.with_name("altered.zip")
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(other, "w") as target:
        for each in set(source.namelist()) - {name}:
            target.writestr(each, source.read(each))
        target.writestr(name, content)
    return other


def test_a_plan_is_handed_over_in_mid_run(project, tmp_path):
    (far,) = far_hosts(project, far={})
    project.configure(
        hosts={"far": far.settings, "local": {"ak": "builtin"}},
        tasks={"T-b": {"host": "far"}, "T-c": {"host": "local"}},
    )
    project.plan(task("a"), task("b", after=["a"]), task("c", after=["a"]), task("d", after=["b", "c"]))
    project.agent("b", WAITS)
    project.agent("c", "[ $ATTEMPT = 2 ] || { echo right > half; tell c-began; await never; }; mv half c.txt")
    (project.folder / ".env").write_text("KEY=dummy")
    server, third = Controller(project, tmp_path / "server"), Controller(project, tmp_path / "third")
    project.serve()
    project.dwpd("submit")
    project.wait_for("b-began", "c-began")

    file = tmp_path / "plan.dwpd"
    for _ in range(2):
        project.dwpd("handover", project.folder, "--out", file)
    with zipfile.ZipFile(file) as content:
        assert "plan/.env" not in content.namelist()
        manifest = json.loads(content.read("handover.json"))
    for name, text, complaint in [
        ("plan/../../escaped", "", "names the file"),
        ("handover.json", json.dumps(manifest | {"version": 2}), "upgrade dwpd"),
        ("handover.json", json.dumps(manifest | {"refs": {"refs/tags/v1": manifest["tip"]}}), "not a ref of"),
        ("commits.pack", "junk", "do not fit"),
    ]:
        assert complaint in server.dwpd("adopt", altered(file, name, text), expect=1).stderr
    assert not server.view.folder.exists()
    assert server.view.landed() == []

    for _ in range(2):
        assert "at epoch 1" in server.dwpd("adopt", file).stdout
    assert "is led by" in third.dwpd("adopt", file, expect=1).stderr
    project.tell("go")
    assert server.finish() == ["a", "b", "c", "d"]
    assert [len(project.starts(name)) for name in "abcd"] == [1, 1, 2, 1]
    until(lambda: "is led by" in project.dwpd("status", project.folder).stdout)
    assert project.landed() == ["a"]
    # Task c has a run that has ended, and the old controller must not offer to act on it.
    assert [project.tasks()[name]["state"] for name in "bc"] == ["waiting", "waiting"]


def test_a_frozen_controller_is_replaced_from_a_stale_copy_and_wakes(project, tmp_path):
    far_hosts(project, far={})
    project.plan(task("a"), task("b"), task("c", after=["a", "b"]))
    for name in "ab":
        project.agent(name, WAITS)
    server = Controller(project, tmp_path / "server")
    old = project.serve()
    project.dwpd("delegate", project.folder, "--task", "T-a")
    project.wait_for("a-began")
    # The daemon is still writing. Its temporary files vanish, and a copy of its lock would bar the server.
    with Ledger(PlanFolder(project.folder)).locked():
        passing = shutil.ignore_patterns(".ledger.lock", ".tmp-*")
        shutil.copytree(project.folder, server.view.folder, ignore=passing)
    project.dwpd("submit")
    project.wait_for("b-began")
    os.kill(old.pid, signal.SIGSTOP)

    assert "dwpd adopt" in server.dwpd("status", server.view.folder).stdout
    assert "at epoch 1" in server.dwpd("adopt", server.view.folder, "--force").stdout
    project.tell("go")
    os.kill(old.pid, signal.SIGCONT)
    until(lambda: project.marks("dwpd:"))
    assert server.finish() == ["a", "b", "c"]
    assert "is led by" in project.run(expect=3).stdout
    assert [len(project.starts(name)) for name in "abc"] == [1, 1, 1]
    assert project.landed() == []


def kill_when(command, condition):
    until(lambda: condition() or command.poll() is not None)
    command.kill()
    command.wait()


def test_a_handover_and_an_adoption_that_were_killed_are_repeated(project, tmp_path):
    (far,) = far_hosts(project, far={})
    project.configure(checkpoint_s=1)
    project.plan(task("a"), task("b"))
    project.agent("a", "echo early > a.txt; await go; echo right > a.txt")
    (project.repo / "b.txt").write_text("in the way\n")
    server, file = Controller(project, tmp_path / "server"), tmp_path / "plan.dwpd"
    kill_when(
        project.spawn("run"),
        lambda: project.marks("blocked") and project.git("for-each-ref", "refs/heads/dwp/*/a-*"),
    )
    kill_when(project.spawn("handover", "--out", file), lambda: project.marks("handed over"))
    project.dwpd("handover", "--out", file)
    prefix = ["env", f"DWPD_HOME={server.env['DWPD_HOME']}"]
    for step in server.view.folder.exists, lambda: any(far.folder.glob("state/leads/*.json")):
        kill_when(server.view.spawn("adopt", file, prefix=prefix), step)
    assert "at epoch 1" in server.dwpd("adopt", file).stdout

    # The plan comes back to a controller that has an earlier copy of it.
    server.dwpd("handover", "--out", file)
    (project.repo / "b.txt").unlink()
    assert "at epoch 2" in project.dwpd("adopt", file).stdout
    project.tell("go")
    project.run()
    assert sorted(project.landed()) == ["a", "b"]
    assert [len(project.starts(name)) for name in "ab"] == [1, 1]
    project.assert_sound()


def test_a_controller_that_was_frozen_with_work_in_hand_does_not_land_it(project, tmp_path):
    far_hosts(project, far={})
    signals = shlex.quote(str(project.signals))
    project.commit("check.sh", f"touch {signals}/checking; until [ -e {signals}/go ]; do sleep 0.05; done\n")
    project.plan(task("a", check="sh check.sh"))
    server = Controller(project, tmp_path / "server")
    shutil.copytree(project.folder, server.view.folder)
    old = project.serve()
    project.dwpd("submit")
    project.wait_for("checking")
    os.kill(old.pid, signal.SIGSTOP)

    server.dwpd("adopt", server.view.folder, "--force")
    project.tell("go")
    os.kill(old.pid, signal.SIGCONT)
    assert "is led by" in project.reaches("needs_parent")["reason"]
    assert server.finish() == ["a"]
    assert (len(project.starts("a")), project.landed()) == (1, [])
