"""A person completes a task that they did, and the final review, with `dwpd done`."""

import json
import re
import shlex

import pytest

from dwp.cli.authority import CONSENT
from tests.support import contracts
from tests.support.project import task
from tests.support.task_files import create, entry, plan_from
from tests.support.terminal import Terminal
from tests.support.tools import run, until

pytestmark = pytest.mark.long


def done(project, *words, expect=0, **options):
    said = project.dwpd("done", *words, "--human-note", project.config, expect=expect, **options)
    return said.stdout + said.stderr


def test_a_plan_with_no_parent_agent_is_finished_by_hand_and_verifies(project):
    create(project, entry("a") + entry("b") + entry("notes", check=None), "--yes")
    project.agent("b", "exit 1")
    project.configure(backoff_s=600)
    assert "dwp ledger" not in project.run(expect=3).stdout
    assert project.tasks()["notes"]["next"].startswith("dwpd done T-notes")

    before = project.events()
    assert "needs your word" in project.dwpd("done", "b", expect=3).stderr
    assert "this is the delegate" in done(project, "b", expect=1, env={"DWP_DELEGATION": "b-1"})
    said = done(project, "final-review", expect=3)
    assert "must be complete first" in said and "findings are missing" in said
    (project.repo / "b.txt").write_text("right")
    assert "lacks your changes to b.txt" in done(project, "b", expect=3)
    project.commit("b.txt", "wrong")
    assert "grep right b.txt" in done(project, "b", expect=3)
    assert project.events() == before

    project.commit("b.txt", "right")
    assert "T-b is complete" in done(project, "b")
    assert json.loads(done(project, "notes", "--json"))["complete"]
    assert project.tasks()["final-review"]["next"].startswith("dwpd done T-final-review")
    assert "open critical" in done(project, "final-review", "--findings", "Critical, open: a leak", expect=3)
    (review := project.folder / "analysis_results/SECURITY_REVIEW.md").unlink()
    with Terminal("dwpd", "done", "final-review", cwd=project.repo) as terminal:
        for question, answer in ("review find", "All is well."), (CONSENT, CONSENT):
            until(lambda: question in terminal.shown)  # noqa: B023
            terminal.type(answer)
        assert terminal.converse(lambda _: "") == 0

    assert review.read_text() == "## Reviewed by Test\n\nAll is well.\n"
    assert project.status()["plans"][0]["state"] == "completed"
    signed = [each for each in project.events("observation") if each["actor"]["kind"] == "human"]
    assert len(signed) == 4 and signed[-1]["statement"] == "REVIEW: clean"
    before = project.events()
    done(project, "b")
    assert project.events() == before
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)
    assert json.loads(run("dwp", "resume", project.folder, "--json", expect=0).stdout)["next"] == []
    project.assert_sound()


def test_a_control_gets_the_commit_that_the_work_began_from(project):
    project.commit("check.sh", "grep right a.txt")
    control = {"control": {"kind": "discrimination", "rationale": "It must be able to fail."}}
    criteria = [contracts.criterion("AC-a", "sh") | control]
    project.plan(task("a", parallel_safe=False, check="sh check.sh"), acceptance={"criteria": criteria})
    project.commit("a.txt", "right")
    assert "--since" in done(project, "a", expect=3)
    assert "not a commit of main" in done(project, "a", "--since=--all", expect=1)
    done(project, "a", "--since", "HEAD~1")
    run("sh", "-c", project.status()["plans"][0]["next"], cwd=project.repo, expect=0)
    assert project.status()["plans"][0]["state"] == "completed"


def test_a_broken_branch_is_to_be_repaired_first_and_its_log_can_be_pasted(project):
    project.configure(parent={})
    create(project, 'check = "test -f mended"\n' + entry("a"), "--yes")
    shown = project.run(expect=3).stdout
    assert "first repair main" in shown and "needs you" in shown and "needs parent" not in shown
    log = re.search("its whole output is in (.+?); first", project.tasks()["a"]["reason"])[1]
    assert "test -f mended" in run("sh", "-c", f"cat {log}", expect=0).stdout


def test_an_undone_task_can_be_done_by_hand(project):
    project.plan(task("a"))
    project.run()
    project.dwpd("undo", "a", "--human-note", project.config)
    assert "grep right a.txt" in done(project, "a", expect=3)
    project.commit("a.txt", "right, by hand")
    done(project, "a")
    project.run()
    assert len(project.starts("a")) == 1
    run("dwp", "verify", project.folder, expect=0)


def test_work_done_by_hand_answers_earlier_messages_and_a_follow_up_builds_on_it(project):
    project.configure(check_reruns=0)
    project.plan(task("a"))
    project.agent("a", "echo wrong > a.txt")
    project.run(expect=3)
    assert [each["afresh"] for each in project.status()["delegations"]] == [None, None]
    project.dwpd("say", "a", "Try harder")
    project.commit("a.txt", "right by hand\n")
    done(project, "a")
    project.run()
    assert len(project.starts("a")) == 2

    project.agent("a", "echo more >> a.txt")
    assert "follow-up" in project.dwpd("say", "a", "Add more").stdout
    project.run()
    assert project.git("show", "main:a.txt") == "right by hand\nmore"
    assert "Add more" in project.brief("a", 3) and "Try harder" not in project.brief("a", 3)
    project.assert_sound()


def test_a_task_that_is_being_undone_cannot_be_called_done(project):
    armed, up, go = (shlex.quote(str(project.signals / each)) for each in ("armed", "up", "go"))
    pause = f"if rm {armed} 2>/dev/null; then touch {up}; until test -e {go}; do sleep 0.05; done; fi"
    project.commit("pause.sh", pause)
    plan_from(project, 'check = "sh pause.sh"', entry("a"))
    project.dwpd("say", "a", "Use blue")
    project.run()
    project.serve()
    project.tell("armed")
    undoing = project.spawn("undo", "a", "--human-note", project.config)
    project.wait_for("up")
    assert "being undone" in done(project, "a", "--since", "main", expect=3)
    project.tell("go")
    assert undoing.wait() == 0
    project.reaches("needs_parent")  # The command ends with the record, and the status follows that.
    assert "undone" in project.tasks()["a"]["reason"]

    project.dwpd("retry", "--task", "a")
    project.run()
    assert "Use blue" in project.brief("a", 2)
