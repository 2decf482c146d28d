"""`dwpd doctor`, and `dwpd run --dry-run`."""

import json
import signal

from dwp.supervisor.doctor.repository import diagnose_repository
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import Settings
from tests.support import contracts
from tests.support.doctor import WRITE, doctor, of, rehearsal
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import until


def assert_no_trace(project):
    assert project.git("branch", "--format=%(refname:short)") == "main"
    assert project.git("worktree", "list", "--porcelain").count("worktree ") == 1
    assert not [*project.state.glob("hosts/*/runs/*"), *project.signals.glob("host-*/state/runs/*")]
    until(lambda: not project.processes())


def test_every_host_is_taken_through_a_real_launch_and_each_fault_has_its_remedy(project, monkeypatch):
    monkeypatch.setenv("KEY", "dummy-value")
    project.configure(agent={"kind": "script", "env": ["KEY"]})
    _, dead, *_ = far_hosts(project, far={}, dead={}, no_ak={"ak": "no-such-ak"}, unready={}, locked={})
    dead.keep_down()
    project.configure(setup=["case $PWD in *unready*) echo no compiler; exit 4;; esac"], fan_ot=2)
    rehearsal(project, f"case $PWD in *locked*) echo Bad key $KEY >&2; exit 1;; esac; {WRITE}")

    checks = doctor(project, expect=1)

    far = of(checks, "host far")
    assert list(far) == [
        "link",
        "python",
        "git",
        "disk",
        "ports",
        "launcher",
        "set-up",
        "agent",
        "commit",
        "meters",
    ]
    assert {each["state"] for each in far.values()} == {"ok"}
    failures = {each["where"]: each for each in checks if each["state"] == "failed"}
    for host, name, fact in (
        ("dead", "link", "no route"),
        ("no_ak", "launcher", "no-such-ak"),
        ("unready", "set-up", "no compiler"),
        ("locked", "agent", "Bad key [redacted: KEY]"),
    ):
        failure = failures.pop(f"host {host}")
        assert failure["name"] == name and fact in failure["detail"], failure
    assert not failures
    assert "the nearest is fan_out" in of(checks, "repository")["settings"]["detail"]
    assert_no_trace(project)


def test_a_plans_checks_are_tried_on_its_branch_and_nothing_is_recorded(project):
    project.commit("old.txt", "right\n")
    # The quick checks have this limit too, and must meet it on a busy machine.
    project.configure(invariants={"INV-never": "false"}, gate_timeout_s=5)
    project.plan(
        task("messy", check="sh -c 'echo > old.txt'"),
        task("old"),
        task("new"),
        task("script", check="./script.txt"),
        task("missing", check="no-such-program"),
        task("tool", check="python3 -S -m no_such_tool"),
        task("slow", check="sleep 60"),
        task("long"),
        invariants=[{"id": "INV-never", "statement": "It holds."}],
        resource_envelope={
            "limits": [
                {"id": "spend", "limit": 5, "unit": "USD", "enforcement": "enforced", "metering_source": "a"}
            ]
        },
    )
    (project.folder / "T-long.md").write_text("x" * 200_000)
    rehearsal(project, "echo I would rather not")
    journal = project.events()

    checks = doctor(project, "1", expect=1)

    verdicts = {
        each["detail"].partition(":")[0]: each["state"]
        for each in checks
        if each["name"] in ("gate", "invariant")
    }
    assert verdicts == {
        **dict.fromkeys(["T-new", "T-script", "T-long"], "ok"),
        **dict.fromkeys(["T-messy", "T-old", "T-tool"], "warning"),
        **dict.fromkeys(["T-missing", "T-slow", "INV-never"], "failed"),
    }
    plan = of(checks, project.folder.name)
    assert "T-long" in plan["brief"]["detail"] and "cannot be enforced" in plan["limits"]["detail"]
    assert "I would rather not" in of(checks, "host local")["commit"]["detail"]
    assert project.events() == journal
    assert_no_trace(project)


def test_whatever_is_uncommitted_is_named_but_for_what_getting_started_leaves(project):
    def unseen():
        checks = diagnose_repository(Repository(project.repo), Settings())
        return [each.detail.partition(" your ")[2] for each in checks if "will not see" in each.detail]

    project.commit(".gitignore", "build/\n")
    (project.repo / "tasks.toml").touch()
    (project.repo / ".gitignore").write_text("build/\n.dwp/*\n!.dwp/config.json\n")
    assert unseen() == []

    (project.repo / "test_new.py").touch()
    (project.repo / ".gitignore").write_text("build/\n.dwp/*\n__pycache__/\n")
    assert unseen() == [".gitignore, test_new.py"]


def test_an_interrupted_rehearsal_ends_its_agent(project):
    rehearsal(project, f"{WRITE}; tell begun; await never")
    command = project.spawn("doctor")
    project.wait_for("begun")

    command.send_signal(signal.SIGINT)

    assert command.wait() == 130
    assert_no_trace(project)


def test_a_running_daemon_rehearses_with_its_own_hosts_and_opens_a_pane(project, herdr):
    project.addons["herdr"] = {"enabled": True}
    project.configure(tasks={"T-a": {"transport": "interactive"}})
    rehearsal(project, WRITE)
    project.serve()
    project.configure(hosts={"new": {}}, notify=[["true"]], metrics_port=9477)

    checks = doctor(project, expect=0)

    assert of(checks, "host local")["herdr"]["state"] == "ok"
    stale = of(checks, "repository")["settings"]
    assert stale["detail"].endswith("hosts, notify, metrics_port") and "restart" in stale["remedy"]
    until(
        lambda: not [each for each in herdr.call("workspace.list")["workspaces"] if "rehearsal" in str(each)]
    )


def test_a_dry_run_shows_waves_hosts_and_waits_and_starts_nothing(project):
    hosts = {"one": {"slots": 1}, "two": {"slots": 2}, "farm": {"nomad": {}}}
    project.configure(
        hosts=hosts, tasks={"T-pinned": {"host": "farm"}, "T-lost": {"host": "gone"}}, fan_out=3
    )
    project.plan(
        *map(task, "abcd"),
        task("pinned", after="a"),
        task("twin", after="a", surface="pinned.txt"),
        task("own", parallel_safe=False),
        task("behind", after=["own", "a"]),
        task("last", after=["behind"]),
        task("lost"),
    )
    journal = project.events()

    alone = json.loads(project.dwpd("run", "1", "--dry-run", "--json").stdout)
    project.configure(parent={})
    with_a_parent = project.dwpd("run", "1", "--dry-run").stdout

    assert [[(each["task"], each["host"]) for each in wave] for wave in alone["waves"]] == [
        [("T-a", "two"), ("T-b", "one"), ("T-c", "two")],
        [("T-d", "two"), ("T-pinned", "farm")],
        [("T-twin", "two")],
    ]
    assert {each["task"]: each["behind"] for each in alone["waits"]} == {
        "T-own": ["T-behind", "T-last"],
        "T-lost": [],
    }
    assert "Wave 4\n  T-own  script on two, as the parent" in with_a_parent
    assert "Wave 6\n  T-last" in with_a_parent and "not in dwpd.hosts" in with_a_parent
    assert project.events() == journal and not project.state.exists()


def test_a_withheld_grant_and_a_sign_off_are_foreseen(project):
    criteria = [
        contracts.criterion("AC-a", "grep right a.txt", ["asserted"]),
        contracts.criterion("AC-b", "grep"),
    ]
    project.plan(task("a"), task("b", after="a"), acceptance={"criteria": criteria})
    (wait,) = json.loads(project.dwpd("run", "1", "--dry-run", "--json").stdout)["waits"]
    assert "sign-off on AC-a" in wait["reason"] and wait["behind"] == ["T-b"]

    permissions = {
        "granted": ["agent_delegation", "git_operations", "fs_write_repo_scope"],
        "not_granted": [],
    }
    project.plan(
        task("a", check=f"touch {project.signals}/ran"), name="PLAN_002_no_grant", permissions=permissions
    )
    plan = of(doctor(project, "2", expect=1), "PLAN_002_no_grant")
    assert "gate_command_exec" in plan["grants"]["detail"] and not (project.signals / "ran").exists()
