import os
import signal
import subprocess
import sys

import pytest

from dwp_transports.runner.util.processes import Tree
from tests.support.tools import run

# Each shell waits for the next, and has more to do afterwards. The subshells scatter their pids.
NESTED = """
if [ "$1" = 0 ]; then echo ready; exec sleep 600; fi
for _ in 1 2 3 4 5 6 7 8; do (:); done
sh "$0" $(($1 - 1))
echo "went on" >> "$0.log"
"""
END_THEM = """
import os, subprocess, sys
from dwp_transports.runner.util.processes import Tree

script, root = sys.argv[1:]
first = subprocess.Popen(["sh", script, "30"], stdout=subprocess.PIPE, env={**os.environ, "OURS": script})
first.stdout.readline()
Tree("OURS", script, root={"caller": os.getpid(), "shell": first.pid, "marker": None}[root]).end(60)
print(first.wait())
"""


@pytest.mark.parametrize("root", ["caller", "shell", "marker"])
def test_a_script_that_is_ended_does_not_go_on_to_its_next_command(tmp_path, root):
    (script := tmp_path / "nested").write_text(NESTED)

    done = run(sys.executable, "-c", END_THEM, script, root, expect=0)

    assert int(done.stdout) == -signal.SIGTERM
    assert not script.with_suffix(".log").exists()


def test_a_process_is_found_while_it_starts_another_program(tmp_path):
    (script := tmp_path / "again").write_text('i=0; while [ $((i += 1)) -lt 500 ]; do :; done; exec sh "$0"')
    with subprocess.Popen(["sh", script], env={**os.environ, "OURS": str(script)}) as process:
        try:
            found = [Tree("OURS", str(script)).members() for _ in range(100)]
        finally:
            process.kill()

    assert found == [[process.pid]] * 100
