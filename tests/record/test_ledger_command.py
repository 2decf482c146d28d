import hashlib
import json
import os
import re
import shlex
import sys

import pytest

from dwp.plan import limit_records, schedule
from dwp.record.files.snapshot import snapshot
from dwp.record.format.contract import parse_contract
from dwp.record.format.encoding import compact, pretty
from dwp.record.format.events import Actor, journal_problems
from dwp.record.format.generations import GENERATIONS
from dwp.record.state import PlanState
from tests.plan.states import limit
from tests.support.events import PAYLOADS
from tests.support.ledgers import AGENT, HEADLESS, LAUNCH, NAME, Plan, draft
from tests.support.tools import PROJECT, run, sample

GATE = "gate --task T-a --criterion AC-a"


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path).materialized()


@pytest.fixture
def agentkit(home, monkeypatch):
    """An enabled addon, detected through a stand-in for `ak doctor`."""
    (home / "ak").write_text("#!/bin/sh\necho '{\"interface\": 1}'\n")
    (home / "ak").chmod(0o755)
    (home / ".dwp").mkdir()
    (home / ".dwp/config.json").write_text('{"addons": {"agentkit": {"enabled": true}}}')
    monkeypatch.setenv("PATH", str(home), prepend=os.pathsep)


@pytest.mark.parametrize("number", [6, 7, 8])
def test_a_task_goes_from_draft_to_completion(tmp_path, number):
    plan, generation = Plan(tmp_path), GENERATIONS[number]
    document = draft(None, schema=generation.contract_url, invariants=[{"id": "INV-x", "statement": "x"}])
    (tmp_path / "draft.json").write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    assert "approval seq 1)\n" in plan.dwp("materialize --contract", tmp_path / "draft.json").out
    assert "open prerequisites: T-a" in plan.dwp("start --task T-b", expect=3).err
    assert "has not started" in plan.dwp(GATE, data="test -f a.txt", expect=1).err
    started = plan.dwp("--task T-a start").out
    assert re.fullmatch(r"OK: task_start T-a at seq 3 \(starting fingerprint \w{12}, clean\)\n", started)
    assert plan.dwp("start --task T-a").out == started
    assert plan.dwp(GATE, data="test -f a.txt", expect=1).out.startswith("RAN: exit 1, seq 4 ")
    assert plan.dwp(GATE, data="test -f a.txt", expect=1).out.startswith("REUSED: exit 1 ")
    assert "INV-x" in plan.dwp("complete --task T-a", expect=4).err
    plan.dwp("append --type observation --trust asserted", data={"statement": "INV-x: pass"})
    assert "AC-a" in plan.dwp("complete --task T-a", expect=4).err
    (plan.repo / "a.txt").touch()
    assert plan.dwp(GATE, data="test -f a.txt").out.endswith("log gates/T-a/008-test--f-a.txt.log)\n")
    log = (plan.path / "gates/T-a/008-test--f-a.txt.log").read_text()
    assert log == "$ test -f a.txt\n\n--- stdout ---\n\n--- stderr ---\n\n--- exit 0 ---\n"
    done = plan.dwp("complete --task T-a")
    assert (done.out, done.err[:15]) == ("OK: T-a criteria satisfied: AC-a\n", "WARNING: §5.1.4")
    assert plan.dwp("complete --task T-a").err == ""
    assert plan.dwp("project").out == "OK: state.json projected (2 tasks, 5 types)\n"
    state = json.loads((plan.path / "state.json").read_text())
    assert [each["status"] for each in state["tasks"]] == ["completed", "pending"]
    assert (state["schema"], state["generated_by"]) == (generation.snapshot_url, f"dwp-ledger/{number}.0")
    assert plan.dwp("inspect").out.splitlines()[3] == "   3 task_start T-a"
    assert journal_problems(plan.events(), plan.ledger().state.contract) == []
    assert plan.journal.read_bytes() == b"".join(compact(event) + b"\n" for event in plan.events())

    # The snapshot still says completed, but the journal decides: a new start makes the evidence stale.
    assert "dirty: 1 path(s)" in plan.dwp("start --task T-a").out
    plan.dwp("complete --task T-a", expect=4)
    assert plan.dwp(GATE, data="test -f a.txt").out.startswith("RAN")


def test_materializing_resumes_at_each_step_and_never_rewrites(plan, tmp_path):
    file, before = tmp_path / "draft.json", (plan.path / "contract.json").read_bytes()
    file.write_text(json.dumps(draft()))
    assert "resumed an interrupted" in plan.dwp("materialize --contract", file).out
    plan.journal.unlink()
    assert "no approval" in plan.dwp("start --task T-a", expect=3).err
    plan.dwp("append --type task_start", data={"task": "T-a"}, expect=3)
    (plan.path / "contract.json").unlink()
    assert "approval seq 3)" in plan.dwp("materialize --contract", file).out
    assert (plan.path / "contract.json").read_bytes() == before
    files = plan.files()
    file.write_text(json.dumps(draft(title="Another")))
    assert "manifest.json points to another" in plan.dwp("materialize --contract", file, expect=1).err
    assert plan.files() == files


def test_a_raw_append_forges_nothing(plan):
    plan.dwp("start --task T-a")
    files, observed = plan.files(), {"trust": "observed", "evidence_path": "README.md"}
    for name in ("gate_run", "delegation", "control_pair", "blocker"):
        assert "by hand" in plan.dwp(f"append --actor-kind helper --type {name}", data=observed, expect=1).err
    observe = "append --type observation --actor-kind"
    assert "`observed`" in plan.dwp(observe, "helper", data=observed | {"statement": "x"}, expect=1).err
    missing = {"statement": "x", "trust": "imported", "evidence_path": "nowhere"}
    assert "does not exist" in plan.dwp(observe, "agent", data=missing, expect=1).err
    claim = {"statement": "x", "trust": "asserted", "seq": 99}
    assert "authority marker" in plan.dwp(observe, "human", data=claim, expect=1).err
    assert "colour" in plan.dwp(observe, "agent", data=claim | {"colour": 1}, expect=1).err
    assert "not valid JSON" in plan.dwp(observe, "agent", "--json", "{", expect=1).err
    assert "allowed_command_classes" in plan.dwp(GATE, data="true", expect=1).err
    plan.dwp(GATE, "--json", "test", expect=2)
    plan.dwp("start", expect=2)
    assert plan.files() == files
    plan.dwp("append --type task_start", data={"task": "T-b"}, expect=3)
    for _ in range(2):
        assert (
            plan.dwp(observe, "agent", "--idempotent", data=claim).out == "OK: appended observation seq 4\n"
        )
    plan.dwp(observe, "human", "--human-note", plan.path / "README.md", data=claim)
    assert plan.events()[-1]["note"].startswith("human authority marker: note ")


def test_a_delegate_reads_but_writes_nothing(plan, monkeypatch):
    plan.dwp("start --task T-a")
    monkeypatch.setenv("DWP_DELEGATION", "d1")
    files = plan.files()
    for words in ("start --task T-b", "project --force", "complete --task T-a", GATE):
        assert "DWP_DELEGATION" in plan.dwp(words, data="sh -c 'touch ran'", expect=1).err
    plan.dwp("inspect")
    assert plan.files() == files and not (plan.repo / "ran").exists()


def test_a_gate_that_times_out_fails_and_is_not_reused(plan):
    plan.dwp("start --task T-a")
    for _ in range(2):
        done = plan.dwp(GATE, "--timeout", 0.1, data=["sh", "-c", "sleep 60"], expect=1)
        assert done.out.startswith("RAN: exit 124")
    assert "timeout after 0.1s" in (plan.path / plan.events()[-1]["evidence_path"]).read_text()


def test_a_gate_leaves_the_lock_free_and_proves_nothing_of_a_later_start(plan):
    plan.dwp("start --task T-a")
    restart = [
        "dwp",
        "ledger",
        "start",
        "--plan",
        str(plan.path),
        "--task=T-a",
        "--actor-identity=x",
        "--wait=0",
    ]
    assert "restarted" in plan.dwp(GATE, data=["sh", "-c", shlex.join(restart)], expect=1).err
    assert [event["type"] for event in plan.events()] == ["approval", "task_start", "task_start"]


def test_a_launch_is_refused_during_a_hold_and_past_the_reserve(tmp_path, agentkit):
    cap = limit(3, "dispatches", id="cap", reserve=1)
    (tmp_path / "other").mkdir()
    plan = Plan(tmp_path / "other").materialized(draft(resource_envelope={"limits": [cap]}))
    (plan.repo / ".dwp/config.json").write_text('{"addons": {"agentkit": {"enabled": true}}}')
    launch = "delegate launch --task T-a"
    plan.dwp("start --task T-a")
    limit_records.exhaust(plan.ledger(), "cap", "by hand")
    assert "cap is exhausted" in plan.dwp(launch, data=LAUNCH, expect=5).out
    limit_records.recover(plan.ledger(), "cap", "by hand")
    plan.dwp(launch, data=LAUNCH)
    # A selection and its launch are one dispatch, so the last one that fits is not counted twice.
    ledger = plan.ledger()
    selection = schedule.waiting(ledger.state, ledger.state.contract.tasks[0]).selection(ledger.state)
    for _ in range(2):
        ledger.append("selection", selection, actor=AGENT)
    plan.dwp(launch, data=LAUNCH)
    assert "less a reserve of 1" in plan.dwp(launch, data=LAUNCH, expect=5).out
    assert plan.events()[-1]["type"] == "refusal"


def test_a_delegation_is_launched_once_and_ends_once(plan, agentkit):
    def refused(action, task, data):
        out = plan.dwp(f"delegate {action} --task {task}", data=data, expect=5).out
        assert out == f"REFUSED: delegation refused: {plan.events()[-1]['reason']}\n"
        return out

    launch, end = LAUNCH | {"delegation_id": "d1"}, {"delegation_id": "d1", "state": "completed"}
    assert "not in the contract" in refused("launch", "T-z", launch)
    assert "has not started" in refused("launch", "T-a", launch)
    plan.dwp("start --task T-a")
    assert "effective source" in refused("launch", "T-a", launch | {"via": "herdr"})
    assert "transport" in refused("launch", "T-a", launch | {"transport": "interactive"})
    assert "no delegation" in refused("collect", "T-a", end)
    plan.dwp("delegate launch --task T-a", data=launch | {"prompt_digest": None}, expect=1)
    assert plan.dwp("delegate launch --task T-a", data=launch).out.startswith("OK: delegation d1 launched")
    assert "already used" in refused("launch", "T-a", launch)
    assert "belongs to T-a" in refused("cancel", "T-b", end)
    assert "open delegations" in plan.dwp("complete --task T-a", expect=4).err
    plan.dwp("delegate collect --task T-a", data=end | {"result_path": "../x"}, expect=1)
    plan.dwp("delegate collect --task T-a", data=end | {"result_path": "README.md"})
    assert plan.events()[-1]["result_digest"] == "sha256:" + hashlib.sha256(b"# A small plan\n").hexdigest()
    assert "already ended" in refused("cancel", "T-a", end)
    plan.dwp("complete --task T-a", expect=4)
    [row] = json.loads(plan.dwp("delegate observe").out)
    assert (row["state"], row["result_path"]) == ("completed", "README.md")

    plan.dwp(GATE, data="test 1")
    assert "already completed" in refused("launch", "T-a", LAUNCH)
    plan.dwp("start --task T-b")
    assert "not parallel_safe" in refused("launch", "T-b", LAUNCH)
    plan.dwp("delegate launch --task T-b", data=LAUNCH | {"delegation_id": "d2", "worktree": None})
    ledger, apart = plan.ledger(), LAUNCH | {"delegation_id": "d3", "worktree": None}
    ledger.launch("T-b", apart, actor=AGENT, transports=HEADLESS, mark_tree=False)
    (plan.repo / "stray").touch()
    assert "tree changed" in refused("cancel", "T-b", {"delegation_id": "d2"})
    assert plan.events()[-2]["state"] == "failed"
    plan.dwp("delegate cancel --task T-b", data={"delegation_id": "d3"})
    ledger.mark("d3", "rejected", "a: b", actor=Actor("helper", "dwpd:1"))
    assert plan.ledger().state.delegations["d3"].marks["rejected"].detail == "a: b"


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (draft(None, schema=GENERATIONS[6].contract_url), "v6 plan"),
        (draft(permissions={"granted": [], "not_granted": []}), "does not grant"),
    ],
)
def test_the_contract_must_allow_delegation(tmp_path, agentkit, document, reason):
    plan = Plan(tmp_path).materialized(document)
    plan.dwp("start --task T-a")
    assert reason in plan.dwp("delegate launch --task T-a", data=LAUNCH, expect=5).out


def test_an_amendment_voids_evidence_only_once_it_is_approved(plan):
    plan.dwp("start --task T-a")
    plan.dwp(GATE, data="test 1")
    ledger = plan.ledger()
    revised = parse_contract(draft(revision=2, parent_contract_id=ledger.state.contract.id), source=NAME)
    amendment = PAYLOADS["amendment"] | {"type": "amendment", "seq": 4, "evidence_invalidated": ["AC-a"]}
    amendment["note"] = f"amendment to revision 2 contract {revised.id}"
    for fields, status in ((amendment, "completed"), ({"seq": 5, "contract_id": revised.id}, "in_progress")):
        plan.journal.write_bytes(plan.journal.read_bytes() + compact(plan.events()[0] | fields) + b"\n")
        assert ledger.refresh() and ledger.state.status("T-a") == status
    (plan.path / "contracts").mkdir()
    (plan.path / "contracts/contract.r2.json").write_bytes(pretty(revised.stamped()))
    assert ledger.refresh() and ledger.state.contract.revision == 2 and ledger.state.approved
    assert plan.dwp(GATE, data="test 1").out.startswith("RAN")


def test_the_published_snapshot_of_a_blocked_plan_is_reproduced():
    expected = sample("record-layer/state-blocked-v8.json").read_bytes()
    published = json.loads(expected)
    document = json.loads(sample("record-layer/contract-minimal-v7.json").read_text())
    document.pop("contract_id", None)
    document |= {"schema": GENERATIONS[8].contract_url, "plan": published["plan"]}
    blocker = {key: value for key, value in published["blocker"].items() if key != "since"}
    events = [{"type": "approval"}, {"type": "task_start"}, {"type": "blocker", "action": "raised"}]
    common = blocker | {"ts": published["updated_at"], "contract_id": ""}
    history = [common | event | {"seq": seq} for seq, event in enumerate(events, 1)]
    state = PlanState(parse_contract(document, source="sample"), history)
    assert pretty(snapshot(state) | {"contract_id": published["contract_id"]}) == expected


def test_an_append_that_does_not_fit_leaves_no_half_line_and_no_launch(plan):
    plan.dwp("start --task T-a")
    before = plan.journal.read_bytes()
    script = f"""
import resource, sys
from tests.support.ledgers import *
from pathlib import Path
ledger = Ledger(PlanFolder(Path(sys.argv[1])))
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) + 40}, resource.RLIM_INFINITY))
try:
    ledger.launch("T-a", LAUNCH, actor=AGENT, transports=HEADLESS)
except Exception as error:
    print(error, ledger.state.last_seq, ledger.state.delegations)
"""
    out = run(sys.executable, "-c", script, plan.path, cwd=PROJECT, expect=0).stdout
    assert out.startswith("cannot append") and out.endswith(" 2 {}\n")
    assert plan.journal.read_bytes() == before
