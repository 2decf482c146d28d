"""The current commands, against a daemon of the release that has not been restarted yet."""

import pytest

from dwp.control.client import DaemonTooOld
from tests.support.project import task
from tests.support.tools import until

pytestmark = pytest.mark.long


def test_run_and_watch_work_without_the_event_feed(project, release):
    project.plan(task("a"))
    release.serve(project)
    with pytest.raises(DaemonTooOld, match="restart it"):
        project.ask("events")
    watch = project.spawn("status", "--watch")
    assert "landed" in project.run().stdout
    until(lambda: "1/1" in watch.output.read_text())
    assert project.landed() == ["a"]
