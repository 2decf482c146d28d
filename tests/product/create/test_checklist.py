"""`dwpd create TODO.md`."""

import json
import re
import unicodedata

import pytest

from dwp.errors import DwpError
from dwp.plan.create.sources.checklist import read_checklist
from dwp.plan.create.sources.items import LastRead, merged

TODO = """\
---

tags:
- [ ] metadata
---
# Café menu

- [ ] Add a crème brûlée <!-- soon -->
    Put it under *desserts*.

    - [ ] Give it a price
        - in euros

    ```make
    all:
    \t- [ ] stays
    ```
* [x] Print the menu
+ [X] Hire a cook

<!--
- [ ] Hidden
-->
```
- [ ] An example
```

## Kitchen
Next:
2) [] 修复错误
- Ovens:
    - [ ] Clean them
"""
TASKS = {
    "add-a-creme-brulee": {
        "title": "Add a crème brûlée",
        "instructions": "Put it under *desserts*.\n\n- [ ] Give it a price\n    - in euros\n\n"
        "```make\nall:\n\t- [ ] stays\n```",
    },
    "task": {"title": "修复错误", "instructions": "In the checklist, this task is under: Kitchen"},
    "clean-them": {
        "title": "Clean them",
        "instructions": "In the checklist, this task is under: Kitchen > Ovens",
    },
}
SAVED = {
    "clean": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip(),
    "escaped": lambda text: re.sub(r"(?m)^(\S+ )\[(.?)\] (?!meta)", r"\1\\[\2\\] ", text),
    "NFD": lambda text: unicodedata.normalize("NFD", text),
}


@pytest.fixture
def read(tmp_path):
    """The tasks of a new plan, and the warnings."""

    def tasks_of(content):
        (file := tmp_path / "TODO.md").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        source = read_checklist(file, tmp_path)
        warnings = [each.replace(f" of {file} is left out", "") for each in source.warnings]
        return merged(source, {}, LastRead(), ()).tasks, warnings

    return tasks_of


@pytest.mark.parametrize("saved", SAVED)
def test_a_checklist_gives_the_same_tasks_however_it_is_saved(read, saved):
    assert read(SAVED[saved](TODO)) == (TASKS, [])


@pytest.mark.parametrize(
    ("text", "titles", "warnings"),
    [
        ("-[ ] a\n[ ] b\n• [ ]c\n☐ d\n☑ e\n- [ x] f\n- [ ] ~~g~~", ["a", "b", "c", "d"], []),
        ("- a\n  - detail\n1. b\n- [x](https://example.org)", ["a", "b", "[x](https://example.org)"], []),
        ("- [ ] a\n- b\n\nNotes:\n- c\n\n[x]: https://example.org", ["a"], ["line 2: it has no box"]),
        ("- [x] a\n  - [ ] b\n- [ ] c", ["c"], ["line 2: the item above it is ticked"]),
        (
            "- [-] a\n- [ ]\n- [ ] c",
            ["c"],
            ["line 1: its box holds -", "line 2: it has no text beside its box"],
        ),
        ("- [ ] a\n- [ ] a\n- [ ] a\n  again", ["a", "a"], ["line 2: it repeats line 1"]),
        ("    - [ ] a\n\n- [ ] b", ["b"], ["line 1: it is indented so far that markdown takes it for code"]),
        ("- a\n## Done:\n- b\n## Done soon\n- c", ["a", "c"], ["line 3: it is under the heading Done:"]),
        ("---\n- [ ] a\n---\n- [ ] Allow `<!-- b -->`", ["a", "Allow `<!-- b -->`"], []),
        (f"- [ ] {'word ' * 13}\n      wrapped\n      Not this", ["word " * 13 + "wrapped"], []),
    ],
)
def test_what_counts_as_a_task(read, text, titles, warnings):
    tasks, said = read(text)
    assert ([each["title"] for each in tasks.values()], said) == (titles, warnings)


def test_a_title_that_is_too_long_is_whole_in_the_instructions(read):
    (task,) = read("- [ ] " + "many words " * 30)[0].values()
    assert task == {"title": ("many words " * 18).strip() + "…", "instructions": ("many words " * 30).strip()}


def test_spec_kit_tasks_keep_their_ids_and_order(read):
    tasks, _ = read(
        "## Phase 1: Setup\n- [ ] T001 Start\n- [X] T002 Done\n- [ ] T003 [P] Lint\n"
        "## Phase 2: Story\n- [ ] T004 [P] [US1] One model\n- [ ] **T005** [P] [US1] Another\n"
        "- [ ] T006 [US1] Service (depends on T001-T003, T005)\n- [ ] TXXX Polish\n"
        "## Notes\n- [P] means parallel\n"
    )
    assert tasks["t005"]["title"] == "Another"
    assert {name: each.get("after") for name, each in tasks.items()} == {
        "t001": None,
        "t003": ["t001"],
        "t004": ["t003"],
        "t005": ["t003"],
        "t006": ["t004", "t005", "t001", "t003"],
        "polish": ["t006"],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("- [ ] a".encode("utf-16"), "is not UTF-8"),
        ("- [ ] a".encode("utf-16-le"), "as UTF-16 does"),
        ("Only prose.", "has no tasks"),
        ("- [ ] T001 a\n- [ ] T001 b", "line 2: T001 is also on line 1"),
        ("- [ ] T001 a, depends on T009", "line 1: it depends on T009, which is not in the list"),
        ("- [ ] T001 a, depends on T002\n- [ ] T002 b", "T002, which comes later"),
        ("- [ ] a\n  " + "b" * 30_001, "line 1: its text is over the limit"),
        ("".join(f"- [ ] {n}\n" for n in range(2001)), "has 2001 tasks, and the limit is 2000"),
        ("- [ ] a\n" * 50_001, "limit of 50,000 lines"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_checklist_that_cannot_be_used_is_refused_with_the_cause(read, content, message):
    with pytest.raises(DwpError, match=message):
        read(content)


@pytest.mark.long
def test_flags_that_are_missing_or_misplaced_write_nothing(project):
    (project.repo / "TODO.md").write_text("- [ ] a\n  Do it well.\n")
    (project.repo / "DONE.md").write_text("- [x] a\n")

    assert "--check COMMAND" in project.dwpd("create", "TODO.md", "--yes", expect=1).stderr
    assert "nothing left to do" in project.dwpd("create", "DONE.md", "--yes", expect=1).stderr
    assert "at the top of tasks.toml" in project.dwpd("create", "--check", "true", expect=1).stderr
    assert "`dwpd create TODO.md`" in project.dwpd("create", expect=1).stderr
    (project.repo / "list.txt").write_text("Monday\n- [ ] a\n")
    assert "ends in .md" in project.dwpd("create", "list.txt", expect=1).stderr
    assert "not both" in project.dwpd("create", "TODO.md", "--issues", "bug", expect=2).stderr
    project.configure(check=["make test"])
    shown = project.dwpd("create", "TODO.md", expect=3).stdout

    assert "  do      Do it well.\n" in shown and "  check   make test\n" in shown
    assert not (project.repo / ".dwp").exists()


@pytest.mark.long
def test_an_amendment_follows_the_checklist_and_keeps_what_is_done_or_was_added(project):
    def create(text, *flags):
        project.commit("TODO.md", text)
        made = json.loads(project.dwpd("create", "--json", "--no-review", *flags).stdout)
        project.folder = project.repo / made["folder"]
        return {each["id"].removeprefix("T-"): each for each in made["tasks"]}, made

    amend = "--amend", "latest", "--human-note", "TODO.md"
    checks = ["test -s TODO.md", "test ! -e wrong"]
    create("- [ ] 一\n- [ ] b\n  Mind the edge.\n", "TODO.md", "--yes", *(f"--check={c}" for c in checks))
    project.run()
    create("- [ ] 二\n- [x] 一\n- [ ] c\n- [ ] d\n- [ ] e\n", *amend)
    file = project.folder / "tasks.toml"
    edited = file.read_text().replace('title = "e"', 'title = "e" # Mine.\nafter = ["c", "d"]')
    file.write_text(edited + '\n[tasks.own]\ntitle = "My own"\n')

    tasks, made = create("- [ ] e\n  Now with care.\n- [ ] 二\n- [x] 一\n- [x] c\n- [ ] d\n", *amend)
    project.run()

    assert list(tasks) == ["task", "b", "task-2", "d", "e", "own"] and made["check"] == checks
    assert made["warnings"] == [f"{made['plan']} will no longer have T-c"]
    assert (tasks["task-2"]["title"], tasks["e"]["prerequisites"]) == ("二", ["T-d"])
    assert sorted(project.landed()) == sorted(tasks) and len(project.starts("task")) == 1
    assert "Mind the edge." in project.brief("b") and "Now with care." in project.brief("e")
    assert "# Mine." in file.read_text() and "[tasks.c]" not in file.read_text()


def test_the_order_closes_over_tasks_that_are_ticked_or_deleted_before_they_begin(tmp_path):
    def read(boxes):
        text = "".join(f"- [{box}] T00{n} Step\n" for n, box in enumerate(boxes, start=1))
        (file := tmp_path / "tasks.md").write_text(text)
        return read_checklist(file, tmp_path)

    tasks, last, _ = merged(read("    "), {}, LastRead(), ())
    del tasks["t003"]

    tasks, _, kept = merged(read("xx  "), tasks, last, begun={"T-t001"})

    assert tasks == {"t001": {"title": "Step"}, "t004": {"title": "Step", "after": ["t001"]}}
    assert kept == ["T-t001"]


def test_a_second_plan_of_the_same_items_points_to_the_first(project):
    (file := project.repo / "TODO.md").write_text("# My work\n- [ ] a\n- [ ] b\n")
    project.dwpd("create", "TODO.md", "--check", "true", "--yes")
    file.write_text("- [x] a\n- [ ] b\n- [ ] c\n")

    said = project.dwpd("create", "TODO.md", "--check", "true", expect=3).stderr
    assert "already has 'b'; to plan only what is new, add --amend PLAN_001_my_work" in said
