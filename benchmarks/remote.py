"""Target 4: starting a delegate on a warm SSH host."""

import shutil
import statistics
import time

from benchmarks.figures import Figure, Unmeasured, command, timed
from benchmarks.workload import Workload
from dwp.control import client
from tests.support.sshd import Sshd, has_openssh
from tests.support.tools import git, until

# It tells which commit it was given, and stays quiet so that no landing disturbs the next start.
AGENT = ': > "$HOME/$DWP_TASK.began"; git rev-parse HEAD > "$HOME/$DWP_TASK.head"; exec sleep 3600'


def warm_start(bench):
    if not (has_openssh() and shutil.which("ssh")):
        raise Unmeasured("this needs OpenSSH's ssh and sshd and, for root, the account that .ci/run makes")
    starts = 1 + bench.runs(11)
    work = Workload(tasks=starts, width=starts, agent=AGENT)
    with Sshd() as sshd:
        work.plan(hosts={sshd.alias: sshd.entry(slots=starts)})
        with work.daemon():
            _cold, *warm = [(*_start(work, sshd, task), _ssh(sshd)) for task in work.gates]
    accepted, running, ssh = map(statistics.median, zip(*warm, strict=True))
    yield Figure("Start on a warm SSH host", accepted, "ms", "ssh host true", ssh, most=1 / 3)
    yield Figure("The same, until the agent runs", running, "ms", "ssh host true", ssh)


def _ssh(sshd):
    return timed(command, "ssh", "-F", sshd.config, sshd.alias, "true", errors="replace")


def _start(work, sshd, task):
    """The seconds until the host has the run, and until its agent runs, on a commit that the host lacked."""
    (work.repo / "news.txt").write_text(f"Before {task}\n")
    git(work.repo, "add", "news.txt")
    git(work.repo, "commit", "-qm", f"Make news for {task}")
    asked = time.time()
    accepted = timed(client.ask, work.state, "delegate", plan=str(work.folder), task=task)
    head = sshd.home / f"{task}.head"
    if until(lambda: head.exists() and head.read_text().strip()) != git(work.repo, "rev-parse", "HEAD"):
        raise Unmeasured(f"the agent of {task} was not given the latest commit")
    return accepted, head.with_suffix(".began").stat().st_mtime - asked
