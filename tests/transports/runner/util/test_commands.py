import os
import threading

import pytest

from dwp_transports.runner.util.commands import ProbeFailed, probe, run_bounded
from tests.support.hosts import alive
from tests.support.tools import until

ORPHAN = "(setsid sh -c 'echo $$ > p; mv p pid; exec sleep 600' &); while [ ! -e pid ]; do sleep 0.02; done\n"


def sh(script, **options):
    return run_bounded(["sh", "-c", script], **{"timeout_s": 60, "cap": 1000, **options})


def test_a_command_gets_no_input_and_only_the_given_environment():
    done = sh('cat; echo "$A$HOME"; echo oops >&2; exit 3', env={"A": "a", "PATH": os.environ["PATH"]})
    assert done == (3, b"a\n", b"oops\n", False, False)


def test_long_output_keeps_its_head_and_tail():
    done = sh("printf start; head -c 5000000 /dev/zero; printf close", cap=10)
    assert done.truncated and done.stdout == b"start\n[... 5000000 bytes cut ...]\nclose"


def test_an_orphan_that_holds_the_pipes_is_ended_after_a_normal_exit(tmp_path):
    done = sh(ORPHAN, cwd=tmp_path)
    assert (done.exit_code, done.timed_out) == (0, False)
    assert not alive(int((tmp_path / "pid").read_text()))


def test_a_command_that_closes_its_pipes_and_ignores_term_still_times_out():
    done = sh("trap '' TERM; exec env -i sleep 600 >&- 2>&-", timeout_s=0.5)
    assert done.timed_out and done.exit_code < 0


def test_a_stop_ends_its_own_tree_and_no_other(tmp_path):
    stop = threading.Event()
    thread = threading.Thread(target=lambda: sh(ORPHAN + "sleep 600", cwd=tmp_path, stop=stop))
    thread.start()
    until((tmp_path / "pid").exists)
    orphan = int((tmp_path / "pid").read_text())
    sh("true")
    survived = alive(orphan)
    stop.set()
    thread.join()
    assert survived and not alive(orphan)


def test_a_program_that_is_not_run_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tool").write_text("#!/no/such/interpreter\n")
    (tmp_path / "tool").chmod(0o755)
    for path, reason in ("/nowhere", "not installed"), (".", "relative PATH"), (tmp_path, "failed to start"):
        with pytest.raises(ProbeFailed, match=reason):
            probe(["tool"], env={"PATH": str(path)}, timeout_s=10, cap=100)
    with pytest.raises(FileNotFoundError):
        run_bounded(["no-such-program"], timeout_s=10, cap=100)
