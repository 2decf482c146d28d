"""The repository, agent and gates that every side is given. Task `T-n7` rewrites the seventh file."""

import json
import os
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.figures import Unmeasured, command, timed
from benchmarks.scratch import await_clean_up, make_plan, start_daemon, write_settings
from tests.support import contracts
from tests.support.tools import git, make_repo

REWRITE = 'n=${DWP_TASK#T-n}; echo "right $n" > "d$((n / 100))/f$n.txt"'


def file_of(number):
    return f"d{number // 100}/f{number}.txt"


@cache
def _origin(files):
    (path := Path.home() / f"origin{files}").mkdir()
    git(path, "init", "-q")
    git(path, "config", "gc.auto", "0")  # Or it would pack in the background of the first measurement.
    make_repo(path, {file_of(number): f"line of file {number}\n" * 50 for number in range(files)})
    git(path, "gc", "-q")
    return path


class Workload:
    """A fresh clone, with independent tasks to do in it."""

    def __init__(self, *, tasks, width, files=200, agent=REWRITE, before_gate=""):
        self.root = Path(tempfile.mkdtemp(dir=Path.home()))
        self.repo, self.state = self.root / "repo", self.root / "state"
        self.width, self.agent = width, ["sh", "-c", agent]
        self.gates = {f"T-n{each}": f"{before_gate}grep right {file_of(each)}" for each in range(tasks)}
        git(self.root, "clone", "-q", _origin(max(files, tasks)), self.repo)

    def plan(self, *, surface=None, **settings):
        """Write the tasks as a plan, and point dwpd at an empty state directory."""
        os.environ["DWPD_HOME"] = str(self.state)
        usual = {"agent": {"kind": "script"}, "commands": {"script": self.agent}, "fan_out": self.width}
        write_settings(usual | {"hosts": {"local": {"ak": "builtin", "slots": self.width}}} | settings)
        tasks = [
            contracts.task(name, surface=surface or file_of(number), check=gate)
            for number, (name, gate) in enumerate(self.gates.items())
        ]
        self.folder = make_plan(self.repo, "PLAN_001_the_bench", tasks)

    def dwpd(self, *arguments):
        return command("dwpd", *arguments, cwd=self.repo)

    @contextmanager
    def daemon(self):
        daemon = start_daemon(self.root / "daemon.log")
        try:
            yield daemon
            self.dwpd("stop", "--cancel")
            daemon.wait()
        finally:
            daemon.kill()
            daemon.wait()

    def events(self):
        lines = (self.folder / "journal.ndjson").read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in lines]

    def time(self, side, *arguments):
        """The seconds in which `side` does every task, if it does them right."""
        os.sync()  # What the set-up wrote is not for this side's first fsync to pay for.
        seconds = timed(side, *arguments)
        self.verify()
        return seconds

    def time_dwpd(self, **settings):
        self.plan(**settings)
        seconds = self.time(self.dwpd, "run", self.folder)
        await_clean_up()  # Or the next side would pay for it.
        return seconds

    def verify(self):
        landed = git(self.repo, "log", "--format=%(trailers:key=DWP-Task,valueonly)", "main").split()
        if sorted(landed) != sorted(self.gates):
            raise Unmeasured(f"{self.repo} has {len(landed)} landings for {len(self.gates)} tasks")
        for number in range(len(self.gates)):
            if (self.repo / file_of(number)).read_text() != f"right {number}\n":
                raise Unmeasured(f"{self.repo / file_of(number)} does not hold its task's work")
        if git(self.repo, "status", "--porcelain"):
            raise Unmeasured(f"{self.repo} differs from its branch")
