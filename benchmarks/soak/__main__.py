"""Plan after plan over two SSH hosts, while a person uses git, and the daemon and git are killed.

    make soak ARGS="--lanes 3 --delegations 60 --kills 1"

Tasks overlap, meet usage limits, do wrong work, are reviewed and continue their conversations. Agents and
checks run on the hosts, in the sandbox. The agent is a shell script that prints Codex's events, and the hosts
are OpenSSH servers on loopback. It exits 0 if every plan finished with each task landed once, and what the
daemon holds stayed flat.
"""

import argparse
import os
import random
import shlex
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

from benchmarks.scratch import await_clean_up, start_daemon, use_scratch_home, write_settings
from benchmarks.soak.plans import CODEX, Checkout, submit_plan
from dwp.control import client
from dwp.errors import DwpError
from dwp_transports.runner.sandbox.bubblewrap import NoSandbox, try_out
from tests.support.chaos.kills import kill_git
from tests.support.sshd import Sshd, has_openssh

PROFILES = ("one", "two", "three")
KILLS_END = 0.5  # The rest of the run is one daemon's, so that a leak has time to show.
MIB = 1 << 20


class Sample(NamedTuple):
    seconds: float
    daemon: int
    delegations: int
    landed: int
    rss_mib: float
    descriptors: int
    state_mib: float
    hosts_mib: float
    worktrees: int
    plans_mib: float
    git_mib: float


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag, default, meaning in [
        ("lanes", 10, "plans at once"),
        ("tasks", 20, "tasks in a plan"),
        ("repositories", 4, "repositories that hold them"),
        ("delegations", 2000, "the fewest delegations, over all plans"),
        ("slots", 4, "agents at once on each host"),
        ("kills", 8, "SIGKILLs of the daemon, all in the first half"),
        ("limits", 0.03, "the share of tasks whose first run meets a usage limit"),
        ("wrong", 0.07, "the share of tasks whose first run does wrong work"),
        ("reviews", 0.1, "the share of tasks that an agent reviews, and sends back once"),
        ("events", 0.2, "the chance in each second of a git command of the person's, or a kill of git"),
        ("samples", 40, "rows of measurements"),
        ("patience", 300, "seconds with no landing before giving up"),
        ("growth", 0.25, "the share by which a figure may grow and count as flat"),
        ("seed", 1, "chooses the tasks that go wrong, and the events"),
    ]:
        parser.add_argument(f"--{flag}", type=type(default), default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    sizes = options.lanes, options.tasks, options.repositories, options.slots, options.samples
    if min(*sizes, options.delegations) < 1:
        parser.error("each size must be at least 1")
    shares = options.limits, options.wrong, options.reviews
    if min(*shares, options.kills) < 0 or sum(shares) > 1:
        parser.error("--kills and the shares may not be negative, nor the shares together exceed 1")
    try:
        try_out(private_network=False)
    except NoSandbox as error:
        parser.error(str(error))
    if not has_openssh():
        parser.error("this needs OpenSSH's sshd and, for root, the account that .ci/run makes")
    return options


def worktrees_of(hosts):
    """Each is as large as the repository, to which every task adds. So they are counted, and not weighed."""
    places = "worktrees/_*.git", "check-worktrees/*.git", "spares/*/*", "trash/*"
    return sum(len(list((host.home / "dwpd").glob(place))) for host in hosts for place in places)


def mib_under(*roots):
    """The disk used under `roots` outside worktrees, as (all else, git objects). Files come and go."""
    used = Counter()
    for root in roots:
        for folder, below, files in os.walk(root):
            below[:] = set(below) - {"worktrees", "check-worktrees", "spares", "trash"}
            is_object = "objects" in Path(folder).relative_to(root).parts
            for name in [".", *files]:
                with suppress(OSError):
                    used[is_object] += Path(folder, name).lstat().st_blocks * 512
    return used[False] / MIB, used[True] / MIB


class Soak:
    def __init__(self, root, hosts, options):
        self.root, self.hosts, self.options = root, hosts, options
        self.state = Path(os.environ["DWPD_HOME"])
        self.chance = random.Random(options.seed)
        count = min(options.repositories, options.lanes)
        self.checkouts = [Checkout(root / f"repo{number}", self.chance) for number in range(count)]
        self.plans, self.events = [], Counter()
        self.marks = hosts[0].folder / "marks"
        self.daemon, self.daemons = None, 0
        self.samples = []
        self.began = time.monotonic()
        self.configure()

    def configure(self):
        self.marks.mkdir()
        self.hosts[0].hand_over(self.marks)
        (programs := self.hosts[0].folder / "programs").mkdir()
        (programs / "codex").write_text(CODEX.replace("MARKS", shlex.quote(str(self.marks))))
        (programs / "codex").chmod(0o755)
        for host in self.hosts:
            folders = " ".join(f".local/share/agentkit/profiles/codex/{name}" for name in PROFILES)
            host.on_login(f"mkdir -p {folders}")
        usual = {"slots": self.options.slots, "gate_slots": 2, "path": [str(programs)]}
        settings = {
            "agent": {"kind": "codex", "profiles": [f"@{name}" for name in PROFILES]},
            "hosts": {host.alias: host.entry(dir=str(host.home / "dwpd"), **usual) for host in self.hosts},
            "sandbox": {"enabled": True, "write": [str(self.marks)]},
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

    def starts(self):
        file = self.marks / "starts"
        return file.read_text().split() if file.exists() else []

    def sample(self, landed):
        process = psutil.Process(self.daemon.pid)
        # The fewest of several readings leaves out the pipes of git commands under way.
        descriptors = min(time.sleep(0.05) or process.num_fds() for _ in range(10))
        state, hosts = mib_under(self.state), mib_under(*(host.home / "dwpd" for host in self.hosts))
        objects = sum(mib_under(*(each.repo / ".git" for each in self.checkouts))) + state[1] + hosts[1]
        plans = sum(mib_under(*(plan.folder for plan in self.plans)))
        counts = time.monotonic() - self.began, self.daemons, len(self.starts()), landed
        held = process.memory_info().rss / MIB, descriptors, state[0], hosts[0], worktrees_of(self.hosts)
        self.samples.append(Sample(*counts, *held, plans, objects))
        print_row(f"{each:.1f}" if isinstance(each, float) else each for each in self.samples[-1])

    def run(self):
        """Returns once every plan is complete, or nothing has landed for too long."""
        options = self.options
        print(f"{options.lanes} lanes, {len(self.checkouts)} repositories, in {self.root}")
        print_row(Sample._fields)
        self.start_daemon()
        most_landed, moved_at, next_sample = 0, time.monotonic(), 0
        while time.monotonic() - moved_at < options.patience:
            time.sleep(1)
            if self.daemon.poll() is not None:
                raise DwpError(f"daemon {self.daemons} exited by itself with status {self.daemon.returncode}")
            plans, runs = self.status()["plans"], len(self.starts())
            landed = sum(task["state"] == "completed" for plan in plans for task in plan["tasks"])
            if landed > most_landed:
                most_landed, moved_at = landed, time.monotonic()
            if runs >= next_sample:
                self.sample(landed)
                next_sample = runs + max(1, options.delegations // options.samples)
            self.follow_advice(plans)
            at_work = sum(plan["state"] != "completed" for plan in plans)
            if runs < options.delegations:
                self.add_plans(options.lanes - at_work)
                self.disturb(runs / options.delegations)
            elif not at_work:
                self.sample(landed)
                return

    def status(self):
        return client.ask(self.state, "status").result

    def add_plans(self, count):
        for number in range(len(self.plans), len(self.plans) + count):
            checkout = self.checkouts[number % len(self.checkouts)]
            self.plans.append(submit_plan(checkout, number, self.options, self.chance))

    def disturb(self, progress):
        if self.daemons <= self.options.kills and progress >= KILLS_END * self.daemons / self.options.kills:
            self.kill_daemon()
            self.start_daemon()
            self.events["daemon killed"] += 1
        elif self.chance.random() < self.options.events:
            homes = {str(Path.home()): "local"} | {str(host.home): "far" for host in self.hosts}
            if self.chance.random() < 0.5:
                self.events[f"git {self.chance.choice(self.checkouts).person.act()}"] += 1
            elif kill_git(homes):
                self.events["git killed"] += 1

    def follow_advice(self, plans):
        """As for a landing that the person has dropped."""
        for command in {task["next"] for plan in plans for task in plan["tasks"] if task["next"]}:
            if command.startswith(("dwpd recheck", "dwpd retry")):
                subprocess.run(shlex.split(command), cwd=self.root, capture_output=True)
                self.events["advice followed"] += 1

    def faults(self):
        status = self.status()
        for plan in status["plans"]:
            if plan["state"] != "completed":
                waits = (each["reason"] for each in plan["tasks"] if each["state"] != "completed")
                yield f"{plan['folder']} is {plan['state']}: {plan['reason'] or next(waits, '')}"
        for checkout in self.checkouts:
            checkout.person.assert_untouched()
            checkout.person.finish()
        for plan in self.plans:
            yield from plan.faults()
        yield from (
            f"{name} ran {count} times" for name, count in Counter(self.starts()).items() if count > 1
        )
        runs = status["delegations"]
        tally = Counter(each for run in runs for each in (run["state"], run["role"], f"on {run['host']}"))
        tally["resumed"] = sum(run["resumed"] for run in runs)
        self.events.update(each.name.rpartition("-")[2] for each in self.marks.iterdir() if each.is_dir())
        print(f"\n{len(self.plans)} plans")
        for title, counts in ("delegations", tally), ("injected", self.events):
            print(f"{title}:", ", ".join(f"{count} {what}" for what, count in sorted(counts.items())))

    def growth(self):
        """Compare the last daemon with itself, once warm and while still loaded."""
        last = [each for each in self.samples[:-1] if each.daemon == self.daemons][1:]
        if (third := len(last) // 3) < 2:
            print("growth: not judged, as the last daemon gave too few samples")
            return
        noises = {"rss_mib": 0, "descriptors": 8, "state_mib": 2, "hosts_mib": 2, "worktrees": 8}
        for field, noise in noises.items():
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
            faults = [*soak.faults(), *soak.growth()]
            subprocess.run(["dwpd", "stop"], cwd=root, check=True, stdout=subprocess.DEVNULL)
        except DwpError as error:
            faults = [str(error)]
        except subprocess.CalledProcessError as error:
            faults = [f"{error} {error.stderr}"]
    if faults:
        sys.exit("\n".join([*faults[:20], f"{len(faults)} faults; the logs and plans are in {root}"]))
    await_clean_up()
    shutil.rmtree(root)
    print("Every plan finished, and each task landed once.")


if __name__ == "__main__":
    main()
