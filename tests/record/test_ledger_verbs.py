"""Sign-offs, amendments, reuse, blockers and rolls, and being killed in the middle of them."""

import hashlib
import json
import os
import re

import pytest

from dwp.cli.authority import CONSENT
from dwp.record.errors import RecordError
from dwp.record.format.contract import load_contract
from dwp.record.format.events import Actor, journal_problems
from dwp.record.format.generations import GENERATIONS
from tests.support.contracts import criterion
from tests.support.crashes import crashes
from tests.support.ledgers import AGENT, HEADLESS, LAUNCH, Plan, draft
from tests.support.tools import run

GATE = "gate --task T-a --criterion AC-a"
BLOCKER = {"class": "C3", "reason": "The service is down.", "needs": "A running service"}


@pytest.fixture
def plan(tmp_path):
    """T-a has passed its gate."""
    plan = Plan(tmp_path).materialized()
    plan.dwp("start --task T-a")
    plan.dwp(GATE, data="test 1")
    return plan


def saved(plan, document):
    file = plan.repo.parent / "draft.json"
    file.write_text(json.dumps(document))
    return file


def stricter(**overrides):
    document = draft(**overrides)
    document["tasks"][0]["gate_intent"][0]["check"] = "test -s a.txt"
    return document


def marker(plan):
    return "--human-note", plan.path / "README.md"


def amending(plan, document, reason="Why"):
    return (
        "amend",
        "--contract",
        saved(plan, document),
        "--authority",
        "owner",
        "--note",
        reason,
        *marker(plan),
    )


def status(plan):
    return plan.ledger().state.status("T-a")


def contents(plan):
    """Every name and byte in the plan's folder, apart from the times of events."""
    times = rb'("ts":|"updated_at": )"[^"]*"'
    return {path: path.is_file() and re.sub(times, b"", path.read_bytes()) for path in plan.path.rglob("*")}


def assert_resumes(plan, *words):
    argv, endings = ("dwp", "ledger", "--plan", plan.path, *words), {}
    for step in crashes(plan.path, *argv):
        run(*argv, expect=0)
        endings[step] = contents(plan)
    assert endings == dict.fromkeys(endings, contents(plan))


def interrupt_amendment(plan, monkeypatch, *, before):
    def die(*_):
        raise OSError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(before, die)
        plan.dwp(*amending(plan, stricter()), expect=1)


def test_a_signoff_needs_a_person_an_artifact_and_an_open_window(tmp_path, monkeypatch):
    criteria = [criterion("AC-a", "A person reads it", ["asserted"]), criterion("AC-b", "sh b.txt")]
    plan = Plan(tmp_path).materialized(draft(acceptance={"criteria": criteria}))
    sign = "signoff --criterion AC-a --evidence-path README.md --authority owner"
    assert "has not started" in plan.dwp(sign, *marker(plan), expect=1).err
    plan.dwp("start --task T-a")
    files = plan.files()
    assert "no agent signs" in plan.dwp(sign, expect=1).err
    for flags, complaint in (
        (("--criterion", "AC-b"), "does not accept asserted"),
        (("--criterion", "AC-z"), "not a criterion"),
        (("--task", "T-b"), "does not name"),
        (("--authority", " "), "1 to 100"),
        (("--evidence-path", "nowhere"), "does not exist"),
    ):
        assert complaint in plan.dwp(sign, *marker(plan), *flags, expect=1).err
    with monkeypatch.context() as patch:
        patch.setenv("DWP_DELEGATION", "d1")
        assert "this is the delegate d1" in plan.dwp(sign, *marker(plan), expect=1).err
    assert plan.files() == files

    assert plan.dwp(sign, *marker(plan)).out.startswith("OK: signoff AC-a by owner at seq 3 (asserted")
    event, digest = plan.events()[-1], hashlib.sha256(b"# A small plan\n").hexdigest()[:16]
    assert (event["trust"], event["actor"]) == ("asserted", {"kind": "human", "identity": "owner"})
    assert f"evidence sha256:{digest} | human authority marker: note " in event["note"]
    plan.dwp("complete --task T-a")
    plan.dwp("start --task T-a --actor-identity again")
    plan.dwp("complete --task T-a", expect=4)


def test_a_person_at_a_terminal_confirms_in_words(plan, monkeypatch):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:  # noqa: PTH123 - descriptors
        monkeypatch.setattr("sys.stdin", stdin)
        for answer, code in (("yes", 1), (CONSENT, 0)):
            keys.write(f"{answer}\n".encode())
            plan.dwp(*amending(plan, stricter())[:-2], expect=code)
    assert plan.events()[-1]["note"].endswith("marker: interactive confirmation")


def test_an_agent_cannot_append_what_only_a_person_decides(plan):
    for name in ("approval", "amendment", "reconciliation"):
        assert "only a person" in plan.dwp(f"append --type {name}", data={}, expect=1).err


def test_an_amendment_is_the_next_revision_and_voids_only_what_changed(plan):
    first = (plan.path / "contract.json").read_bytes()
    assert "re-evidenced: none" in plan.dwp(*amending(plan, draft(title="Renamed"))).out
    assert status(plan) == "completed"
    second = load_contract(plan.path / "contracts/contract.r2.json")
    edited = second.stamped() | {"tasks": stricter()["tasks"]}
    assert "re-evidenced: AC-a)" in plan.dwp(*amending(plan, edited, "x" * 600)).out
    live, (amendment, approval) = plan.ledger().state.contract, plan.events()[-2:]
    assert (live.revision, live.parent_contract_id, status(plan)) == (3, second.id, "in_progress")
    assert (amendment["contract_id"], amendment["affected_tasks"]) == (second.id, ["T-a"])
    assert approval["contract_id"] == live.id and re.search("marker: .* sha256:.{16}$", approval["note"])
    assert journal_problems(plan.events(), live) == []
    assert "nothing to amend" in plan.dwp(*amending(plan, edited)).out
    for name in ("contract.json", "contracts/contract.r1.json"):
        assert (plan.path / name).read_bytes() == first


def test_a_changed_check_counts_though_a_later_task_names_the_same_criterion(tmp_path):
    before, after = draft(), stricter()
    for document in (before, after):
        document["tasks"][1]["gate_intent"].append({"criterion": "AC-a", "check": "test 1"})
    plan = Plan(tmp_path).materialized(before)
    assert "re-evidenced: AC-a)" in plan.dwp(*amending(plan, after)).out


def test_a_refused_amendment_writes_nothing(plan):
    plan.dwp("start --task T-b")
    plan.ledger().launch("T-b", LAUNCH | {"worktree": None}, actor=AGENT, transports=HEADLESS)
    before = contents(plan)
    for document, complaint in (
        (stricter(schema=GENERATIONS[8].contract_url), "never changes its generation"),
        (stricter(plan="PLAN_002_other_plan"), "never changes its name"),
        (stricter(revision=3), "does not follow"),
        (stricter(revision=2, parent_contract_id="0" * 64), "does not follow"),
        (draft() | {"tasks": draft()["tasks"][:1]}, "T-b cannot be dropped"),
        (draft() | {"tasks": draft()["tasks"][1:]}, "T-a is not a task"),
    ):
        assert complaint in plan.dwp(*amending(plan, document), expect=1).err
    assert "authority marker" in plan.dwp(*amending(plan, stricter())[:-2], expect=1).err
    assert "mechanism" in plan.dwp(*amending(plan, stricter()), "--mechanism", "whim", expect=1).err
    assert contents(plan) == before


def test_an_approved_amendment_must_be_finished_and_voids_evidence_from_the_gap(plan, monkeypatch):
    interrupt_amendment(plan, monkeypatch, before="dwp.record.files.staging.switch")
    assert "finish it first" in plan.dwp(*amending(plan, draft(title="Other")), expect=1).err
    plan.dwp(GATE, data="test 1")
    assert status(plan) == "completed"
    plan.dwp(*amending(plan, json.loads((plan.path / "contracts/.contract.r2.json.pending").read_text())))
    assert status(plan) == "in_progress"


def test_an_unapproved_amendment_gives_way_to_another(plan, monkeypatch):
    interrupt_amendment(plan, monkeypatch, before="dwp.record.state.PlanState.approval_of")
    assert plan.events()[-1]["type"] == "amendment"
    plan.dwp(*amending(plan, draft(title="Other")))
    assert (plan.ledger().state.contract.title, status(plan)) == ("Other", "completed")


def test_a_killed_materialize_ends_in_the_same_files(tmp_path):
    plan = Plan(tmp_path)
    assert_resumes(plan, "materialize", "--contract", saved(plan, draft()))
    assert plan.ledger().state.approved


def test_a_killed_amend_ends_in_the_same_files(plan):
    assert_resumes(plan, *amending(plan, stricter()))
    assert status(plan) == "in_progress"


def test_a_killed_roll_ends_in_the_same_files(plan):
    assert_resumes(plan, "roll")
    assert status(plan) == "completed"


@pytest.mark.parametrize("left_by_the_pack", [False, True])
def test_rolls_keep_each_event_once_and_the_numbering_goes_on(plan, left_by_the_pack):
    first = plan.journal.read_bytes()
    assert plan.dwp("roll").out.endswith("/journal-archive-000001-000003.ndjson (nothing deleted)\n")
    assert plan.journal.read_bytes() == b""
    if left_by_the_pack:
        plan.journal.write_bytes(first)
    plan.dwp("start --task T-b")
    plan.dwp("roll")
    snapshot = json.loads((plan.path / "state.json").read_text())
    archives = [(plan.path / each["file"]).read_bytes() for each in snapshot["archives"]]
    assert archives[0] == first and json.loads(archives[1])["seq"] == 4
    assert [task["status"] for task in snapshot["tasks"]] == ["completed", "in_progress"]


def test_reuse_finds_only_the_same_task_criterion_and_fingerprint(plan):
    files = plan.files()
    for flags in ("", "--criterion AC-a"):
        found = plan.dwp(f"reuse --task T-a {flags}", data="test 1").out
        assert found == "EVIDENCE exit 0 log gates/T-a/003-test-1.log seq 3\n"
    for flags in ("--task T-b", "--task T-a --criterion AC-b", "--task T-a --selection x"):
        assert plan.dwp(f"reuse {flags}", data="test 1", expect=1).out.startswith("NO EVIDENCE for")
    (plan.repo / "a.txt").touch()
    plan.dwp("reuse --task T-a", data="test 1", expect=1)
    assert plan.files() == files


def test_one_blocker_holds_its_task_until_it_is_resolved(tmp_path):
    def refused(words, data=None):
        out, event = plan.dwp(words, data=data, expect=5).out, plan.events()[-1]
        assert out == f"REFUSED: blocker refused: {event['reason']}\n" and event["stage"] == "authorize"
        return out

    def blocker():
        return json.loads((plan.path / "state.json").read_text())["blocker"]

    plan = Plan(tmp_path).materialized(draft(schema=GENERATIONS[8].contract_url))
    plan.dwp("start --task T-a")
    assert plan.dwp("block --task T-a", data=BLOCKER).out == "OK: T-a blocked at seq 3 (C3, resolver human)\n"
    assert blocker()["needs"] == BLOCKER["needs"]
    plan.dwp(GATE, data="test 1")
    assert "is blocked" in plan.dwp("complete --task T-a", expect=4).err
    assert "one blocker" in refused("block --task T-b", BLOCKER)
    assert "not in the contract" in refused("block --task T-z", BLOCKER)
    assert "has no colour" in refused("block --task T-a", BLOCKER | {"colour": 1})
    assert "resolver" in refused("block --task T-a", BLOCKER | {"class": "C1", "resolver": "lead"})
    assert "no blocker holds" in refused("unblock --task T-b")
    assert "authority marker" in plan.dwp("unblock --task T-a --actor-kind human", expect=1).err
    assert plan.dwp("unblock --task T-a").out.startswith("OK: T-a unblocked at seq ")
    assert blocker() is None
    assert "already completed" in refused("block --task T-a", BLOCKER)


def test_a_plan_before_v8_has_no_blockers(plan):
    assert "a v7 plan" in plan.dwp("block --task T-b", data=BLOCKER, expect=5).out


def test_imported_history_goes_in_once_and_is_never_observed(tmp_path):
    ledger, actor = Plan(tmp_path).materialized().ledger(), Actor("helper", "migration")
    gate = {"task": "T-b", "criterion": "AC-b", "command": "sh b.txt", "cwd": ".", "timeout_seconds": 600}
    gate |= {"exit_code": 0, "trust": "imported", "evidence_path": "README.md"}
    for _ in range(2):
        ledger.import_event("task_start", {"task": "T-b"}, actor=actor)
        ledger.import_event("gate_run", gate, actor=actor)
    with pytest.raises(RecordError, match="observed"):
        ledger.import_event("gate_run", gate | {"trust": "observed"}, actor=actor)
    assert (ledger.state.last_seq, ledger.state.status("T-b")) == (3, "in_progress")


def test_the_export_verb_counts_what_it_wrote(plan, tmp_path):
    out = plan.dwp("export --dest", tmp_path / "copy").out
    files = json.loads((tmp_path / "copy/EXPORT_MANIFEST.json").read_text())["files"]
    assert out == f"OK: exported {len(files)} file(s) to {tmp_path / 'copy'}\n" and "journal.ndjson" in files
