"""Landing work whose criterion needs a check that fails without it."""

import shlex

from tests.support import contracts
from tests.support.project import task

CONTROL = {"control": {"kind": "discrimination", "rationale": "A test that cannot fail proves nothing."}}


def plan_a_fix(project, *others, **overrides):
    fix = task("fix", surface=["fix.txt", "tests/"], check="sh tests/check.sh")
    criteria = [contracts.criterion(each["gate_intent"][0]["criterion"], "grep") for each in others]
    criteria.append(contracts.criterion("AC-fix", "sh") | CONTROL)
    project.plan(fix, *others, acceptance={"criteria": criteria}, **overrides)


def test_work_lands_only_with_a_test_that_fails_without_it(project):
    project.commit(".gitignore", ".dwp/\ndependency\n")
    project.configure(setup=["touch dependency"], gate_timeout_s=4)  # A slow control gets no second try.
    plan_a_fix(project)
    tests = {1: "test -e dependency", 2: "test -e fix.txt || sleep 100", 3: "test -e fix.txt"}
    cases = " ".join(f"{attempt}) echo '{test}' ;;" for attempt, test in tests.items())
    project.agent("fix", f"touch fix.txt; mkdir -p tests; case $ATTEMPT in {cases} esac > tests/check.sh")

    project.run()

    pairs = project.events("control_pair")
    assert [each["verdict"] for each in pairs] == [
        "non_discriminating",
        "control_unavailable",
        "discriminating",
    ]
    assert pairs[-1]["check_artifacts"] == ["tests/check.sh"]
    assert "passes on the starting revision" in project.brief("fix", 2)
    assert len(project.events("gate_run")) == 1
    project.assert_sound()


def test_a_failing_test_that_is_committed_already_proves_the_fix(project):
    (project.repo / "tests").mkdir()
    project.commit("tests/check.sh", "test -e fix.txt")
    plan_a_fix(project)

    project.run()

    (pair,) = project.events("control_pair")
    assert (pair["verdict"], pair["check_artifacts"]) == ("discriminating", ["tests/check.sh"])


def test_a_check_that_another_task_has_made_pass_proves_nothing(project):
    (project.repo / "tests").mkdir()
    project.commit("tests/check.sh", "test -e other.txt")
    project.configure(tasks={"T-fix": {"artifacts": ["tests/check.sh"]}})
    plan_a_fix(project, task("other"), scheduling={"max_retries_per_gate": 0})
    # An agent's own copy of the branch does not move.
    landed = shlex.quote(str(project.repo / "other.txt"))
    project.agent("fix", f"until [ -e {landed} ]; do sleep 0.05; done; touch fix.txt")

    assert "does not fail on the branch without it" in project.run(expect=3).stdout

    assert project.landed() == ["other"]
    assert not project.events("control_pair")
