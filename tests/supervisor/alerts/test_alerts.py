"""Alerts: one for each cause, through commands and the real Apprise."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from dwp.errors import DwpError
from dwp.supervisor.alerts import delivery, rules
from tests.support import warm
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.task_files import create, entry
from tests.support.tools import until

pytestmark = pytest.mark.long


class Inbox:
    def __init__(self, project):
        self.file = project.signals / "alerts"
        self.file.touch()
        self.command = ["sh", "-c", 'cat >> "$0"; printf %s "$DWPD_ALERT_BODY" > "$0.body"', str(self.file)]
        project.configure(notify=[self.command])

    def read(self):
        return [json.loads(line) for line in self.file.read_text().split("\n")[:-1]]

    def kinds(self):
        return [each["kind"] for each in self.read()]


@pytest.fixture
def inbox(project):
    return Inbox(project)


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(403 if "refusing" in self.path else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_apprise_is_told_before_run_exits_and_no_url_is_shown(project, service):
    project.configure(notify=[f"{service.url}/s3cret", f"{service.url}/refusing-s3cret", "nosuch://s3cret"])
    project.plan(task("a"))
    done = project.run()
    assert [each["title"] for each in service.posts] == ["dwpd: PLAN_001_the_work is finished"] * 2
    assert "dwpd.notify.1: it exited" in done.stderr
    assert "dwpd.notify.2: Apprise does not understand" in done.stderr
    kept = [(project.state / name).read_text() for name in ("errors.log", "alerts.json")]
    assert "s3cret" not in "".join([done.stdout, done.stderr, *kept])


def hide_apprise():
    sys.modules["apprise"] = None


def test_a_missing_apprise_and_a_damaged_file_cost_a_warning_each(project, inbox, service):
    project.configure(notify=[service.url, inbox.command])
    project.plan(task("a", parallel_safe=False))
    project.state.mkdir(parents=True)
    (project.state / "alerts.json").write_text("{")
    done = warm.run(
        ["dwpd", "run", "1"], cwd=project.repo, env=dict(os.environ), stdin="", prepare=hide_apprise
    )
    assert done.stderr.count("install dwpd[notify]") == done.stderr.count("alerts.json is damaged") == 1
    assert (done.returncode, inbox.kinds()) == (3, ["needs_person"])


def test_login_errors_of_many_tasks_are_one_alert_through_restarts(project, inbox):
    refusal = {"type": "turn.failed", "error": {"message": "unexpected status 401 $(touch oops) \x1b[2J"}}
    project.configure(agent={"kind": "codex"}, commands={"codex": project.settings["commands"]["script"]})
    project.plan(*map(task, "abc"))
    for name in "abc":
        project.agent(name, f"printf '%s\\n' '{json.dumps(refusal)}'; exit 1")
    daemon = project.serve()
    project.dwpd("submit", "1")
    until(lambda: '"alerted"' in daemon.output.read_text())
    daemon.kill()
    daemon.wait()
    daemon = project.serve()
    until(lambda: any(each["next"] for each in project.ask("status")["plans"][0]["tasks"]))
    project.dwpd("stop")
    daemon.wait()

    (alert,) = inbox.read()
    assert (alert["kind"], alert["plan"]) == ("needs_person", "PLAN_001_the_work")
    assert (project.signals / "alerts.body").read_text() == alert["body"]
    assert "\x1b" not in alert["body"] and not (project.repo / "oops").exists()


def test_an_agent_that_exits_at_once_is_one_alert_until_it_is_repaired(project, inbox):
    project.configure(backoff_s=1)
    project.plan(task("a"))
    project.agent("a", "exit 1")
    daemon = project.serve()
    project.dwpd("submit", "1")
    until(lambda: '"alerted"' in daemon.output.read_text())
    tries = len(project.starts("a"))
    until(lambda: len(project.events("delegation")) >= 2 * (tries + 1))
    project.dwpd("stop")
    daemon.wait()
    project.agent("a", "echo right > a.txt")
    project.serve()
    project.reaches("completed")
    project.dwpd("stop")
    until(lambda: "plan_finished" in inbox.kinds())
    assert inbox.kinds() == ["needs_person", "plan_finished"]


def test_an_exhausted_limit_is_one_alert(project, inbox):
    spend = {"type": "turn.completed", "usage": {"input_tokens": 500}}
    project.configure(agent={"kind": "codex"}, commands={"codex": project.settings["commands"]["script"]})
    later = [entry(name, after="a") for name in "bc"]
    create(project, "".join(["[budget]\ntokens = 100\n", entry("a"), *later]), "--yes", "--no-review")
    project.agent("a", f"echo right > a.txt; echo '{json.dumps(spend)}'")
    project.run(expect=3)
    project.run(expect=3)
    assert inbox.kinds() == ["limit_exhausted"]
    (plan,) = project.status()["plans"]
    assert {each["waits_for"] for each in (plan, *plan["tasks"]) if each["state"] == "needs_parent"} == {
        "limit"
    }
    assert f"dwpd raise tokens --plan {project.folder.name}" in [each["next"] for each in plan["tasks"]]

    journal, word = project.events(), ("--human-note", project.repo / "tasks.toml")
    project.dwpd("raise", "tokens", expect=3)
    for wrong in ("tokens", "50"), ("tokens", "400"), ("tokens", "nan"), ("tokens", "inf"), ("usd",):
        assert "Traceback" not in project.dwpd("raise", *wrong, *word, expect=1).stderr
    assert project.events() == journal
    project.dwpd("raise", "tokens", "5000", *word)
    assert sorted(project.landed()) == ["a", "b", "c"]
    assert "stops at 5,000 tokens" in (project.folder / "README.md").read_text()


def test_a_hanging_notifier_holds_up_neither_the_lane_nor_other_notifiers(project, inbox):
    hangs = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done', str(project.signals / "release")]
    project.configure(notify=[hangs, ["/no/such/program"], inbox.command])
    project.plan(task("mine", parallel_safe=False), task("a"))
    project.agent("a", "await go; echo right > a.txt")
    daemon = project.serve()
    project.dwpd("submit", "1")
    until(inbox.read)
    project.tell("go")
    until(project.landed)
    project.tell("release")
    project.assert_sound()
    assert [each["tasks"] for each in inbox.read()] == [["T-mine"]]
    assert "dwpd.notify.1: it could not be started" in daemon.output.read_text()


@pytest.mark.anyio
async def test_a_notifier_past_its_time_is_ended(monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT_S", 0.1)
    alert = delivery.message(rules.Alert("host_lost", "far", "no route", host="far"))
    with pytest.raises(DwpError, match="took more than"):
        await delivery.deliver(["sleep", "600"], alert)
    assert "sleep" not in [each.name() for each in psutil.Process().children()]


def say(memory, status, now=0):
    due = memory.due(status | {"now": now})
    for alert in due:
        memory.mark_sent(alert)
    return [(alert.kind, *alert.tasks) for alert in due]


def test_a_host_is_lost_once_and_only_after_a_while(project):
    (far,) = far_hosts(project, far={})
    project.plan(task("a"))
    project.agent("a", "tell begun; await never")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("begun")
    up = project.ask("status")
    far.cut()
    until(lambda: project.ask("status")["hosts"][0]["state"] == "unreachable")
    away, memory = project.ask("status"), rules.AlertMemory({})

    assert away["plans"][0]["tasks"][0]["waits_for"] == "host"
    blips = [(away, 0), (away, 100), (up, 101), (away, 102), (away, 200)]
    assert not any(say(memory, *each) for each in blips)
    assert memory.is_timing()
    assert say(memory, away, 300) == [("host_lost",)]
    assert not memory.is_timing()
    restarted = rules.AlertMemory(memory.sent)
    still = [(away, 0), (away, 500), (up, 501), (away, 502), (away, 900), (up, 901), (up, 999), (away, 1000)]
    assert not any(say(restarted, *each) for each in still)
    assert say(restarted, away, 1200) == [("host_lost",)]


def test_a_plan_whose_hosts_never_answered_is_left_to_their_alert_only_by_a_resident_daemon(project):
    project.configure(hosts={"far": {"connect": ["false"], "ak": "builtin"}})
    project.plan(task("a"))
    project.serve()
    project.dwpd("submit", "1")
    assert project.reaches("error")["waits_for"] == "host"
    status = project.ask("status")
    assert [each.kind for each in rules.causes(status)] == ["host_lost"]
    for_one_command = status | {"daemon": {"resident": False}}
    assert [each.kind for each in rules.causes(for_one_command)] == ["host_lost", "needs_person"]


def status_of(**tasks):
    fields = ("state", "reason", "next")
    listed = [
        {"id": f"T-{name}", "waits_for": None, **dict(zip(fields, each, strict=True))}
        for name, each in tasks.items()
    ]
    plan = {"folder": "/plan", "state": "running", "reason": None, "limits": [], "tasks": listed}
    return {"daemon": {"resident": True}, "hosts": [], "plans": [plan]}


RUNNING, DONE = ("running", "at work", None), ("completed", None, None)


def test_each_pane_has_an_alert_of_its_own_which_is_forgotten_once_it_has_been_answered():
    asking = status_of(a=("running", "it asks", "go there"), b=("running", "it asks", "go there"))
    for each in asking["plans"][0]["tasks"]:
        each["waits_for"] = "pane"
    memory, answered = rules.AlertMemory({}), status_of(a=RUNNING, b=RUNNING)
    assert say(memory, asking) == [("needs_person", "T-a"), ("needs_person", "T-b")]
    assert not say(memory, answered, 1) and memory.is_timing()
    assert not say(memory, answered, 1 + rules.CALM_S) and not memory.is_timing()
    assert len(say(memory, asking, 2 + rules.CALM_S)) == 2


def test_the_same_failure_is_said_again_only_after_progress():
    def failed(name, when):
        return "needs_parent", f"{name} failed: it exited at once; next try at {when}", "dwpd run 1"

    memory = rules.AlertMemory({})
    first = status_of(a=failed("a-1", "Oct 31 23:59:59"), b=failed("b-1", "Oct 31 23:59:59"), c=RUNNING)
    assert say(memory, first) == [("needs_person", "T-a", "T-b")]
    assert not say(memory, status_of(a=RUNNING, b=RUNNING, c=RUNNING), 1)
    assert not say(memory, status_of(a=RUNNING, b=RUNNING, c=RUNNING), 900)
    again = status_of(a=failed("a-2", "Nov 01 00:10:00"), b=RUNNING, c=DONE)
    assert not say(memory, again, 901)
    assert not say(memory, status_of(a=RUNNING, b=RUNNING, c=DONE), 902)
    assert not say(memory, again, 903)
    assert not say(memory, status_of(a=RUNNING, b=DONE, c=DONE), 904)
    assert say(memory, status_of(a=failed("a-3", "Nov 01 00:20:00"), b=DONE, c=DONE), 905) == [
        ("needs_person", "T-a")
    ]


def test_a_blocked_pane_is_one_alert(project, herdr, inbox):
    project.addons["herdr"] = {"enabled": True}
    agent = herdr.agent('dialog "May I go on?"; echo right > a.txt; reply "All done"')
    project.configure(
        agent={"kind": "claude"}, commands={"claude": agent}, tasks={"T-a": {"transport": "interactive"}}
    )
    project.plan(task("a"))
    project.serve()
    project.dwpd("submit", "1")
    until(inbox.read)
    assert project.tasks()["a"]["waits_for"] == "pane"
    project.dwpd("stop")
    (alert,) = inbox.read()
    assert "May I go on?" in alert["body"] and alert["next"].startswith("dwpd attach ")
