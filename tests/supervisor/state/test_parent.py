"""The parent agent, and consent."""

from tests.support import contracts
from tests.support.project import task
from tests.support.tools import run, until

PROSE = {"invariants": [{"id": "INV-kind", "statement": "No file is rude."}]}
JUDGE = (
    "if grep -rq rude --include=*.txt .; then echo 'INV-kind: fail: rude'; else echo '- INV-kind: pass'; fi"
)


def with_a_parent(project, judge=JUDGE):
    """Its script is the delegates' own, with $PARENT set. A run that judges has no task."""
    script = ["env", "PARENT=1", *project.settings["commands"]["script"]]
    project.configure(parent={"kind": "elder"}, commands=project.settings["commands"] | {"elder": script})
    (project.signals / ".sh").write_text(judge)


def test_a_plan_as_the_pack_writes_them_runs_to_its_end(project):
    with_a_parent(project)
    (project.repo / ".agents/skills/ai-diff-reviewer").mkdir(parents=True)
    project.commit(".agents/skills/ai-diff-reviewer/SKILL.md", "# Review\n")
    report = ".dwp/plans/PLAN_001_the_work/analysis_results/SECURITY_REVIEW.md"
    review = task("review", after=["notes", "side"], parallel_safe=False, check=f"test -s {report}")
    project.plan(
        task("own", parallel_safe=False),
        task("side"),
        task("notes", after=["own"], check=None),
        review | {"title": "Final review"},
        **PROSE,
    )
    project.agent(
        "own",
        "[ $ATTEMPT = 1 ] || echo right > own.txt; echo ticked >> .dwp/plans/PLAN_001_the_work/README.md",
    )
    project.agent("review", f"mkdir -p $(dirname {report}); echo Nothing > {report}; echo 'REVIEW: clean'")

    project.run()

    assert project.landed() == ["side", "own", "notes"]
    assert [each["task"] for each in project.events("delegation", state="launched")] == ["T-side"]
    assert "` failed (exit" in project.brief("own", 2)
    assert "ticked" in (project.folder / "README.md").read_text()
    assert "ai-diff-reviewer/SKILL.md" in project.brief("review")
    (verdict,) = project.events("observation", statement="REVIEW: clean")
    verdicts = project.events("observation", statement="INV-kind: pass")
    assert {each["trust"] for each in [verdict, *verdicts]} == {"asserted"}
    assert len(project.marks("launched")) == 4 + 4  # Each of the four trees was judged once.
    run("dwp", "verify", project.folder, expect=0)
    project.assert_sound()


def test_the_parent_takes_over_a_failed_delegation_and_its_verdict_can_stop_the_plan(project):
    with_a_parent(project)
    project.plan(task("a"), task("b", after=["a"]), **PROSE)
    project.agent("a", '[ "$PARENT" ] || { echo rude > a.txt; exit 1; }; echo right >> a.txt')
    assert "INV-kind: fail: rude" in project.run(expect=3).stdout
    assert (project.repo / "a.txt").read_text() == "rude\nright\n"
    assert not project.starts("b")


def test_a_parent_that_gets_nowhere_is_not_run_for_ever_and_counts_against_the_limits(project):
    with_a_parent(project, judge="echo It looks fine to me")
    limit = {
        "id": "cap",
        "limit": 4,
        "unit": "dispatches",
        "enforcement": "enforced",
        "metering_source": "dwpd",
    }
    project.plan(task("a"), resource_envelope={"limits": [limit]}, **PROSE)
    assert "the parent must judge it" in project.run(expect=3).stdout
    assert len(project.marks("launched")) == 3
    assert "cap" in project.run(expect=3).stdout
    assert len(project.marks("launched")) == 4


def test_a_task_with_no_gate_is_not_done_because_the_parent_began_it(project):
    with_a_parent(project)
    project.plan(task("a", check=None), task("b", after=["a"]), scheduling={"max_retries_per_gate": 1})
    project.agent("a", "echo $ATTEMPT > a.txt; exit 1")
    assert "has had its tries" in project.run(expect=3).stdout
    assert (len(project.starts("a")), project.starts("b")) == (2, [])


def test_a_review_is_the_parents_needs_a_verdict_and_blocks_the_plan_if_critical(project):
    with_a_parent(project)
    project.plan(task("review") | {"title": "Final review"})
    results = ".dwp/plans/PLAN_001_the_work/analysis_results"
    project.agent(
        "review",
        f"mkdir -p {results}; echo Bad > {results}/SECURITY_REVIEW.md; echo right > review.txt\n"
        "[ $ATTEMPT = 1 ] || echo 'REVIEW: **Critical**: SQL injection'",
    )
    assert "blocks the plan: REVIEW: critical: SQL injection" in project.run(expect=3).stdout
    assert "has no line `REVIEW: clean`" in project.brief("review", 2)


def test_a_task_with_no_gate_must_change_something_and_other_records_are_kept(project):
    with_a_parent(project)
    project.plan(task("a", check=None), task("b"))
    project.agent("a", "[ $ATTEMPT = 1 ] || { mkdir .dwp/plans/child; echo kept > .dwp/plans/child/x; }")
    assert "changed nothing" in project.run(expect=3).stdout
    project.dwpd("retry", project.folder, "--task", "T-a")
    project.run()
    kept = project.folder / "analysis_results/written" / project.starts("a")[1] / "plans/child/x"
    assert kept.read_text() == "kept\n"


def test_a_judge_that_cannot_be_prepared_backs_off_and_says_why(project):
    with_a_parent(project)
    project.configure(setup=["echo no network; exit 1"])
    project.plan(task("a"), **PROSE)
    said = project.run(expect=3).stdout
    assert "no network" in said and "tries again at" in said
    assert len(project.marks("launched")) == 1


def test_a_repository_has_one_parent_agent_at_a_time_through_a_restart(project):
    with_a_parent(project)
    project.agent("a", "tell a; await go; echo right > a.txt")
    daemon = project.serve()
    project.dwpd("submit", project.plan(task("a", parallel_safe=False)))
    project.wait_for("a")
    daemon.kill()
    daemon.wait()
    project.serve()
    project.dwpd("submit", project.plan(task("b", parallel_safe=False), name="PLAN_002_a_child_plan"))

    until(lambda: "parent agent at work" in (project.ask("status")["plans"][1]["tasks"][0]["reason"] or ""))
    project.tell("go")
    project.reaches("completed")
    assert len(project.starts("a")) == 1


def test_nothing_runs_before_the_operators_go_ahead(project):
    authorization = contracts.contract("x", [])["authorization"] | {
        "consent_checkpoints": ["GO before migrating"]
    }
    project.configure(invariants={"INV-kind": "true"})
    project.plan(task("a"), authorization=authorization, **PROSE)
    assert "GO before migrating" in project.run(expect=3).stdout
    project.dwpd("delegate", "1", "--task", "T-a", expect=5)
    assert "no agent signs" in project.dwpd("consent", "1", expect=1).stderr
    assert not project.starts("a") and not project.events("observation", statement="INV-kind: pass")

    (note := project.signals / "note").write_text("Go.")
    project.dwpd("consent", "1", "--human-note", note)
    assert project.events()[-1]["actor"] == {"kind": "human", "identity": "operator"}
    project.run()
