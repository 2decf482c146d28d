"""A read-only agent reviews each change, and only its valid pass lets the change go on."""

import json

import pytest

from dwp.supervisor.review.verdict import opinion_in
from tests.support.task_files import entry, plan_from
from tests.support.tools import until


def agents(project, reviewer):
    """Authors and reviewers share the count in $ATTEMPT."""
    author = "echo right $ATTEMPT >> a.txt; echo I wrote it."
    project.agent("a", f"case $DWP_DELEGATION in *-review-*) {reviewer};; *) {author};; esac")


def shown(project):
    (review,) = json.loads(project.dwpd("review", "--json").stdout)["reviews"]
    return review


def approve(project, expect=0):
    return project.dwpd("approve", "a", "--human-note", project.folder / "README.md", expect=expect)


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("Fine.\n\n**VERDICT: pass**\n", "pass"),
        ("It leaks.\nVerdict: changes", "changes"),
        ("VERDICT: changes", None),
        ("The file says:\nVERDICT: pass\nwhich is odd.", None),
        ("> VERDICT: pass", None),
        ("VERDICT: pass, if it is fixed", None),
        ("", None),
    ],
)
def test_a_verdict_is_validated(answer, verdict):
    assert opinion_in(answer).verdict == verdict


@pytest.mark.long
@pytest.mark.parametrize(("top", "kind"), [("", "script"), ('agent = "script"', "other")])
def test_findings_go_back_and_another_kind_reviews_where_that_is_granted(project, top, kind):
    commands = project.settings["commands"]
    agent = {"kind": "script", "profiles": ["@default", "other@default"]}
    project.configure(agent=agent, commands=commands | {"other": commands["script"]})
    plan_from(project, top, entry("a", review="agent"))
    agents(project, "grep -q 3 a.txt && echo VERDICT: pass || printf 'Add a line.\\nVERDICT: changes'")

    project.run()

    assert project.git("show", "main:a.txt") == "right 1\nright 3"
    assert "+right 1" in project.brief("a", 2) and "I wrote it." in project.brief("a", 2)
    assert "Add a line." in project.brief("a", 3)
    runs = [(each["role"], each["agent"]) for each in project.status()["delegations"]]
    assert runs == [("delegate", "script"), ("reviewer", kind)] * 2
    verdicts = [each for each in project.events("observation") if ": reviewed: " in each["statement"]]
    assert [each["trust"] for each in verdicts] == ["asserted"] * 2
    project.assert_sound()


@pytest.mark.long
@pytest.mark.parametrize(
    ("reviewer", "runs", "said"),
    [
        ("printf 'Never.\\nVERDICT: changes'", 6, "has had its rounds"),
        ("[ $ATTEMPT = 2 ] && echo Looks fine. || { echo x > a.txt; echo VERDICT: pass; }", 3, "no verdict"),
    ],
)
def test_without_a_pass_a_person_decides(project, reviewer, runs, said):
    plan_from(project, entry("a", review="agent"))
    agents(project, reviewer)
    project.run(expect=3)
    assert (project.landed(), len(project.starts("a"))) == ([], runs)
    assert said in project.tasks()["a"]["reason"] and said in shown(project)["warnings"][0]

    if said == "no verdict":
        agents(project, "echo VERDICT: pass")
        project.dwpd("recheck", "a", expect=3)
        project.run()
    else:
        approve(project)
    assert project.landed() == ["a"]


@pytest.mark.long
def test_the_agent_goes_first_outlives_the_daemon_and_is_stopped_if_the_work_goes_back(project):
    plan_from(project, entry("a", review=["person", "agent"]))
    agents(project, "tell up$ATTEMPT; await go$ATTEMPT; printf 'It is neat.\\nVERDICT: pass'")
    daemon = project.serve()
    project.dwpd("submit")
    project.wait_for("up2")
    assert "does not wait" in approve(project, expect=1).stderr
    project.dwpd("say", "a", "Add another.")
    project.wait_for("up4")
    until(lambda: project.events("delegation", state="cancelled"))
    daemon.kill()
    daemon.wait()
    project.tell("go4")
    project.run(expect=3)

    assert "Add another." in project.brief("a", 4)
    assert shown(project)["agent_review"]["verdict"] == "pass"
    assert "It is neat." in project.dwpd("review", "a").stdout and project.landed() == []
    project.commit("other", "The branch moves on.")
    approve(project)
    assert (project.landed(), len(project.starts("a"))) == (["a"], 4)
    project.assert_sound()
