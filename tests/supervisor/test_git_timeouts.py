"""A git step that waits for an answer which never comes."""

import pytest

from tests.support.hosts import alive
from tests.support.project import task
from tests.support.tools import make_repo, until

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("culprit", "step"), [("signer", "commit-tree"), ("hook", "update-ref")])
def test_a_git_step_that_never_returns_times_out_by_name_and_loses_nothing(project, tmp_path, culprit, step):
    stuck = project.plan(task("a")), project.repo
    # The limit holds for every git step of this repository, so it leaves room for one that is only slow.
    (project.repo / ".dwp/config.json").write_text('{"dwpd": {"git_timeout_s": 5}}')
    program = project.repo / ".git/hooks" / ("reference-transaction" if culprit == "hook" else "sign")
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\necho $$ >> '{project.signals}/pids'\nexec sleep 600\n")
    program.chmod(0o755)
    if culprit == "signer":
        project.git("config", "gpg.program", str(program))
        project.git("config", "commit.gpgSign", "true")
    project.serve()
    project.dwpd("submit", project.folder)

    project.repo = make_repo(tmp_path / "second")
    project.plan(task("b"), name="PLAN_002_more_work")
    project.run()
    assert project.landed() == ["b"]

    project.folder, project.repo = stuck
    until(lambda: f"git {step} timed out after 5 s" in str(project.status()))
    assert not alive(int((project.signals / "pids").read_text().split()[0]))
    assert project.work(project.starts("a")[0], "a.txt") == "right"
    assert project.landed() == []

    if culprit == "signer":  # The signer stays, since a try that has begun may still call it.
        project.git("config", "commit.gpgSign", "false")
    else:
        program.unlink()
    project.reaches("completed")
    assert project.landed() == ["a"]
    assert len(project.starts("a")) == 1
    project.assert_sound()
