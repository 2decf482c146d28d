"""`dwp migrate`, on a v5 plan with a task of every kind."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp.errors import DwpError
from dwp.plan import schedule
from dwp.plan.migrate.mapping import map_plan
from dwp.plan.migrate.source import FILES, read_source
from dwp.record.files.folder import PlanFolder
from dwp.record.format.events import journal_problems
from dwp.record.format.generations import schema_url
from dwp.record.ledger import Ledger
from tests.support import tools
from tests.support.crashes import crashes

NAME = "PLAN_old_search"
MANIFEST = {"schema": schema_url("plan-manifest", 5), "name": NAME, "title": "Search"}
MIGRATE = ("migrate", "--authority", "owner")
PASSED = {"command": "make test", "passes": True, "exit_code": 0, "evidence": "gates/test.log"}
TASKS = [
    ("Índice de búsqueda", "completed", [PASSED, PASSED]),
    ("Rank", "completed", [PASSED | {"evidence": "12 passed " * 40}]),
    ("Page", "completed", [PASSED | {"evidence": "ci.log"}]),
    ("Cache", "blocked", [PASSED | {"passes": False}]),
    ("検索", "skipped", []),
    ("Lint", "completed", [{"command": "make lint", "passes": True, "evidence": "ci.log"}]),
    ("Ship", "pending", []),
]


def v5_state(tasks=TASKS):
    return {
        "plan": NAME,
        "updated_at": "2026-03-01T10:00:00Z",
        "task_count": len(tasks),
        "blocked": {"task": 4, "reason": "no cache server"},
        "tasks": [
            {"id": number, "title": title, "status": status, "gates": gates}
            for number, (title, status, gates) in enumerate(tasks, start=1)
        ],
    }


def write(path, document):
    path.write_text(json.dumps(document, indent=2, ensure_ascii=False))


@pytest.fixture
def plan(tmp_path):
    folder = tmp_path / ".dwp" / "plans" / NAME
    (folder / "gates").mkdir(parents=True)
    for path in (folder / "README.md", folder / "gates" / "test.log", tmp_path / "ci.log"):
        path.write_text("fine\n")
    write(folder / "manifest.json", MANIFEST)
    write(folder / "state.json", v5_state())
    return folder


def run(plan, *words, expect=0):
    return tools.run("dwp", "migrate", "--plan", plan, *words, expect=expect)


def migrated(plan):
    run(plan, "preview")
    run(plan, *MIGRATE)
    return Ledger(PlanFolder(plan)).state


def files(plan):
    return {str(path.relative_to(plan)): path.read_bytes() for path in plan.rglob("*") if path.is_file()}


def own_files(plan):
    return {name: data for name, data in files(plan).items() if not name.startswith("migration_v5/")}


def timeless(plan):
    times = rb'"(ts|updated_at)": ?"[^"]*"'
    return {name: re.sub(times, b"", data) for name, data in files(plan).items()}


def observe(plan):
    payload = json.dumps({"statement": "later work", "trust": "asserted"})
    tools.run("dwp", "ledger", "--plan", plan, "append", "--type", "observation", "--json", payload, expect=0)


def test_the_reference_sample_gives_its_worked_values(tmp_path):
    plan = shutil.copytree(tools.sample("v5-plan"), tmp_path / "PLAN_lite_fixture")
    state = migrated(plan)
    assert state.approval["plan_digest"] == "4e7623ca7ccaae3aa0e32c4ff4660154ab317f4172148484544877fd25d065cb"
    assert [
        (task.id, task.gate_intent[0].criterion, task.prerequisites, task.touched_surface)
        for task in state.contract.tasks
    ] == [
        ("T-01-update-fixture", "AC-t01-update-fixture", [], ["README.md"]),
        ("T-02-final-review", "AC-t02-final-review", ["T-01-update-fixture"], ["README.md"]),
    ]
    assert [event["type"] for event in state.events] == ["approval", "observation"]
    [ready] = schedule.ready(state)
    assert (ready.task.id, ready.since_seq, ready.waiting_events) == ("T-01-update-fixture", 1, 1)


def test_migrated_history_is_imported_or_asserted_and_closes_only_what_it_proves(plan):
    state = migrated(plan)
    assert journal_problems(state.events, state.contract) == []
    assert {event["trust"] for event in state.events if "trust" in event} == {"imported", "asserted"}
    runs = state.of_type("gate_run")
    assert {
        task.id: (state.status(task.id), [(r["trust"], r["exit_code"]) for r in runs if r["task"] == task.id])
        for task in state.contract.tasks
    } == {
        "T-01-indice-de-busqueda": ("completed", [("imported", 0)]),
        "T-02-rank": ("in_progress", [("asserted", 0)]),
        "T-03-page": ("completed", [("imported", 0)]),
        "T-04-cache": ("in_progress", [("imported", 1)]),
        "T-05-task": ("pending", []),
        "T-06-lint": ("in_progress", [("asserted", 0)]),
        "T-07-ship": ("pending", []),
    }
    assert state.contract.permissions.granted == []
    before = files(plan)
    run(plan, *MIGRATE)
    assert files(plan) == before


def test_migration_needs_a_current_preview_and_an_authority(plan):
    before = files(plan)
    assert "has no preview" in run(plan, *MIGRATE, expect=1).stderr
    shown = run(plan, "preview").stdout
    assert "(7 tasks: 2 imported-closable, 4 re-evidence, 1 pending)" in shown
    assert "blocked: no cache server" in shown
    assert "--authority" in run(plan, "migrate", expect=1).stderr
    assert "note" in run(plan, *MIGRATE, "--note", "x" * 501, expect=1).stderr
    (plan.parents[2] / "ci.log").unlink()
    assert "changed since the preview" in run(plan, *MIGRATE, expect=1).stderr
    assert own_files(plan) == before
    assert files(plan).keys() - before.keys() == {"migration_v5/PREVIEW.json"}


@pytest.mark.parametrize(
    "command",
    [("ledger", "project"), ("ledger", "start", "--task", "T-07-ship"), ("resources", "report")],
    ids=" ".join,
)
def test_other_commands_leave_a_v5_plan_alone_and_say_why(plan, command):
    before = files(plan)
    assert re.search("v5 or older.*migrate", tools.run("dwp", *command, "--plan", plan, expect=1).stderr)
    assert files(plan) == before


def test_rollback_restores_files_with_a_bom_and_crlf_and_the_plan_migrates_again(plan):
    digest = read_source(plan, NAME).digest
    for name in FILES:
        (plan / name).write_bytes(b"\xef\xbb\xbf" + (plan / name).read_bytes().replace(b"\n", b"\r\n"))
    before = files(plan)
    for _ in range(2):
        assert migrated(plan).approval["plan_digest"] == digest
        run(plan, "rollback")
        assert own_files(plan) == before


def test_rollback_over_later_work_needs_force_and_keeps_that_work(plan):
    before = files(plan)
    migrated(plan)
    observe(plan)
    (plan / "gates" / "new.log").write_text("later")
    journal = plan / "journal.ndjson"
    history = journal.read_bytes()
    archive = journal.rename(plan / f"journal-archive-000001-{len(history.splitlines()):06}.ndjson")
    assert "1 event(s)" in run(plan, "rollback", expect=1).stderr
    assert run(plan, "rollback", "--force").stdout.startswith("WARNING: 1 event(s)")
    assert own_files(plan) == before
    aside = files(plan / "migration_v5" / "set_aside_1")
    assert (aside[archive.name], aside["gates/new.log"]) == (history, b"later")


def test_rollback_refuses_a_damaged_backup_even_with_force(plan):
    assert "no migration" in run(plan, "rollback", expect=1).stderr
    migrated(plan)
    (plan / "migration_v5" / "backup" / "state.json").write_text("{}")
    before = files(plan)
    assert "does not match" in run(plan, "rollback", "--force", expect=1).stderr
    assert files(plan) == before


@pytest.mark.long
def test_migrate_killed_after_any_write_resumes_to_the_same_files(plan):
    write(plan / "state.json", v5_state(TASKS[:1]))
    run(plan, "preview")
    ends = []
    for _ in crashes(plan, "dwp", "migrate", "--plan", plan, *MIGRATE):
        run(plan, *MIGRATE)
        ends.append(timeless(plan))
    assert ends == [timeless(plan)] * len(ends)


@pytest.mark.long
def test_rollback_killed_after_any_write_resumes_to_the_same_files(plan):
    migrated(plan)
    ends = []
    for _ in crashes(plan, "dwp", "migrate", "--plan", plan, "rollback"):
        run(plan, "rollback")
        ends.append(timeless(plan))
    assert ends == [timeless(plan)] * len(ends)


def test_v5_work_done_after_an_interrupted_migration_is_not_overwritten(plan):
    run(plan, "preview")
    for _ in crashes(plan, "dwp", "migrate", "--plan", plan, *MIGRATE):
        if (plan / "contract.json").exists():
            break
    assert "'owner'" in run(plan, "migrate", "--authority", "other", expect=1).stderr
    write(plan / "state.json", v5_state(TASKS[:2]))
    edited = own_files(plan)["state.json"]
    assert "changed since it was backed up" in run(plan, *MIGRATE, expect=1).stderr
    run(plan, "rollback")
    assert own_files(plan)["state.json"] == edited
    assert len(migrated(plan).contract.tasks) == 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"plan": "PLAN_another_one"}, "make them the same"),
        ({"updated_at": "yesterday"}, "updated_at"),
        ({"task_count": 3}, "task_count"),
        ({"tasks": v5_state()["tasks"][:1] * 7}, "more than once"),
        (v5_state([("One", "completed", [PASSED | {"passes": "yes"}])]), "tasks[0].gates[0].passes"),
    ],
)
def test_a_faulty_v5_plan_is_refused_by_field(plan, change, said):
    write(plan / "state.json", v5_state() | change)
    before = files(plan)
    assert said in run(plan, "preview", expect=1).stderr
    assert files(plan) == before


def test_any_value_in_a_task_gives_a_contract_or_a_clear_error(plan):
    scalars = st.none() | st.booleans() | st.integers() | st.text()
    keys = st.sampled_from(["id", "title", "status", "gates", "locator", "file", "outcome", *PASSED])

    @given(keys, scalars | st.lists(scalars) | st.dictionaries(keys, scalars))
    def check(key, value):
        state = v5_state([("One", "completed", [dict(PASSED)])])
        [task] = state["tasks"]
        (task["gates"][0] if key in PASSED else task)[key] = value
        write(plan / "state.json", state)
        try:
            outcome = map_plan(PlanFolder(plan), read_source(plan, NAME)).contract("owner").plan
        except DwpError as error:
            outcome = str(error)
        assert outcome == NAME or f".{key}" in outcome

    check()
