import json
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp.record.format.contract import InvalidContract, load_contract, parse_contract
from dwp.record.format.encoding import compact, pretty
from dwp.record.format.generations import GENERATIONS, schema_url
from dwp.record.rules.contract_rules import (
    MAX_PAIR_WARNINGS,
    chain_problems,
    command_class,
    draft_problems,
    warnings,
)
from tests.support.contracts import contract, task
from tests.support.tools import run, sample

PLAN = "PLAN_001_add_search"
PUBLISHED_ID = "c7969f00e7422e0567ed492442f90f1909c14e40d2d354fb2aa099f801304e9f"
CRITERION = "acceptance.criteria.0"
LIMIT = "resource_envelope.limits.0"


def draft(changes=None):
    """Two tasks in a row. `changes` maps dotted paths to new values; `...` removes one."""
    tasks = [task("T-a", surface="a/", check="true"), task("T-b", surface="b/", check="true", after="T-a")]
    document = contract(PLAN, tasks)
    for path, value in (changes or {}).items():
        *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
        holder = reduce(getitem, parents, document)
        if value is ...:
            del holder[last]
        else:
            holder[last] = value
    return document


def parsed(changes=None):
    return parse_contract(draft(changes), source="draft.json")


def paths(value, prefix=""):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    )
    for key, member in members:
        yield f"{prefix}{key}"
        yield from paths(member, f"{prefix}{key}.")


def test_the_reference_contract_has_its_published_id_and_bytes():
    path = sample("record-layer/contract-minimal-v7.json")
    loaded = load_contract(path)
    assert (loaded.id, len(compact(loaded.document))) == (PUBLISHED_ID, 3774)
    assert pretty(loaded.stamped()) == path.read_bytes()
    assert [criterion.controlled for criterion in loaded.acceptance.criteria] == [True, True, False]
    assert draft_problems(loaded) == []


def test_defaults_are_filled_in_the_model_but_never_hashed():
    bare = parsed({"tasks.0.parallel_safe": ...})
    assert not bare.task_by_id["T-a"].parallel_safe
    assert (bare.scheduling.max_retries_per_gate, bare.scheduling.max_adaptations_per_task) == (2, 3)
    assert bare.document == draft({"tasks.0.parallel_safe": ...})
    assert bare.id != parsed({"tasks.0.parallel_safe": False}).id
    assert parsed({f"{LIMIT}.limit": 8}).id != parsed({f"{LIMIT}.limit": 8.0}).id
    assert bare.grants("agent_delegation") and not bare.grants("network_access")


def test_editing_a_draft_or_a_stamped_copy_leaves_the_contract_as_it_was():
    document = draft()
    loaded = parse_contract(document, source="x")
    document["tasks"].clear()
    loaded.stamped()["tasks"].clear()
    assert loaded.document == draft()
    assert parse_contract(loaded.stamped(), source="x").id == loaded.id


def test_each_generation_loads_with_its_own_fields():
    v6 = {"schema": GENERATIONS[6].contract_url, "tasks.0.parallel_safe": ..., "tasks.1.parallel_safe": ...}
    v8 = {"schema": GENERATIONS[8].contract_url, "autonomy": {"promptable": ["mini:w1:p2"], "brain": True}}
    assert [parsed(changes).generation.number for changes in (v6, {}, v8)] == [6, 7, 8]
    assert parsed(v8).autonomy.stall_budget == 3


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"schema": schema_url("plan-contract", 5)}, "schema: names v5 or older"),
        ({"schema": schema_url("plan-contract", 9)}, "write one of"),
        ({"schema": ...}, "schema: is missing"),
        ({"schema": GENERATIONS[6].contract_url}, "tasks[0].parallel_safe: needs v7"),
        ({"autonomy": {}}, "autonomy: needs v8"),
        ({"outcome": ...}, "outcome: is missing; add it"),
        ({"tasks.0.paralel_safe": True}, "tasks[0].paralel_safe: is not a field here"),
        ({"two\nlines": 1}, r"['two\nlines']: is not a field here"),
        ({"schema_url": "x"}, "schema_url: is not a field here"),
        ({"plan": "my plan"}, "plan: is 'my plan'; write PLAN_ and"),
        ({"tasks.1.id": "T-b\n"}, "tasks[1].id: is 'T-b\\n'; write T- and"),
        ({"created_at": "2026-01-01"}, "created_at: is '2026-01-01'; write a time with its zone"),
        ({"revision": True}, "revision: is true; write a whole number"),
        ({"revision": 1.0}, "revision: is 1.0; write a whole number"),
        ({"revision": 0}, "revision: is 0; it should be greater than or equal to 1"),
        ({"revision": 2}, "parent_contract_id: is missing"),
        ({"parent_contract_id": PUBLISHED_ID}, "revision 1 has no parent"),
        ({"contract_id": PUBLISHED_ID}, "edited after it was stamped"),
        ({"tasks.0.parallel_safe": "true"}, "write true or false"),
        ({"tasks.0.title": " \t"}, "tasks[0].title: is blank"),
        ({"tasks.0.touched_surface": []}, "tasks[0].touched_surface: is empty"),
        ({"tasks.0.touched_surface": "a/"}, "write a list"),
        ({"tasks.1.id": "T-a"}, "tasks: the id T-a is used more than once"),
        ({"tasks.1.prerequisites": ["T-a", "T-a"]}, "lists 'T-a' more than once"),
        ({"tasks.1.prerequisites": ["T-c"]}, "tasks[1].prerequisites: T-c is not a task"),
        ({"tasks.0.prerequisites": ["T-a"]}, "cycle (T-a needs T-a)"),
        ({"tasks.0.prerequisites": ["T-b"]}, "cycle (T-a needs T-b needs T-a)"),
        ({"tasks.0.gate_intent.0.criterion": "AC-c"}, "AC-c is not declared"),
        ({f"{CRITERION}.id": "AC-b"}, "acceptance.criteria: the id AC-b is used more than once"),
        ({f"{CRITERION}.control": None}, "control: is null; write an object"),
        ({f"{CRITERION}.accepted_evidence": ["seen"]}, "write 'observed', 'imported' or 'asserted'"),
        ({"permissions.not_granted": ["git_operations"]}, "both list git_operations"),
        ({f"{LIMIT}.limit": True}, "limit: is true; write a number"),
        ({f"{LIMIT}.limit": float("nan")}, "finite number"),
        ({f"{LIMIT}.limit": -1}, "greater than or equal to 0"),
        ({f"{LIMIT}.reserve": 9}, "reserve of 9 is above its limit of 8"),
        ({f"{LIMIT}.enforcement": "enforced"}, "has no metering_source"),
    ],
)
def test_an_invalid_contract_is_refused_with_file_field_and_remedy(changes, problem):
    with pytest.raises(InvalidContract) as caught:
        parsed(changes)
    assert str(caught.value).startswith("draft.json is not a valid contract")
    assert problem in caught.value.problems[0]


@pytest.mark.parametrize(
    "junk", [None, True, -1, 10**400, "", "\udcff", [], [None], {}, {"\udcff": 1}], ids=type
)
def test_any_value_in_any_field_is_either_kept_as_written_or_refused_clearly(junk):
    for path in paths(draft()):
        try:
            assert parsed({path: junk}).document == draft({path: junk})
        except InvalidContract as error:
            assert all("; " in problem for problem in error.problems), error


@given(st.text(min_size=1).filter(str.strip))
def test_any_text_survives_being_stored(text):
    loaded = parsed({"tasks.0.title": text})
    assert parse_contract(json.loads(pretty(loaded.stamped())), source="x").tasks[0].title == text


def test_a_draft_needs_gates_that_can_close():
    imported = {f"{CRITERION}.accepted_evidence": ["imported"]}
    control = {f"{CRITERION}.control": {"kind": "regression", "rationale": "It was a bug."}}
    prose = {"tasks.0.gate_intent.0.check": "Someone reads it"}
    assert "accepts only imported" in draft_problems(parsed(imported))[0]
    assert "starts with 'Someone'" in draft_problems(parsed(prose))[0]
    assert "shorten it to 200" in draft_problems(parsed({"title": "x" * 201}))[0]
    assert draft_problems(parsed(imported | control)) == []
    assert draft_problems(parsed(prose | {f"{CRITERION}.accepted_evidence": ["asserted"]})) == []


def test_a_command_class_is_the_base_name_of_the_first_word():
    commands = {" .venv/bin/pytest\t-q a/b": "pytest", "CI=1 make": "CI=1", "": ""}
    assert {command: command_class(command) for command in commands} == commands


def test_a_revision_follows_its_parent_and_changes_something():
    first = parsed()
    second = {"revision": 2, "parent_contract_id": first.id, "title": "Revised"}
    assert chain_problems(first, []) == chain_problems(parsed(second), [first]) == []
    for changes, problem in [
        ({"parent_contract_id": PUBLISHED_ID}, "no known revision"),
        ({"revision": 3}, "write 2"),
        ({"schema": GENERATIONS[8].contract_url}, "never changes its generation"),
        ({"plan": "PLAN_other_name"}, "never changes its name"),
    ]:
        [found] = chain_problems(parsed(second | changes), [first])
        assert problem in found
    assert (
        "changes nothing"
        in chain_problems(parsed({"revision": 2, "parent_contract_id": first.id}), [first])[0]
    )


def warned(*tasks):
    return warnings(parse_contract(contract(PLAN, tasks), source="x"))


def test_parallel_tasks_that_may_collide_are_warned_about_unless_ordered():
    def on(id, surface, **options):
        return task(id, surface=surface, check="true", **options)

    assert "overlap ('src/' and './src/*.py')" in warned(on("T-a", "src/"), on("T-b", "./src/*.py"))[0]
    assert "both touch migrations" in warned(on("T-a", "migrations/1.sql"), on("T-b", "migrations/2.sql"))[0]
    assert warned(on("T-a", "src/*.py"), on("T-b", "src/*.md")) == []
    assert warned(on("T-a", "src"), on("T-b", "src", parallel_safe=False)) == []
    assert warned(on("T-c", "src", after="T-b"), on("T-b", "x", after="T-a"), on("T-a", "src")) == []
    assert len(warned(*(on(f"T-{n}", "src") for n in range(500)))) == MAX_PAIR_WARNINGS + 1
    assert warned(*(on(f"T-{n}", "src", after=[f"T-{n - 1}"] if n else []) for n in range(3000))) == []


def test_the_command_validates_a_chain_and_computes_ids(tmp_path):
    def saved(name, changes):
        text = pretty(draft(changes)).decode()
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return tmp_path / name

    first = saved("révision 1.json", {})
    changes = {"revision": 2, "parent_contract_id": parsed().id, "tasks.0.gate_intent.0.check": "make"}
    second = saved("révision 2.json", changes)
    validate = ("dwp", "contract", "validate-contract")

    assert run("dwp", "contract", "compute-id", first, expect=0).stdout == f"{parsed().id}\n"
    orphan, unlisted = run(*validate, second, expect=1).stdout.splitlines()
    assert orphan.startswith(f"FAIL {second}: parent_contract_id: ")
    assert unlisted.startswith(f"FAIL {second}: tasks[0].gate_intent[0].check: ")
    assert run(*validate, second, "--parent", first, "--recorded", expect=0).stdout.splitlines() == [
        unlisted.replace("FAIL", "WARN", 1),
        f"OK: v7 contract valid (plan {PLAN}, revision 2, 2 criteria, 2 tasks, "
        f"contract_id {parsed(changes).id})",
    ]
    first.write_text("{'schema': 1}")
    assert run(*validate, first, expect=1).stdout.startswith(f"FAIL {first}: the file is not valid JSON")
    run(*validate, expect=2)
