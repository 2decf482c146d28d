"""One use of everything that answers in JSON, which either version can be taken through."""

import json
import re
from urllib.request import urlopen

from tests.release.plans import SETTINGS, keep_alerts, task_file
from tests.release.versions import ask, converse, reaches
from tests.support.tools import free_port, until

# Keys that differ from one run to the next.
DELEGATION = re.compile(r"[\w-]+-\d+-[0-9a-f]{6}")
# These have a value only if a pulse came before a launch was answered, or is not yet forgotten at an end.
BY_CHANCE = re.compile(r"\.(heard_at|last_activity)$|^\w+ delegate(\.result)?\.(tokens|cost_usd)$")
TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def facts_of(value, path):
    """That each key is there, and the type of each value that is known."""
    yield path
    if value is not None and not BY_CHANCE.search(path):
        yield f"{path}: {TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from facts_of(each, f"{path}.{DELEGATION.sub('ID', key)}")
    elif isinstance(value, list):
        for each in value:
            yield from facts_of(each, f"{path}[]")


class Tour:
    """`facts` has a line for each exit status, key, type and metric that was seen."""

    def __init__(self, version, project, home):
        self.version, self.project, self.home = version, project, home
        self.facts = set()
        self.port = free_port()
        project.configure(**SETTINGS, metrics_port=self.port)
        self.alerts = keep_alerts(project)

    def take(self):
        self.command("dwpd init", "--yes", "--agent", "opencode", "--launcher", "builtin", "--no-parent")
        self.project.git("add", "-A")
        self.project.git("commit", "-qm", "Set up", "--allow-empty")
        self.plan_and_rehearse()
        self.steer()
        self.run_until_a_person_is_needed()
        self.request("stop")
        self.daemon.wait()
        self.read_the_records()
        return self.facts

    def plan_and_rehearse(self):
        tasks = {name: {} for name in ("a", "rejected", "cancelled-a", "cancelled-b")}
        tasks |= {"own": {"check": []}, "behind": {"after": "own"}}
        file = task_file(self.project, "Tour", tasks, tokens=9000, usd=90, hours=9, launches=90)
        self.command("dwpd create", file, "--yes")
        (self.plan,) = self.project.repo.glob(".dwp/plans/PLAN_*")
        self.command("dwpd run", self.plan, "--dry-run", label="dwpd run --dry-run")
        self.daemon = self.version.serve(self.project)
        self.command("dwpd doctor", self.plan, expect=None)
        self.request("doctor", part="repository", repo=self.project.repo)

    def steer(self):
        first = self.command("dwpd delegate", self.plan, "--task", "T-a")["id"]
        self.command("dwpd wait", first)
        self.request("wait", plan=self.plan, id=first)
        self.request("logs", plan=self.plan, id=first)
        self.request("attach", plan=self.plan, id=first)
        one, other = (self.request("delegate", plan=self.plan, task=f"T-cancelled-{x}")["id"] for x in "ab")
        until(lambda: len(list(self.home.glob("cancelled-*.waits"))) == 2)
        self.command("dwpd cancel", one)
        self.request("cancel", plan=self.plan, id=other)
        self.command("dwpd retry", self.plan, "--task", "T-cancelled-a")
        self.request("retry", plan=self.plan, task="T-cancelled-b")
        (self.home / "never").touch()  # Their second runs end by themselves.

    def run_until_a_person_is_needed(self):
        self.command("dwpd run", self.plan, expect=3)
        for op in "pause", "resume", "submit":
            self.command(f"dwpd {op}", self.plan)
        for op in "pause", "resume", "submit", "run":
            self.request(op, plan=self.plan)
        reaches(self.project, self.plan, "needs_parent")
        self.request("progress", plan=self.plan)
        self.request("status")
        self.command("dwpd status")
        self.command("dwpd report", self.plan)
        self.command("dwpd gc", "--dry-run", "--older-than", "0")
        self.request("gc", dry_run=True, older_than_days=0)
        self.scrape()
        self.run_out_of_budget()

    def run_out_of_budget(self):
        for title, names, state in ("Finished", "b", "completed"), ("Spent", "cd", "needs_parent"):
            file = task_file(self.project, title, {name: {} for name in names}, launches=1)
            self.command("dwpd create", file, "--yes", "--no-review")
            plan = max(self.plan.parent.glob("PLAN_*"))
            ask(self.project, "submit", plan=plan)
            reaches(self.project, plan, state)
        until(lambda: {each["kind"] for each in self.alerts()} >= {"needs_person", "plan_finished"})
        for alert in self.alerts():
            self.facts.update(facts_of(alert, "alert"))
        larger = task_file(self.project, "Spent", {"c": {}, "d": {}}, launches=5)
        amend = "--amend", "latest", "--no-review", "--human-note", larger
        self.command("dwpd create", larger, *amend, label="dwpd create --amend")

    def read_the_records(self):
        self.command("dwpd status", self.plan, label="dwpd status with no daemon")
        for verb in "status", "verify", "resume":
            self.command(f"dwp {verb}", self.plan, expect=None)
        self.command("dwp config show", flag=())
        for words in "resources report", "resources abilities", "outcomes receipt", "context accounting":
            self.command(f"dwp {words}", "--plan", self.plan, flag=())
        self.command("dwp context manifest", "--plan", self.plan, "--task", "T-rejected", flag=())
        (self.plan / "contract.json").write_text("{")
        self.command("dwp verify", self.plan, expect=None)

    def command(self, words, *arguments, label=None, flag=("--json",), expect=0):
        done = self.version.run(self.project, *words.split(), *arguments, *flag, expect=expect)
        answer, label = json.loads(done.stdout), label or words
        self.facts.update([f"{label} exits {done.returncode}", *facts_of(answer, label)])
        return answer

    def request(self, op, **fields):
        greeting, reply = converse(self.project, op, **fields)
        self.facts.update(facts_of(greeting, "greeting"), facts_of(reply, f"socket {op}"))
        return reply.get("result")

    def scrape(self):
        with urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            text = page.read().decode()
        self.facts.update(f"metric {name}" for name in re.findall(r"^# TYPE (dwpd_\w+) gauge", text, re.M))
        for name, labels in re.findall(r"^(dwpd_\w+)\{(.*)\}", text, re.M):
            for key, value in re.findall(r'(\w+)="(.*?)"', labels):
                self.facts.add(f"metric {name} has {key}" + (f"={value}" if key == "state" else ""))
