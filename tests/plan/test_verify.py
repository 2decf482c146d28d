"""Status, verify, resume and export, through the commands."""

import json
import shutil

import pytest

from dwp.plan.security_review import open_critical_findings
from dwp.record.errors import RecordError
from dwp.record.export import export
from dwp.record.files.folder import PlanFolder
from dwp.record.format.generations import schema_url
from dwp.record.ledger import Ledger
from tests.support.ledgers import AGENT, NAME, Plan, draft
from tests.support.project import Project, task
from tests.support.tools import run

REVIEW = "analysis_results/SECURITY_REVIEW.md"


@pytest.fixture
def plan(tmp_path):
    """T-a has passed its gate."""
    document = draft()
    document["tasks"][-1]["title"] = "Final review"
    plan = Plan(tmp_path).materialized(document)
    (plan.repo / "a.txt").write_text("a")
    plan.dwp("start --task T-a")
    plan.dwp("gate --task T-a --criterion AC-a", data="test -f a.txt")
    return plan


def report(verb, plan, expect=0, cwd=None):
    return json.loads(run("dwp", verb, plan, "--json", expect=expect, cwd=cwd).stdout)


def failures(folder):
    done = run("dwp", "verify", folder, "--json")
    checks = {each["check"] for each in json.loads(done.stdout)["findings"] if each["level"] == "failure"}
    assert done.returncode == bool(checks)
    return checks


def everything(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_journal_wins_over_an_edited_snapshot(plan):
    plan.dwp("project")
    true = (plan.path / "state.json").read_bytes()
    replace(plan.path / "state.json", '"pending"', '"completed"')
    assert [each["status"] for each in report("status", plan.path)["tasks"]] == ["completed", "pending"]
    assert "state.json differs" in run("dwp", "verify", plan.path, expect=0).stdout
    assert [step["task"] for step in report("resume", plan.path)["next"]] == ["T-b"]
    assert (plan.path / "state.json").read_bytes() == true


def test_status_and_verify_write_nothing_even_over_a_torn_tail(plan):
    plan.journal.write_bytes(plan.journal.read_bytes() + b'{"half')
    before = everything(plan.repo)
    for selector in (plan.path, NAME, "1", "latest"):
        assert report("status", selector, cwd=plan.repo)["torn"]
    assert "TORN TAIL" in run("dwp", "status", plan.path, expect=0).stdout
    assert failures(plan.path) == {"tail"}
    assert everything(plan.repo) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "check"),
    [
        ("manifest.json", "v7.json", "v6.json", "manifest"),
        ("manifest.json", NAME, "PLAN_002_other_plan", "manifest"),
        ("manifest.json", '"id": "', '"id": "0', "manifest"),
        ("contract.json", "Do a", "Do less", "contract"),
        ("journal.ndjson", '"seq":3', '"seq":3,"extra":1', "journal"),
        ("journal.ndjson", '"criterion":"AC-a"', '"criterion":"AC-b"', "journal"),
        ("journal.ndjson", "gates/T-a", "gates/gone", "evidence"),
        ("state.json", "plan-snapshot", "other", "snapshot"),
    ],
)
def test_verify_names_what_is_wrong(plan, file, old, new, check):
    plan.dwp("project")
    replace(plan.path / file, old, new)
    assert failures(plan.path) == {check}


def test_verify_reports_a_collision_of_seq(plan):
    replace(plan.journal, '"seq":3', '"seq":2')
    assert (
        "line 3: `seq` 2 does not rise above 2: two writers"
        in run("dwp", "verify", plan.path, expect=1).stdout
    )


def test_a_plan_with_no_approval_fails(plan):
    plan.journal.unlink()
    assert failures(plan.path) == {"approval"}


def test_a_finished_plan_needs_a_security_review_with_no_open_critical_finding(plan):
    plan.dwp("start --task T-b")
    plan.dwp("gate --task T-b --criterion AC-b", data="test -f a.txt")
    assert failures(plan.path) == {"review"}
    (plan.path / REVIEW).parent.mkdir()
    (plan.path / REVIEW).write_text("| Critical | token in the log | open |\n")
    assert failures(plan.path) == {"review"}
    (plan.path / REVIEW).write_text("No open critical findings.\nOpen critical findings: 0\n")
    assert failures(plan.path) == set()
    assert "`dwp resume` rewords it" in run("dwp", "verify", plan.path).stdout
    run("dwp", "resume", plan.path, expect=0)
    assert (plan.path / REVIEW).read_text() == "No unresolved critical findings.\nCritical findings open: 0\n"
    assert failures(plan.path) == set()


def test_a_critical_finding_is_open_or_not_by_its_own_status_on_any_line(plan):
    (plan.path / REVIEW).parent.mkdir()
    for text, lines in {
        "Severity: critical\nStatus: open": [1],
        "### A leak\n- **Severity:** Critical\n- File: a.py\n\n- **Status:** not fixed": [2],
        "Status: open\nSeverity: critical": [2],
        "1. A leak (critical)\n   Open.": [1],
        "## Critical\n### A leak\nStatus: unresolved\n## Low\nStatus: open": [1],
        "Severity: critical\nStatus: fixed\nSeverity: low\nStatus: open": [],
        "Severity: critical\nStatus: fixed\nIt left a file open.": [],
        "- Critical: a leak, fixed\n- Low: a typo\n  Status: open": [],
        "## Critical\nNone.\n## Low\nStatus: open": [],
        "No critical findings.\nStatus: open": [],
    }.items():
        (plan.path / REVIEW).write_text(text)
        found = open_critical_findings(PlanFolder(plan.path))
        assert [int(each.split(", ")[1].removeprefix("line ")) for each in found] == lines, text


@pytest.mark.parametrize("verb", ["status", "verify", "resume"])
def test_a_v5_plan_is_left_alone_with_the_reason(tmp_path, verb):
    plan = Plan(tmp_path, git=False)
    (plan.path / "manifest.json").write_text(json.dumps({"schema": schema_url("plan-manifest", 5)}))
    before = everything(tmp_path)
    assert "v5 or older" in run("dwp", verb, plan.path, expect=1).stderr
    assert everything(tmp_path) == before


def test_resume_mends_projects_renders_and_asks_again_for_stale_evidence(plan):
    plan.journal.write_bytes(plan.journal.read_bytes() + b'{"half')
    assert [step["step"] for step in report("resume", plan.path)["next"]] == ["start"]
    assert (plan.path / "state.json").exists()
    assert list((plan.path / "views").iterdir())
    (plan.repo / "a.txt").write_text("edited after the gate")
    again = report("resume", plan.path)["next"][0]
    assert (again["task"], again["step"], again["criteria"]) == ("T-a", "rerun", ["AC-a"])
    assert "RAN: exit 0" in run("sh", "-c", again["action"].split("`")[1], expect=0).stdout
    assert "stale" not in run("dwp", "resume", plan.path, expect=0).stdout


def test_resume_keeps_and_reports_an_edited_view(plan):
    report("resume", plan.path)
    (view := plan.path / "views/tasks.md").write_text("mine")
    assert report("resume", plan.path)["edited_views"] == [str(view)]
    assert view.read_text() == "mine"


def test_resume_writes_nothing_over_records_that_do_not_verify(plan):
    replace(plan.path / "manifest.json", NAME, "PLAN_002_other_plan")
    before = everything(plan.repo)
    assert not report("resume", plan.path, expect=1)["resumed"]
    assert everything(plan.repo) == before


def test_an_export_holds_evidence_from_outside_the_plan_and_writes_only_in_its_destination(plan, tmp_path):
    (tmp_path / "far.txt").write_text("far")
    cited = ["a.txt", "../../../a.txt", str(tmp_path / "far.txt")]
    for path in cited:
        plan.ledger().observe("seen", actor=plan.ledger().actor, evidence_path=path)
    plan.ledger().append(
        "observation", {"statement": "s", "trust": "asserted"}, actor=AGENT, evidence_path="no"
    )
    plan.journal.rename(plan.path / "journal-archive-000001-000007.ndjson")
    before, out = plan.files(), tmp_path / "x/y/z/out"
    manifest = export(plan.ledger(), out)
    assert plan.files() == before
    assert {file for file in (tmp_path / "x").rglob("*") if file.is_file()} == {
        out / name for name in [*manifest["files"], "EXPORT_MANIFEST.json"]
    }
    assert [(out / manifest["evidence"][path]).read_text() for path in cited] == ["a", "a", "far"]
    assert manifest["missing_evidence"] == ["no"]
    assert (out / "README.md").exists()
    plan.dwp("project")
    assert (out / "state.json").read_bytes() == (plan.path / "state.json").read_bytes()
    for taken in (out, plan.path / "copy"):
        with pytest.raises(RecordError, match="export to a"):
            export(plan.ledger(), taken)

    shutil.rmtree(plan.repo)
    (tmp_path / "far.txt").unlink()
    assert failures(out) == set()
    assert "is an export" in run("dwp", "resume", out, expect=1).stderr
    (out / "README.md").write_text("edited")
    assert failures(out) == {"export"}


def test_landed_work_verifies_in_place_and_in_an_export_until_its_proof_is_changed(tmp_path, home):
    project = Project(tmp_path, home)
    folder = project.plan(task("a"), task("b", after=["a"]))
    try:
        project.run()
    finally:
        project.close()
    (folder / REVIEW).write_text("No findings.\n")
    assert failures(folder) == set()
    assert report("resume", folder)["next"] == []
    export(Ledger(PlanFolder(folder)), out := tmp_path / "out")

    result = folder / project.events("delegation", state="completed")[0]["result_path"]
    result.write_text("edited")
    assert failures(folder) == {"result"}
    tree, other = project.git("rev-parse", "main^{tree}", "main~^{tree}").split()
    replace(folder / "journal.ndjson", f"tree {tree}", f"tree {other}")
    assert failures(folder) == {"result", "landing"}

    shutil.rmtree(project.repo)
    assert failures(out) == set()
    replace(out / "journal.ndjson", f"tree {tree}", f"tree {other}")
    assert failures(out) == {"export", "landing"}
