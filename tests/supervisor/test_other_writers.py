"""A running dwpd shares a plan with a writer that locks and appends as the reference pack does."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from tests.support.pack_writer import STALE_AFTER_S, PackWriter
from tests.support.project import task
from tests.support.tools import until

pytestmark = pytest.mark.long


@contextmanager
def frozen(daemon):
    # The pack deletes a lock on the strength of an earlier look at it, a race that no other writer can
    # close. Freezing dwpd for that instant keeps it out of these tests, and changes no step of the pack's.
    daemon.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    try:
        yield
    finally:
        daemon.send_signal(signal.SIGCONT)


def test_a_writer_on_the_packs_protocol_appends_beside_dwpd_and_nothing_is_lost_or_numbered_twice(project):
    names = list("abcd")
    pack = PackWriter(project.plan(*map(task, names)))
    daemon = project.serve()
    written = []

    def write_once_more():
        if pack.acquire(lambda: frozen(daemon)):
            pack.load()
            time.sleep(0.02)  # The pack holds the lock through a command, which gives dwpd time to want it.
            assert pack.is_unchanged()
            written.append(pack.append(f"note {len(written)}"))
            pack.release()
        return len(project.marks("landed")) == len(names)

    project.dwpd("submit", project.folder)
    until(write_once_more)
    project.reaches("completed")

    events = project.events()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event for event in events if event["actor"]["identity"] == "pack"] == written
    first, *_, last = (event["seq"] for event in project.events("delegation"))
    assert any(first < event["seq"] < last for event in written)
    assert sorted(project.landed()) == names
    assert [len(project.starts(name)) for name in names] == [1] * len(names)
    project.assert_sound()


def a_gate_outlasts_the_lock(project, pack):
    """The pack never refreshes its lock, and does not look at the journal again after a gate."""
    until(pack.acquire)
    pack.load()
    assert pack.is_unchanged()
    pack.sign(age_s=STALE_AFTER_S + 1)
    project.tell("a")
    until(lambda: project.marks("landed"))
    project.wait_for("b started")


def a_lock_is_taken_before_it_is_signed(project, pack):
    """A second writer of the pack's finds no `owner.json` yet, and both go on as the holder."""
    project.tell("a")
    project.wait_for("b started")
    other = PackWriter(project.folder)
    until(pack.acquire)
    with frozen(*project.children):  # It may be waiting for the lock, to write its progress files.
        (pack.lock / "owner.json").unlink()  # Back to just after its mkdir.
        assert other.acquire()
    pack.sign()
    pack.load()
    other.load()
    assert pack.is_unchanged() and other.is_unchanged()
    other.append("the other holder")


@pytest.mark.parametrize("race", [a_gate_outlasts_the_lock, a_lock_is_taken_before_it_is_signed])
def test_a_collision_from_the_packs_own_race_shows_in_status_and_costs_no_record(project, race):
    pack = PackWriter(project.plan(task("a"), task("b", after=["a"])))
    project.agent("a", "tell 'a started'; await a; echo right > a.txt")
    project.agent("b", "tell 'b started'; await b; echo right > b.txt")
    project.serve()
    project.dwpd("submit", project.folder)
    project.wait_for("a started")

    race(project, pack)
    late = pack.append("the late one")
    pack.release()
    collided = pack.journal.read_bytes()
    line = project.events().index(late) + 1

    until(lambda: project.ask("status")["plans"][0]["state"] == "error")
    [plan] = project.status()["plans"]
    assert f"journal.ndjson, line {line}: `seq` {late['seq']} " in plan["reason"]
    assert "two writers collided" in plan["reason"]
    assert "collided" in project.dwpd("status").stdout
    assert pack.journal.read_bytes() == collided

    # The remedy that status gives.
    *before, last = collided.splitlines(keepends=True)
    assert f"renumber it {line}" in plan["reason"]
    pack.journal.write_bytes(b"".join(before) + last.replace(b'"seq":%d' % late["seq"], b'"seq":%d' % line))
    project.tell("b")
    project.reaches("completed")
    assert project.events(statement="the late one") == [late | {"seq": line}]
    assert project.landed() == ["a", "b"] and len(project.starts("b")) == 1
    project.assert_sound()
