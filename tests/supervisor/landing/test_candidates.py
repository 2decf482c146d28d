"""A candidate is the agent's own change alone, whatever the person does to the branch meanwhile."""

import pytest

from tests.support.project import task

DROPS = {
    "amend": [("rm", "-q", "secret.env"), ("commit", "-q", "--amend", "--allow-empty", "-m", "No secret")],
    "reset": [("reset", "-q", "--hard", "HEAD~1")],
    "rebase": [
        ("commit", "-q", "--allow-empty", "-m", "Later"),
        ("rebase", "-q", "--onto", "HEAD~2", "HEAD~1"),
    ],
}


@pytest.mark.parametrize("first_try", ["right", "wrong"])
@pytest.mark.parametrize("drop", DROPS)
def test_what_the_person_drops_from_history_stays_dropped(project, drop, first_try):
    project.commit("secret.env", "KEY=dummy\n")
    project.plan(task("a", surface="."))
    project.agent(
        "a", f"[ $ATTEMPT = 1 ] && echo {first_try} > a.txt || echo right > a.txt; tell in; await go"
    )
    dwpd = project.spawn("run", project.folder)
    project.wait_for("in")

    for command in DROPS[drop]:
        project.git(*command)
    left = project.git("rev-parse", "main")
    project.tell("go")

    assert dwpd.wait() == 0, dwpd.output.read_text()
    assert project.git("rev-parse", "main~1") == left
    assert project.git("diff", "--name-only", left, "main") == "a.txt"
    assert len(project.starts("a")) == (1 if first_try == "right" else 2)
