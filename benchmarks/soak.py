"""Many lanes over two SSH hosts, with usage limits, wrong work and daemon kills.

    make soak ARGS="--lanes 3 --delegations 30 --kills 1"

It exits 0 if every lane finished with each task landed once, and what the daemon holds stayed flat.
The agent is a shell script that prints Codex's events. The hosts are OpenSSH servers on loopback.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.scratch import make_plan, start_daemon, use_scratch_home, write_settings
from dwp.control import client
from dwp.errors import DwpError
from tests.support.project import task
from tests.support.sshd import Sshd, has_openssh
from tests.support.tools import git, make_repo, until

PROFILES = ("one", "two", "three")
WIDTH = 4  # tasks of one lane that may run at once
KILLS_END = 0.5  # The rest of the run is one daemon's, so that a leak has time to show.
MIB = 1 << 20

# A task's name says what befalls its first run. Both hosts see $1, where `mkdir` tells which run that is.
AGENT = r"""
cat > /dev/null
NAME=${DWP_TASK#T-}
echo "$DWP_DELEGATION" >> "$1/starts"
echo '{"type":"thread.started","thread_id":"'$$'"}'
echo '{"type":"turn.started"}'
WORK=right
case $NAME in
*-limit) if mkdir "$1/$NAME" 2> /dev/null; then
    echo half > "$NAME.txt"
    echo '{"type":"turn.failed","error":{"message":"You'\''ve hit your usage limit. Try again later."}}'
    exit 1
fi ;;
*-wrong) if mkdir "$1/$NAME" 2> /dev/null; then WORK=wrong; fi ;;
esac
echo $WORK > "$NAME.txt"
echo '{"type":"item.completed","item":{"id":"item_0","type":"agent_message","text":"Done."}}'
echo '{"type":"turn.completed","usage":{"input_tokens":900,"cached_input_tokens":0,"output_tokens":100}}'
"""


class Lane(NamedTuple):
    repo: Path
    folder: Path
    tasks: list[str]


class Sample(NamedTuple):
    seconds: float
    daemon: int
    delegations: int
    landed: int
    rss_mib: float
    descriptors: int
    state_mib: float
    hosts_mib: float
    plans_mib: float
    git_mib: float


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag, default, meaning in [
        ("lanes", 10, "plans"),
        ("repositories", 4, "repositories that hold them"),
        ("delegations", 2000, "the fewest delegations, over all lanes"),
        ("slots", 4, "agents at once on each host"),
        ("kills", 8, "SIGKILLs of the daemon, all in the first half"),
        ("limits", 0.03, "the share of tasks whose first run meets a usage limit"),
        ("wrong", 0.07, "the share of tasks whose first run does wrong work"),
        ("samples", 40, "rows of measurements"),
        ("patience", 300, "seconds with no landing before giving up"),
        ("growth", 0.25, "the share by which a figure may grow and count as flat"),
        ("seed", 1, "chooses the tasks that go wrong"),
    ]:
        parser.add_argument(f"--{flag}", type=type(default), default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    if min(options.lanes, options.repositories, options.slots, options.samples, options.delegations) < 1:
        parser.error("each size must be at least 1")
    if min(options.limits, options.wrong, options.kills) < 0 or options.limits + options.wrong > 1:
        parser.error("--kills, --limits and --wrong may not be negative, nor the two shares exceed 1")
    if not has_openssh():
        parser.error("this needs OpenSSH's sshd and, for root, the account that .ci/run makes")
    return options


def make_lanes(root, options):
    chance, names, runs = random.Random(options.seed), [[] for _ in range(options.lanes)], 0
    shares = [options.limits, options.wrong, 1 - options.limits - options.wrong]
    while runs < options.delegations:
        for number, lane in enumerate(names):
            (suffix,) = chance.choices(["-limit", "-wrong", ""], shares)
            lane.append(f"l{number}-n{len(lane)}{suffix}")
            runs += 2 if suffix else 1
    repos = [make_repo(root / f"repo{number}") for number in range(min(options.repositories, options.lanes))]
    lanes = []
    for number, lane in enumerate(names):
        repo = repos[number % len(repos)]
        tasks = [task(name, after=[lane[at - WIDTH]] if at >= WIDTH else []) for at, name in enumerate(lane)]
        folder = make_plan(repo, f"PLAN_{number + 1:03}_soak_lane", tasks)
        lanes.append(Lane(repo, folder, [each["id"] for each in tasks]))
    return lanes


def mib_under(*roots):
    """The disk used under `roots`, as (all else, git objects). Files come and go meanwhile."""
    used = Counter()
    for root in roots:
        for folder, _, files in os.walk(root):
            is_object = "objects" in Path(folder).relative_to(root).parts
            for name in [".", *files]:
                with suppress(OSError):
                    used[is_object] += Path(folder, name).lstat().st_blocks * 512
    return used[False] / MIB, used[True] / MIB


class Soak:
    def __init__(self, root, hosts, options):
        self.root, self.hosts, self.options = root, hosts, options
        self.state = Path(os.environ["DWPD_HOME"])
        self.lanes = make_lanes(root, options)
        self.repos = sorted({lane.repo for lane in self.lanes})
        self.marks = hosts[0].folder / "marks"
        self.daemon, self.daemons = None, 0
        self.samples = []
        self.began = time.monotonic()
        self.configure()

    def configure(self):
        self.marks.mkdir()
        self.hosts[0].hand_over(self.marks)
        (agent := self.hosts[0].folder / "agent.sh").write_text(AGENT)
        for host in self.hosts:
            folders = " ".join(f".local/share/agentkit/profiles/codex/{name}" for name in PROFILES)
            host.on_login(f"mkdir -p {folders}")
        settings = {
            "agent": {"kind": "codex", "profiles": [f"@{name}" for name in PROFILES]},
            "commands": {"codex": ["sh", str(agent), str(self.marks)]},
            "hosts": {host.alias: host.entry(slots=self.options.slots) for host in self.hosts},
            "backoff_s": 2,
            "keep_days": 0,
        }
        write_settings(settings)

    def start_daemon(self):
        self.daemons += 1
        self.daemon = start_daemon(self.root / f"daemon{self.daemons}.log", self.options.patience)

    def kill_daemon(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()

    def landed(self):
        return sum(int(git(repo, "rev-list", "--count", "--grep=^DWP-Task:", "main")) for repo in self.repos)

    def starts(self):
        file = self.marks / "starts"
        return file.read_text().split() if file.exists() else []

    def sample(self, landed):
        process = psutil.Process(self.daemon.pid)
        # The fewest of several readings leaves out the pipes of git commands under way.
        descriptors = min(time.sleep(0.05) or process.num_fds() for _ in range(10))
        state, hosts = mib_under(self.state), mib_under(*(host.home for host in self.hosts))
        objects = sum(mib_under(*(repo / ".git" for repo in self.repos))) + state[1] + hosts[1]
        plans = sum(mib_under(*(lane.folder for lane in self.lanes)))
        counts = time.monotonic() - self.began, self.daemons, len(self.starts()), landed
        held = process.memory_info().rss / MIB, descriptors, state[0], hosts[0]
        self.samples.append(Sample(*counts, *held, plans, objects))
        print_row(f"{each:.1f}" if isinstance(each, float) else each for each in self.samples[-1])

    def run(self):
        """Returns once every task has landed, or nothing has for too long."""
        options, total = self.options, sum(len(lane.tasks) for lane in self.lanes)
        print(f"{len(self.lanes)} lanes, {len(self.repos)} repositories, {total} tasks, in {self.root}")
        print_row(Sample._fields)
        self.start_daemon()
        for lane in self.lanes:
            subprocess.run(
                ["dwpd", "submit", lane.folder], cwd=lane.repo, check=True, stdout=subprocess.DEVNULL
            )
        landed, moved_at, next_sample = 0, time.monotonic(), 0
        while landed < total and time.monotonic() - moved_at < options.patience:
            time.sleep(0.5)
            if self.daemon.poll() is not None:
                raise DwpError(f"daemon {self.daemons} exited by itself with status {self.daemon.returncode}")
            if (now := self.landed()) > landed:
                landed, moved_at = now, time.monotonic()
            if landed >= next_sample:
                self.sample(landed)
                next_sample = landed + max(1, total // options.samples)
            if self.daemons <= options.kills and landed >= total * KILLS_END * self.daemons / options.kills:
                self.kill_daemon()
                self.start_daemon()
        with suppress(AssertionError):  # `faults` names whatever is unfinished
            until(lambda: time.sleep(0.5) or not self.unfinished())

    def unfinished(self):
        for plan in client.ask(self.state, "status").result["plans"]:
            if plan["state"] != "completed":
                waits = (each["reason"] for each in plan["tasks"] if each["state"] != "completed")
                return f"{plan['plan']} is {plan['state']}: {plan['reason'] or next(waits, '')}"
        return None

    def faults(self):
        if unfinished := self.unfinished():
            yield unfinished
        for repo in self.repos:
            landed = Counter(git(repo, "log", "--format=%(trailers:key=DWP-Task,valueonly)", "main").split())
            for name in (name for lane in self.lanes if lane.repo == repo for name in lane.tasks):
                if landed[name] != 1:
                    yield f"{name} landed {landed[name]} times"
                elif (repo / f"{name.removeprefix('T-')}.txt").read_text() != "right\n":
                    yield f"{name} landed wrong work"
        tally = Counter()
        for lane in self.lanes:
            events = map(json.loads, (lane.folder / "journal.ndjson").read_text().splitlines())
            runs = [each for each in events if each["type"] == "delegation"]
            launched = Counter(each["delegation_id"] for each in runs if each["state"] == "launched")
            ended = Counter(each["delegation_id"] for each in runs if each["state"] != "launched")
            if launched != ended or set(launched.values()) - {1}:
                yield f"{lane.folder.name}: not every delegation was launched once and ended once"
            for each in runs:
                tally[f"on {each['target']}" if each["state"] == "launched" else each["state"]] += 1
        yield from (
            f"{name} ran {count} times" for name, count in Counter(self.starts()).items() if count > 1
        )
        injected = Counter(each.name.rpartition("-")[2] for each in self.marks.iterdir() if each.is_dir())
        print("\ndelegations:", ", ".join(f"{count} {what}" for what, count in sorted(tally.items())))
        print(f"injected: {injected['limit']} limits, {injected['wrong']} wrong, {self.daemons - 1} kills")

    def growth(self):
        """Compare the last daemon with itself, once warm and while still loaded."""
        last = [each for each in self.samples[:-1] if each.daemon == self.daemons][1:]
        if (third := len(last) // 3) < 2:
            print("growth: not judged, as the last daemon gave too few samples")
            return
        for field, noise in {"rss_mib": 0, "descriptors": 8, "state_mib": 2, "hosts_mib": 2}.items():
            early, late = (
                statistics.median(getattr(each, field) for each in part)
                for part in (last[:third], last[-third:])
            )
            print(f"{field}: {early:.1f} early in the last daemon's life, {late:.1f} late")
            if late > early * (1 + self.options.growth) + noise:
                yield f"{field} grew from {early:.1f} to {late:.1f}"


def print_row(cells):
    print(" ".join(f"{cell:>11}" for cell in cells), flush=True)


def main():
    options = parse_options()
    root = Path(tempfile.mkdtemp(prefix="dwpd-soak-")).resolve()
    use_scratch_home(root / "home")
    with ExitStack() as stack:
        soak = Soak(root, [stack.enter_context(Sshd(name)) for name in ("one", "two")], options)
        stack.callback(soak.kill_daemon)
        try:
            soak.run()
            soak.sample(soak.landed())
            faults = [*soak.faults(), *soak.growth()]
            subprocess.run(["dwpd", "stop"], cwd=root, check=True, stdout=subprocess.DEVNULL)
        except (DwpError, subprocess.CalledProcessError) as error:
            faults = [str(error)]
    if faults:
        sys.exit("\n".join([*faults[:20], f"{len(faults)} faults; the logs and plans are in {root}"]))
    shutil.rmtree(root)
    print("Every lane finished, and each task landed once.")


if __name__ == "__main__":
    main()
