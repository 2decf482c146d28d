"""An agent's answer reaches the base whole, whatever people do with the pull request meanwhile."""

import pytest

from tests.supervisor.pulls.following import EACH, on_main, pull_of, vouched
from tests.support.task_files import entry, plan_from
from tests.support.tools import until

pytestmark = pytest.mark.long

SLOW_HOOK = """#!/bin/sh
cd '{signals}'
while [ -e hold ]; do touch pushing; sleep 0.05; done
"""
ANSWERS_WHEN_TOLD = "[ $ATTEMPT = 1 ] || { tell began; await go; }"


@pytest.fixture
def hosted(project, forge_server, put_on_forge):
    hosted = put_on_forge(forge_server)
    (hook := project.repo / ".git/hooks/pre-push").write_text(SLOW_HOOK.format(signals=project.signals))
    hook.chmod(0o755)
    project.agent("a", 'echo "right $ATTEMPT" > a.txt')
    return hosted


def opened(project, hosted):
    """The running command, and the task's first pull request."""
    plan_from(project, EACH, entry("a"))
    return project.spawn("run", project.folder), pull_of(project, hosted, "a")


def accept(hosted, running, method, *, after, number=1):
    vouched(hosted, number, after=after)
    hosted.review(number, "approved")
    hosted.merge(number, method)
    assert running.wait(60) == 0, running.output.read_text()


def test_a_rebase_keeps_an_answer_that_was_made_on_a_newer_base(project, hosted):
    running, pull = opened(project, hosted)
    hosted.change_main({"other.txt": "newer\n"})
    hosted.review(1, "changes_requested", "Once more")

    accept(hosted, running, "rebase", after=pull["head"])

    assert [on_main(project, name) for name in ("a.txt", "other.txt")] == ["right 2", "newer"]


def test_an_answer_that_is_pushed_just_after_the_merge_gets_a_new_pull_request(project, hosted):
    project.agent("a", '[ $ATTEMPT = 1 ] && echo right > a.txt || echo "right again" > a.txt')
    running, _ = opened(project, hosted)
    project.tell("hold")
    hosted.review(1, "changes_requested", "Once more")
    project.wait_for("pushing")
    hosted.review(1, "approved")
    hosted.merge(1, "squash")
    (project.signals / "hold").unlink()

    until(lambda: hosted.pulls()[1:])
    accept(hosted, running, "squash", after=None, number=2)

    assert on_main(project, "a.txt") == "right again"


def test_a_push_that_is_tried_again_does_not_undo_a_persons_revert(project, hosted):
    hosted.change_main({"notes.txt": "original\n"})
    project.agent("a", f'{ANSWERS_WHEN_TOLD}; echo "right $ATTEMPT" > a.txt')
    running, pull = opened(project, hosted)
    project.tell("hold")
    hosted.review(1, "changes_requested", "Once more")
    project.wait_for("began")
    hosted.push(pull["branch"], {"notes.txt": "mistake\n"})
    project.tell("go")
    project.wait_for("pushing")
    reverted = hosted.push(pull["branch"], {"notes.txt": "original\n"})
    (project.signals / "hold").unlink()

    until(lambda: hosted.comments(1))
    accept(hosted, running, "merge", after=reverted)

    assert [on_main(project, name) for name in ("a.txt", "notes.txt")] == ["right 2", "original"]


def test_what_an_answer_removes_stays_out_when_a_person_has_merged_the_base_in_too(project, hosted):
    work = "echo right > a.txt; [ $ATTEMPT != 1 ] || echo debug >> a.txt"
    project.agent("a", f"{ANSWERS_WHEN_TOLD}; {work}")
    running, pull = opened(project, hosted)
    main = hosted.change_main({"other.txt": "newer\n"})
    hosted.review(1, "changes_requested", "Remove the debug line")
    project.wait_for("began")
    tree = project.git("merge-tree", "--write-tree", pull["head"], main)
    updated = project.git("commit-tree", tree, "-p", pull["head"], "-p", main, "-m", "Update the branch")
    project.git("push", "-q", hosted.git_url, f"{updated}:refs/heads/{pull['branch']}")
    project.tell("go")

    until(lambda: hosted.comments(1))
    accept(hosted, running, "squash", after=updated)

    assert (on_main(project, "a.txt"), len(project.starts("a"))) == ("right", 2)
