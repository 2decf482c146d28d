"""Amending the right plan from the right file, so that the reference pack still accepts it."""

import json
import re
from contextlib import closing

import pytest

from dwp.plan.security_review import SECURITY_REVIEW
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.supervisor.store import KnownPlan, Store
from tests.support import contracts
from tests.support.project import Project, task
from tests.support.task_files import amend_from, create, entry, plan_from
from tests.support.tools import run


def gates(project):
    """The live gates, having made sure that the journal is valid by the live contract, as the pack asks."""
    contract = Ledger(PlanFolder(project.folder)).state.contract
    (live := project.signals / "live.json").write_text(json.dumps(contract.document))
    run(
        "dwp", "contract", "validate-journal", project.folder / "journal.ndjson", "--contract", live, expect=0
    )
    return {each.criterion: each.check for task in contract.tasks for each in task.gate_intent}


@pytest.mark.long
def test_a_criterion_that_has_run_keeps_its_id_through_every_edit(project):
    first, second = "grep right a.txt", "test -s a.txt"
    plan_from(project, 'check = "true"', entry("a"))
    project.run()

    amend_from(project, 'check = ["true", "test 1"]', entry("a", check=[second, first]))
    assert gates(project) == {
        "AC-a": first,
        "AC-a-check1": second,
        "AC-a-plan": "true",
        "AC-a-plan-check2": "test 1",
    }
    project.run()
    amend_from(project, entry("a", check=second))
    assert set(gates(project).values()) == {second}
    project.run()
    assert len(project.starts("a")) == 1

    # An earlier dwpd renamed criteria as this does. Amending again puts them back.
    live = Ledger(PlanFolder(project.folder)).state.contract.document
    (draft := project.signals / "draft.json").write_text(json.dumps(live).replace('"AC-a"', '"AC-a-check9"'))
    project.ledger("amend", "--contract", draft, "--note", "Why", "--human-note", draft)
    assert "the reference pack rejects this plan" in run("dwp", "verify", project.folder).stdout
    amend_from(project, entry("a", check=second))
    assert "AC-a" in gates(project)


@pytest.mark.long
def test_a_clean_review_is_put_in_words_that_the_pack_accepts(project):
    project.configure(parent={"kind": "script"})
    create(project, entry("a"), "--yes")
    path = f".dwp/plans/{project.folder.name}/{SECURITY_REVIEW}"
    findings = "No open critical findings.\n| critical | a leak | closed |"
    project.agent(
        "final-review", f"mkdir -p $(dirname {path}); echo '{findings}' > {path}; echo 'REVIEW: clean'"
    )

    project.run()

    assert (project.repo / path).read_text() == findings.replace("open", "unresolved") + "\n"


@pytest.mark.long
def test_plans_of_one_name_are_told_apart_and_each_keeps_its_own_task_file(project, tmp_path, home):
    (tmp_path / "other").mkdir()
    with closing(Project(tmp_path / "other", home)) as other:
        project.state.mkdir(mode=0o700, parents=True)
        (store := Store(project.state)).create()
        for each, name in (project, "a"), (other, "b"):
            create(each, 'title = "The work"\n' + entry(name), "--yes", "--no-review")
            store.remember(KnownPlan(each.folder, "main", "attended"))
        labels = [f"{each.repo.parent.name}/the répo:PLAN_001_the_work" for each in (project, other)]
        assert all(label in other.dwpd("status").stdout for label in labels)
        refusal = run("dwpd", "status", "PLAN_001_the_work", cwd=home, expect=1).stderr
        assert all(label in refusal for label in labels)

        amend = "--amend", labels[0], "--human-note", "tasks.toml"
        assert "belongs to" in other.dwpd("create", "tasks.toml", *amend, expect=1).stderr
        (project.repo / "tasks.toml").write_text(entry("a") + entry("c"))
        other.dwpd("create", *amend)
        assert (list(project.tasks()), list(other.tasks())) == (["a", "c"], ["b"])


def test_the_dry_run_names_a_criterion_that_no_task_can_close(project):
    criteria = [contracts.criterion(name, "grep") for name in ("AC-a", "AC-spare")]
    project.plan(task("a"), acceptance={"criteria": criteria})
    said = project.dwpd("run", "--dry-run").stdout
    assert "no task can close AC-spare" in said and "Nothing will wait" not in said


def test_both_programs_tell_their_version():
    for program in "dwpd", "dwp":
        assert re.fullmatch(rf"{program} \d+\.\d+\S*\n", run(program, "--version", expect=0).stdout)
