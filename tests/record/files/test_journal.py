import itertools
import json
import os
import subprocess
import sys
import threading
import time

import pytest

from dwp.record.errors import Collision
from dwp.record.format.encoding import compact
from dwp.record.format.events import MAX_LINE_BYTES
from tests.support.ledgers import AGENT, Plan
from tests.support.tools import PROJECT


@pytest.fixture
def plan(tmp_path):
    plan = Plan(tmp_path, git=False).materialized()
    plan.ledger().observe("second", actor=AGENT)
    return plan


def test_a_cut_at_any_byte_loses_no_whole_record_and_is_reported(plan):
    first, last = plan.journal.read_bytes().splitlines(keepends=True)
    for cut in range(1, len(last)):
        plan.journal.write_bytes(first + last[:cut])
        ledger, whole = plan.ledger(), cut == len(last) - 1
        assert ledger.torn != whole
        ledger.observe("after", actor=AGENT)
        assert plan.journal.read_bytes().startswith(first + last * whole)
        assert [event["type"] for event in plan.events()[1 + whole :]] == ["journal_repair", "observation"]
        assert ledger.state.events == plan.events()
        if not whole:
            kept = plan.path / plan.events()[1]["note"].split()[-1]
            assert kept.read_bytes() == last[:cut]
            kept.unlink()


def test_reading_reports_a_tear_and_leaves_it(plan):
    plan.journal.write_bytes(plan.journal.read_bytes()[:-9])
    files = plan.files()
    assert "(1 events; TORN TAIL)" in plan.dwp("inspect").out
    assert plan.files() == files


def test_damage_is_refused_by_file_and_line(plan):
    first, last = plan.journal.read_bytes().splitlines(keepends=True)
    event = json.loads(last)
    for line, problem in [
        (b'{"cut', "more lines follow"),
        (b"\xff", "more lines follow"),
        (b"[]", "not a JSON object"),
        (b"[" * 100_000, "nested"),
        (b"x" * MAX_LINE_BYTES, "16 MiB"),
        (last.strip() * 2, "same line"),
        (first.strip(), "does not rise"),
        (last.strip().replace(b"v7", b"v6"), "mix generations"),
        (compact(event | {"type": "gate_run"}), "`task`"),
        (compact(event | {"seq": True}), "`seq`"),
        (compact(event | {"type": []}), "`type`"),
    ]:
        plan.journal.write_bytes(first + line + b"\n" + last)
        files, error = plan.files(), plan.dwp("project", expect=1).err
        assert "journal.ndjson, line 2: " in error and problem in error
        assert plan.files() == files


def test_a_journal_saved_by_an_editor_reads_the_same(plan):
    events = plan.events()
    plan.journal.write_bytes(b"\xef\xbb\xbf" + plan.journal.read_bytes().replace(b"\n", b"\r\n\r\n"))
    ledger = plan.ledger()
    assert ledger.state.events == events
    assert ledger.observe("third", actor=AGENT)["seq"] == 3


@pytest.mark.parametrize("finished", [True, False])
def test_a_writer_follows_a_roll_even_one_cut_short(plan, finished):
    ledger = plan.ledger()
    (plan.path / "journal-archive-000001-000002.ndjson").write_bytes(plan.journal.read_bytes())
    if finished:
        plan.journal.write_bytes(b"")
    ledger.observe("third", actor=AGENT)
    assert [event["seq"] for event in ledger.state.events] == [1, 2, 3]
    assert plan.dwp("inspect").out.splitlines()[1:] == ["   3 observation "]
    assert ledger.project()["archives"][0]["last_seq"] == 2


def test_a_writer_that_ignores_the_lock_is_noticed(plan):
    ledger = plan.ledger()
    with ledger.locked(), pytest.raises(Collision):
        plan.journal.write_bytes(plan.journal.read_bytes() + compact(plan.events()[1] | {"seq": 3}) + b"\n")
        ledger.observe("also third", actor=AGENT)
    assert len(plan.events()) == 3


def test_processes_appending_at_once_never_repeat_a_seq(plan):
    script = """
import sys
from pathlib import Path
from tests.support.ledgers import AGENT, Ledger, PlanFolder
ledger = Ledger(PlanFolder(Path(sys.argv[1])))
print(flush=True)
sys.stdin.read()
for number in range(40):
    ledger.observe(f"{sys.argv[2]} {number}", actor=AGENT)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": PROJECT}
    writers = [subprocess.Popen([sys.executable, "-c", script, plan.path, name], **pipes) for name in "abcd"]
    plan.lock.mkdir()  # They all begin by contending to break the same dead lock.
    (plan.lock / "owner.json").write_text('{"epoch_ts": 0}')
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 4
    assert [event["seq"] for event in plan.events()] == list(range(1, 163))
    assert len({event["statement"] for event in plan.events()[2:]}) == 160


def test_a_lock_is_broken_only_when_its_holder_is_gone(plan):
    now, nobody = time.time(), 2**31 - 1
    for owner, exit_code in [
        ({"epoch_ts": now, "pid": os.getpid()}, 1),
        ({"epoch_ts": now, "pid": nobody, "host": "elsewhere"}, 1),
        ({"epoch_ts": now, "pid": nobody}, 0),
        ({"epoch_ts": now - 901, "pid": os.getpid()}, 0),
    ]:
        plan.lock.mkdir(exist_ok=True)
        (plan.lock / "owner.json").write_text(json.dumps(owner))
        error = plan.dwp("project --wait 0", expect=exit_code).err
        assert error.startswith("ERROR: another writer holds the plan lock: ") == plan.lock.exists()


def test_an_ownerless_lock_gets_a_grace_period(plan, monkeypatch):
    monkeypatch.setattr("dwp.record.files.lock.OWNERLESS_GRACE_S", 300)
    plan.lock.mkdir()
    plan.dwp("project --wait 0", expect=1)
    os.utime(plan.lock, (0, 0))
    plan.dwp("project --wait 0")


def test_a_writer_waits_its_turn_and_releases_only_its_own_lock(plan):
    holder = plan.ledger()
    waiter = threading.Thread(target=lambda: plan.ledger().observe("waited", actor=AGENT))
    with holder.locked():
        waiter.start()
        holder.observe("held", actor=AGENT)
    waiter.join()
    assert [event["statement"] for event in plan.events()[2:]] == ["held", "waited"]
    with holder.locked():
        (plan.lock / "owner.json").write_text(json.dumps({"epoch_ts": time.time(), "pid": os.getpid()}))
    assert plan.lock.exists()
    plan.dwp("project --force --wait 0")


def test_events_that_share_a_sync_can_be_torn_only_in_the_last_line(plan, monkeypatch):
    ledger, synced = plan.ledger(), [plan.journal.stat().st_size]
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    with ledger.sharing_the_next_sync():
        for number in range(40):
            ledger.observe(f"number {number}", actor=AGENT)

    content = plan.journal.read_bytes()
    assert synced[-1] == len(content)
    assert len(synced) < 20
    for start, end in itertools.pairwise(synced):
        beyond_the_first_block = content[start - start % 4096 + 4096 : end]
        assert b"\n" not in beyond_the_first_block[:-1]
