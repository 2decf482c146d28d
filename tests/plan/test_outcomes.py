"""`dwp outcomes`."""

import json

import pytest

from dwp.record.format.encoding import pretty, sha256_hex
from tests.support import contracts
from tests.support.ledgers import Plan, draft
from tests.support.tools import git, run


@pytest.fixture
def plan(tmp_path):
    control = {"control": {"kind": "regression", "rationale": "It once broke."}}
    criteria = [contracts.criterion("AC-a", "test") | control, contracts.criterion("AC-b", "sh")]
    return Plan(tmp_path).materialized(draft(acceptance={"criteria": criteria}))


def outcomes(plan, *arguments, expect=0):
    return run("dwp", "outcomes", "--plan", plan.path, *arguments, expect=expect)


def control(plan, script, *more, expect=0):
    (plan.repo / "check.sh").write_text(script)
    (plan.repo / "a.txt").touch()
    subject = ("--task", "T-a", "--criterion", "AC-a", "--command", "sh check.sh", "--artifact", "check.sh")
    return outcomes(plan, "control", *subject, *more, expect=expect)


@pytest.mark.parametrize(
    ("script", "more", "verdict", "mechanism"),
    [
        ("test -e a.txt", [], "discriminating", "control_pair"),
        ("true", ["--command", "sh a.txt"], "control_unavailable", "blocked"),
        ("true", [], "non_discriminating", "open"),
        ("false", [], "non_discriminating", "open"),
        ("test -e a.txt || sleep 100", ["--timeout", "0.5"], "control_unavailable", "blocked"),
        ("test -e a.txt", ["--setup", "false"], "control_unavailable", "blocked"),
        ("test -e a.txt", ["--setup", "touch a.txt"], "non_discriminating", "open"),
    ],
)
def test_a_controlled_criterion_closes_only_on_a_check_that_failed_before(
    plan, script, more, verdict, mechanism
):
    plan.dwp("start --task T-a")
    assert f"verdict {verdict} " in control(plan, script, *more).stdout
    plan.dwp("gate --task T-a --criterion AC-a", data="test -f a.txt")

    (entry,) = json.loads(outcomes(plan, "closure", "--task", "T-a").stdout)["criteria"]

    assert (entry["satisfied"], entry["mechanism"].split()[0]) == (verdict == "discriminating", mechanism)
    assert len(git(plan.repo, "worktree", "list").splitlines()) == 1
    run("dwp", "contract", "validate-journal", plan.journal, expect=0)


def test_a_dirty_start_has_no_old_side_and_a_bad_request_records_nothing(plan):
    assert "has not started" in control(plan, "test -e a.txt", expect=1).stderr
    plan.dwp("start --task T-a")
    before = plan.events()
    assert "is not a file" in control(plan, "true", "--artifact", "../outside", expect=1).stderr
    assert "allowed_command_classes" in control(plan, "true", "--command", "rm a.txt", expect=1).stderr
    assert plan.events() == before
    assert "control_unavailable (the task was started on uncommitted" in control(plan, "test -e a.txt").stdout


def test_a_receipt_is_recomputed_from_the_records_and_a_critical_review_blocks(plan, tmp_path):
    first = outcomes(plan, "receipt").stdout
    (plan.path / "receipt.json").write_text('{"totals": {"satisfied": 2}}')
    assert outcomes(plan, "receipt").stdout == first
    outcomes(plan, "review", "--state", "fine", expect=1)
    outcomes(plan, "review", "--state", "critical", "--finding", "A key: leaked")

    assert (
        "0/2 satisfied" in outcomes(plan, "receipt", "--evaluator", "fresh", "--out", tmp_path / "a/b").stdout
    )

    receipt = json.loads((tmp_path / "a/b").read_text())
    assert receipt.pop("receipt_sha256") == sha256_hex(pretty(receipt)[:-1])
    assert receipt["closure"]["review"] == {"state": "critical", "finding": "A key: leaked", "seq": 2}
    assert receipt["closure"]["plan_blocked"] and receipt["evaluator"]["used"] == "local"
