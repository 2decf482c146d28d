"""A repository with a plan, whose agents are shell scripts, driven through the real commands."""

import json
import shlex
import subprocess
from collections import Counter
from contextlib import suppress

import psutil

from dwp.control import client
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import write_atomic
from dwp.record.materialize import materialize
from tests.support import contracts
from tests.support.tools import GitCommands, make_repo, run, until

AGENT = """\
SIGNALS={signals}
echo "$DWP_DELEGATION" >> "$SIGNALS/$DWP_TASK.starts"
ATTEMPT=$(( $(wc -l < "$SIGNALS/$DWP_TASK.starts") ))
NAME=${{DWP_TASK#T-}}
cat > "$SIGNALS/$DWP_TASK.brief$ATTEMPT"
tell() {{ : > "$SIGNALS/$1"; }}
await() {{ until [ -e "$SIGNALS/$1" ]; do sleep 0.05; done; }}
if [ -e "$SIGNALS/$DWP_TASK.sh" ]; then . "$SIGNALS/$DWP_TASK.sh"; else echo right > "$NAME.txt"; fi
"""


def task(name, **changes):
    """`T-<name>`, which passes once `<name>.txt` says "right". The default agent sees to that."""
    changes["after"] = [f"T-{other}" for other in changes.get("after", ())]
    return contracts.task(
        f"T-{name}", **{"surface": f"{name}.txt", "check": f"grep right {name}.txt"} | changes
    )


def save(path, text):
    """In one step, since a daemon or an agent may be reading the file."""
    write_atomic(path, text.encode(), mode=0o666, sync_name=False)


class Project(GitCommands):
    def __init__(self, root, home, files=None):
        self.repo = make_repo(root / "the répo", files)
        self.signals = root / "signals"
        self.signals.mkdir()
        (self.signals / "agent.sh").write_text(AGENT.format(signals=shlex.quote(str(self.signals))))
        self.config = home / ".dwp" / "config.json"
        self.config.parent.mkdir(exist_ok=True)
        self.state = home / ".local/state/dwpd"
        self.settings = {
            "agent": {"kind": "script"},
            "commands": {"script": ["sh", str(self.signals / "agent.sh")]},
            "hosts": {"local": {"ak": "builtin"}},
        }
        self.addons = {"agentkit": {"enabled": True}}
        self.configure()
        self.children = []

    def configure(self, **settings):
        self.settings |= settings
        save(self.config, json.dumps({"addons": self.addons, "dwpd": self.settings}))

    def plan(self, *tasks, name="PLAN_001_the_work", **overrides):
        self.folder = self.repo / ".dwp" / "plans" / name
        self.folder.mkdir(parents=True)
        (self.folder / "README.md").write_text("# The work\n")
        draft = contracts.contract(name, tasks, **overrides)
        materialize(PlanFolder(self.folder), draft, authority="developer", mechanism="plan_authorship")
        return self.folder

    def amend(self, *tasks, **overrides):
        draft, marker = self.signals / "draft.json", self.folder / "README.md"
        draft.write_text(json.dumps(contracts.contract(self.folder.name, tasks, **overrides)))
        self.ledger(
            "amend", "--contract", draft, "--authority", "developer", "--note", "Why", "--human-note", marker
        )

    def agent(self, name, script):
        """What the agent does for `T-<name>`. It has $NAME, $ATTEMPT, `tell SIGNAL` and `await SIGNAL`."""
        save(self.signals / f"T-{name}.sh", script + "\n")

    def tell(self, signal):
        (self.signals / signal).touch()

    def wait_for(self, *signals):
        until(lambda: all((self.signals / signal).exists() for signal in signals))

    def starts(self, name):
        """The delegations whose agent really started."""
        path = self.signals / f"T-{name}.starts"
        return path.read_text().split() if path.exists() else []

    def brief(self, name, attempt=1):
        return (self.signals / f"T-{name}.brief{attempt}").read_text()

    def dwpd(self, *arguments, expect=0, **options):
        return run("dwpd", *arguments, cwd=self.repo, expect=expect, **options)

    def run(self, expect=0, **options):
        return self.dwpd("run", self.folder, expect=expect, **options)

    def spawn(self, *arguments, prefix=(), **options):
        """Start dwpd in the background. Its output goes to the file `.output`."""
        output = self.signals / f"dwpd{len(self.children)}.log"
        with output.open("w") as file:
            argv = [*prefix, "dwpd", *map(str, arguments)]
            child = subprocess.Popen(argv, cwd=self.repo, stdout=file, stderr=file, **options)
        child.output = output
        self.children.append(child)
        return child

    def serve(self, **options):
        """Start the daemon, and return it once it listens."""
        daemon = self.spawn("serve", **options)
        until(lambda: '"serving"' in daemon.output.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, daemon.output.read_text()
        return daemon

    def ask(self, op, **arguments):
        """Ask the daemon directly, which is much quicker than a command for a test that polls."""
        return client.ask(self.state, op, **arguments).result

    def reaches(self, state):
        """Wait until the daemon has nothing more to do for the plan, and it is in `state`."""

        def settled():
            plan = self.ask("progress", plan=str(self.folder))
            return plan if plan["idle"] and plan["state"] == state else None

        return until(settled)

    def ledger(self, *arguments, expect=0):
        return run("dwp", "ledger", "--plan", self.folder, *arguments, cwd=self.repo, expect=expect)

    def status(self):
        return json.loads(self.dwpd("status", self.folder, "--json").stdout)

    def tasks(self):
        return {each["id"].removeprefix("T-"): each for each in self.status()["plans"][0]["tasks"]}

    def events(self, kind=None, /, **fields):
        lines = (self.folder / "journal.ndjson").read_bytes().split(b"\n")[:-1]
        wanted = fields | ({"type": kind} if kind else {})
        return [event for event in map(json.loads, lines) if wanted.items() <= event.items()]

    def marks(self, word):
        return [each["statement"] for each in self.events("observation") if f": {word}" in each["statement"]]

    def landed(self, branch="main"):
        """The tasks on a branch, oldest first."""
        log = self.git("log", "--reverse", "--format=%(trailers:key=DWP-Task,valueonly)", branch)
        return [each.removeprefix("T-") for each in log.split()]

    def work(self, delegation, name):
        return self.git("show", f"dwp/{self.folder.name}/{delegation}:{name}")

    def processes(self):
        """Everything that this test's commands started: only they have its scratch HOME."""
        home = str(self.config.parents[1])
        alive = psutil.process_iter(["environ", "status"])
        found = [each for each in alive if (each.info["environ"] or {}).get("HOME") == home]
        return [
            each for each in found if each.info["status"] != psutil.STATUS_ZOMBIE and each != psutil.Process()
        ]

    def assert_sound(self):
        """Each delegation ended once, the journal is valid, and no worktree or process is left."""
        if any(child.poll() is None for child in self.children):
            self.dwpd("stop")
        delegations = self.events("delegation")
        launched = Counter(each["delegation_id"] for each in delegations if each["state"] == "launched")
        ended = Counter(each["delegation_id"] for each in delegations if each["state"] != "launched")
        assert launched == ended
        assert set(launched.values()) <= {1}
        journal, contract = self.folder / "journal.ndjson", self.folder / "contract.json"
        if not (self.folder / "contracts").exists():
            run("dwp", "contract", "validate-journal", journal, "--contract", contract, expect=0)
        assert self.git("worktree", "list", "--porcelain").count("worktree ") == 1
        assert not self.git("for-each-ref", "refs/dwp/borrowed")
        until(lambda: not self.processes())

    def kill_everything(self):
        """As a power cut would. All are frozen first, so that none can react to another's death."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        self.close()
        until(lambda: not self.processes())

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
