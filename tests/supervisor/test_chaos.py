"""Kill dwpd's processes at random moments, while a person uses git. `--kills 500` makes a long run of it."""

import itertools
import random
import shlex
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.person import Person
from tests.support.project import Project, task
from tests.support.task_files import entry, plan_from
from tests.support.tools import run

pytestmark = pytest.mark.long

NAMES = [f"n{number}" for number in range(30)]
AGENT = """
echo "$DWP_DELEGATION" >> $NAME.txt; tell "wrote-$DWP_DELEGATION"
sleep 0.$(( $$ % 4 ))
case $NAME-$ATTEMPT in n?7-1) ;; *) echo right >> $NAME.txt ;; esac
"""
# The files are made outside the worktree, so that a kill leaves nothing half written in it.
# The changelog conflicts once the person drops a landing. The agent then keeps the branch's side.
SHARING = """
new="$SIGNALS/$DWP_DELEGATION.new"
sed "s/^$NAME to do/$NAME done/" shared > "$new" && mv "$new" shared
awk '/^<<<<<<< / { depth++; next } /^>>>>>>> / { if (!--depth) own = 0; next } /^=======/ { own = 1 } !own' \\
    CHANGELOG.md > "$new" && mv "$new" CHANGELOG.md
grep -qx -e "- $NAME" CHANGELOG.md || echo "- $NAME" >> CHANGELOG.md
"""


def role(project, process):
    command = " ".join(process.cmdline())
    if process.pid == project.children[-1].pid:
        return "daemon"
    if "runner" not in command or "launcher" in command or "python" not in process.name():
        return None
    return "keeper" if "/runs/" in process.cwd() else "runner"


def kill_git(project):
    """Git's processes live for milliseconds, so the newest processes are watched until one is git."""
    home, give_up = str(project.config.parents[1]), time.monotonic() + 1
    while time.monotonic() < give_up:
        for pid in psutil.pids()[-8:]:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.name() == "git" and process.environ().get("HOME") == home:
                    process.kill()
                    return "git"
    return None


def kill_one(project, chance):
    if chance.random() < 0.5:
        return kill_git(project)
    victims = {}
    for process in project.processes():
        with suppress(psutil.Error):
            victims.setdefault(role(project, process), []).append(process)
    kind = chance.choice(["daemon", "runner", "keeper", "keeper"])
    with suppress(psutil.NoSuchProcess, KeyError):
        chance.choice(victims[kind]).kill()
        return kind
    return None


def prerequisites(number):
    return NAMES[max(number - 9, 0) : number : 9]


def plan_apart(project):
    """Each task has a file of its own, and so is a delegation."""
    project.plan(
        *(task(name, after=prerequisites(number)) for number, name in enumerate(NAMES)),
        invariants=[{"id": "INV-sane", "statement": "Nothing is wrong."}],
    )
    project.configure(gate_slots=3, invariants={"INV-sane": "! git grep wrong"})
    for name in NAMES:
        project.agent(name, AGENT)


def plan_overlapping(project):
    """No task names its files, and all change `shared` and the changelog."""
    (project.repo / "CHANGELOG.md").write_text("# Changes\n")
    project.git("add", "CHANGELOG.md")
    project.commit("shared", "".join(f"{name} to do\n\n\n" for name in NAMES))
    tasks = (entry(name, files=None, after=prerequisites(number)) for number, name in enumerate(NAMES))
    plan_from(project, 'check = "! git grep wrong"', *tasks)
    project.configure(gate_slots=3)
    for name in NAMES:
        project.agent(name, SHARING + AGENT)


def survive(project, chance, events, wanted):
    """Run a plan to its end, with a kill or one of the person's commands every so often."""
    person, runs_in_vain = Person(project, chance), 0
    while True:
        tip = project.git("rev-parse", "main")
        daemon, before = project.spawn("run", "1", "--branch", "main"), events.total()
        while daemon.poll() is None and events.total() < wanted:
            time.sleep(chance.uniform(0, 0.6))
            if daemon.poll() is None and (
                kind := person.act() if chance.random() < 0.5 else kill_one(project, chance)
            ):
                events[kind] += 1
        # The person's last command may have dropped a landing just as the plan ended.
        if daemon.wait() == 0 and events.total() == before:
            break
        runs_in_vain = 0 if project.git("rev-parse", "main") != tip else runs_in_vain + 1
        assert runs_in_vain < 12, daemon.output.read_text()
        if daemon.returncode == 3:
            follow_advice(project)
    person.assert_untouched()
    person.finish()
    project.git("fsck", "--no-dangling", "--no-reflogs")


def follow_advice(project):
    for each in project.tasks().values():
        if each["state"] == "needs_parent" and each["next"].startswith(("dwpd recheck", "dwpd retry")):
            run(*shlex.split(each["next"]), cwd=project.repo)


@pytest.mark.timeout(0)
@pytest.mark.parametrize("make_plan", [plan_apart, plan_overlapping])
def test_no_crash_and_no_use_of_git_breaks_a_promise(tmp_path, home, request, make_plan):
    chance, events, runs = random.Random(7), Counter(), 0
    wanted = request.config.getoption("--kills")
    for number in itertools.takewhile(lambda _: events.total() < wanted, itertools.count()):
        project = Project(tmp_path / str(number), home)
        try:
            make_plan(project)
            survive(project, chance, events, wanted)
            project.assert_sound()
        finally:
            project.close()

        assert len(project.landed()) == len(set(project.landed()))
        for name in NAMES:
            assert project.git("show", f"main:{name}.txt").endswith("right")
            starts = project.starts(name)
            assert len(starts) == len(set(starts))
            for delegation in starts:
                if (project.signals / f"wrote-{delegation}").exists():
                    assert delegation in project.work(delegation, f"{name}.txt")
        if make_plan is plan_overlapping:
            assert "to do" not in project.git("show", "main:shared")
            changes = project.git("show", "main:CHANGELOG.md").splitlines()[1:]
            assert sorted(changes) == sorted(f"- {name}" for name in NAMES)
        run("dwp", "verify", project.folder, expect=0)
        runs += sum(len(project.starts(name)) for name in NAMES)
    print(f"{number + 1} plans; events {dict(events)}; {runs} agent runs")
