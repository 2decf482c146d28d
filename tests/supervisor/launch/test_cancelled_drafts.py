"""A task that names no files is drafted as the parent's, and is cancelled like any other."""

import pytest

from tests.support.task_files import entry, plan_from
from tests.support.tools import until

pytestmark = pytest.mark.long


def test_a_cancelled_draft_is_not_launched_again_and_cannot_be_approved(project):
    plan_from(project, entry("slow", files=None), entry("done", files=None, review="person"))
    project.agent("slow", "tell started; await never")
    project.serve()
    project.dwpd("submit")
    project.wait_for("started")
    until(lambda: project.tasks()["done"]["waits_for"] == "review")
    assert "PARENT: slow-1" in (project.folder / "journal.ndjson").read_text()

    for name in "slow", "done":
        project.dwpd("cancel", run := project.starts(name)[0])
        until(lambda name=name, run=run: f"{run} was cancelled" in project.tasks()[name]["reason"])
    assert "does not wait for an approval" in project.dwpd("review", "done", expect=1).stderr

    project.agent("slow", "echo right > slow.txt")
    project.dwpd("retry", "--task", "T-slow")
    until(lambda: project.landed() == ["slow"])
