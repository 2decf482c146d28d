"""A daemon that has let go of a finished plan's journal."""

import shutil

import pytest

from dwp.record.format.encoding import write_atomic
from tests.support.task_files import entry, plan_from
from tests.support.tools import patched_by, until

# The real command, with the waits for a finished plan cut short. It also logs each lane that it opens.
HASTY = """
from dwp.supervisor import daemon, letting_go
daemon.UPKEEP_S, letting_go.KEEP_LANE_S, letting_go.POLL_S = 0.2, 0, 0.05
async def open_and_log(self, folder, open_lane=daemon.Supervisor._open_lane):
    await open_lane(self, folder)
    daemon.log.info("taken_up")
daemon.Supervisor._open_lane = open_and_log
"""


@pytest.mark.long
def test_a_finished_plan_is_still_listed_and_taken_up_again(project):
    plan_from(project, entry("a"))
    daemon = project.serve(prefix=patched_by(HASTY))

    def after(action):
        """The status, once the daemon has taken the plan up and let go of it again."""
        before = daemon.output.read_text().count('"let_go"')
        action()
        # An action that asks several times may have the plan taken up as often.
        until(
            lambda: before < (log := daemon.output.read_text()).count('"let_go"') == log.count('"taken_up"')
        )
        return project.ask("status")

    def states(status):
        return [task["state"] for plan in status["plans"] for task in plan["tasks"]]

    kept = after(lambda: project.dwpd("submit", project.folder))
    assert states(kept) == ["completed"]
    assert [each["fate"] for each in kept["delegations"]] == ["landed"]
    live = {}
    after(lambda: live.update(project.reaches("completed")))
    assert kept["plans"][0] | {"as_of": 0, "stall": None} == live | {"as_of": 0}

    project.commit("mine", "The branch may grow.\n")
    note = project.signals / "tasks.toml"
    add = ("add", "b", "--check", "grep right b.txt", "--human-note", note)
    assert states(after(lambda: project.dwpd(*add))) == ["completed", "completed"]
    assert project.landed() == ["a", "b"]

    project.agent("a", "echo right again > a.txt")
    assert len(after(lambda: project.dwpd("say", "a", "Once more."))["delegations"]) == 3
    assert project.git("show", "main:a.txt") == "right again"

    after(lambda: project.git("commit", "-q", "--amend", "--no-edit", "--date=2001-01-01T00:00:00"))
    shutil.copy(journal := project.folder / "journal.ndjson", project.signals / "journal")
    write_atomic(journal, b"damaged\n" + journal.read_bytes())  # The daemon must never find it empty.
    until(lambda: project.ask("status")["plans"][0]["state"] == "error")
    assert len(after(lambda: (project.signals / "journal").replace(journal))["plans"]) == 1

    project.dwpd("undo", "b", "--human-note", note)
    assert not (project.repo / "b.txt").exists()
    project.assert_sound()


def test_a_finished_plan_stays_complete_once_its_branch_is_merged_and_deleted(project):
    plan_from(project, 'check = "true"', 'branch = "feature"', entry("a"))
    daemon = project.serve(prefix=patched_by(HASTY))
    project.dwpd("submit", project.folder)
    until(lambda: '"let_go"' in daemon.output.read_text())

    project.git("merge", "-q", "feature")
    project.git("branch", "-d", "feature")
    (project.folder / "notes.md").write_text("Merged.\n")

    until(lambda: [each["state"] for each in project.ask("status")["plans"]] != ["completed"])
    assert project.ask("status")["plans"] == []
    assert project.status()["plans"][0]["state"] == "completed"
    project.assert_sound()
    assert "open_failed" not in daemon.output.read_text()


def test_a_branch_that_was_deleted_while_no_daemon_ran_is_no_error(project):
    plan_from(project, 'branch = "feature"', entry("a"))
    daemon = project.serve()
    project.dwpd("submit", project.folder)
    project.reaches("completed")
    daemon.kill()
    daemon.wait()
    project.git("merge", "-q", "feature")
    project.git("branch", "-d", "feature")

    project.serve()

    assert project.ask("status")["plans"] == []
    assert project.status()["plans"][0]["state"] == "completed"
