"""The benchmarks use dwpd's internals, so a change there can break them unnoticed. No speed is judged."""

import re
import shutil
import sys

import pytest

from benchmarks.figures import Unmeasured
from benchmarks.peers import HOW_TO_GET, program
from tests.support.sshd import need_openssh
from tests.support.tools import PROJECT, missing_peer, run


@pytest.mark.long
@pytest.mark.timeout(400)
def test_the_benchmarks_measure_at_a_small_size():
    need_openssh()
    if not shutil.which("chromium"):
        missing_peer("Chromium is not installed")
    try:
        for name in HOW_TO_GET:
            program(name)
    except Unmeasured as error:
        missing_peer(str(error))
    measures = "1", "3", "4", "5", "7", "13", "14", "15", "16"

    small = "--scale", "0.02", "--runs", "1"
    done = run(sys.executable, "-m", "benchmarks.bench", *measures, *small, cwd=PROJECT, expect=0)

    assert [each for each in measures if not re.search(rf"\| {each} +\|", done.stdout)] == []
