"""Running as a service: the files of deploy/, readiness, metrics and completion."""

import json
import plistlib
import re
import shutil
import socket
import sys
import tempfile
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.project import task
from tests.support.tools import PROJECT, missing_peer, run, until

DEPLOY = PROJECT / "deploy"


def test_systemd_finds_no_fault_in_the_units(home, tmp_path):
    if not shutil.which("systemd-analyze"):
        missing_peer("systemd is not installed")
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/dwpd").symlink_to(Path(sys.executable).with_name("dwpd"))
    units = sorted(DEPLOY.glob("*.service"))

    done = run(
        "systemd-analyze", "--user", "verify", *units, env={"XDG_RUNTIME_DIR": str(tmp_path)}, expect=0
    )

    assert len(units) == 2 and "dwpd" not in done.stdout + done.stderr


def test_the_launchd_job_starts_the_daemon_and_leaves_its_agents_be(project, home):
    job = plistlib.loads((DEPLOY / "dwpd.plist").read_bytes())
    for folder in ".local/bin", "Library/Logs":
        (home / folder).mkdir(parents=True)
    (home / ".local/bin/dwpd").symlink_to(Path(sys.executable).with_name("dwpd"))

    project.spawn(prefix=["sh", "-c", job["ProgramArguments"][-1]])

    until(lambda: (log := home / "Library/Logs/dwpd.log").exists() and '"serving"' in log.read_text())
    assert job["AbandonProcessGroup"] is True


def test_the_manager_is_told_once_the_daemon_listens_and_gates_do_not_get_its_address(project, monkeypatch):
    project.plan(task("a", check='test -z "$NOTIFY_SOCKET"'))
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
    ):
        manager.bind(f"{folder}/notify")
        monkeypatch.setenv("NOTIFY_SOCKET", f"{folder}/notify")
        daemon = project.spawn("serve")

        assert manager.recv(100) == b"READY=1"
        project.ask("submit", plan=str(project.folder))
    project.reaches("completed")
    assert not psutil.Process(daemon.pid).net_connections("inet")  # Metrics are off unless asked for.


def test_panes_open_in_the_herdr_that_a_service_runs(project, herdr):
    project.addons["herdr"] = {"enabled": True}
    agent = herdr.agent("echo right > a.txt; reply Done")
    project.configure(
        agent={"kind": "claude"}, commands={"claude": agent}, tasks={"T-a": {"transport": "interactive"}}
    )
    project.plan(task("a"))
    service = project.spawn("herdr")
    sockets = until(herdr.sockets)

    project.run()

    assert herdr.sockets() == sockets and service.poll() is None
    assert "is not this machine" in project.dwpd("herdr", "elsewhere", expect=1).stderr


def test_metrics_are_served_on_loopback_and_the_unknown_is_left_out(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        project.configure(metrics_port=(port := taken.getsockname()[1]))
        assert "cannot serve metrics" in project.dwpd("serve", expect=1).stderr
    project.plan(task("a"), task("own", parallel_safe=False))
    usage = {"type": "turn.completed", "usage": {"input_tokens": 100, "output_tokens": 23}}
    project.agent("a", f"echo '{json.dumps(usage)}'; echo right > a.txt")
    daemon = project.serve()
    project.dwpd("submit", "1")
    project.reaches("needs_parent")

    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))

    values = {
        (each.name, each.labels.get("state")): each.value for family in families for each in family.samples
    }
    for key in (
        ("dwpd_up", None),
        ("dwpd_plan_state", "needs_parent"),
        ("dwpd_tasks", "completed"),
        ("dwpd_host_up", None),
    ):
        assert values[key] == 1
    assert values["dwpd_tokens", None] == 123 and ("dwpd_cost_usd", None) not in values
    listening = [
        each.laddr for each in psutil.Process(daemon.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == [("127.0.0.1", port)]


def test_a_parent_that_follows_its_instructions_lands_a_task_and_the_shell_completes_the_names(project):
    project.plan(task("name"))
    (project.folder.parent / "PLAN_$(oops)").mkdir()
    (project.folder.parent / "PLAN_$(oops)/contract.json").touch()
    (commands,) = re.findall(r"```sh\n(.*?)```", (DEPLOY / "parent-agent.md").read_text(), re.DOTALL)

    run("sh", "-ec", commands.replace("PLAN", "1"), cwd=project.repo, expect=0)

    def offered(line):
        asked = {"_DWPD_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return project.dwpd(env=asked).stdout.split()

    assert project.landed() == ["name"]
    assert offered("dwpd doc") == ["doctor"]
    assert offered("dwpd run P") == offered("dwpd status P") == [project.folder.name]
    assert offered("dwpd logs ") == project.starts("name")
