"""Work waits for a person, whose approval is of one change."""

import json
import shlex

import pytest

from dwp.cli.authority import CONSENT
from tests.support.task_files import amend_from, entry, plan_from
from tests.support.terminal import Terminal
from tests.support.tools import until


def waiting(project):
    listed = json.loads(project.dwpd("review", "--json").stdout)["reviews"]
    return {each["task"].removeprefix("T-"): each for each in listed}


def approve(project, name, *flags, expect=0):
    return project.dwpd("approve", name, "--human-note", project.folder / "README.md", *flags, expect=expect)


def sign_offs(project):
    return project.events("gate_run", trust="asserted")


@pytest.mark.long
def test_it_waits_beside_other_work_and_its_approval_survives_a_clean_merge(project):
    project.commit("a.txt", "1\n2\n3\n4\n")
    check = f"grep right a.txt && cat a.txt > {shlex.quote(str(project.signals / 'checked'))}"
    plan_from(project, 'review = "person"', entry("a", check=check), entry("b", review="none"))
    project.agent("a", r"printf 'right \033[2J\n' >> a.txt; echo I added a line.")
    project.run(expect=3)

    assert project.landed() == ["b"] and project.tasks()["a"]["waits_for"] == "review"
    change, shown = waiting(project)["a"]["change"], project.dwpd("review", "a").stdout
    assert all(each in shown for each in (change, r"+right \x1b[2J", "I added a line.", check))
    assert change in project.dwpd("review").stdout
    assert "nothing was done" in approve(project, "a", "--change", "0123", expect=1).stderr
    assert not sign_offs(project)

    project.commit("a.txt", "0\n1\ntwo\n3\n4\n")
    approve(project, "a", "--change", change)

    assert project.landed() == ["b", "a"] and not waiting(project)
    assert (project.signals / "checked").read_text().startswith("0\n1\ntwo\n3\n4\nright")
    (signed,) = sign_offs(project)
    assert signed["actor"]["kind"] == "human" and "authority marker" in signed["note"]
    assert "+right" in (project.folder / signed["evidence_path"]).read_text()
    project.run()
    project.assert_sound()


@pytest.mark.long
@pytest.mark.parametrize("cause", ["hook", "conflict"])
def test_an_approval_lapses_with_its_change(project, cause):
    plan_from(project, entry("a", review="person"))
    project.run(expect=3)
    first = waiting(project)["a"]["change"]
    project.commit("other" if cause == "hook" else "a.txt", "mine\n")
    if cause == "hook":
        (hook := project.repo / ".git/hooks/pre-commit").parent.mkdir(exist_ok=True)
        hook.write_text("#!/bin/sh\ngrep -q unseen a.txt || echo unseen >> a.txt; git add a.txt\n")
        hook.chmod(0o755)

    approve(project, "a", expect=3)
    project.run(expect=3)

    assert project.landed() == []
    assert ("+unseen" if cause == "hook" else "-mine") in waiting(project)["a"]["diff"]
    approve(project, "a", "--change", first, expect=1)
    approve(project, "a")
    assert project.landed() == ["a"]
    old, new = ((project.folder / each["evidence_path"]).read_text() for each in sign_offs(project))
    assert old != new


@pytest.mark.long
def test_no_agent_can_approve_and_nor_can_its_code_in_a_check(project):
    plan_from(project, entry("a", review="person"), entry("b", check="sh b.txt"))
    folder, note = (shlex.quote(str(each)) for each in (project.folder, project.folder / "README.md"))
    signoff = f"signoff --criterion AC-a-approval --evidence-path {note} --authority Me"
    project.agent(
        "b",
        f"""await go
        {{ dwpd approve a --plan {folder} --human-note {note}
        env -u DWP_DELEGATION dwpd approve a --plan {folder} --human-note {note}
        dwp ledger --plan {folder} {signoff} --human-note {note}; }} 2> "$SIGNALS/said"
        echo "dwpd approve a --plan {folder} --human-note {note} 2>> '$SIGNALS/said'; true" > b.txt""",
    )
    runner = project.spawn("run")
    until(lambda: project.marks("awaiting"))
    project.tell("go")
    assert runner.wait(40) == 3
    said = (project.signals / "said").read_text()
    assert said.count("this is the delegate") == 3 and "cannot give a person's word" in said
    assert project.landed() == ["b"] and not sign_offs(project)


@pytest.mark.long
def test_each_change_has_its_alert(project):
    alerts = project.signals / "alerts"
    project.configure(notify=[["sh", "-c", f"cat >> {shlex.quote(str(alerts))}"]])
    plan_from(project, 'review = "person"', entry("a"), entry("b"))
    project.run(expect=3)
    assert all(f"dwpd review T-{name}" in alerts.read_text() for name in "ab")


@pytest.mark.long
def test_one_approval_accepts_no_change_and_reviews_can_be_turned_on_later(project):
    tasks = entry("a"), entry("b", check="true")
    plan_from(project, *tasks)
    project.agent("b", "echo It is so already.")
    project.run(expect=3)
    amend_from(project, 'review = "person"', *tasks)
    assert "It changes nothing" in project.dwpd("review", "b").stdout
    approve(project, "b")
    assert [each["task"] for each in sign_offs(project)] == ["T-b"]
    assert project.tasks()["a"]["state"] == project.tasks()["b"]["state"] == "completed"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (entry("a", review="me"), 'write "none", "person"'),
        (entry("a") + entry("b", review="person", check=None), "give it a check"),
    ],
)
def test_a_review_that_cannot_be_is_refused(project, text, said):
    (project.repo / "tasks.toml").write_text(text)
    assert said in project.dwpd("create", "tasks.toml", "--yes", expect=1).stderr


@pytest.mark.long
def test_an_approval_that_is_cut_short_at_any_record_lands_once(project, tmp_path):
    """The journal is cut back to each line that an approval and its landing write, as a kill leaves it."""
    plan_from(project, entry("a", review="person"))
    project.run(expect=3)
    journal, tip = project.folder / "journal.ndjson", project.git("rev-parse", "main")
    before = len(project.events())
    approve(project, "a")
    lines, landed = journal.read_bytes().splitlines(keepends=True), project.git("rev-parse", "main")

    # The branch moves after the sign-off and the mark, and before the rest.
    for kept, branch in [(1, tip), (2, tip), *((n, landed) for n in range(2, len(lines) - before))]:
        journal.write_bytes(b"".join(lines[: before + kept]))
        project.git("reset", "-q", "--hard", branch)
        project.run()
        assert (project.landed(), len(sign_offs(project)), len(project.marks("landed"))) == (["a"], 1, 1)
        assert len(project.starts("a")) == 1


@pytest.mark.long
@pytest.mark.parametrize("step", ["waiting", "checking", "moving", "moved"])
def test_a_daemon_that_is_killed_during_an_approval_loses_and_repeats_nothing(project, step):
    signals = shlex.quote(str(project.signals))
    wait = f"touch {signals}/up; until test -e {signals}/go; do sleep 0.05; done"
    pause = f"if rm {signals}/armed 2>/dev/null; then {wait}; fi"
    (project.signals / "pause.sh").write_text(pause)
    check = "grep right a.txt" + f" && sh {signals}/pause.sh" * (step == "checking")
    plan_from(project, entry("a", review="person", check=check))
    daemon = project.serve()
    project.dwpd("submit")
    project.reaches("needs_parent")
    project.commit("other", "The branch moves on.")
    if stage := {"moving": "prepared", "moved": "committed"}.get(step):
        (hook := project.repo / ".git/hooks/reference-transaction").parent.mkdir(exist_ok=True)
        hook.write_text(f'#!/bin/sh\nif grep -q heads/main && [ "$1" = {stage} ]; then {pause}; fi\n')
        hook.chmod(0o755)

    if step == "waiting":
        daemon.kill()
        daemon.wait()
        approve(project, "a")
    else:
        project.tell("armed")
        asking = project.spawn("approve", "a", "--human-note", project.folder / "README.md")
        project.wait_for("up")
        daemon.kill()
        daemon.wait()
        project.tell("go")
        asking.wait()
    project.run()

    assert (project.landed(), len(sign_offs(project)), len(project.marks("landed"))) == (["a"], 1, 1)
    assert len(project.starts("a")) == 1
    project.assert_sound()


@pytest.mark.long
def test_a_review_at_a_terminal_decides_only_on_what_it_showed(project):
    plan_from(project, 'review = "person"', entry("a"), entry("b"), entry("c"))
    project.agent("c", "echo right $ATTEMPT > c.txt")
    project.run(expect=3)

    with Terminal("dwpd", "review", cwd=project.repo, env={"NO_COLOR": "1"}) as terminal:

        def answer(question, *lines):
            until(lambda: question in terminal.shown)
            for line in lines:
                terminal.type(line)

        answer("T-a: approve", "a", CONSENT)
        answer("T-b: approve", "what?", "b", "Be brief.")
        answer("T-c: approve")
        project.dwpd("say", "c", "Once more.")
        project.run(expect=3)
        answer("T-c: approve", "a")
        assert terminal.converse(lambda _: "") == 1
        assert "nothing was done" in terminal.shown and "\x1b" not in terminal.shown

    assert project.landed() == ["a"] and list(waiting(project)) == ["b", "c"]
    assert "Be brief." in project.brief("b", 2)
