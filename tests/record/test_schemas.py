import json
import sys

import pytest
from jsonschema import Draft202012Validator

from dwp.record.evidence.gates import run_gate
from dwp.record.files.folder import PlanFolder
from dwp.record.format.events import Actor, event_types
from dwp.record.format.generations import GENERATIONS
from dwp.record.ledger import Ledger
from dwp.record.materialize import materialize
from dwp.record.schemas import file_name
from tests.support.contracts import contract, task
from tests.support.events import PLAN, event
from tests.support.tools import PROJECT, run, sample

SCHEMAS = PROJECT / "schemas"


def errors(document):
    schema = json.loads((SCHEMAS / file_name(document["schema"])).read_bytes())
    return [error.message for error in Draft202012Validator(schema).iter_errors(document)]


def draft(number, parallel_safe=None, **overrides):
    tasks = [task("T-a", surface="a", check="true", parallel_safe=parallel_safe)]
    return contract(PLAN, tasks, schema=GENERATIONS[number].contract_url, **overrides)


def test_the_committed_schemas_are_current_and_well_formed(tmp_path):
    run(sys.executable, "-m", "dwp.record.schemas", tmp_path, expect=0)
    fresh = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    committed = {path.name: path.read_bytes() for path in SCHEMAS.glob("*-v[0-9]*.json")}
    assert committed == fresh, "run: python -m dwp.record.schemas schemas"
    for data in fresh.values():
        Draft202012Validator.check_schema(json.loads(data))


def test_the_reference_files_fit():
    names = ["contract-minimal-v7.json", "manifest-v7.json", "state-blocked-v8.json"]
    texts = [sample(f"record-layer/{name}").read_bytes() for name in names]
    texts += sample("record-layer/journal-delegation-v7.ndjson").read_bytes().splitlines()
    assert [errors(json.loads(text)) for text in texts] == [[]] * 7


@pytest.mark.parametrize("number", GENERATIONS)
def test_each_generation_takes_its_own_fields_and_events(number):
    assert errors(draft(number)) == []
    assert bool(errors(draft(number, parallel_safe=True))) == (number < 7)
    assert bool(errors(draft(number, autonomy={"brain": True}))) == (number < 8)
    fitting = [name for name in event_types(GENERATIONS[8]) if not errors(event(name, number))]
    assert fitting == event_types(GENERATIONS[number])


@pytest.mark.parametrize("number", GENERATIONS)
def test_what_the_ledger_writes_fits(tmp_path, number):
    folder = PlanFolder(tmp_path / ".dwp" / "plans" / PLAN)
    folder.path.mkdir(parents=True)
    (folder.path / "README.md").write_text("# Add search")
    materialize(folder, draft(number), authority="developer", mechanism="plan_authorship")
    ledger = Ledger(folder)
    ledger.start("T-a", actor=Actor("agent", "caller"))
    ledger.record_gate("T-a", "AC-a", run_gate("true", cwd=tmp_path))
    ledger.project()
    texts = [(folder.path / name).read_bytes() for name in ["manifest.json", "contract.json", "state.json"]]
    texts += (folder.path / "journal.ndjson").read_bytes().splitlines()
    assert [errors(json.loads(text)) for text in texts] == [[]] * 6


@pytest.mark.parametrize(
    "document",
    [
        draft(7, extra=1),
        draft(7, title="x" * 201),
        draft(7, contract_id=None),
        draft(7) | {"tasks": []},
        draft(7, invariants=[{"id": "INV-a", "statement": " "}]),
        draft(7, permissions={"granted": ["git_operations"] * 2, "not_granted": []}),
        event("approval", seq=0),
        event("gate_run", command="x" * 501),
        event("gate_run", command=" "),
        event("resource_sample", value=-1),
        event("blocker", needs="two\nlines"),
    ],
)
def test_the_schemas_refuse_what_breaks_a_field(document):
    assert errors(document)
