"""What it costs to cancel runs, of which there may be hundreds at once."""

import os
import shlex
import shutil

from tests.support.project import task
from tests.support.tools import until

SHIM = """#!/bin/sh
echo "$PPID $*" >> {log}
exec {git} "$@"
"""


def test_git_is_not_asked_about_a_cancelled_run_that_changed_nothing(project, monkeypatch):
    log, shim = project.signals / "git.log", project.signals / "bin" / "git"
    shim.parent.mkdir()
    shim.write_text(SHIM.format(log=shlex.quote(str(log)), git=shlex.quote(shutil.which("git"))))
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}:{os.environ['PATH']}")
    project.plan(task("idle"), task("busy"))
    project.agent("idle", "tell idle; await never")
    project.agent("busy", "echo half > busy.txt; tell busy; await never")
    daemon = project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("idle", "busy")

    project.ask("cancel", plan=str(project.folder))
    until(lambda: len(project.events("delegation", state="cancelled")) == 2)
    until(lambda: project.ask("progress", plan=str(project.folder))["idle"])

    (idle,), (busy,) = project.starts("idle"), project.starts("busy")
    asked = [line for line in log.read_text().splitlines() if line.startswith(f"{daemon.pid} ")]
    assert [line for line in asked if busy in line]
    assert not [line for line in asked if idle in line]
    assert project.work(busy, "busy.txt") == "half"
    project.assert_sound()
