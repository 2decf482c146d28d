"""`dwpd create`."""

import json

import pytest

from dwp.errors import DwpError
from dwp.plan.create.task_file import read_task_file
from tests.support.project import task
from tests.support.task_files import create, entry
from tests.support.tools import run


def test_a_file_as_windows_saves_it_becomes_a_plan_that_runs_within_its_budget(project):
    instructions = "Write it.\n\n# T-b\n\nNot for b: «a» alone."
    text = (
        "\ufefftitle = \"Don't break Zoë's café, ever again please\"\n[budget]\nlaunches = 2\nusd = 1\n"
        + entry("a", instructions=instructions, files="./a.txt", check=["test -s a.txt", "grep right a.txt"])
        + entry("b", after="T-a")
        + entry("c", after=["A", "b"])
    )

    made = create(project, text.replace("\n", "\r\n"), "--yes", "--no-review")
    project.run(expect=3)

    assert made["plan"] == "PLAN_001_dont_break_zoes_cafe_ever"
    assert made["warnings"] == [
        "budget.usd cannot be enforced, as script does not report it",
        "budget.launches is less than the plan's 3 tasks",
    ]
    assert project.landed() == ["a", "b"] and "launches" in (held := project.tasks()["c"])["reason"]
    assert held["next"].endswith(f"/tasks.toml' --amend {made['plan']}") and held["waits_for"] == "limit"
    assert [each["command"] for each in project.events("gate_run", task="T-a")] == [
        "test -s a.txt",
        "grep right a.txt",
    ]
    assert instructions in project.brief("a") and "«a»" not in project.brief("b")
    run("dwp", "verify", project.folder, expect=0)


def test_a_task_is_parallel_safe_only_if_every_condition_holds(project):
    text = "".join(
        [
            entry("first", files="."),
            entry("own", after="first"),
            entry("folder", after="first", files="src/"),
            entry("file", after="first", files="src/*.py"),
            entry("later", after=["folder", "file"], files="src/a.py"),
            entry("unchecked", after="first", check=None),
        ]
    )

    tasks = {each["id"]: each for each in create(project, text, "--yes")["tasks"]}
    project.addons = {}
    project.configure()
    without_addon = create(project, text, expect=3)["tasks"]

    stored = json.loads((project.repo / ".dwp/plans/PLAN_001_do_first/contract.json").read_text())["tasks"]
    assert [each["id"] for each in stored if each["parallel_safe"]] == ["T-own", "T-later"]
    assert "any file" in tasks["T-first"]["reason"] and "no check" in tasks["T-unchecked"]["reason"]
    assert "with T-file" in tasks["T-folder"]["reason"] and "with T-folder" in tasks["T-file"]["reason"]
    assert stored[-1]["title"] == "Final review" and len(stored[-1]["gate_intent"]) == 5
    assert stored[-1]["prerequisites"] == ["T-own", "T-later", "T-unchecked"]
    assert {each["reason"][:19] for each in without_addon[:-1]} == {"no delegation addon"}


def test_the_example_is_shown_and_not_written_until_it_is_approved(project):
    (project.repo / "tasks.toml").write_text(project.dwpd("create", "--example").stdout)

    shown = project.dwpd("create", expect=3)

    assert "T-query: Answer a query" in shown.stdout and "--yes" in shown.stderr
    assert "you, alone: the final review" in shown.stdout
    assert not (project.repo / ".dwp").exists()


def amend(project, text, expect=0):
    (note := project.signals / "note").write_text("I agree.")
    return create(project, text, "--amend", "latest", "--human-note", note, expect=expect)


def test_an_edited_file_gets_a_plan_past_its_budget_and_a_wrong_check_and_keeps_what_landed(project):
    def text(launches, check):
        return f"[budget]\nlaunches = {launches}\n" + entry("a") + entry("b", after="a", check=check)

    create(project, text(2, "grep rihgt b.txt"), "--yes", "--no-review")
    project.run(expect=3)
    journal = project.events()
    (project.repo / "tasks.toml").write_text(text(9, "true"))
    project.dwpd("create", "--amend", "latest", "--yes", expect=3)
    assert project.events() == journal

    assert amend(project, text(9, "grep right b.txt") + 'instructions = "Mind the «gap»."')["warnings"] == []
    project.run()

    assert project.landed() == ["a", "b"] and len(project.starts("a")) == 1
    assert "«gap»" in project.brief("b", 2)
    again, dropped = amend(project, entry("a", check="true"))["warnings"]
    assert again.endswith("done again: T-a") and dropped.endswith("no longer have T-b")


def test_raising_a_limit_lifts_its_hold_and_only_a_plan_from_a_file_is_amended(project):
    create(project, "[budget]\ntokens = 10\n" + entry("a"), "--yes", "--no-review")
    run("dwp", "resources", "--plan", project.folder, "exhaust", "--limit", "tokens", expect=0)
    amend(project, "[budget]\ntokens = 20\n" + entry("a"))
    assert project.tasks()["a"]["state"] == "ready"

    project.plan(task("a"), name="PLAN_002_by_hand")
    assert "not made from a task file" in project.dwpd("create", "--amend", "2", expect=1).stderr


def test_what_is_valid_but_hardly_meant_is_warned_of(project):
    (below := project.repo / "src").mkdir()
    (below / "b.txt").touch()
    (below / "tasks.toml").write_text(entry("a", title="Final review") + entry("b", after="a"))

    said = run("dwpd", "create", cwd=below, expect=3).stderr

    assert "T-a is the final review by its title" in said and "b.txt is in this folder" in said


def test_every_mistake_of_a_file_is_named_at_once(project):
    (project.repo / "tasks.toml").write_text(entry("add-a", files=None, fiels="a") + entry("b", check=7))

    said = project.dwpd("create", "--yes", expect=1).stderr

    assert "tasks.add-a.files: is missing" in said and "tasks.b.check: is 7" in said
    assert "tasks.add-a.fiels: is not a key here; write files" in said
    assert not (project.repo / ".dwp").exists()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "start each task with a line of its own"),
        ('[[tasks]]\ntitle = "a"', "start each task with a line of its own"),
        ("version = 2\n" + entry("a"), "reads only version 1"),
        (entry("a") + entry("a"), "line 5"),
        ('[tasks.a]\ntitle =\xa0"a"', "title =\\xa0"),
        ("[tasks.a]\ntitle = “a”", "straight quotes"),
        ('[budget]\ntokens = "2M"\n' + entry("a"), "budget.tokens: is '2M'; write a whole number"),
        ("[budget]\nhours = nan\n" + entry("a"), "budget.hours"),
        ("[budget]\n" + 'title = "Mine"\n' + entry("a"), "budget.title: is not a key here"),
        (entry("a", after="bb") + entry("b"), "tasks.a.after: 'bb' is no task; the nearest is b"),
        (entry("a", after="b") + entry("b", after="a"), "goes in a circle (a after b after a)"),
        (entry("a_b") + entry("A-b"), "tasks.A-b: is T-a-b, and so is a_b"),
        (entry('"é/.."', files="a"), "name it with"),
        (entry("a", files="a.py, b.py"), "tasks.a.files[0]: is 'a.py, b.py', which reads as several"),
        (entry("a", files="a.py b.py"), "reads as several"),
        (entry("a", files="src\\a.py"), "with / between"),
        (entry("a", files="src/../../a"), "from the top of the repository"),
        (entry("a", files="/etc"), "from the top of the repository"),
        (entry("a", files=".dwp/config.json"), "no change under .dwp can land"),
        (entry("a", check="false\ntrue"), "tasks.a.check[0]: has several lines"),
        (entry("a", check="grep 'right a.txt"), "tasks.a.check[0]: cannot be parsed"),
        (entry("a", check="# later"), "write a shell command"),
        (entry("a", check="x" * 501), "shorten it to 500"),
        (entry("a", check=None), "none has a check"),
        ("".join(entry(f"n{number}") for number in range(201)), "the limit is 200"),
        ("#" * 2**21, "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, problem):
    (path := tmp_path / "tasks.toml").write_text(text)
    with pytest.raises(DwpError) as caught:
        read_task_file(path)
    assert problem in str(caught.value)
