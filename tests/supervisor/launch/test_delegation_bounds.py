"""What dwpd never takes upon itself to delegate."""

from tests.support.project import task
from tests.support.tools import make_repo


def test_parallel_safe_is_never_inferred(project):
    project.plan(task("unmarked", parallel_safe=None), task("marked"))
    contract = (project.folder / "contract.json").read_bytes()

    assert "not parallel_safe" in project.run(expect=3).stdout

    assert project.landed() == ["marked"]
    assert not project.starts("unmarked") and not project.events("delegation", task="T-unmarked")
    assert (project.folder / "contract.json").read_bytes() == contract


def test_a_hub_never_delegates_the_tasks_of_a_child_plan(project):
    hub = project.repo
    project.commit(".gitignore", ".dwp/\nrepositories/\n")
    project.repo = child_repo = make_repo(hub / "repositories" / "api")
    child = project.plan(task("child"), name="PLAN_001_the_child")
    untouched = (child / "journal.ndjson").read_bytes()
    project.repo = hub
    project.plan(task("hub"))
    (project.folder / "README.md").write_text(f"# Hub\n\nChild plan: {child.relative_to(hub)} (T-child)\n")

    project.run()
    refused = project.dwpd("delegate", project.folder, "--task", "T-child", expect=None)

    assert refused.returncode != 0 and "T-child" in refused.stderr
    assert {event["task"] for event in project.events("delegation")} == {"T-hub"}
    assert not project.starts("child") and (child / "journal.ndjson").read_bytes() == untouched

    project.repo, project.folder = child_repo, child
    project.run()
    assert project.landed() == ["child"]
