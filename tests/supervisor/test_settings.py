"""Settings and records as users really save them, and as they get them wrong."""

import json

import pytest

from tests.support.project import task


def test_a_repository_overrides_key_by_key_but_names_no_program_machine_or_secret(project):
    project.plan(task("a"))
    ours = {
        "agent": {"timeout_s": 99, "env": ["MY_TOKEN"], "timout": 1},
        "commands": {"script": ["false"]},
        "hosts": {"other": {}},
        "fanout": 2,
    }
    text = json.dumps({"dwpd": ours}, indent=2).replace("\n", "\r\n")
    (project.repo / ".dwp/config.json").write_text(text, encoding="utf-8-sig", newline="")
    project.agent("a", 'echo "right $MY_TOKEN" > a.txt')

    warnings = project.run(env={"MY_TOKEN": "dummy"}).stderr.splitlines()

    assert (project.repo / "a.txt").read_text() == "right \n"
    assert len(warnings) == 5
    assert any("dwpd.fanout is not a setting; the nearest is fan_out" in line for line in warnings)
    assert any("dwpd.agent.timout is not a setting; the nearest is timeout_s" in line for line in warnings)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"dwpd": {"fan_out": "4"}}', "dwpd.fan_out"),
        ('{"dwpd": {"agent": {"kind": "--evil"}}}', "dwpd.agent.kind"),
        ('{"dwpd": []}', "dwpd"),
        ('{"dwpd": {"fan_out": 4,}}', "line 1"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(project, text, named):
    project.plan(task("a"))
    (project.repo / ".dwp/config.json").write_text(text)
    error = project.run(expect=1).stderr
    assert named in error
    assert str(project.repo / ".dwp/config.json") in error
    assert len(project.events()) == 1


def test_a_torn_tail_is_repaired_and_reported_but_other_damage_is_refused(project):
    project.plan(task("a"))
    journal = project.folder / "journal.ndjson"
    whole = journal.read_bytes()
    journal.write_bytes(b"{oops\n" + whole)
    assert "journal.ndjson" in project.run(expect=1).stderr
    assert journal.read_bytes() == b"{oops\n" + whole

    journal.write_bytes(whole + whole[:40])
    assert "repaired" in project.run().stdout


def test_a_plan_that_cannot_be_found_or_landed_is_explained(project):
    project.plan(task("a"))
    assert "PLAN_001_the_work" in project.dwpd("run", "7", expect=1).stderr
    project.git("checkout", "-q", "--detach")
    assert "detached HEAD" in project.run(expect=1).stderr
    project.git("checkout", "-q", "main")
    project.configure(hosts={"local": {"dir": str(project.config / "runs")}})
    assert "host local cannot be reached" in project.run(expect=1).stderr
