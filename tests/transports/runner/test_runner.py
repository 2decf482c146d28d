"""The runner as a program, and its pure parts."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp_transports import runner
from dwp_transports.runner.rpc.heartbeat import BEAT_ID
from dwp_transports.runner.run.log import FinalEvents, Log
from dwp_transports.runner.util import frames
from dwp_transports.runner.util.commands import cut_mark
from tests.support.hosts import oldest_python
from tests.support.tools import missing_peer


def hello(folder):
    return frames.encode(frames.Frame({"id": 7, "dir": str(folder), "path": [], "launcher": {}}))


def test_the_runner_starts_on_the_oldest_python_from_a_copy_in_any_folder(tmp_path):
    python = oldest_python() or missing_peer("needs Python 3.9, as python3.9 or from pyenv")
    copy = shutil.copytree(Path(runner.__file__).parent, tmp_path / "0a.1b-2c")
    done = subprocess.run(
        [python, "-I", "-S", copy / "__main__.py"], input=hello(tmp_path), capture_output=True
    )
    assert frames.read(io.BytesIO(done.stdout)).header == {"id": 7, "worktrees": str(tmp_path / "worktrees")}


def test_a_runner_leaves_when_its_controller_stays_silent(tmp_path):
    argv = [sys.executable, "-I", "-S", Path(runner.__file__).with_name("__main__.py")]
    with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        process.stdin.write(frames.encode(frames.Frame({"id": BEAT_ID, "silence_s": 0.1})) + hello(tmp_path))
        process.stdin.flush()
        assert process.wait(60) == 1
        assert process.stderr.read() == b"the controller was silent for 0.4 s\n"


@pytest.mark.parametrize(
    ("stream", "problem"),
    [
        (b"Welcome to the machine", "expected a frame"),
        (frames.PREFIX.pack(b"DWP", 2, 0, 0), "protocol 2"),
        (frames.PREFIX.pack(b"DWP", 1, 2, 1 << 30), "over the limit"),
        (frames.PREFIX.pack(b"DWP", 1, 1, 0) + b"{", "not JSON"),
        (frames.PREFIX.pack(b"DWP", 1, 2, 0) + b"[]", "no id"),
    ],
)
def test_a_bad_frame_is_refused(stream, problem):
    with pytest.raises(frames.BadFrame, match=problem):
        frames.read(io.BytesIO(stream))


@given(st.lists(st.binary(max_size=40), max_size=8))
def test_a_log_accounts_for_every_byte(tmp_path_factory, chunks):
    log, whole = Log(tmp_path_factory.mktemp("log"), 64), b"!" + b"".join(chunks)
    for chunk in b"!", *chunks:
        log.add(chunk)
    log.join_tail()
    log.join_tail()
    kept = log.path.read_bytes()
    if len(whole) <= 64:
        assert kept == whole
    else:
        assert kept in [
            whole[:48] + cut_mark(len(whole) - 48 - tail) + whole[-tail:] for tail in range(9, 17)
        ]


def test_only_the_last_closing_events_are_kept_and_they_are_clipped():
    lines = [json.dumps({"type": "error", "n": n}) for n in range(10)]
    lines += ['torn {"type": "result"}', json.dumps({"type": "result", "result": "x" * 100_000})]
    stream, events = "\n".join(lines).encode(), FinalEvents()
    for start in range(0, len(stream), 7):
        events.add(stream[start : start + 7])
    expected = [{"type": "error", "n": n} for n in range(3, 10)] + [{"type": "result", "result": "x" * 4000}]
    assert events.so_far() == expected
