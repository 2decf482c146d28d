"""Plans as the reference pack writes them: their README, their results and their checkpoints."""

import json

import pytest

from tests.support import contracts
from tests.support.project import task
from tests.support.sandbox import need_bubblewrap
from tests.support.sshd import Sshd
from tests.support.tools import run, until

pytestmark = pytest.mark.long

RESULTS = ".dwp/plans/PLAN_001_the_work/analysis_results"
README = """\
# The work

**Plan Status:** 0/2 completed

## Global Guidelines

Never use tabs.

## Task List

- [ ] **Task 1:** the first
- [ ] T-b: the second
- [ ] Ask about T-a

```
- [ ] Task 2
```

## Task 2: the second

Read analysis_results/survey.md, and `extra.txt`.
"""


def test_with_no_addon_the_parent_agent_does_the_tasks_in_order(project):
    project.addons = {}
    project.configure(parent={})
    project.plan(task("a"), task("b"), task("c", after=["b"]))
    project.run()
    assert project.landed() == ["a", "b", "c"]
    assert not project.events("delegation")


def test_results_reach_a_sandbox_on_another_host_and_come_back(project):
    need_bubblewrap()
    project.plan(task("a"))
    (project.folder / "T-a.md").write_text("Begin with analysis_results/given/.")
    (given := project.repo / RESULTS / "given").mkdir(parents=True)
    (given / "word").write_text("right\n")
    script = f"cp {RESULTS}/given/word a.txt; echo far > {RESULTS}/found.md"
    with Sshd("mini") as sshd:
        project.configure(
            hosts={"mini": sshd.entry()}, commands={"script": ["sh", "-c", script]}, sandbox={"enabled": True}
        )
        project.run()
    assert (project.repo / RESULTS / "found.md").read_text() == "far\n"


def test_a_delegate_gets_the_rules_and_named_results_and_its_own_come_home(project):
    project.plan(task("a"), task("b", after=["a"], check=f"test -s {RESULTS}/b.md"))
    (project.folder / "README.md").write_text(README)
    results = project.repo / RESULTS
    results.mkdir()
    for name in "extra.txt", "other.md":
        (results / name).write_text(f"{name}\n")
    project.agent(
        "a",
        f"echo right > a.txt; mkdir -p {RESULTS}; cd {RESULTS}; mkdir done meters; echo found > survey.md\n"
        "for name in other.md done/x.md meters/x SECURITY_REVIEW.md ../README.md; do echo mine > $name; done",
    )
    project.agent("b", f"cat {RESULTS}/* > b.txt; echo b > {RESULTS}/b.md; echo more >> {RESULTS}/survey.md")

    project.run()

    assert "Never use tabs." in project.brief("a")
    assert "survey.md" not in project.brief("a") and "the first" not in project.brief("b")
    assert (project.repo / "b.txt").read_text() == "extra.txt\nfound\n"
    assert (results / "survey.md").read_text() == "found\nmore\n"
    first, second = (results / "delegations" / project.starts(name)[0] for name in "ab")
    assert (second / "replaced/analysis_results/survey.md").read_text() == "found\n"
    for name in "other.md", "done/x.md", "SECURITY_REVIEW.md", "../README.md":
        assert (first / "plan/analysis_results" / name).read_text() == "mine\n"
        assert not (results / name).exists() or "mine" not in (results / name).read_text()
    assert not (results / "meters/x").exists()
    project.assert_sound()


def test_the_snapshot_and_the_task_list_follow_each_task_and_keep_a_persons_edits(project):
    project.plan(task("a"), task("b", after=["a"]))
    readme, snapshot = project.folder / "README.md", project.folder / "state.json"
    readme.write_text(README, newline="\r\n")
    project.agent("b", "tell b; await go; echo right > b.txt")

    def statuses():
        return [each["status"] for each in json.loads(snapshot.read_text())["tasks"]]

    running = project.spawn("run", project.folder)
    project.wait_for("b")
    until(lambda: "1/2" in readme.read_text() and statuses() == ["completed", "in_progress"])
    readme.write_bytes(readme.read_bytes() + b"My note \xff\n")
    project.tell("go")
    assert running.wait() == 0

    def expected(count, second):
        text = README.replace("0/2", count).replace("[ ] **", "[x] **").replace("[ ] T-b", f"[{second}] T-b")
        return text.replace("\n", "\r\n").encode() + b"My note \xff\n"

    assert readme.read_bytes() == expected("2/2", "x")
    assert "state.json" not in run("dwp", "verify", project.folder).stdout

    (note := project.signals / "note").write_text("So be it.")
    project.dwpd("undo", "b", "--human-note", note)
    assert (readme.read_bytes(), statuses()) == (expected("1/2", " "), ["completed", "in_progress"])
    project.commit("b.txt", "right\n")
    project.dwpd("done", "b", "--human-note", note)
    assert (readme.read_bytes(), statuses()) == (expected("2/2", "x"), ["completed", "completed"])


def test_a_checkpoint_that_names_a_task_holds_only_that_task(project):
    checkpoints = {"consent_checkpoints": ["Ask before T-a-b.", "GO for Task 3"]}
    authorization = contracts.contract("x", [])["authorization"] | checkpoints
    project.plan(task("a"), task("a-b"), task("c"), authorization=authorization)
    (note := project.signals / "note").write_text("Go.")

    assert "T-a-b needs your go-ahead" in project.run(expect=3).stdout
    assert project.landed() == ["a"]
    project.dwpd("consent", "1", "--task", "a-b", "--human-note", note)
    assert "T-c needs your go-ahead" in project.run(expect=3).stdout
    assert project.landed() == ["a", "a-b"]
