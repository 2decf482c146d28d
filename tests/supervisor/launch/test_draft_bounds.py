"""A draft is no delegation, and yet is bound by all that binds one."""

import json

from tests.record.test_schemas import errors
from tests.support.task_files import entry, plan_from
from tests.support.tools import run


def drafts(project, names, top=""):
    plan_from(project, top, *(entry(name, files=None) for name in names))


def test_a_draft_needs_the_grant(project):
    drafts(project, "a")
    contract = json.loads((project.folder / "contract.json").read_text())
    contract.pop("contract_id", None)
    contract["permissions"]["granted"].remove("agent_delegation")
    (file := project.signals / "draft.json").write_text(json.dumps(contract))
    project.ledger("amend", "--contract", file, "--authority", "me", "--note", "Why", "--human-note", file)

    assert "agent_delegation" in project.run(expect=3).stdout
    assert not project.starts("a")


def test_a_draft_needs_the_ability(project):
    drafts(project, "a")
    project.addons = {}
    project.configure()

    assert "agentkit" in project.run(expect=3).stdout
    assert not project.starts("a")


def test_drafts_count_for_the_fan_out_and_the_limits(project):
    project.configure(fan_out=1)
    drafts(project, "abc", "[budget]\nlaunches = 2")
    for name in "abc":
        alone = 'mkdir "$SIGNALS/busy" || tell crowded; sleep 0.3; rmdir "$SIGNALS/busy"'
        project.agent(name, f"{alone}; echo right > {name}.txt")

    project.run(expect=3)

    assert len(project.landed()) == sum(len(project.starts(name)) for name in "abc") == 2
    assert not (project.signals / "crowded").exists()


def test_a_drafter_cannot_delegate_and_can_be_cancelled(project):
    drafts(project, "a")
    project.agent("a", f'dwpd run "{project.folder}" 2> "$SIGNALS/said"; tell tried; await never')
    project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("tried")

    project.dwpd("cancel", project.starts("a")[0])
    project.reaches("needs_parent")

    assert "delegate" in (project.signals / "said").read_text()
    assert len(project.starts("a")) == 1 and not project.landed()
    project.assert_sound()


def test_a_plan_of_drafts_is_valid_by_the_standards_schemas(project):
    drafts(project, "ab", 'check = "true"\nappend_only = "NEWS"')

    project.run()

    contract = json.loads((project.folder / "contract.json").read_text())
    assert sorted(project.landed()) == ["a", "b"]
    assert not [error for document in (contract, *project.events()) for error in errors(document)]
    assert not any(task["parallel_safe"] for task in contract["tasks"]) and not project.events("delegation")
    assert "Change whichever files the task needs" in project.brief("a") and "only: ." not in project.brief(
        "a"
    )
    run("dwp", "verify", project.folder, expect=0)
