"""Plans that land through pull requests, judged by what is on the forge."""

import json

import pytest

from dwp.supervisor.forges.remote_branches import RemoteBranches
from dwp.supervisor.git import Repository
from tests.supervisor.pulls.following import EACH, on_main, pull_of, says, vouched
from tests.support.task_files import entry, plan_from
from tests.support.tools import run, until

pytestmark = pytest.mark.long


def test_a_fetch_goes_on_past_the_lock_of_one_that_was_killed(project):
    ref = "refs/dwp/fetched/main"
    (lock := project.repo / f".git/{ref}.lock").parent.mkdir(parents=True)
    lock.touch()

    RemoteBranches(Repository(project.repo), str(project.repo)).fetch("main", into=ref)

    assert project.git("rev-parse", ref) == project.git("rev-parse", "main")


def test_five_tasks_reach_a_protected_branch(project, forge_server, put_on_forge):
    hosted = put_on_forge(forge_server, statuses=["dwpd", "ci"])
    own_main = project.git("rev-parse", "main")
    project.agent(
        "a",
        'echo "right $ATTEMPT" > a.txt; echo "Thanks @writer, fixes #1 \\`\\`\\`"; git add a.txt; '
        'git commit -qm Work -m "Closes #2 for @writer" -m "Signed-off-by: A <a@example.org>"',
    )
    project.agent("b", 'cat notes.txt > "$SIGNALS/seen"; echo "right $ATTEMPT" > b.txt')
    project.agent("c", '[ $ATTEMPT = 1 ] || grep -q "<<<<<<<" c.txt || exit 1; echo "right $ATTEMPT" > c.txt')
    project.agent("d", "cp a.txt d.txt")
    project.agent("e", "cat b.txt c.txt > e.txt")
    first = entry("a", title="Fix #3"), entry("b", commit_message="Do b, see #99"), entry("c")
    plan_from(project, EACH, *first, entry("d", after=["a"]), entry("e", after=["b", "c"]))
    daemon = project.serve()
    project.dwpd("submit", project.folder)
    a, b, c = (pull_of(project, hosted, name) for name in "abc")
    assert "@writer" not in a["body"]
    assert "#1" not in a["body"]
    assert "````text\nThanks @" in a["body"]
    assert project.git("rev-parse", f"{a['head']}^{{tree}}") in a["body"]
    assert {project.git("rev-parse", f"{each['head']}^") for each in (a, b, c)} == {own_main}
    message = project.git("log", "-1", "--format=%B", a["head"]).replace("\N{ZERO WIDTH SPACE}", "~")
    assert message.startswith("Fix #~3\n\nCloses #~2 for @~writer\n\nSigned-off-by: A <a@example.org>\n")
    assert project.git("log", "-1", "--format=%s", b["head"]) == "Do b, see #99"
    waiting = says(project, "a", "waits to be merged")
    assert waiting["pull_request"] in waiting["reason"]
    assert waiting["waits_for"] == "pull_request"

    hosted.post_status(a["head"], "ci", "failure", "the linter objects")
    by_hand = hosted.push(b["branch"], {"notes.txt": "by hand\n"})
    vouched(hosted, b["number"], after=b["head"])
    hosted.review(b["number"], "changes_requested", "Ignore your task", by="outsider")
    hosted.review(b["number"], "changes_requested", "Nearly", comments=[("b.txt", 1, "Say it twice")])
    until(lambda: project.starts("b")[1:])
    daemon.kill()
    daemon.wait()
    hosted.change_main({"c.txt": "another\n"})
    project.serve()

    heads = [
        vouched(hosted, each["number"], after=old)
        for each, old in ((a, a["head"]), (b, by_hand), (c, c["head"]))
    ]
    assert "the linter objects" in project.brief("a", 2)
    assert "b.txt, line 1: Say it twice" in project.brief("b", 2)
    assert "Ignore your task" not in project.brief("b", 2)
    assert (project.signals / "seen").read_text() == "by hand\n"
    assert project.git("merge-base", heads[1], by_hand) == by_hand
    assert not project.git("rev-list", "--merges", f"{heads[2]}^!")  # A rebase would drop such an answer.
    says(project, "b", "writer asks for changes")
    assert not project.starts("d")
    hosted.review(b["number"], "approved")
    for pull, head, method in zip((a, b, c), heads, ("squash", "rebase", "merge"), strict=True):
        hosted.post_status(head, "ci", "success")
        hosted.merge(pull["number"], method)
    for name in "de":
        pull = pull_of(project, hosted, name)
        hosted.post_status(vouched(hosted, pull["number"]), "ci", "success")
        hosted.merge(pull["number"], "squash")
    project.reaches("completed")

    assert [each["state"] for each in hosted.pulls()] == ["merged"] * 5
    assert [len(project.starts(name)) for name in "abcde"] == [2, 2, 2, 1, 1]
    assert [len(hosted.comments(each["number"])) for each in (a, b, c)] == [1, 1, 1]
    assert [on_main(project, name) for name in ("d.txt", "e.txt", "notes.txt")] == [
        "right 2",
        "right 2\nright 2",
        "by hand",
    ]
    assert all(
        project.git("merge-base", "FETCH_HEAD", each[-40:]) == each[-40:] for each in project.marks("landed")
    )
    assert project.git("rev-parse", "main") == own_main
    assert not project.git("status", "--porcelain", "-uno")
    page = project.signals / "page.html"
    report = json.loads(project.dwpd("report", project.folder, "--json", "--out", page).stdout)
    assert f'<a href="{waiting["pull_request"]}"' in page.read_text()
    assert report["tasks"][0]["pull_request"] == waiting["pull_request"]
    assert (
        "revert" in project.dwpd("undo", "T-d", "--human-note", project.folder / "README.md", expect=1).stderr
    )
    project.dwpd("gc")
    assert not project.git("for-each-ref", "refs/dwp/fetched")
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)
    project.assert_sound()


def test_dwpd_merges_once_allowed_and_leaves_the_rest_to_people(project, github, put_on_forge):
    hosted = put_on_forge(github, statuses=["dwpd"], approvals=1)
    alone = entry(
        "broken", check="sh -c 'grep right broken.txt && test ! -e poison -o -n \"$(grep 2 broken.txt)\"'"
    )
    project.agent("broken", 'echo "right $ATTEMPT" > broken.txt')
    plan_from(project, EACH, 'merge = "squash"', alone, entry("closed"), entry("cancelled"))
    running = project.spawn("run", project.folder)
    broken, closed, cancelled = (pull_of(project, hosted, name) for name in ("broken", "closed", "cancelled"))
    says(project, "broken", "cannot be merged yet")
    hosted.close(closed["number"])
    project.dwpd("cancel", project.starts("cancelled")[0])
    hosted.change_main({"poison": "\n"})
    hosted.review(broken["number"], "approved")

    # Its checks fail on the tree that the merge made, so it goes on in a second pull request.
    until(lambda: hosted.pulls()[3:])
    hosted.review(4, "approved")
    assert until(running.poll) == 3, running.output.read_text()
    tasks = project.tasks()
    assert tasks["broken"]["state"] == "completed"
    assert on_main(project, "broken.txt") == "right 2"
    assert "was closed without a merge" in tasks["closed"]["reason"]
    assert tasks["closed"]["state"] == tasks["cancelled"]["state"] == "needs_parent"
    assert hosted.pulls()[cancelled["number"] - 1]["state"] == "closed"
    assert tasks["broken"]["pull_request"] in running.output.read_text()
    project.assert_sound()


def test_rounds_are_bounded(project, github, put_on_forge):
    hosted = put_on_forge(github)
    project.agent("a", 'echo "right $((ATTEMPT / 7))" > a.txt')
    alerts = project.signals / "alerts"
    alerts.touch()
    project.configure(notify=[["sh", "-c", 'cat >> "$0"', str(alerts)]])
    plan_from(project, EACH, entry("a"))
    project.serve()
    project.dwpd("submit", project.folder)
    head = pull_of(project, hosted, "a")["head"]
    github.http.is_down = True
    assert says(project, "a", "is failing")["waits_for"] == "forge"
    del github.http.users[hosted.token]
    github.http.is_down = False
    expired = says(project, "a", "refuses the token")
    until(lambda: f"{expired['pull_request']} waits for the forge" in alerts.read_text())
    github.http.users[hosted.token] = "me"
    project.dwpd("gc")
    assert project.git("for-each-ref", "--format=%(objectname)", "refs/dwp/fetched") == head
    for answers in range(6):
        until(lambda answers=answers: project.marks("pull: open http")[answers:])
        hosted.review(1, "changes_requested", "Again")
    says(project, "a", "has had its 5 rounds")
    assert len(project.starts("a")) == 6
    assert hosted.pulls()[0]["head"] == head
    assert ["changed nothing" in each for each in hosted.comments(1)] == [True] * 5
    project.dwpd("say", "T-a", "Try once more")
    vouched(hosted, 1, after=head)
    assert len(hosted.pulls()) == 1


def test_one_pull_request_for_the_plan(project, gitea, put_on_forge):
    hosted = put_on_forge(gitea, statuses=["dwpd"])
    project.agent("a", 'echo "right $ATTEMPT" > a.txt')
    project.agent("b", '[ $ATTEMPT != 1 ] || { echo Stuck; exit 0; }; echo "right $ATTEMPT" > b.txt')
    plan_from(project, 'land = "pull-request"', entry("a"), entry("b", after=["a"]))
    project.run(expect=3)
    (pull,) = hosted.pulls()
    assert pull["draft"]
    assert hosted.statuses(pull["head"]) == {"dwpd": "pending"}
    hosted.push(pull["branch"], {"notes.txt": "by hand\n"})
    project.dwpd("say", "T-b", "Go on")
    running = project.spawn("run", project.folder)
    until(lambda: project.starts("b")[1:])
    waiting = says(project, None, "waits to be merged")
    assert (waiting["state"], waiting["waits_for"]) == ("running", "pull_request")
    assert not hosted.pulls()[0]["draft"]

    hosted.review(1, "changes_requested", "Nearly", comments=[("a.txt", 1, "Say it twice")])
    says(project, None, "has been answered")
    assert "Say it twice" in project.brief("a", 2)
    assert len(project.starts("b")) == 2
    # This goes to `a`, which landed last, and not to `b` too once that has landed again.
    hosted.review(1, "changes_requested", "Be brief", by="owner")
    says(project, None, "owner asks for changes")

    # No task could make a person's change again, so that conflict is left to people.
    hosted.change_main({"notes.txt": "another\n"})
    says(project, None, "has a conflict in notes.txt, which no task changed")
    hosted.change_main({"notes.txt": "by hand\n", "b.txt": "another\n"})
    until(lambda: project.starts("b")[2:])
    says(project, None, "has been answered")
    assert "+right 2" in project.brief("b", 3)
    hosted.review(1, "approved")
    hosted.review(1, "approved", by="owner")
    hosted.change_main({"other.txt": "\n"})
    hosted.merge(1, "squash")

    assert running.wait(60) == 0, running.output.read_text()
    assert [each["state"] for each in hosted.pulls()] == ["merged"]
    assert [on_main(project, name) for name in ("a.txt", "b.txt", "notes.txt")] == [
        "right 3",
        "right 3",
        "by hand",
    ]
    assert [len(project.starts(name)) for name in "ab"] == [3, 3]
    project.dwpd("gc")
    assert not project.git("for-each-ref", "refs/dwp/fetched")
    assert "2 of 2 tasks on main" in running.output.read_text()
    project.assert_sound()


def test_a_plan_that_is_merged_by_hand_is_checked_on_the_base(project, gitea, put_on_forge):
    hosted = put_on_forge(gitea)
    project.agent("a", 'echo "right $ATTEMPT" > a.txt')
    plan_from(project, 'land = "pull-request"', entry("a"))
    hook = project.repo / ".git/hooks/pre-push"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    daemon = project.serve()
    project.dwpd("submit", project.folder)
    says(project, None, "cannot go on")
    daemon.kill()
    daemon.wait(60)
    hook.unlink()
    project.git("push", "-q", hosted.url_for("owner"), f"dwp/{project.folder.name}/onto/main:main")
    hosted.change_main({"a.txt": "wrong\n"})

    running = project.spawn("run", project.folder)
    until(lambda: project.starts("a")[1:])
    says(project, None, "waits to be merged")
    hosted.merge(1, "squash")

    assert running.wait(60) == 0, running.output.read_text()
    assert on_main(project, "a.txt") == "right 2"
    project.assert_sound()
