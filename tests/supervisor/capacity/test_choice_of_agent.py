"""Each task gets the agent, model and effort that its task file and the settings choose."""

import json

import pytest

from dwp.record.format.options import PlanOptions, TaskOptions
from dwp.record.vocabulary import Role
from dwp.supervisor.settings import Account, Settings
from dwp.supervisor.state.run_spec import resolve
from tests.support.task_files import amend_from, entry, plan_from

SETTINGS = Settings.model_validate(
    {
        "agent": {"kind": "codex", "model": "gpt", "effort": "low", "profiles": ["@a", "claude@b"]},
        "parent": {"kind": "opencode"},
    }
)


@pytest.mark.parametrize(
    ("top", "own", "role", "described", "accounts"),
    [
        ({}, {}, Role.DELEGATE, "codex (gpt, low effort)", "codex@a claude@b"),
        ({}, {}, Role.PARENT, "opencode", "opencode@default"),
        ({"model": "big"}, {}, Role.DRAFTER, "codex (big, low effort)", "codex@a"),
        ({"model": "big"}, {}, Role.PARENT, "opencode", "opencode@default"),
        ({}, {"model": "big"}, Role.PARENT, "codex (big, low effort)", "codex@a"),
        ({"model": "big"}, {"agent": "claude"}, Role.DELEGATE, "claude", "claude@b"),
        (
            {"agent": "pi", "model": "p"},
            {"agent": "codex"},
            Role.DELEGATE,
            "codex (gpt, low effort)",
            "codex@a",
        ),
        ({"agent": "pi"}, {}, Role.DELEGATE, "pi", "pi@default"),
        ({"agent": "pi"}, {}, Role.JUDGE, "opencode", "opencode@default"),
    ],
)
def test_the_nearest_choice_stands_and_stays_with_its_kind(top, own, role, described, accounts):
    options = PlanOptions(**top, tasks={"T-a": TaskOptions(**own)})
    spec = resolve(SETTINGS, options, "T-a", role, may_route=True)
    assert (str(spec), " ".join(map(str, spec.accounts)), spec.refusal) == (described, accounts, None)
    assert str(spec.on(Account("other", "@c"))) == "other"


def test_a_choice_that_cannot_be_honoured_is_refused():
    def refusal(may_route=True, **choice):
        return resolve(SETTINGS, PlanOptions(**choice), "T-a", Role.DELEGATE, may_route=may_route).refusal

    assert "does not grant model_routing" in refusal(may_route=False, model="big")
    assert "does not know the options of pi" in refusal(agent="pi", retry_model="big")


@pytest.mark.long
def test_each_run_gets_its_model_and_a_failed_check_brings_in_the_retry_model(project):
    script = project.settings["commands"]["script"]
    project.configure(commands={"script": script, "picky": [*script, "{model}", "--effort={effort}"]})
    project.agent(
        "a", 'echo "$*" >> "$SIGNALS/told"; [ "$1" = big ] && echo right > a.txt || echo no > a.txt'
    )
    text = 'effort = "high"\nagent = "picky"\n' + entry("a", model="small", retry_model="big")
    text += entry("b", agent="script")
    (project.signals / "tasks.toml").write_text(text)
    preview = project.dwpd("create", project.signals / "tasks.toml", "--no-review", "--yes").stdout
    assert "picky (small, high effort); after a failed check, big" in preview
    (project.folder,) = (project.repo / ".dwp/plans").glob("PLAN_*")
    assert "picky (small, high effort) on local" in project.dwpd("run", "--dry-run").stdout

    project.run()

    assert sorted(project.landed()) == ["a", "b"]
    assert (project.signals / "told").read_text() == "small --effort=high\nbig --effort=high\n"
    ran = {(each["agent"], each["model"], each["effort"]) for each in project.status()["delegations"]}
    assert ran == {("picky", "small", "high"), ("picky", "big", "high"), ("script", None, None)}
    project.assert_sound()


@pytest.mark.long
def test_a_model_is_never_dropped_and_an_amendment_moves_the_grant(project):
    def granted():
        revisions = [project.folder / "contract.json", *project.folder.glob("contracts/*.json")]
        latest = max((json.loads(each.read_text()) for each in revisions), key=lambda each: each["revision"])
        return "model_routing" in latest["permissions"]["granted"]

    (project.signals / "bad.toml").write_text(entry("a", model="--yolo"))
    assert "tasks.a.model" in project.dwpd("create", project.signals / "bad.toml", expect=1).stderr
    plan_from(project, entry("a", retry_model="big"))
    assert granted()
    assert "has no {model} argument to take big" in " ".join(project.run(expect=3).stdout.split())
    assert not project.starts("a")

    amend_from(project, entry("a"))
    assert not granted()
    project.run()
    assert project.landed() == ["a"]
