"""Kill dwpd's processes at random moments, while a person uses git. `--kills 500` makes a long run of it."""

import itertools
import random
import time
from collections import Counter
from contextlib import ExitStack, closing
from subprocess import PIPE, Popen

import pytest

from tests.support.chaos import promises
from tests.support.chaos.kills import kill_one, processes_in
from tests.support.chaos.owner import Owner
from tests.support.chaos.scripted_codex import use_scripted_codex
from tests.support.person import Person
from tests.support.project import Project, task
from tests.support.sandbox import need_bubblewrap
from tests.support.sshd import Sshd
from tests.support.task_files import entry, plan_from
from tests.support.tools import run, until

pytestmark = pytest.mark.long

REVIEWS = {"n1": ["agent"], "n2": ["person"], "n4": ["agent", "person"], "n10": ["person"]}
AGENT = """
echo "$DWP_DELEGATION" >> $NAME.txt; tell "wrote-$DWP_DELEGATION"
sleep 0.$(( $$ % 4 ))
case $NAME-$ATTEMPT in n*7-1) ;; *) echo right >> $NAME.txt ;; esac
"""
# A reviewer wants one more word. An author adds each word that its conversation has been told.
TALKING = r"""
case $DWP_DELEGATION in *-review-*)
    grep -qx word-0 $NAME.txt && echo "VERDICT: pass" || printf %s 'Add word-0.\nVERDICT: changes'; exit ;;
esac
echo "$THREAD" > "$SIGNALS/thread-$DWP_DELEGATION"
grep -o 'Add word-[0-9]*' "$HEARD" | cut -c 5- >> $NAME.txt
"""
# The files are made outside the worktree, so that a kill leaves nothing half written in it.
# Files conflict once the person drops a landing. In the changelog, the agent then keeps the branch's side.
SHARING = """
new="$SIGNALS/$DWP_DELEGATION.new"
sed '/^[<=>]\\{7\\}/d' $NAME.txt > "$new" && mv "$new" $NAME.txt
sed "s/^$NAME to do/$NAME done/" shared > "$new" && mv "$new" shared
awk '/^<<<<<<< / { depth++; next } /^>>>>>>> / { if (!--depth) own = 0; next } /^=======/ { own = 1 } !own' \\
    CHANGELOG.md > "$new" && mv "$new" CHANGELOG.md
grep -qx -e "- $NAME" CHANGELOG.md || echo "- $NAME" >> CHANGELOG.md
"""


class Apart:
    """Each task has a file of its own, and so is a delegation."""

    names = tuple(f"n{number}" for number in range(30))

    def __init__(self, project, chance, stack):
        self.project, self.chance = project, chance
        self.homes = {str(project.config.parents[1]): "local"}
        self.owner = Owner(project, chance, self.names)
        project.configure(backoff_s=0.05)  # A killed git may keep a worktree from being prepared.
        self.make(stack)
        self.person = Person(project, chance)
        self.bystander = stack.enter_context(Popen(["cat"], stdin=PIPE, cwd=project.repo, env={}))

    def make(self, _stack):
        self.project.plan(
            *(task(name, after=self.prerequisites(name)) for name in self.names),
            invariants=[{"id": "INV-sane", "statement": "Nothing is wrong."}],
        )
        self.project.configure(gate_slots=3, invariants={"INV-sane": "! git grep wrong"})
        for name in self.names:
            self.project.agent(name, AGENT)

    def prerequisites(self, name):
        number = self.names.index(name)
        return self.names[max(number - 9, 0) : number : 9]

    def disturb(self, daemon):
        return self.person.act() if self.chance.random() < 0.5 else kill_one(self.chance, daemon, self.homes)

    def assert_promises_kept(self):
        self.project.assert_sound()
        assert self.bystander.poll() is None
        run("dwp", "verify", self.project.folder, expect=0)
        promises.assert_nothing_lost_or_twice(self.project)
        promises.assert_nothing_wasted(self.project)


class Overlapping(Apart):
    """No task names its files, and all change `shared` and the changelog.

    Some are reviewed, the agents hold conversations, the checks run over SSH, and all is in the sandbox.
    """

    names = Apart.names[:12]

    def make(self, stack):
        need_bubblewrap()
        project, self.sshd = self.project, stack.enter_context(Sshd())
        self.homes[str(self.sshd.home)] = "far"
        self.passed = self.sshd.home / "passed"
        self.passed.mkdir()
        self.sshd.hand_over(self.passed)
        (project.repo / "CHANGELOG.md").write_text("# Changes\n")
        project.git("add", "CHANGELOG.md")
        project.commit("shared", "".join(f"{name} to do\n\n\n" for name in self.names))
        plan_from(project, 'check = "! git grep wrong"', *map(self.entry, self.names))
        hosts = {
            "local": {"ak": "builtin", "sandbox": {"write": [str(project.signals)]}},
            "far": self.sshd.entry(slots=0, gate_slots=3, sandbox={"write": [str(self.passed)]}),
        }
        # The git of a check may be killed too, which makes that check flaky.
        project.configure(hosts=hosts, sandbox={"enabled": True}, check_reruns=3)
        use_scripted_codex(project)
        for name in self.names:
            project.agent(name, TALKING + SHARING + AGENT)

    def entry(self, name):
        check = f"grep right {name}.txt && git log -1 --format=%T >> {self.passed}/{name}"
        after = self.prerequisites(name)
        return entry(name, files=None, check=check, after=after, review=REVIEWS.get(name))

    def disturb(self, daemon):
        return self.owner.act() if self.chance.random() < 0.15 else super().disturb(daemon)

    def assert_promises_kept(self):
        project = self.project
        until(lambda: not processes_in(self.sshd.home))
        self.sshd.stop()
        super().assert_promises_kept()
        promises.assert_nothing_unproven(project, self.passed, REVIEWS, self.owner.approved)
        promises.assert_conversations_went_on(project)
        assert "to do" not in project.git("show", "main:shared")
        changes = project.git("show", "main:CHANGELOG.md").splitlines()[1:]
        assert sorted(changes) == sorted(f"- {name}" for name in self.names)
        for name, words in self.owner.words.items():
            assert set(words) <= set(project.git("show", f"main:{name}.txt").split()), name


def survive(plan, events, wanted):
    """Run a plan to its end, with a kill or somebody's command every so often."""
    project, runs_in_vain, seems_over = plan.project, 0, False
    while True:
        tip = project.git("rev-parse", "main")
        daemon, before = project.spawn("run", "1", "--branch", "main"), events.total()
        while daemon.poll() is None and events.total() < wanted and not seems_over:
            time.sleep(plan.chance.uniform(0, 0.6))
            if daemon.poll() is None and (kind := plan.disturb(daemon)):
                events[kind] += 1
        # The last command may have dropped a landing, or opened a task, just as the plan ended.
        seems_over = daemon.wait() == 0
        if seems_over and events.total() == before:
            break
        assert "Traceback" not in daemon.output.read_text(), daemon.output.read_text()
        if project.git("rev-parse", "main") != tip:
            runs_in_vain = 0
        elif events.total() == before:
            runs_in_vain += 1
        assert runs_in_vain < 12, daemon.output.read_text()
        if daemon.returncode == 3:
            plan.owner.follow_advice()
    plan.person.assert_untouched()
    plan.person.finish()
    project.git("fsck", "--no-dangling", "--no-reflogs")


@pytest.mark.timeout(0)
@pytest.mark.parametrize("make_plan", [Apart, Overlapping])
def test_no_crash_and_no_use_of_git_breaks_a_promise(tmp_path, home, request, make_plan):
    chance, events, runs = random.Random(7), Counter(), 0
    wanted = request.config.getoption("--kills")
    for number in itertools.takewhile(lambda _: events.total() < wanted, itertools.count()):
        with closing(Project(tmp_path / str(number), home)) as project, ExitStack() as stack:
            plan = make_plan(project, chance, stack)
            survive(plan, events, wanted)
            plan.assert_promises_kept()
        runs += sum(len(project.starts(name)) for name in plan.names)
        print(f"{number + 1} plans; {events.total()} events {dict(events)}; {runs} agent runs", flush=True)
