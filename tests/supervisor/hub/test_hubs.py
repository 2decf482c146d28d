"""Plans that wait for other plans, and a hub with its children."""

import json
import shlex
import subprocess

import pytest

from tests.support import contracts
from tests.support.project import task
from tests.support.sandbox import need_bubblewrap
from tests.support.sshd import Sshd, need_openssh
from tests.support.tools import git, make_repo, until

pytestmark = pytest.mark.long

TABLE = """# Search

## Child DWP Plans

| # | Repository | Child Plan | Status | Depends On |
|---|-----------|-----------|--------|-----------|
| 1 | api | PLAN_search_api | [ ] Created / [ ] Executed | — |
| 2 | web | `PLAN_search_web` | [ ] Created / [ ] Executed | Child #1 |
"""
# It takes the child's contract from the child's repository, so it has to be able to read that.
AGENT = """
cat > /dev/null; echo "$DWP_TASK" >> ~/starts; name=${DWP_TASK##*-}
case $DWP_TASK in
T-create-*)
  plan=repositories/$name/.dwp/plans/PLAN_search_$name; mkdir -p $plan
  cp repositories/$name/wanted.json $plan/contract.json; echo '# Child' > $plan/README.md
  echo forged > $plan/journal.ndjson;;
*) echo right > $name.txt;;
esac
"""


def plan_in(project, repo, *tasks, name):
    """A plan of another repository. The project stays with its own."""
    own = project.repo
    project.repo = repo
    folder = project.plan(*tasks, name=name)
    project.repo = own
    return folder


def entry_of(project, folder):
    return next(each for each in project.ask("status")["plans"] if each["folder"] == str(folder))


def times_of(folder, kind):
    events = map(json.loads, (folder / "journal.ndjson").read_text().splitlines())
    return [event["ts"] for event in events if event["type"] == kind]


def test_a_hub_creates_and_runs_two_children_in_order_over_two_ssh_hosts(project):
    need_openssh()
    project.commit(".gitignore", ".dwp/\nrepositories/\n")
    repos, tasks = {}, []
    for name in "api", "web":
        wanted = contracts.contract(f"PLAN_search_{name}", [task(f"{name}1"), task(f"{name}2")])
        files = {"wanted.json": json.dumps(wanted), ".gitignore": ".dwp/\n"}
        repos[name] = make_repo(project.repo / "repositories" / name, files)
        place, create = f"repositories/{name}/.dwp/plans/PLAN_search_{name}", f"create-child-dwp-{name}"
        tasks += [
            task(create, surface=place, check=f"grep Child {place}/README.md", parallel_safe=False),
            task(f"hand-{name}", after=[create], check=f"grep right repositories/{name}/{name}2.txt"),
        ]
    hub = project.plan(*tasks)
    (hub / "README.md").write_text(TABLE)
    (hub / "2.task_execute_child_dwp_api.md").write_text("Hand it off.\n")
    (hub / "4.task_execute_child_dwp_web.md").write_text("Hand it off.\n")
    api, web = (repo / ".dwp/plans" / f"PLAN_search_{name}" for name, repo in repos.items())

    with Sshd("one") as one, Sshd("two") as two:
        hosts = {each.alias: each.entry(slots=1) for each in (one, two)}
        project.configure(hosts=hosts, parent={}, commands={"script": ["sh", "-c", AGENT]})
        assert "needs your approval" in project.run(expect=3).stdout
        assert sorted(path.name for path in api.iterdir()) == ["README.md", "draft.json"]
        waiting = project.tasks()
        for name in repos:
            subprocess.run(shlex.split(waiting[f"hand-{name}"]["next"]), check=True)
        assert project.tasks()["hand-web"]["reason"] == "after the plan PLAN_search_api"
        assert "takes no agent" in project.dwpd("delegate", hub, "--task", "T-hand-api", expect=None).stderr

        project.run()
        starts = [(each.home / "starts").read_text().split() for each in (one, two)]

    created = [f"T-create-child-dwp-{name}" for name in repos]
    assert sorted(starts[0] + starts[1]) == ["T-api1", "T-api2", *created, "T-web1", "T-web2"]
    assert max(times_of(api, "gate_run")) <= min(times_of(web, "delegation"))
    for name, repo in repos.items():
        assert git(repo, "show", f"main:{name}1.txt") == git(repo, "show", f"main:{name}2.txt") == "right"
    assert not project.events("delegation") and "repositories" not in project.git("ls-files")
    assert [each["stage"] for each in project.status()["plans"][0]["children"]] == ["complete"] * 2
    assert "child PLAN_search_web" in project.dwpd("status", hub).stdout
    project.dwpd("report", hub)
    assert "in repositories/web: complete, 2 of 2 tasks" in (hub / "report.html").read_text()
    project.assert_sound()


def test_a_plan_waits_for_one_of_another_repository_through_a_restart(project):
    first = plan_in(project, make_repo(project.signals / "other"), task("a"), name="PLAN_the_first")
    limit = {"id": "n", "limit": 9, "unit": "dispatches", "enforcement": "enforced", "metering_source": "a"}
    second = project.plan(task("b"), resource_envelope={"limits": [limit]})
    project.agent("a", "tell began; await go; echo right > a.txt")
    daemon = project.serve()
    project.dwpd("submit", second, "--after", first)
    assert project.reaches("needs_parent")["tasks"][0]["next"].startswith("dwpd submit ")
    assert "would never start" in project.dwpd("submit", first, "--after", second, expect=1).stderr
    assert "wait for itself" in project.dwpd("submit", first, "--after", first, expect=1).stderr
    project.ask("submit", plan=str(first))
    project.wait_for("began")
    project.dwpd("raise", "n", "10", "--plan", second, "--human-note", second / "README.md")

    daemon.kill()
    daemon.wait()
    project.serve()
    until(lambda: entry_of(project, second)["state"] == "waiting")
    assert "after the plan PLAN_the_first" in project.dwpd("status").stdout
    refused = project.dwpd("handover", second, "--out", project.signals / "plan.dwpd", expect=1)
    assert "waits for PLAN_the_first" in refused.stderr and not (project.signals / "plan.dwpd").exists()
    assert not project.starts("b")
    project.tell("go")
    project.reaches("completed")
    assert project.landed() == ["b"] and len(project.starts("a")) == 1
    project.assert_sound()


def test_a_hub_stops_its_child_when_cancelled_and_at_a_limit(project):
    project.commit(".gitignore", ".dwp/\nrepositories/\n")
    child = plan_in(project, make_repo(project.repo / "repositories/api"), task("a"), name="PLAN_search_api")
    project.agent("a", "tell began$ATTEMPT; await never")
    execute = task("execute-child-dwp-api", check="true")
    hub = project.plan(execute)
    (hub / "README.md").write_text(TABLE)
    project.serve()
    project.ask("submit", plan=str(hub))
    project.wait_for("began1")
    refused = project.dwpd("handover", hub, "--out", project.signals / "plan.dwpd", expect=1)
    assert "PLAN_search_api would stay behind" in refused.stderr
    assert entry_of(project, hub)["state"] != "paused"

    (cancelled,) = project.ask("cancel", plan=str(hub))["delegations"]
    assert (cancelled["task"], cancelled["state"]) == ("T-a", "cancelled")
    project.ask("resume", plan=str(hub))
    subprocess.run(shlex.split(project.reaches("needs_parent")["next"]), check=True)
    project.wait_for("began2")

    limit = {"id": "wall_clock_hours", "limit": 1e-6, "unit": "hours", "enforcement": "enforced"}
    project.amend(execute, resource_envelope={"limits": [limit | {"metering_source": "host"}]})
    until(lambda: [each["state"] for each in project.ask("status")["delegations"]] == ["cancelled"] * 2)
    until(lambda: entry_of(project, child)["state"] == "stopped")
    assert project.reaches("needs_parent")["waits_for"] == "limit"
    assert len(project.starts("a")) == 2
    project.assert_sound()


def test_a_sandboxed_parent_agent_reads_a_child_and_its_plan_arrives(project):
    need_bubblewrap()
    project.commit(".gitignore", ".dwp/\nrepositories/\n")
    repo = make_repo(project.repo / "repositories/api", {"wanted.json": "{}"})
    hub = project.plan(task("create-child-dwp-api", check="test -f repositories/api/wanted.json"))
    (hub / "README.md").write_text(TABLE)
    project.configure(parent={}, sandbox={"enabled": True}, commands={"script": ["sh", "-c", AGENT]})
    project.run()
    assert (repo / ".dwp/plans/PLAN_search_api/draft.json").read_text() == "{}"
