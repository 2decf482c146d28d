"""`dwpd add`."""

import json
import shlex
import tomllib

import pytest

from tests.support.task_files import create, entry
from tests.support.terminal import Terminal
from tests.support.tools import run, until

REVIEWER = """\
RESULTS=$(echo .dwp/plans/PLAN_*)/analysis_results; mkdir -p $RESULTS; echo None > $RESULTS/SECURITY_REVIEW.md
ls > "$SIGNALS/reviewed"; tell reviewing; await reviewed-enough; echo "REVIEW: clean"
"""


def add(project, name, *flags, expect=0):
    note = project.signals / "agent.sh"
    check = ("--check", f"grep right {name}.txt")
    return project.dwpd("add", name, *check, *flags, "--human-note", note, expect=expect)


def plan(project, *parts, review=False):
    create(project, "\n".join(parts), "--yes", *([] if review else ["--no-review"]))
    return project.repo / "tasks.toml"


def assert_file_agrees(project):
    """An amendment from the task file changes nothing."""
    before = project.events("amendment")
    project.dwpd("create", "--amend", project.folder, "--human-note", project.signals / "agent.sh")
    assert project.events("amendment") == before


@pytest.mark.long
@pytest.mark.parametrize("files", [[], ["--files", "b.txt"]])
def test_a_running_plan_takes_it_up_beside_its_agents(project, files):
    plan(project, entry("a"))
    project.agent("a", "tell a; await go; echo right > a.txt")
    running = project.spawn("run")
    project.wait_for("a")

    assert "running the plan takes it up" in add(project, "b", *files).stdout
    until(lambda: project.landed() == ["b"])
    project.tell("go")
    assert running.wait() == 0
    assert project.landed() == ["b", "a"] and len(project.starts("a")) == 1
    assert "T-b  added" in running.output.read_text()
    assert_file_agrees(project)
    project.assert_sound()


@pytest.mark.long
@pytest.mark.parametrize("review", ["running", "complete"])
def test_the_final_review_is_done_again_after_it(project, review):
    project.configure(parent={})
    plan(project, entry("a"), review=True)
    project.agent("final-review", REVIEWER)
    project.serve()
    project.dwpd("submit")
    project.wait_for("reviewing")
    if review == "complete":
        project.tell("reviewed-enough")
        project.reaches("completed")

    shown = add(project, "b", "--files", "b.txt").stdout
    assert "T-final-review is done again after it" in shown and "The daemon goes on with it" in shown
    project.tell("reviewed-enough")
    project.reaches("completed")
    assert "b.txt" in (project.signals / "reviewed").read_text()
    assert [len(project.starts(name)) for name in ("a", "b", "final-review")] == [1, 1, 2]
    run("dwp", "verify", project.folder, cwd=project.repo, expect=0)


@pytest.mark.long
def test_a_review_by_hand_is_asked_for_again(project):
    plan(project, 'check = "true"', entry("a"), review=True)
    word = ("--findings", "None.", "--human-note", project.signals / "agent.sh")
    project.run(expect=3)
    project.dwpd("done", "final-review", *word)

    project.dwpd("add", "b", *word[2:])
    assert "dwpd done T-final-review" in project.run(expect=3).stdout
    project.dwpd("done", "final-review", *word)
    project.run()
    assert project.landed() == ["a", "b"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_file_keeps_its_comments_and_its_own_review_follows(project, newline):
    before = (
        "\ufeff# Mine\n[tasks.a]   # first\ntitle='A'\nfiles = 'src'\ncheck = 'true'\n\n"
        "[tasks.z]\ntitle = 'Final review'\nfiles = 'src'\nafter = ['a']  # last\n# The end"
    )
    file = plan(project, before.replace("\n", newline))
    file.chmod(0o664)
    text = 'Add it. Say """\\n""".\nThen stop.'
    project.dwpd("add", text, "--check", "true", "--files", "src/b", "--human-note", file)

    after = file.read_bytes().decode()
    assert after.startswith(before.replace("'a']", "'a', \"add-it\"]").replace("\n", newline))
    assert after.count("\n") == after.count(newline) and file.stat().st_mode & 0o777 == 0o664
    # It shares files with `a`, and this plan merges nothing.
    added = {"title": "Add it", "instructions": text, "files": ["src/b"], "check": ["true"], "after": ["a"]}
    assert tomllib.loads(after[1:])["tasks"]["add-it"] == added
    assert_file_agrees(project)


@pytest.mark.parametrize(
    "text",
    [
        'tasks = { a = { title = "A", check = "true" }, z = { title = "Final review", after = "a" } }\n',
        'tasks.a.title = "A"\ntasks.a.check = "true"\ntasks.z.title = "Final review"\n',
        '[tasks]\na = { title = "A", check = "true" }\nz = { title = "Final review" }\n',
        '[tasks.a]\ntitle = "A"\ncheck = "true"\n[budget]\ntokens = 9\n[tasks.z]\ntitle = "Final review"',
    ],
    ids=["inline", "dotted", "inline tasks", "apart"],
)
def test_any_layout_of_the_file_will_do(project, text):
    file = plan(project, text)
    add(project, "b")
    assert tomllib.loads(file.read_text())["tasks"]["z"]["after"][-1] == "b"
    assert_file_agrees(project)


def test_other_edits_of_the_file_are_kept_and_not_approved(project):
    file = plan(project, entry("a"))
    file.write_text(edited := entry("a", check="true") + entry("b", title="Another"))

    assert "which this does not approve" in add(project, "b").stderr
    assert file.read_text().startswith(edited)
    assert list(project.tasks()) == ["a", "b-2"]
    assert "grep right a.txt" in (project.folder / "README.md").read_text()


@pytest.mark.parametrize("content", [None, entry("other")], ids=["gone", "another plan's"])
def test_a_plan_that_has_lost_its_file_gets_a_new_one(project, content):
    own = entry("a", instructions="Two\nlines", review="person", protect="x", model="m", issue=3)
    file = plan(project, 'check = "true"\n[budget]\nhours = 1.5', own, review=True)
    file.write_text(content) if content else file.unlink()

    added = json.loads(add(project, "b", "--json").stdout)
    assert added["task_file"] == str(project.folder / "tasks.toml")
    assert (file.read_text() if file.exists() else None) == content
    assert_file_agrees(project)


def test_a_refusal_writes_nothing(project):
    file = plan(project, entry("a"))
    before, events = file.read_bytes(), project.events()

    assert "needs your word" in project.dwpd("add", "b", "--check", "true", expect=3).stderr
    assert "add --check" in project.dwpd("add", "b", expect=1).stderr
    assert "the nearest is a" in add(project, "b", "--after", "aa", expect=1).stderr
    assert file.read_bytes() == before
    file.write_text("[tasks")
    assert "not valid TOML" in add(project, "b", expect=1).stderr
    assert (file.read_text(), project.events()) == ("[tasks", events)


def test_an_amendment_that_fails_leaves_the_files_as_they_were(project):
    files = [plan(project, entry("a")), project.folder / "README.md"]
    before = [each.read_bytes() for each in files]
    (in_the_way := project.folder / "contracts").symlink_to("nowhere")

    add(project, "b", expect=1)
    assert [each.read_bytes() for each in files] == before
    in_the_way.unlink()
    add(project, "b")
    assert list(project.tasks()) == ["a", "b"]
    assert_file_agrees(project)


def test_a_task_that_reached_only_the_file_is_not_written_twice(project):
    file = plan(project, entry("a"))
    file.write_text(both := entry("a") + entry("b", title="b", files=None))
    add(project, "b")
    assert (file.read_text(), list(project.tasks())) == (both, ["a", "b"])


@pytest.mark.long
def test_a_limit_that_the_person_set_stays_and_is_pointed_out(project):
    plan(project, "[budget]\nlaunches = 1", entry("a"))
    project.run()

    command = add(project, "b").stderr.partition("to raise it: ")[2]
    run(*shlex.split(command), "--human-note", project.signals / "agent.sh", expect=0)
    assert project.landed() == ["a", "b"]


@pytest.mark.long
def test_several_can_be_added_at_once_to_what_do_made(project):
    project.configure(check=["true"])
    project.dwpd("do", "a")
    commands = [project.spawn("add", name, "--human-note", project.signals / "agent.sh") for name in "bc"]
    assert [each.wait() for each in commands] == [0, 0]

    (project.folder,) = project.repo.glob(".dwp/plans/PLAN_*")
    project.run()
    assert sorted(project.landed()) == ["a", "b", "c"]
    assert_file_agrees(project)


@pytest.mark.parametrize(
    ("before", "item", "after"),
    [
        ("\ufeff# Work\r\n\r\n* [ ] a", "\r\n* [ ] Add it\r\n\r\n  Add it.\r\n  - Test it\r\n", ""),
        ("- a\n", "- Add it\n\n  Add it.\n  - Test it\n", ""),
        ("- [ ] a\n  Well.\n", "- [ ] Add it\n\n  Add it.\n  - Test it\n", "\n## Done\n- [x] old\n"),
        ("- [x] T001 One\n- [x] T002 Two\n- [ ] a\n", "", ""),
    ],
    ids=["boxes", "bullets", "a part that is done", "spec-kit"],
)
def test_a_checklist_gets_an_item_that_no_amendment_adds_again(project, before, item, after):
    (file := project.repo / "TODO.md").write_bytes((before + after).encode())
    project.dwpd("create", file, "--check", "true", "--yes")
    (project.folder,) = project.repo.glob(".dwp/plans/PLAN_*")

    said = project.dwpd("add", "Add it.\n- Test it", "--human-note", file).stderr
    assert file.read_bytes().decode() == before + item + after
    assert ("the checklist stays as it is" in said) == (not item)
    assert list(project.tasks()) == ["a", "add-it", "final-review"]
    assert_file_agrees(project)


def test_a_task_that_was_first_written_in_the_checklist_is_added_once(project):
    (file := project.repo / "TODO.md").write_text("- [ ] a\n")
    project.dwpd("create", file, "--check", "true", "--yes", "--no-review")
    (project.folder,) = project.repo.glob(".dwp/plans/PLAN_*")
    file.write_text(both := "- [ ] b\n- [ ] a\n")

    add(project, "b", "--after", "a")
    assert_file_agrees(project)
    assert (file.read_text(), list(project.tasks())) == (both, ["a", "b"])


@pytest.mark.long
def test_an_unfinished_plan_is_named_when_the_latest_is_complete(project):
    plan(project, entry("a"))
    project.dwpd("do", "side", "--check", "grep right side.txt")
    assert f"to add to that: --plan {project.folder.name}" in add(project, "b").stderr


def test_a_wrong_answer_at_a_terminal_is_named_as_the_cause(project):
    plan(project, entry("a"))
    with Terminal("dwpd", "add", "b", "--check", "true", cwd=project.repo) as terminal:
        until(lambda: "To confirm" in terminal.shown)
        terminal.type("y")
        assert terminal.process.wait() == 3 and "Those were not the words" in terminal.shown
