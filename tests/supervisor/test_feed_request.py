"""The request `events` of a real daemon."""

import json
import shlex
import socket
import sys

import pytest

from dwp.control import wire
from dwp.errors import DwpError
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import until

pytestmark = pytest.mark.long


class Reader:
    def __init__(self, project):
        self.project, self.seen = project, set()
        self.cursor = project.ask("events")["cursor"]

    def read(self, **options):
        news = self.project.ask("events", since=self.cursor, **options)
        assert not news["missed"]
        self.cursor = news["cursor"]
        self.seen |= {(each["kind"], each["plan"], each["name"]) for each in news["changes"]}
        return news["changes"]


def test_a_reader_that_looks_only_after_news_follows_a_plan_to_its_end(project):
    folder = str(project.plan(task("a")))
    project.agent("a", "tell begun; await go; echo right > a.txt")
    project.serve()
    reader = Reader(project)
    project.dwpd("submit", "1")
    project.wait_for("begun")
    until(lambda: reader.read() and ("heartbeat", folder, project.starts("a")[0]) in reader.seen)
    project.tell("go")
    until(lambda: reader.read() and project.ask("status")["plans"][0]["state"] == "completed")
    assert project.landed() == ["a"]
    assert {("journal", folder, None), ("plan", folder, None)} <= reader.seen


def test_a_lane_that_reconciles_to_the_same_result_is_no_news_but_another_writer_is(project):
    folder = str(project.plan(task("mine", parallel_safe=False)))
    project.serve()
    until(lambda: project.ask("status")["hosts"][0]["state"] == "up")
    project.dwpd("submit", "1")
    reconciled_at = project.reaches("needs_parent")["as_of"]
    reader = Reader(project)
    until(lambda: project.reaches("needs_parent")["as_of"] > reconciled_at)
    assert reader.read(wait_s=0) == []
    project.ledger("start", "--task", "T-mine")
    # A writer that is slow to release the lock is news too, which may come first.
    news = {"kind": "journal", "plan": folder, "name": None}
    until(lambda: news in reader.read(plan=f"{folder}/", wait_s=20))


def test_a_lost_host_is_news(project):
    (far,) = far_hosts(project, far={})
    project.serve()
    until(lambda: project.ask("status")["hosts"][0]["state"] == "up")
    reader = Reader(project)
    far.cut()
    until(reader.read)
    assert reader.seen == {("host", None, "far")}


def test_a_stop_answers_a_waiting_reader_and_its_cursor_is_no_good_to_the_next_daemon(project):
    daemon = project.serve()
    until(lambda: project.ask("status")["hosts"][0]["state"] == "up")
    reader = Reader(project)
    with socket.socket(socket.AF_UNIX) as waiting, waiting.makefile("rb") as lines:
        with wire.address(project.state) as address:
            waiting.connect(address)
        lines.readline()  # The greeting shows that the daemon has taken this reader before the stop.
        waiting.sendall(wire.encode({"op": "events", "since": reader.cursor, "wait_s": 20}))
        for bad in {"wait_s": 21}, {"wait_s": float("nan")}, {"since": 7}, {"since": "1" * 9999}:
            with pytest.raises(DwpError, match="bad request"):
                project.ask("events", **bad)
        project.dwpd("stop")
        news = json.loads(lines.readline())["result"]
        assert (news["changes"], news["missed"], daemon.wait()) == ([], False, 0)
    project.serve()
    assert project.ask("events", since=reader.cursor)["missed"]


def test_an_agent_may_read_the_feed(project):
    code = (
        "import json, pathlib; from dwp.control import client; "
        f"print(json.dumps(client.ask(pathlib.Path({str(project.state)!r}), 'events').result))"
    )
    project.plan(task("a"))
    project.agent("a", f'{shlex.join([sys.executable, "-c", code])} > "$SIGNALS/news"; echo right > a.txt')
    project.run()
    assert json.loads((project.signals / "news").read_text())["cursor"]
