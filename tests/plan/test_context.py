"""`dwp context`, and the briefs that are built from it."""

import json
import shlex
from types import SimpleNamespace

import pytest

from dwp.cli.dwp import main
from dwp.plan.accounting import accounting
from dwp.plan.context.dead_ends import dead_ends, task_dead_ends
from dwp.plan.context.next_step import next_action
from dwp.record.evidence.fingerprints import file_digest
from dwp.record.format.events import Actor
from tests.plan.states import APPROVAL, RETRIED, TASKS, gate, limit, said, start, state_of
from tests.support.contracts import criterion
from tests.support.events import PAYLOADS
from tests.support.ledgers import AGENT, Plan, draft

INVARIANTS = [{"id": "INV-tidy", "statement": "The tree is tidy."}]
ARTIFACT = {"evidence_path": "README.md"}


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path)


@pytest.fixture
def context(plan, monkeypatch, capsys):
    def call(words, *more, expect=0):
        argv = ["dwp", "context", "--plan", str(plan.path), *words.split(), *map(str, more)]
        monkeypatch.setattr("sys.argv", argv)
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        assert end.value.code == expect, out + err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if out.startswith("{") else None)

    return call


def with_surface(*entries):
    document = draft()
    document["tasks"][0]["touched_surface"] = list(entries)
    return document


def test_a_manifest_is_the_same_bytes_each_time_and_is_never_stored(plan, context):
    plan.materialized().dwp("start --task T-a")
    before = plan.files()

    assert context("manifest --task T-a").out == context("--task T-a manifest").out
    assert "a.txt: MISSING ON DISK" in context("manifest --task T-a --md").out
    assert "plan's records" in context("manifest --task T-a --out", plan.journal, expect=1).err
    assert "T-a, T-b" in context("manifest --task T-z", expect=1).err
    context("manifest", expect=2)
    assert plan.files() == before

    plan.journal.write_bytes(before[plan.journal] + b'{"seq": 3')
    assert "torn" in context("manifest --task T-a").err


def test_a_manifest_reads_nothing_outside_the_repository(plan, context, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("not ours")
    (plan.repo / "src").mkdir()
    (plan.repo / "src" / "one.py").write_text("1")
    (plan.repo / "src" / "link.py").symlink_to(outside)
    (plan.repo / "away").symlink_to(tmp_path)
    plan.materialized(with_surface("src/*.py", "away/", "away/outside.txt"))

    assert context("manifest --task T-a").json["touched_surface"]["files"] == {
        "src/one.py": file_digest(plan.repo / "src" / "one.py"),
        **dict.fromkeys(["src/link.py", "away/", "away/outside.txt"]),
    }


def test_authority_rules_and_acceptance_are_never_trimmed(plan, context):
    document = draft(invariants=INVARIANTS)
    document["tasks"][1]["gate_intent"] += document["tasks"][0]["gate_intent"]
    plan.materialized(document)

    assert "acceptance" in context("manifest --task T-b --sections authorization", expect=1).err
    assert "'typo'" in context("manifest --task T-b --sections typo", expect=1).err
    least = context("manifest --task T-b --sections authorization,repository_rules,acceptance").json
    assert "history_triggers" not in least
    assert least["authorization"]["permissions"] == document["permissions"]
    assert least["repository_rules"]["scope"] == document["scope"]
    assert least["repository_rules"]["invariants"] == [INVARIANTS[0] | {"state": "unevaluated", "seq": None}]
    assert [each["criterion"] for each in least["acceptance"]] == ["AC-b", "AC-a"]


def test_following_each_next_action_completes_the_task(plan, context, monkeypatch):
    plan.materialized(draft(invariants=INVARIANTS))
    (plan.repo / "a.txt").touch()
    assert context("manifest --task T-b").json["next_action"]["step"] == "prerequisite"
    monkeypatch.chdir(plan.repo)

    for step in ("start", "evidence", "invariant", "complete"):
        manifest = context("manifest --task T-a").json
        assert manifest["next_action"]["step"] == step
        plan.dwp("", *shlex.split(manifest["next_action"]["action"].split("`")[1])[2:])
    assert [each["pointer_resolves"] for each in manifest["evidence"]] == [True]


BEGUN = [APPROVAL, start("a")]
PASS = gate("a") | {"command": "true"}
PAIR = {"type": "control_pair", "criterion": "AC-a", "trust": "observed", "verdict": "discriminating"}
BLOCKER = {"type": "blocker", "task": "T-a", "action": "raised", "needs": "a key"}


@pytest.mark.parametrize(
    ("events", "step"),
    [
        ([], "approval"),
        ([APPROVAL, BLOCKER], "blocker"),
        ([APPROVAL, said("LIMIT: exhausted budget")], "hold"),
        (
            [*BEGUN, {"type": "delegation", "task": "T-a", "delegation_id": "d", "state": "launched"}],
            "delegation",
        ),
        ([*BEGUN, PAIR | {"verdict": "control_unavailable"}], "authority"),
        ([*BEGUN, PASS], "control"),
        ([*BEGUN, PAIR], "evidence"),
        ([*BEGUN, PAIR, PASS, said("REVIEW: critical: a leak")], "review"),
        ([*BEGUN, PAIR, PASS], "complete"),
    ],
)
def test_there_is_exactly_one_next_action(events, step):
    criteria = [criterion(f"AC-{each['id'][2:]}", "true") for each in TASKS]
    criteria[0]["control"] = {"kind": "regression", "rationale": "It broke once."}
    state = state_of(
        *events, acceptance={"criteria": criteria}, resource_envelope={"limits": [limit(1, "USD")]}
    )
    assert next_action(state, "T-a").step == step


def test_a_failed_gate_leaves_only_after_a_later_pass_on_the_same_inputs(plan, context):
    plan.materialized().dwp("start --task T-a")
    flag = plan.repo.parent / "flag"

    def failures_after(*, passes):
        flag.touch() if passes else flag.unlink(missing_ok=True)
        plan.ledger().gate("T-a", "AC-a", ["test", "-f", str(flag)], reuse=False)
        return len(context("manifest --task T-a").json["dead_ends"])

    assert [failures_after(passes=each) for each in (True, False, True, False)] == [0, 1, 0, 1]
    (plan.repo / "a.txt").write_text("other inputs")
    assert failures_after(passes=True) == 1
    (plan.path / "evidence.jsonl").write_bytes(b'[]\n{"seq": {}}\n\xff')
    assert len(context("manifest --task T-a").json["dead_ends"]) == 2


def test_no_dead_end_is_lost_to_a_cap_a_new_reason_or_an_amendment(tmp_path):
    refusals = [{"type": "refusal", "subject": "T-a", "stage": "gate", "reason": each} for each in "xyx"]
    idle = PAIR | {"verdict": "non_discriminating", "contract_id": "0" * 64}
    state = state_of(*refusals, idle, RETRIED | {"decision": "refused"}, gate("a", 1), *[gate("b", 1)] * 60)

    entries = dead_ends(state, tmp_path)
    assert [each["seq"] for each in entries] == list(range(2, 67))
    assert entries[2]["aged_out"] == "superseded contract revision"
    assert task_dead_ends(state, state.contract.task_by_id["T-a"]) == entries[2:5]


def test_a_summary_is_stale_if_its_fingerprint_is_missing_or_differs(plan, context, tmp_path):
    plan.materialized(with_surface("."))
    saved = tmp_path / "summary.json"
    context("manifest --task T-a --out", saved)
    plan.dwp("start --task T-a")
    assert context("freshness --task T-a --summary", saved).json["verdict"] == "fresh"

    (plan.repo / "new.txt").touch()
    assert context("freshness --task T-a --summary", saved, expect=1).json["verdict"] == "stale"
    saved.write_text("{}")
    verdict = context("freshness --task T-a --summary", saved, expect=1).json
    assert (verdict["verdict"], verdict["stored"]) == ("stale", None)


def test_history_is_loaded_only_for_a_handoff_or_an_amendment_of_the_task(plan, context):
    def triggers(task):
        return [each["trigger"] for each in context(f"manifest --task {task}").json["history_triggers"]]

    plan.materialized(draft(scheduling={"handoff": {"fresh_context": "each task"}}))
    amendment = plan.events()[0] | PAYLOADS["amendment"] | {"type": "amendment", "affected_tasks": ["T-b"]}
    with plan.journal.open("a") as journal:
        journal.write(json.dumps(amendment | {"seq": 2}) + "\n")

    assert triggers("T-a") == ["none", "handoff (fresh_context=each task)"]
    assert triggers("T-b") == [*triggers("T-a"), "an amendment affects this task"]


def test_the_four_figures_are_separate_and_a_missing_one_says_why(plan, context):
    plan.materialized()
    readme = plan.path / "README.md"
    bare = context("accounting --bundle absent.md --bundle", readme).json
    assert bare["instruction_bytes"]["bytes"] == {
        "manifest_json": len(context("manifest --task T-a").out) - 1,
        str(readme): len(readme.read_bytes()),
        "absent.md": None,
    }
    for figure in ("provider_tokens", "cost_usd", "wall_clock_hours"):
        assert (bare[figure]["value"], bare[figure]["status"]) == (None, "missing")
        assert bare[figure]["reason"]

    ledger, tokens = plan.ledger(), {"source": "meter", "value": 900, "unit": "tokens"}
    ledger.append("resource_sample", tokens, actor=Actor("host_adapter", "m"), trust="observed", **ARTIFACT)
    for claim in (tokens | {"value": 1}, tokens | {"unit": "USD"}):
        ledger.append("resource_sample", claim, actor=AGENT, trust="asserted")
    figures = context("accounting").json
    assert figures["provider_tokens"] == {"value": 900, "source": "meter", "seq": 2}
    assert figures["cost_usd"]["value"] is None
    assert "asserted" in figures["cost_usd"]["reason"]


def test_money_and_time_come_from_their_own_records():
    spent = {
        "type": "resource_sample",
        "trust": "observed",
        "value": 2.5,
        "unit": "USD",
        "limit_id": "budget",
    }
    figures = accounting(state_of(APPROVAL, spent | {"ts": "2026-01-01T03:30:00+02:00"}), {})
    values = [figures[each]["value"] for each in ("cost_usd", "wall_clock_hours", "provider_tokens")]
    assert values == [2.5, 1.5, None]
