"""Every command that status offers is pasted into a shell in another repository, and moves the plan on.

That repository has a plan of the same name, which dwpd knows and which no command may touch.
"""

import json
import re
import shlex
import subprocess
from contextlib import closing

import pytest

from dwp.record.files.folder import PlanFolder
from dwp.record.format.events import Actor
from dwp.record.format.generations import GENERATIONS
from dwp.record.ledger import Ledger
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.store import KnownPlan, Store
from tests.product.pasting import Paster
from tests.support import contracts
from tests.support.far_hosts import far_hosts
from tests.support.project import Project, task
from tests.support.task_files import entry, plan_from
from tests.support.tools import run, until

COVERED = set()
PROSE = contracts.criterion("AC-a", "read it", ["asserted"])
CONTROL = {"control": {"kind": "discrimination", "rationale": "A test that cannot fail proves nothing."}}


def pastes(*kinds):
    """Declare a case. The fixture `person` fails it unless it really pastes these kinds."""

    def declare(test):
        COVERED.update(kinds)
        test.kinds = set(kinds)
        return pytest.mark.long(test)

    return declare


@pytest.fixture
def elsewhere(project, tmp_path, home):
    (tmp_path / "other").mkdir()
    with closing(Project(tmp_path / "other", home)) as other:
        project.configure()  # The two share their settings.
        yield other


@pytest.fixture
def person(project, elsewhere, request):
    elsewhere.plan(task("a"))
    project.state.mkdir(mode=0o700, parents=True)
    (store := Store(project.state)).create()
    store.remember(KnownPlan(elsewhere.folder, "main", "completed"))
    before = elsewhere.events(), elsewhere.git("rev-parse", "HEAD")
    yield (person := Paster(project, elsewhere))
    assert person.pasted >= request.function.kinds
    assert (elsewhere.events(), elsewhere.git("rev-parse", "HEAD")) == before
    assert not elsewhere.git("status", "--porcelain")


def capped(limit, unit="dispatches"):
    cap = {"id": "cap", "limit": limit, "unit": unit, "enforcement": "enforced"}
    return {"resource_envelope": {"limits": [cap | {"metering_source": "dwpd"}]}}


def draft(project, **changes):
    live = json.loads((project.folder / "contract.json").read_text())
    (project.folder / "draft.json").write_text(json.dumps(live | changes))


def first_attempt(project, script):
    project.agent("a", f"if [ $ATTEMPT = 1 ]; then {script}; else echo right > a.txt; fi")


def submitted(project):
    daemon = project.serve()
    project.dwpd("submit")
    return daemon


def test_every_kind_has_a_case():
    assert set(Next) - COVERED == set()


@pytest.mark.long
def test_a_plan_has_its_short_name_only_while_that_is_unambiguous(project, elsewhere):
    def offered():
        return shlex.split(project.status()["plans"][0]["next"])[2]

    project.plan(task("a"))
    assert offered() == str(project.folder)
    project.serve()
    project.dwpd("pause")
    until(lambda: offered() == project.folder.name)
    run("dwpd", "pause", offered(), cwd=elsewhere.repo, expect=0)

    elsewhere.plan(task("a"))
    elsewhere.dwpd("pause")
    until(lambda: offered() == str(project.folder))


@pastes(Next.RUN, Next.MATERIALIZE)
def test_a_plan_that_has_never_been_approved_or_run(project, person):
    project.plan(task("a"))
    (project.folder / "journal.ndjson").write_text("")
    person.paste(Next.MATERIALIZE)
    person.paste(Next.RUN)
    assert project.landed() == ["a"]


@pastes(Next.RUN)
def test_a_paused_plan_with_no_daemon(project, person):
    project.plan(task("a"))
    project.dwpd("pause")
    person.paste(Next.RUN, "paused")
    assert project.landed() == ["a"]


@pastes(Next.RESUME)
def test_a_paused_plan(project, person):
    project.plan(task("a"))
    project.serve()
    project.dwpd("pause")
    person.paste(Next.RESUME)
    until(lambda: project.landed() == ["a"])


@pastes(Next.SUBMIT)
def test_a_plan_that_the_daemon_only_attends(project, person):
    project.plan(task("a"), task("b"))
    project.serve()
    project.dwpd("delegate", "--task", "T-a")
    person.paste(Next.SUBMIT)
    until(lambda: project.landed() == ["a", "b"])


@pastes(Next.CONSENT, Next.JUDGE_INVARIANT)
def test_a_checkpoint_and_an_invariant(project, person):
    authorization = contracts.contract("x", [])["authorization"] | {"consent_checkpoints": ["GO"]}
    invariants = [{"id": "INV-tidy", "statement": "It is tidy."}]
    project.plan(task("a"), authorization=authorization, invariants=invariants)
    person.paste(Next.CONSENT)
    person.paste(Next.JUDGE_INVARIANT, "first see that it holds")
    project.run(expect=3)
    assert project.landed() == ["a"]


@pastes(Next.RETRY, Next.TAKE_WORK)
def test_a_runs_work_is_offered_only_if_it_has_any(project, person):
    project.plan(task("a"))
    project.agent("a", "if [ $ATTEMPT = 1 ]; then tell up; await never; fi; echo half > a.txt; exit 1")
    runner = project.spawn("run")
    project.wait_for("up")
    project.dwpd("cancel", *project.starts("a"))
    assert runner.wait() == 3
    said = runner.output.read_text()
    assert "it left no work" in said and "apply" not in said
    assert f"`dwpd run {shlex.quote(str(project.folder))}`" in person.paste(Next.RETRY)
    project.run(expect=3)
    person.paste(Next.TAKE_WORK)
    assert project.git("show", ":a.txt") == "half"


@pastes(Next.SAY)
def test_an_agent_that_asked_a_question(project, person):
    project.plan(task("a"))
    project.agent("a", 'if [ $ATTEMPT = 1 ]; then echo "Which word?"; else echo right > a.txt; fi')
    project.run(expect=3)
    run("sh", "-c", person.sees(Next.SAY), cwd=person.elsewhere.repo, stdin="The word is right", expect=0)
    person.pasted.add(Next.SAY)
    person.finishes("a")
    assert "The word is right" in project.brief("a", 2)


@pastes(Next.READ_CHANGE, Next.APPROVE_CHANGE)
def test_work_that_waits_for_a_review(project, person):
    plan_from(project, entry("a", review="person"))
    project.run(expect=3)
    assert "+right" in person.paste(Next.READ_CHANGE, answer="skip")
    person.paste(Next.APPROVE_CHANGE)
    assert project.landed() == ["a"]


@pastes(Next.APPROVE)
def test_an_agent_that_changed_nothing(project, person):
    project.plan(task("a", check="true"))
    project.agent("a", "true")
    project.run(expect=3)
    person.paste(Next.APPROVE)
    assert project.status()["plans"][0]["state"] == "completed"


@pastes(Next.RUN)
def test_an_edit_in_the_way_of_a_landing(project, person):
    project.plan(task("a"))
    (mine := project.repo / "a.txt").write_text("mine")
    project.run(expect=3)
    person.paste(Next.RUN, "cannot land", first=mine.unlink)
    assert project.landed() == ["a"]


@pastes(Next.AMEND_TASK_FILE)
def test_a_wrong_check_in_a_task_file(project, person):
    plan_from(project, entry("a", check="grep rihgt a.txt"))
    project.run(expect=3)
    file = project.signals / "tasks.toml"
    person.paste(Next.AMEND_TASK_FILE, first=lambda: file.write_text(entry("a")))
    person.finishes("a")


@pastes(Next.RAISE)
def test_the_limit_of_a_contract(project, person):
    project.plan(task("a"), task("b", after=["a"]), **capped(1))
    submitted(project)
    assert "cap will go from 1 to 2 dispatches" in person.paste(Next.RAISE)
    assert project.events("amendment")[0]["authority"] == "Test"
    until(lambda: project.landed() == ["a", "b"])


@pastes(Next.RECOVER)
def test_a_hold(project, person):
    project.plan(task("a"), **capped(5))
    run("dwp", "resources", "--plan", project.folder, "exhaust", "--limit", "cap", expect=0)
    person.paste(Next.RECOVER)
    person.finishes("a")


@pastes(Next.UNBLOCK, Next.COMMIT, Next.CONTROL, Next.REVIEW)
def test_a_task_recorded_with_the_standards_own_commands(project, person):
    project.commit("old", "It goes.")
    project.commit("check.sh", "grep right a.txt")
    own = task("a", parallel_safe=False, surface=["a.txt", "old"], check="sh check.sh")
    criteria = [contracts.criterion("AC-a", "sh") | CONTROL]
    project.plan(own, acceptance={"criteria": criteria}, schema=GENERATIONS[8].contract_url)
    project.ledger("start", "--task", "T-a")
    blocker = {"class": "C1", "needs": "a key", "reason": "There is none."}
    project.ledger("block", "--task", "T-a", "--json", json.dumps(blocker))
    person.paste(Next.UNBLOCK, "first clear what blocks it")

    (project.repo / "mine").write_text("It is not part of the task.")
    project.git("add", "mine")
    project.git("rm", "old")
    (project.repo / "a.txt").write_text("right")
    project.ledger("gate", "--task", "T-a", "--criterion", "AC-a", "--json", '"sh check.sh"')
    project.run(expect=3)
    project.git("switch", "-c", "aside")
    person.sees(Next.RUN, "first commit or merge them on main")
    project.git("switch", "main")
    person.paste(Next.COMMIT)
    assert project.git("show", "--format=", "--name-only", "main").split() == ["a.txt", "old"]

    person.paste(Next.CONTROL)
    run(
        "dwp",
        "outcomes",
        "--plan",
        project.folder,
        "review",
        "--state",
        "critical",
        "--finding",
        "A leak",
        expect=0,
    )
    person.paste(Next.REVIEW, "first put that right")
    project.run()


@pastes(Next.SIGN_OFF)
def test_a_sign_off_on_an_agents_work(project, person):
    (reviewed := task("a"))["gate_intent"].append({"criterion": "AC-b", "check": "grep right a.txt"})
    project.plan(reviewed, acceptance={"criteria": [PROSE, contracts.criterion("AC-b", "grep")]})
    project.run(expect=3)
    person.paste(Next.SIGN_OFF)
    person.finishes("a")


@pastes(Next.DONE, Next.AMEND_CONTRACT)
def test_a_sign_off_on_ones_own_work_and_a_criterion_that_no_task_proves(project, person):
    criteria = [PROSE, contracts.criterion("AC-spare", "grep")]
    project.plan(task("a", parallel_safe=False), acceptance={"criteria": criteria})
    person.paste(Next.DONE, "first do the work", first=lambda: project.commit("a.txt", "right"))
    assert project.events("gate_run")[0]["actor"]["identity"] == "Test"
    draft(project, acceptance={"criteria": [PROSE]})
    person.paste(Next.AMEND_CONTRACT, "revise AC-spare")
    project.run()


@pastes(Next.ADOPT)
def test_a_run_that_another_state_directory_launched(project, person):
    far_hosts(project, far={})
    project.plan(task("a"))
    first_attempt(project, "tell up; await go; echo right > a.txt")
    other = ["env", f"XDG_STATE_HOME={project.signals}"]
    runner = project.spawn("run", prefix=other, stdin=subprocess.DEVNULL)
    project.wait_for("up")
    runner.terminate()
    runner.wait()
    person.paste(Next.ADOPT)
    project.tell("go")
    person.finishes("a")
    assert len(project.starts("a")) == 1


@pastes(Next.CANCEL_ANOTHERS)
def test_a_run_that_another_tool_launched(project, person):
    project.plan(task("a"))
    ledger, actor = Ledger(PlanFolder(project.folder)), Actor("agent", "another tool")
    ledger.start("T-a", actor=actor, fingerprint={"revision": project.git("rev-parse", "HEAD"), "dirty": ""})
    launch = {"delegation_id": "theirs", "transport": "headless", "via": "agentkit", "worktree": "elsewhere"}
    launch["prompt_digest"] = "sha256:" + "0" * 64
    ledger.launch("T-a", launch, actor=actor, transports={"agentkit": "headless"})
    person.paste(Next.CANCEL_ANOTHERS)
    assert len(project.events("delegation", state="cancelled")) == 1
    person.sees(Next.DONE)


@pastes(Next.CANCEL, Next.RETRY)
def test_a_stalled_agent(project, person):
    project.configure(stall_s=1)
    project.plan(task("a"))
    first_attempt(project, "tell up; sleep 1000")
    submitted(project)
    project.wait_for("up")  # A slow start seems stalled too, and the retry would then be the first attempt.
    person.paste(Next.CANCEL, "seems stalled")
    person.paste(Next.RETRY, "was cancelled")
    until(lambda: project.landed() == ["a"])


@pastes(Next.RECHECK)
def test_a_landing_that_was_dropped(project, person):
    project.plan(task("a"))
    project.run()
    project.git("reset", "-q", "--hard", "HEAD~1")
    person.paste(Next.RECHECK)
    person.finishes("a")


@pastes(Next.RECHECK)
def test_good_work_that_used_up_its_retries(project, person, tmp_path):
    service = tmp_path / "service"
    project.plan(task("a", check=f"test -f {service}"), scheduling={"max_retries_per_gate": 0})
    project.run(expect=3)
    person.paste(Next.RECHECK, "remove the cause", first=service.touch)
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)


@pastes(Next.ALLOW)
def test_a_file_that_the_task_did_not_declare(project, person):
    project.plan(task("a"))
    project.agent("a", "echo right > a.txt; echo more > './-my notes'")
    project.run(expect=3)
    person.paste(Next.ALLOW)
    assert (project.git("show", "main:-my notes"), len(project.starts("a"))) == ("more", 2)


@pastes(Next.STOP)
def test_a_stalled_check_of_the_branch(project, person):
    project.configure(stall_s=1, invariants={"INV-tidy": "sleep 1000"})
    project.plan(task("a"), invariants=[{"id": "INV-tidy", "statement": "It is tidy."}])
    daemon = submitted(project)
    person.paste(Next.STOP, "seems stalled")
    daemon.wait()
    project.configure(invariants={"INV-tidy": "true"})
    person.finishes("a")


@pastes(Next.ABANDON)
def test_a_host_that_is_away(project, person):
    # With less patience, a pause of the runner would break the link before the test can cut it.
    lost, spare = far_hosts(project, lost={"silence_s": 3}, spare={})
    spare.keep_down()
    project.plan(task("a"))
    first_attempt(project, "tell up; await never")
    submitted(project)
    project.wait_for("up")
    lost.cut()
    spare.restore()
    person.paste(Next.ABANDON)
    until(lambda: project.landed() == ["a"])


@pastes(Next.ATTACH)
@pytest.mark.parametrize("herdr", ["stand-in"], indirect=True)
def test_a_question_in_a_pane(project, person, herdr):
    project.addons["herdr"] = {"enabled": True}
    project.configure(
        agent={"kind": "claude"},
        commands={"claude": herdr.agent(f". {shlex.quote(str(project.signals / 'agent.sh'))}")},
        tasks={"T-a": {"transport": "interactive"}},
    )
    project.plan(task("a"))
    project.agent("a", 'echo right > a.txt; dialog "May I go on?"; reply "All done"')
    submitted(project)
    shown = person.paste(Next.ATTACH)
    assert "May I go on?" in shown
    herdr.press(re.search(r"attached to (\S+)", shown)[1], "y")
    until(lambda: project.landed() == ["a"])


def test_a_paused_plan_with_no_daemon_to_resume_it(project):
    project.plan(task("a"))
    project.dwpd("pause")
    command = project.dwpd("resume", expect=1).stderr.partition("go on without one: ")[2]
    run("sh", "-c", command, expect=0)
    assert project.landed() == ["a"]
