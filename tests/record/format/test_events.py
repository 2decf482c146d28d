import pytest

from dwp.record.format.contract import parse_contract
from dwp.record.format.encoding import compact
from dwp.record.format.events import EVENT_TYPES, MAX_LINE_BYTES, InvalidEvent, check_event, journal_problems
from dwp.record.format.generations import GENERATIONS
from tests.support.contracts import contract, task
from tests.support.events import HASH, PLAN, event
from tests.support.tools import run, sample

VALIDATE = ("dwp", "contract", "validate-journal")
AGENT = {"kind": "agent", "identity": "caller"}
RESOLVED = {"action": "resolved", "reason": ..., "needs": ..., "class": ...}


@pytest.mark.parametrize("name", EVENT_TYPES)
def test_every_type_is_valid_from_its_generation_on_and_is_closed(name):
    since = {"delegation": 7, "blocker": 8}.get(name, 6)
    for number, generation in GENERATIONS.items():
        if number >= since:
            check_event(event(name, number), generation)
        with pytest.raises(InvalidEvent, match="extra: is not a field" if number >= since else "is not a v"):
            check_event(event(name, number, extra=1), generation)


@pytest.mark.parametrize(
    "valid",
    [
        event("approval", note="", ts="2026-01-01 00:00:00.5+02:00"),
        event("approval", note="😀" * 500),
        event("task_start", fingerprint=...),
        event("task_start", fingerprint={"revision": "abc", "dirty": "?? caf\udce9"}),
        event("gate_run", command="x" * 501, timeout_seconds=0.5, env={"CI": "1"}),
        event("observation", trust="imported", evidence_path="old.log", actor=AGENT),
        event("control_pair", old_leg={"available": False}, verdict="control_unavailable"),
        event("delegation", state="failed", prompt_digest=..., result_path="a/..b", worktree=...),
        event("blocker", resolver="lead"),
        event("blocker", **RESOLVED),
    ],
)
def test_what_the_format_allows_is_accepted(valid):
    assert journal_problems([valid]) == []


@pytest.mark.parametrize(
    ("invalid", "problem"),
    [
        (event("approval", 7), "generations do not mix"),
        (event("approval", type="completed"), "write one of approval, task_start"),
        (event("approval", type=["approval"]), "type: a list is not"),
        (event("approval", seq=True), "seq: is true"),
        (event("approval", note=None), "note: is null"),
        (event("approval", note="x" * 501), "note: has 501 characters; shorten it to 500"),
        (event("approval", actor={"kind": "robot", "identity": "x"}), "actor.kind"),
        (event("approval", actor={"kind": "human", "identity": "x" * 101}), "shorten it to 100"),
        (event("approval", actor={"kind": "human", "identity": " "}), "actor.identity: is blank"),
        (event("approval", trust="asserted"), "trust: is not a field"),
        (event("observation", trust=...), "trust: is missing"),
        (event("observation", trust="imported"), "evidence_path: is missing"),
        (event("gate_run", actor=AGENT), "cannot observe"),
        (event("gate_run", exit_code=False), "exit_code: is false"),
        (event("gate_run", timeout_seconds=0), "greater than 0"),
        (event("gate_run", command=" "), "command: is blank"),
        (event("resource_sample", value=float("inf")), "finite"),
        (event("control_pair", old_leg={"available": True}), "old_leg: give an outcome"),
        (event("control_pair", old_leg={"available": True, "outcome": "PASS"}), "write non_discriminating"),
        (
            event("control_pair", starting_fingerprint={"revision": "abc", "dirty": "M a"}),
            "write control_unavailable",
        ),
        (event("adaptation", decision="refused"), "reason: is missing"),
        (event("selection", priority_boost=True), "aging: is missing"),
        (event("view_render", digests={}), "digests: is empty"),
        (event("delegation", prompt_digest=...), "prompt_digest: is missing"),
        (event("delegation", prompt_digest=HASH), "write sha256: and"),
        (event("delegation", result_path="result.md"), "a launched delegation has no result"),
        (event("delegation", state="completed", result_path="a/../../b"), "write a relative path"),
        (event("delegation", state="completed", result_path="/b"), "write a relative path"),
        (event("blocker", needs="two\nlines"), "write one line"),
        (event("blocker", **{"class": ...}), "class: is missing"),
        (event("blocker", resolver="lead", **{"class": "C1"}), "write human"),
        (event("blocker", **RESOLVED, resolver="human"), "resolver: a resolved blocker has none"),
    ],
)
def test_an_invalid_event_is_refused_with_field_and_remedy(invalid, problem):
    with pytest.raises(InvalidEvent) as caught:
        check_event(invalid, GENERATIONS[8])
    assert problem in str(caught.value)


def test_a_history_rises_keeps_one_generation_and_matches_its_contract():
    plan = parse_contract(contract(PLAN, [task("T-a", surface="a", check="true")]), source="x")
    history = [
        event("approval", 7),
        event("gate_run", 7, seq=5),
        event("approval", 7, seq=5),
        event("approval", 8, seq=6),
        "text",
        event("approval", 7, seq=7, plan="PLAN_other_plan"),
        event("gate_run", 7, seq=8, task="T-b"),
        event("gate_run", 7, seq=9, criterion="AC-b"),
    ]
    problems = journal_problems(history, plan)
    assert [" ".join(problem.split()[1:3]) for problem in problems] == [
        "3: seq:",
        "4: schema:",
        "5: is",
        "6: plan:",
        "7: task:",
        "8: criterion:",
    ]
    assert journal_problems(history) == problems[:3]


def test_the_command_accepts_the_reference_journal():
    journal = sample("record-layer/journal-delegation-v7.ndjson")
    done = run(*VALIDATE, journal, "--contract", sample("record-layer/contract-minimal-v7.json"), expect=0)
    assert done.stdout == "OK: 4 journal events valid (approval x1, delegation x2, task_start x1)\n"


def test_the_command_names_each_bad_line(tmp_path):
    journal = tmp_path / "journal.ndjson"
    lines = [compact(event("approval")), b"", b'{"torn', compact(event("refusal", seq=2, stage=...))]
    journal.write_bytes(b"\r\n".join(lines))
    torn, incomplete = run(*VALIDATE, journal, expect=1).stdout.splitlines()
    assert torn.startswith(f"FAIL {journal}: line 3 is not valid JSON")
    assert incomplete == f"FAIL {journal}: line 4: stage: is missing; add it"
    journal.write_bytes(b"x" * (MAX_LINE_BYTES + 1))
    assert "line 1 is over the limit" in run(*VALIDATE, journal, expect=1).stdout
