"""`dwpd create`."""

import json

import pytest

from dwp.errors import DwpError
from dwp.plan.create.draft import draft_of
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
    assert held["next"] == f"dwpd raise launches --plan {made['plan']}" and held["waits_for"] == "limit"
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


def test_the_preview_the_json_and_the_readme_say_who_does_each_task_and_what_is_merged(project):
    top = 'check = "make test"\nappend_only = "NEWS"\nregenerate = {"uv.lock" = "uv lock"}\n'
    text = top + entry("a", files=None) + entry("b") + entry("c", after=["a", "b"])

    made = create(project, text, "--yes")
    shown = project.dwpd("create", expect=3).stdout

    assert [each["by"] for each in made["tasks"]] == ["drafter", "drafter", "delegate", "parent"]
    assert [each["parallel_safe"] for each in made["tasks"]] == [False, False, True, False]
    assert (made["overlap"], made["check"], made["append_only"]) == ("merge", ["make test"], ["NEWS"])
    assert made["regenerate"] == {"uv.lock": "uv lock"}
    for page in shown, (project.folder / "README.md").read_text():
        assert (page.count("make test"), page.count("alone"), page.count("an agent, beside")) == (1, 1, 2)
        assert "add lines to NEWS" in page and "uv.lock is made again by `uv lock`" in page
    project.addons = {}
    project.configure()
    assert {each["by"] for each in create(project, text, expect=3)["tasks"]} == {"parent"}


def test_a_file_that_names_all_its_files_waits_as_before_and_is_told_what_merging_would_gain(project):
    made = create(project, entry("a", files="x") + entry("b", files="x") + entry("c"), expect=3)
    shown = project.dwpd("create", expect=3).stdout

    assert made["overlap"] == "wait"
    assert [each["by"] for each in made["tasks"]] == ["parent", "parent", "delegate", "parent"]
    assert 'With overlap = "merge" at the top of the file, agents would do 2 more' in shown


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        ("web/package.json", "api/package.json", False),
        ("Cargo.lock", "crates/a/Cargo.toml", False),
        ("web/package.json", "web/yarn.lock", True),
        ("pyproject.toml", "uv.lock", True),
        ("apps/*/package.json", "apps/a/yarn.lock", True),
    ],
)
def test_manifests_clash_only_within_one_package(tmp_path, one, other, clash):
    (path := tmp_path / "tasks.toml").write_text(entry("a", files=one) + entry("b", files=other))
    draft = draft_of(read_task_file(path, {}), can_delegate=True, review=False)
    assert [task.parallel_safe for task in draft.tasks] == [not clash] * 2


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_many_dots_in_text_are_no_key(tmp_path, quote):
    dots = "a." * 50
    (path := tmp_path / "tasks.toml").write_text(f"# {dots}\ngoal = {quote}{dots}{quote}\n" + entry("a"))
    assert read_task_file(path, {}).goal == dots


@pytest.mark.long
def test_two_thousand_tasks_that_may_change_anything_become_a_plan(project):
    tasks = (entry(f"n{number}", files=None, check=None) for number in range(2000))
    made = create(project, 'check = "true"\n' + "".join(tasks), "--yes")
    assert [each["by"] for each in made["tasks"]] == ["drafter"] * 2000 + ["parent"]
    assert len(project.tasks()) == 2001


@pytest.mark.long
def test_a_final_review_of_more_checks_and_files_than_a_brief_holds_is_launched(project):
    project.configure(parent={"kind": "script"})
    files = [f"some/folder/of/the/project/file_{number}.py" for number in range(4000)]
    checks = [f"test -f {path} {'#' * 400}" for path in files[:300]]
    create(project, entry("final-review", title="Final review", files=files, check=checks), "--yes")
    project.agent("final-review", "exit 1")

    project.run(expect=3)

    assert project.brief("final-review").count("more, which are in the plan's own files") == 3
    assert checks[-1] in (project.folder / "README.md").read_text()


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

    assert project.landed() == ["a", "b"] and len(project.starts("a")) == len(project.starts("b")) == 1
    assert "«gap»" in (project.folder / "T-b.md").read_text()
    again, dropped, rejected = amend(project, entry("a", check="true"))["warnings"]
    assert "the reference pack will reject the plan, as AC-b ran" in rejected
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

    assert "tasks.b.check: is 7" in said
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
        ("".join(entry(f"n{number}") for number in range(2001)), "the limit is 2000"),
        ("#" * 2**23, "over the limit of 4 MiB"),
        ("\n" + "a." * 100_000 + "b = 1", "line 2: has a key of over 16 parts"),
        ("x = {" + "'a' . " * 100_000 + "b = 1}", "line 1: has a key of over 16 parts"),
        ('overlap = "yes"\n' + entry("a"), "merge"),
        ('[regenerate]\nuv.lock = "uv lock"\n' + entry("a"), "put each file's name in quotes"),
        ('[regenerate]\ncheck = "make test"\n' + entry("a"), "move it above [regenerate]"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, problem):
    (path := tmp_path / "tasks.toml").write_text(text)
    with pytest.raises(DwpError) as caught:
        read_task_file(path, {})
    assert problem in str(caught.value)
