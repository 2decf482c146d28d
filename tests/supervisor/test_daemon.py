"""`dwpd serve`, its socket, and the commands that steer it."""

import json
import os
import re
import shlex
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dwp.control import wire
from dwp.control.client import RequestRefused
from tests.support.project import task
from tests.support.tools import make_repo, patched_by, until

pytestmark = pytest.mark.long

STUCK_ONCE_A_TASK_STARTS = """
import anyio
from dwp.supervisor.open_plan.plan_context import PlanContext
async def inputs(self, read=PlanContext.inputs):
    if any(event["type"] == "task_start" for event in self.state.events):
        print("stuck", flush=True)
        await anyio.sleep_forever()
    return await read(self)
PlanContext.inputs = inputs
"""


def test_one_daemon_runs_many_plans_and_a_broken_one_stops_no_other(project, tmp_path):
    assert "dwpd serve" in project.dwpd("submit", project.plan(task("a")), expect=1).stderr
    broken, first_repo = project.folder, project.repo
    project.agent("a", "tell a; await go; echo right > a.txt")
    daemon = project.serve(env=os.environ | {"MY_TOKEN": "dummy-hunter2-value"})
    assert "another dwpd" in project.dwpd("serve", expect=1).stderr
    project.dwpd("submit", broken)
    project.wait_for("a")
    whole = (broken / "journal.ndjson").read_bytes()
    (broken / "journal.ndjson").write_bytes(whole + b"{oops\n{}\n")

    project.repo = make_repo(tmp_path / "second")
    project.plan(task("b"), name="PLAN_002_more_work")
    assert "landed" in project.run().stdout
    status = json.loads(project.dwpd("status", "--json").stdout)
    assert status["daemon"]["pid"] == daemon.pid
    assert [plan["state"] for plan in status["plans"]] == ["error", "completed"]
    assert "journal.ndjson" in status["plans"][0]["reason"]

    project.repo, project.folder = first_repo, broken
    (broken / "journal.ndjson").write_bytes(whole)
    project.tell("go")
    project.reaches("completed")
    project.assert_sound()
    assert daemon.wait() == 0
    log = [json.loads(line) for line in daemon.output.read_text().splitlines()]
    assert {"serving", "delegation", "survey_failed", "stopped"} <= {line["event"] for line in log}
    assert all(line["delegation_id"] for line in log if line["event"] == "delegation")


def test_the_socket_is_private_at_any_depth_and_a_bad_client_harms_no_other(project, tmp_path, monkeypatch):
    project.state = tmp_path / ("d" * 200)
    monkeypatch.setenv("DWPD_HOME", str(project.state))
    project.plan(task("a"))
    project.serve(umask=0)
    assert stat.S_IMODE(wire.socket_path(project.state).parent.stat().st_mode) == 0o700

    def connect():
        connection = socket.socket(socket.AF_UNIX)
        with wire.address(project.state) as address:
            connection.connect(address)
        return connection

    bad = {
        b"\xff{\n": "not a line of JSON",
        b"[" * 100_000 + b"\n": "not a line of JSON",
        b'{"version":2,"op":"status"}\n': "version 1",
        b'{"version":1,"op":"pause","plan":"relative"}\n': "absolute path",
        b"x" * wire.MAX_REQUEST_BYTES: "size limit",
    }
    with connect():  # and says nothing
        connect().close()
        for request, complaint in bad.items():
            with connect() as connection, connection.makefile("rb") as lines:
                assert json.loads(lines.readline())["version"] == 1
                connection.sendall(request)
                assert complaint in json.loads(lines.readline())["error"]["message"]
        project.run()


def test_pause_outlasts_a_restart_and_stop_leaves_agents_running(project):
    project.plan(task("a"), task("b", after=["a"]))
    project.agent("a", "tell a; await go; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("a")
    project.dwpd("pause", "1")
    project.dwpd("stop")

    project.serve()
    project.tell("go")
    until(project.landed)
    assert project.reaches("paused")["next"] == "dwpd resume PLAN_001_the_work"
    assert not project.starts("b")
    project.dwpd("resume", "1")
    project.reaches("completed")
    assert len(project.starts("a")) == 1


def test_the_daemon_notices_what_the_parent_records(project):
    project.plan(task("own", parallel_safe=False), task("b", after=["own"]))
    project.serve()
    project.dwpd("submit", "1")
    project.reaches("needs_parent")
    project.ledger("start", "--task", "T-own")
    project.commit("own.txt", "right")
    project.ledger("gate", "--task", "T-own", "--criterion", "AC-own", "--json", '"grep right own.txt"')
    project.reaches("completed")


def test_a_plan_is_not_idle_while_its_status_is_behind_its_journal(project):
    project.plan(task("mine", parallel_safe=False))
    daemon = project.serve(prefix=patched_by(STUCK_ONCE_A_TASK_STARTS))
    project.dwpd("submit", "1")
    project.reaches("needs_parent")

    project.ledger("start", "--task", "T-mine")

    until(lambda: "stuck" in daemon.output.read_text())
    assert not project.ask("status")["plans"][0]["idle"]


@pytest.mark.parametrize("how", [["cancel", "a-1"], ["cancel", "--plan", "1"], ["stop", "--cancel"]])
def test_a_cancel_ends_every_process_and_keeps_the_work(project, how):
    project.plan(task("a"))
    stubborn = """setsid sh -c 'trap "" TERM; echo $$ > "$0/pid"; exec sleep 1000' "$SIGNALS" &"""
    first = f"echo half > a.txt; {stubborn} await pid; tell up; await never"
    project.agent("a", f"if [ $ATTEMPT = 1 ]; then {first}; else echo right > a.txt; fi")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("up")
    tool = psutil.Process(int(until((project.signals / "pid").read_text)))

    project.dwpd(*how)

    (cancelled,) = project.events("delegation", state="cancelled")
    assert not tool.is_running() or tool.status() == psutil.STATUS_ZOMBIE
    assert "+half" in project.dwpd("diff", cancelled["delegation_id"]).stdout
    assert until(lambda: project.tasks()["a"]["next"]) == "dwpd retry PLAN_001_the_work --task T-a"
    project.dwpd("retry", "1", "--task", "T-a")
    project.run()
    assert not project.events("adaptation")
    project.assert_sound()


def test_work_that_is_cancelled_after_it_completed_never_lands(project):
    signals = shlex.quote(str(project.signals))
    project.plan(task("a", check=f"touch {signals}/gating; sleep 1000"))
    runner = project.spawn("run", "1")
    project.wait_for("gating")
    project.dwpd("cancel", "a-1")  # which ends the gate too, as nothing else will

    assert runner.wait() == 3
    assert project.landed() == []
    assert project.marks("cancelled")
    assert not project.events("gate_run")
    assert "has ended" in project.dwpd("cancel", "a-1", expect=1).stderr


@pytest.mark.parametrize("trouble", ["closed", "damaged", pytest.param("removed", marks=pytest.mark.long)])
def test_an_agent_never_outlives_its_records(project, trouble):
    project.plan(task("a"))
    project.agent("a", 'echo half > a.txt; echo $$ > "$SIGNALS/pid"; tell up; await never')
    project.serve()
    name = project.ask("delegate", plan=str(project.folder), task="T-a")["id"]
    project.wait_for("up")
    agent = psutil.Process(int((project.signals / "pid").read_text()))
    if trouble == "closed":
        project.ledger("delegate", "cancel", "--task", "T-a", "--json", json.dumps({"delegation_id": name}))
    elif trouble == "damaged":
        with (project.folder / "journal.ndjson").open("a") as journal:
            journal.write("{oops\n{}\n")
        assert "was stopped, but" in project.dwpd("cancel", "a-1", expect=1).stderr
    else:
        # It goes in one step, since the daemon may be writing its progress files there.
        project.folder.rename(project.signals / "removed")

    until(lambda: project.ask("status")["hosts"][0]["running"] == 0)
    assert not agent.is_running()
    assert project.work(name, "a.txt") == "half"


def test_output_is_capped_and_launches_pause_below_the_free_space_floor(project):
    project.plan(task("a"))
    project.agent("a", "head -c 209715200 /dev/zero >&2; echo right > a.txt")
    project.configure(log_cap_mib=5, min_free_mib=1 << 40)
    runner = project.spawn("run", "1")
    until(lambda: "min_free_mib" in runner.output.read_text())
    assert not project.events("task_start")

    project.configure(min_free_mib=1)
    project.ask("resume", plan=str(project.folder))
    assert runner.wait() == 0
    (log,) = (each.read_bytes() for each in project.state.glob("hosts/local/runs/*/log"))
    assert len(log) < (5 << 20) + 100 and b"bytes cut" in log


def test_an_operators_retry_of_a_failure_counts_against_the_caps(project):
    project.plan(task("a"), scheduling={"max_retries_per_gate": 1})
    project.agent("a", "echo $ATTEMPT >> a.txt; exit 1")
    project.run(expect=3)
    project.dwpd("retry", "1", "--task", "T-a")
    project.run(expect=3)
    assert project.work(project.starts("a")[1], "a.txt") == "1\n2"
    assert "retries" in project.dwpd("retry", "1", "--task", "T-a", expect=5).stderr


def test_a_parent_drives_single_delegations_with_no_daemon(project):
    project.plan(task("a"), task("own", parallel_safe=False), task("z"))
    project.agent("own", r"[ $ATTEMPT = 1 ] || touch oops; printf 'I looked \033]0;x\007[/b]'")

    def delegate(*arguments):
        return project.dwpd("delegate", "1", "--task", *arguments).stdout.strip()

    reader = delegate("T-own", "--read-only", "--prompt", "Only look.")
    answer = project.dwpd("wait", reader).stdout
    assert r"I looked \x1b]0;x\x07[/b]" in answer
    assert "\x1b" not in project.dwpd("logs", "-f", reader).stdout
    assert "Only look." in project.brief("own")
    (launch, _) = project.events("delegation")
    assert launch["worktree"] is None
    assert "read-only tree" not in launch["note"]

    assert "changed its checkout" in project.dwpd("wait", delegate("T-own", "--read-only"), expect=3).stdout
    assert "parallel_safe" in project.dwpd("delegate", "1", "--task", "T-own", expect=5).stderr
    assert len(project.events("refusal")) == 1

    assert "landed" in project.dwpd("wait", delegate("T-a")).stdout
    assert project.landed() == ["a"]
    assert not project.starts("z")
    project.assert_sound()


def test_logs_follow_a_run_and_status_shows_it_with_the_age_of_each_fact(project):
    project.plan(task("a"))
    project.agent("a", "echo first; await go; echo last; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")
    until(lambda: project.starts("a"))
    follower = project.spawn("logs", "-f", "a-1")
    until(lambda: "first" in follower.output.read_text())

    (delegate,) = until(lambda: [each for each in project.ask("status")["delegations"] if each["heard_at"]])
    assert (delegate["host"], delegate["agent"], delegate["tokens"]) == ("local", "script", None)
    screen = project.dwpd("status").stdout
    for fact in (delegate["id"], "wall_clock_hours", "1 of 4 slots", "subagents", "as of"):
        assert fact in screen

    project.tell("go")
    assert follower.wait() == 0
    assert follower.output.read_text() == "first\nlast\n"


def test_a_delegate_cannot_delegate_even_with_its_environment_cleared(project, home):
    project.plan(task("a"), task("b"))
    ask = f"{shlex.quote(sys.executable)} -c 'from dwp.cli.dwpd import main; main()' delegate"
    ask += f" {shlex.quote(str(project.folder))} --task T-b"
    orphaned = f'(setsid env -i HOME="$HOME" PATH="$PATH" {ask}; echo $? > "$SIGNALS/bare"; tell asked) &'
    project.agent("a", f'{ask}; echo $? > "$SIGNALS/marked"; {orphaned} await asked; echo right > a.txt')
    project.serve()

    project.dwpd("wait", project.dwpd("delegate", "1", "--task", "T-a").stdout.strip())

    assert [(project.signals / name).read_text() for name in ("marked", "bare")] == ["5\n", "5\n"]
    assert [project.starts("a")[0] in each["reason"] for each in project.events("refusal")] == [True, True]
    assert not project.starts("b")


@pytest.mark.parametrize("bound", [{"fan_out": 4}, {"fan_out": 99, "hosts": {"local": {"ak": "builtin"}}}])
def test_fifty_racing_clients_get_four_slots(project, bound):
    project.configure(**{"hosts": {"local": {"ak": "builtin", "slots": 99}}} | bound)
    project.plan(*(task(f"n{number}") for number in range(50)))
    for number in range(50):
        project.agent(f"n{number}", "await never")
    project.serve()

    def race(number):
        try:
            return project.ask("delegate", plan=str(project.folder), task=f"T-n{number}")["id"]
        except RequestRefused:
            return None

    with ThreadPoolExecutor(50) as pool:
        launched = list(filter(None, pool.map(race, range(50))))

    assert len(launched) == len(project.events("delegation")) == len(project.events("task_start")) == 4
    assert len(project.events("refusal")) == 46
    project.dwpd("cancel", "--plan", "1")
    project.assert_sound()


def test_help_and_a_daemons_status_import_nothing_heavy(project):
    project.serve()
    for command in ("--help", "status", "status --json"):
        heavy = ["anyio", "asyncssh", "pydantic", *([] if command == "status" else ["rich"])]
        imported = project.dwpd(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}, cold=True).stderr
        assert " typer" in imported
        assert not [name for name in heavy if f" {name}" in imported]


def test_status_takes_one_plan_and_wraps_a_long_title_under_its_column(project):
    title = "Do something whose title is far too long to fit on one line"
    project.plan(task("a"), task("b", parallel_safe=False) | {"title": title})
    assert "Name one plan" in project.dwpd("status", "1", "2", expect=2).stderr
    assert "No such option" in project.dwpd("status", "--jsno", expect=2).stderr
    narrow = {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "44"}
    screen = re.sub(r"\x1b\[[0-9;]*m", "", project.dwpd("status", "1", env=narrow).stdout)
    row = re.search(r"^(  T-b  needs you  )(.*\n(?: {18}\S.*\n)+)", screen, re.MULTILINE)
    assert "".join(row[2].split()) == "".join(title.split())
    assert max(map(len, row[0].splitlines())) <= 44
