"""`dwpd run`: dispatch, briefs, and the tasks that are the parent's."""

import json
import os
import pty
import shlex
import signal
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support import codex, contracts
from tests.support.project import task
from tests.support.scripted_model import Answer, Shell
from tests.support.tools import git, run, until


def most_open_at_once(project):
    now = most = 0
    for event in project.events("delegation"):
        now += 1 if event["state"] == "launched" else -1
        most = max(most, now)
    return most


def test_a_plan_runs_to_completion_in_dependency_order(project):
    project.plan(task("c", after=["a", "b"]), task("a"), task("b"))
    project.agent("a", "tell a; await b; echo right > a.txt")
    project.agent("b", "tell b; await a; echo right > b.txt; git add -A; git commit -qm mine")
    project.agent("c", "cat a.txt b.txt > c.txt")

    done = project.dwpd("run", "1")

    assert "\x1b" not in done.stdout
    assert "completed" in done.stdout.splitlines()[-2]
    assert (project.repo / "c.txt").read_text() == "right\nright\n"
    assert sorted(project.landed()[:2]) == ["a", "b"]
    assert project.git("status", "--porcelain") == ""
    (launch,) = project.events("delegation", task="T-c", state="launched")
    assert launch["prompt_digest"] == "sha256:" + sha256(project.brief("c").encode()).hexdigest()
    assert project.events("task_start", task="T-c")[0]["fingerprint"] == {
        "revision": project.git("rev-parse", "main~"),
        "dirty": "",
    }
    project.ledger("complete", "--task", "T-c")
    status = project.status()
    assert (status["daemon"], status["plans"][0]["state"]) == (None, "completed")
    assert {(each["host"], each["state"]) for each in status["delegations"]} == {("local", "completed")}

    before = project.events()
    assert json.loads(project.dwpd("run", "latest", "--json").stdout)["state"] == "completed"
    assert project.events() == before
    project.assert_sound()


def test_fan_out_and_overlapping_surfaces_bound_what_is_in_flight(project):
    project.configure(fan_out=2)
    project.plan(
        task("a", surface=["a.txt", "src/"]), task("b", surface=["b.txt", "./src/*.py"]), task("c"), task("d")
    )
    project.agent("a", "await d; echo right > a.txt")
    project.agent("d", "echo right > d.txt; tell d")

    project.run()

    assert [each["task"] for each in project.events("selection")] == ["T-a", "T-c", "T-d", "T-b"]
    assert most_open_at_once(project) == 2
    assert (
        project.events("task_start", task="T-b")[0]["seq"] > project.events("gate_run", task="T-a")[0]["seq"]
    )


@pytest.mark.long
def test_thirty_launch_at_once_while_the_git_config_is_locked(project):
    names = [f"n{number}" for number in range(30)]
    project.configure(fan_out=30, hosts={"local": {"ak": "builtin", "slots": 30}})
    project.plan(*map(task, names))
    for name in names:
        project.agent(name, "tell $NAME; await go; echo right > $NAME.txt")
    (project.repo / ".git/config.lock").touch()

    runner = project.spawn("run", project.folder)
    project.wait_for(*names)
    assert len(list(project.state.glob("hosts/local/worktrees/*.git"))) == 30
    project.tell("go")

    assert runner.wait() == 0, runner.output.read_text()
    assert sorted(project.landed()) == sorted(names)
    project.assert_sound()


def test_looking_never_takes_the_index_from_a_person_or_an_agent_who_may_be_committing(project):
    project.commit("tracked.txt", "as it was")
    project.plan(task("a"), task("own", parallel_safe=False))
    project.agent("a", "tell up; await go; echo right > a.txt")
    project.spawn("run", project.folder)
    project.wait_for("up")
    checkouts = project.repo, Path(project.events("delegation")[0]["worktree"])
    indexes = [each / git(each, "rev-parse", "--git-path", "index") for each in checkouts]
    for checkout in checkouts:
        # A plain `git status` would now lock the index, to write the file's new time into it.
        os.utime(checkout / "tracked.txt", (1, 1))
    before = [index.read_bytes() for index in indexes]

    project.ledger("start", "--task", "T-own")
    (project.repo / "own.txt").write_text("right")
    project.ledger("gate", "--task", "T-own", "--criterion", "AC-own", "--json", '"grep right own.txt"')

    until(lambda: "main lacks its changes to own.txt" in (project.tasks()["own"]["reason"] or ""))
    assert [index.read_bytes() for index in indexes] == before


def test_the_parents_tasks_wait_until_done_and_committed(project):
    project.plan(task("own", parallel_safe=False), task("note", check=None), task("z", after=["own", "note"]))

    assert "not parallel_safe" in project.run(expect=3).stdout
    tasks = project.tasks()
    assert [each["state"] for each in tasks.values()] == ["needs_parent", "needs_parent", "waiting"]
    assert not project.events("task_start")

    project.ledger("start", "--task", "T-note")
    project.ledger("start", "--task", "T-own")
    (project.repo / "own.txt").write_text("right")
    project.ledger("gate", "--task", "T-own", "--criterion", "AC-own", "--json", '"grep right own.txt"')
    assert "main lacks its changes to own.txt" in project.run(expect=3).stdout

    (project.repo / "own.txt").unlink()
    assert "main has no change to its files" in project.run(expect=3).stdout
    assert not project.starts("z")

    project.commit("own.txt", "right")
    project.run()
    assert project.landed() == ["z"]
    (project.repo / "own.txt").write_text("a later edit")
    assert project.status()["plans"][0]["state"] == "completed"


@pytest.mark.parametrize(
    ("script", "reason"),
    [("echo half > a.txt; exit 9", "status 9"), ("echo half > a.txt; await never", "timeout")],
)
def test_a_failed_delegation_keeps_its_work_and_is_the_parents(project, script, reason):
    if reason == "timeout":  # The limit binds b too, so it leaves room for a slow start.
        project.configure(agent={"kind": "script", "timeout_s": 5})
    project.plan(task("a"), task("b"))
    project.agent("a", script)

    project.run(expect=3)

    (failed,) = project.events("delegation", state="failed")
    assert reason in project.tasks()["a"]["reason"]
    assert f"dwp/{project.folder.name}/{failed['delegation_id']}" in project.dwpd("status").stdout
    assert project.work(failed["delegation_id"], "a.txt") == "half"
    assert project.landed() == ["b"]
    project.assert_sound()


def test_a_refused_launch_is_recorded_and_tried_again_once_its_cause_is_gone(project):
    project.plan(task("a"))
    project.addons = {}
    project.configure()
    assert "dwp config enable agentkit" in project.run(expect=3).stdout
    assert project.events("refusal", subject="delegate T-a", stage="dispatch")

    run("dwp", "config", "enable", "agentkit", "--repo", project.repo, expect=0)
    project.configure(hosts={"local": {"ak": "no-such-ak"}})
    assert '"builtin"' in project.run(expect=3).stdout

    project.configure(hosts={"local": {"ak": "builtin"}})
    project.run()


@pytest.mark.parametrize("withheld", ["agent_delegation", "git_operations", "gate_command_exec"])
def test_nothing_is_done_that_the_contract_does_not_grant(project, withheld):
    granted = [grant for grant in contracts.GRANTS if grant != withheld]
    project.plan(task("a"), permissions={"granted": granted, "not_granted": [withheld]})
    assert withheld in project.run(expect=3).stdout
    assert not project.events("delegation")
    assert not project.events("task_start")


def test_a_brief_stands_alone_and_never_holds_a_secret(project):
    project.plan(task("a"), task("b"), task("leak"), task("huge"))
    readme = "\ufeff## T-a: first\nUse tabs.\n```\n# no heading\n```\nKeep é.\n## T-ab\nOther."
    (project.folder / "README.md").write_text(readme, newline="\r\n")
    (project.folder / "2.task_second.md").write_text("Mind the gap.")
    (project.folder / "T-leak.md").write_text("Log in with dummy-hunter2-value.")
    (project.folder / "T-huge.md").write_text("'ж\"\n" * 2**18)
    project.agent("a", 'env > "$SIGNALS/env"; echo right > a.txt')

    done = project.run(expect=3, env={"MY_TOKEN": "dummy-hunter2-value", "CLAUDECODE": "1", "GIT_DIR": "/x"})

    brief = project.brief("a")
    worktree = project.events("delegation", task="T-a")[0]["worktree"]
    for part in ("Do a", "The work for AC-a is right.", "grep right a.txt", worktree, "Use tabs.", "Keep é."):
        assert part in brief
    assert "Other." not in brief
    assert "Mind the gap." in project.brief("b")
    assert "MY_TOKEN" in project.tasks()["leak"]["reason"]
    assert "131071" in project.tasks()["huge"]["reason"]
    assert project.starts("leak") == project.starts("huge") == []
    seen = (project.signals / "env").read_text()
    assert not {"MY_TOKEN", "CLAUDECODE", "GIT_DIR"} & {line.partition("=")[0] for line in seen.splitlines()}
    assert "hunter2" not in done.stdout + json.dumps([project.events(), project.status()])


def test_ctrl_c_leaves_agents_running_and_the_next_run_picks_them_up(project):
    project.plan(task("a"))
    project.agent("a", "tell up; await go; echo right > a.txt")
    runner = project.spawn("run", project.folder, start_new_session=True, stdin=subprocess.PIPE)
    project.wait_for("up")

    os.killpg(runner.pid, signal.SIGINT)
    assert runner.wait() == 130
    assert "Traceback" not in runner.output.read_text()
    assert project.tasks()["a"]["state"] == "running"

    project.tell("go")
    project.run()
    assert len(project.starts("a")) == 1
    project.assert_sound()


@pytest.mark.parametrize(
    ("command", "status", "refusal"),
    [
        ("dwpd run {plan}", 5, "the request comes from the delegate a-1-"),
        ("env -u DWP_DELEGATION dwpd run {plan}", 5, "the request comes from the delegate a-1-"),
        ('XDG_STATE_HOME="$SIGNALS/no daemon" dwpd run {plan}', 1, "this is the delegate a-1-"),
        ("dwp ledger --plan {plan} start --task T-own", 1, "a delegate writes no plan records"),
    ],
)
def test_a_delegate_can_neither_run_a_plan_nor_write_its_journal(project, command, status, refusal):
    project.plan(task("a"), task("own", parallel_safe=False))
    attempt = command.format(plan=shlex.quote(str(project.folder)))
    project.agent("a", f'{attempt} 2> "$SIGNALS/said"; echo $? > "$SIGNALS/status"; echo right > a.txt')

    project.run(expect=3)

    assert refusal in (project.signals / "said").read_text()
    assert (project.signals / "status").read_text() == f"{status}\n"
    assert [each["task"] for each in project.events("task_start")] == ["T-a"]


def test_a_terminal_gets_a_live_view(project):
    project.plan(task("a"))
    project.agent("a", "await seen; echo right > a.txt")
    ours, theirs = pty.openpty()
    runner = subprocess.Popen(
        ["dwpd", "run", project.folder], stdout=theirs, env=os.environ | {"TERM": "xterm"}
    )
    project.children.append(runner)
    screen = bytearray()
    until(lambda: screen.extend(os.read(ours, 65536)) or b"0 of 1 tasks" in screen)
    project.tell("seen")
    until(lambda: screen.extend(os.read(ours, 65536)) or b"landed" in screen)
    assert runner.wait() == 0


def test_the_demo_rejects_wrong_work_and_lands_it_once_it_is_right(tmp_path, home):
    lines = run("dwpd", "demo", tmp_path / "a démo", expect=0).stdout.splitlines()
    leap = [line.split()[2] for line in lines if "s  T-leap " in line]
    assert leap == [
        "launched",
        "returned",
        "rejected",
        "retrying",
        "launched",
        "returned",
        "landed",
    ]
    assert (tmp_path / "a démo/blog/README.md").read_text().count("Import it from") == 6
    assert [path.name for path in home.iterdir()] == [".gitconfig"]
    assert "not empty" in run("dwpd", "demo", tmp_path, expect=1).stderr


def test_an_ascii_terminal_gets_accents_spelt_out(project):
    project.plan(task("a", parallel_safe=False))
    assert "the r\\xe9po" in project.dwpd("status", env={"PYTHONIOENCODING": "ascii"}, cold=True).stdout


@pytest.mark.long
def test_the_real_codex_takes_a_plan_to_completion(project, monkeypatch):
    def script(prompt, step):
        commands = {"a": "echo right > a.txt", "b": "echo right > b.txt", "c": "cat a.txt b.txt > c.txt"}
        (command,) = (command for name, command in commands.items() if f"# T-{name} of" in prompt)
        return Answer("Done") if step else Shell(command)

    project.configure(agent={"kind": "codex", "env": [codex.KEY]})
    project.plan(task("a"), task("b"), task("c", after=["a", "b"]))
    with codex.real_codex(script, monkeypatch):
        project.run()

    assert most_open_at_once(project) == 2
    assert (project.repo / "c.txt").read_text() == "right\nright\n"
    project.assert_sound()
