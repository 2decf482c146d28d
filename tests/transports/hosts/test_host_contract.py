"""What every host promises, however it is reached."""

import hashlib
import json
import os
import random
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest

from dwp_transports.errors import HostError, HostUnreachable
from dwp_transports.headless.verdict import classify
from dwp_transports.runner.util.commands import ProbeFailed
from tests.support.hosts import (
    AWKWARD,
    STRAY,
    alive,
    eventually,
    finish,
    launch,
    own_keepers,
    own_runner,
    pid_in,
    serving,
)
from tests.support.tools import git

pytestmark = pytest.mark.anyio

BRANCH = "dwp/plan/d1"
FAR_LINKS = ("ssh", "connect", "nomad")


@pytest.fixture(params=["local", *(pytest.param(link, marks=pytest.mark.long) for link in FAR_LINKS)])
def link(request):
    return request.param


def beside(host, name):
    """The file that an agent knows as ../name."""
    return Path(host.worktree_of("d1")).with_name(name)


def run_folder(host):
    return Path(host.worktree_of("d1")).parents[1] / "runs/d1"


def files_of(repo, commit):
    names = git(repo, "ls-tree", "-rz", "--name-only", commit).split("\0")[:-1]
    return {name: git(repo, "show", f"{commit}:{name}") for name in names if name != ".gitignore"}


@pytest.mark.parametrize("ending", ["exited", "stopped", "deadline"])
async def test_any_ending_keeps_all_the_work_and_leaves_no_process(host, repo, ending):
    script = "echo staged > kept.txt; git add kept.txt; echo unstaged > other.txt; echo new > 'né w.txt'\n"
    script += STRAY.format(env="env -i") + ("" if ending == "exited" else "sleep 600")
    await host.start(launch(repo, script, timeout_s=4 if ending == "deadline" else 120))
    stray = await pid_in(beside(host, "stray"))
    if ending == "stopped":
        assert (await host.status("d1")).state == "running"
        assert not await host.release("d1")
        await host.stop("d1", "first reason")
        await host.stop("d1", "second reason")

    outcome = await host.wait("d1")

    assert not alive(stray)
    assert (outcome.ending, outcome.changed) == (ending, True)
    assert outcome.detail == ("first reason" if ending == "stopped" else "")
    await host.stop("d1", "too late")
    assert (await host.status("d1")).outcome == outcome
    assert await host.retrieve("d1", repo, BRANCH) == outcome.commit
    assert await host.release("d1") and await host.release("d1")
    assert not Path(host.worktree_of("d1")).exists()
    assert files_of(repo, BRANCH) == {"kept.txt": "staged", "other.txt": "unstaged", "né w.txt": "new"}
    assert git(repo, "status", "--porcelain") == ""


async def test_a_claim_of_success_changes_nothing_and_a_reader_leaves_no_branch(host, repo):
    base = git(repo, "rev-parse", "HEAD")
    claim = await finish(host, repo, "echo All done")
    reader = await finish(host, repo, "cat kept.txt", "reader", read_only=True, ask=True)
    meddler = await finish(host, repo, "touch new", "meddler", read_only=True)

    assert (claim.exit_code, claim.commit, claim.changed) == (0, base, False)
    assert json.loads(claim.envelope)["result_text"] == "All done"
    assert (reader.changed, meddler.changed) == (False, True)
    assert await host.retrieve("d1", repo, BRANCH) == base
    assert await host.retrieve("meddler", repo, "dwp/plan/meddler") == meddler.commit
    assert await host.retrieve("reader", repo, "dwp/plan/reader") is None
    assert await host.release("reader")
    assert git(repo, "branch", "--format=%(refname:short)").split() == [BRANCH, "dwp/plan/meddler", "main"]


COMMIT = "echo {0} > {1}; git add -A; git commit -qm {0}\n"
NESTED = "git init -q {0}; echo inner > {0}/f; git -C {0} add f; git -C {0} commit -qm inner\n"
MESSES = {
    "detached": (
        COMMIT.format("one", "a") + "git checkout -q --detach HEAD~\n" + COMMIT.format("two", "b"),
        {"b": "two"},
        {"one", "two"},
    ),
    "other-branch": (
        "git checkout -qb mine\n" + COMMIT.format("one", "a") + "echo x > b",
        {"b": "x"},
        {"one"},
    ),
    "orphan": ("git checkout -q --orphan void; echo x > a", {"a": "x"}, {"Begin"}),
    "mid-rebase": (
        "git checkout -q --detach\n"
        + COMMIT.format("one", "kept.txt")
        + "onto=$(git rev-parse HEAD); git checkout -q HEAD~\n"
        + COMMIT.format("two", "kept.txt")
        + "git rebase $onto; echo resolved > kept.txt",
        {"kept.txt": "resolved"},
        {"one", "two"},
    ),
    "nested": (
        NESTED.format("added") + "git add added\n" + NESTED.format("n") + "git init -q n/m; echo x > n/m/g",
        {"added/f": "inner", "n/f": "inner", "n/m/g": "x"},
        set(),
    ),
    "nested-unadded": (NESTED.format("n") + NESTED.format("n/m"), {"n/f": "inner", "n/m/f": "inner"}, set()),
    "nested-for-a-file": ("rm kept.txt; " + NESTED.format("kept.txt"), {"kept.txt/f": "inner"}, set()),
    "new-for-a-file": ("rm kept.txt; git init -q kept.txt; echo x > kept.txt/f", {"kept.txt/f": "x"}, set()),
    "stale-lock": ('echo x > a; touch "$(git rev-parse --git-dir)/index.lock"', {"a": "x"}, set()),
    "bad-index": ('echo x > a; echo junk > "$(git rev-parse --git-dir)/index"', {"a": "x"}, set()),
    "no-dot-git": (COMMIT.format("one", "a") + "rm .git; echo x > b", {"a": "one", "b": "x"}, {"one"}),
    "no-worktree": (COMMIT.format("one", "a") + 'rm -rf "$PWD"', {"a": "one"}, {"one"}),
    "hidden": ("git update-index --assume-unchanged kept.txt; echo x > kept.txt", {"kept.txt": "x"}, set()),
    "two-versions": ("echo first > a; git add a; echo second > a", {"a": "second"}, set()),
}


async def test_work_is_captured_from_whatever_state_git_was_left_in(host, repo):
    for name, (script, _, _) in MESSES.items():
        await host.start(launch(repo, script, name))
    for name, (_, files, subjects) in MESSES.items():
        outcome = await host.wait(name)
        assert outcome.capture_error is None, name
        assert await host.retrieve(name, repo, f"dwp/plan/{name}") == outcome.commit
        assert await host.release(name)
        assert files.items() <= files_of(repo, outcome.commit).items(), name
        assert subjects <= set(git(repo, "log", "--format=%s", outcome.commit).splitlines()), name
    assert git(repo, "show", "dwp/plan/two-versions~:a") == "first"
    assert not list(repo.glob(".git/worktrees/*"))


async def test_capture_needs_no_identity_and_runs_no_hook_or_signer(host, repo, machine):
    home = machine.home
    (home / ".gitconfig").write_text("[commit]\ngpgSign = true\n[gpg]\nprogram = false\n")
    for name in "post-checkout", "pre-commit", "reference-transaction", "post-index-change":
        (repo / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch '{home}/hooked'; exit 1\n")
        (repo / ".git/hooks" / name).chmod(0o755)

    outcome = await finish(host, repo, "echo x > a; echo 'fatal: Permission denied' >&2")

    await host.retrieve("d1", repo, BRANCH)
    assert files_of(repo, outcome.commit)["a"] == "x"
    assert not (home / "hooked").exists()


async def test_a_worktree_stays_while_it_holds_the_only_copy(host, repo):
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{git(repo, 'rev-parse', 'HEAD')},lib")
    git(repo, "commit", "-qm", "Add a submodule")
    assert "'lib'" in (await finish(host, repo, "echo x > lib/a", "sub")).capture_error
    assert not await host.release("sub")
    assert Path(host.worktree_of("sub"), "lib/a").exists()

    assert (await finish(host, repo, "echo x > a")).capture_error is None
    git(repo, "update-ref", "-d", f"refs/heads/{BRANCH}")
    assert not await host.release("d1")
    await host.retrieve("d1", repo, BRANCH)
    assert await host.release("d1")


async def test_an_agent_sees_only_what_is_allowed(new_host, repo, monkeypatch):
    asked = launch(repo, "env > ../env; cat", env_names=["WANTED"], env={"DWP_TASK": "T-1"})
    for name in "DUMMY_API_KEY", "CLAUDECODE", "GIT_DIR", "GIT_INDEX_FILE":
        monkeypatch.setenv(name, "leaked-value")
    monkeypatch.setenv("WANTED", "passed-value")
    monkeypatch.setenv("AGENTKIT_PERMISSIONS", "ask")

    async with serving(new_host(path=["~/tools"])) as host:
        await host.start(asked)
        outcome = await host.wait("d1")  # `cat` ends, so its input was not left open.

    seen = dict(line.split("=", 1) for line in beside(host, "env").read_text().splitlines())
    assert (outcome.exit_code, outcome.capture_error) == (0, None)
    assert "leaked-value" not in seen.values()
    marks = {"DWP_TASK": "T-1", "HERDR_PEERS_DEPTH": "1", "PWD": os.path.realpath(host.worktree_of("d1"))}
    assert {**marks, "WANTED": "passed-value", "AGENTKIT_PERMISSIONS": "ask"}.items() <= seen.items()
    assert seen["PATH"].startswith(f"{seen['HOME']}/tools:")
    stored = b"".join(file.read_bytes() for file in run_folder(host).iterdir() if file.is_file())
    assert stored and b"leaked-value" not in stored and b"passed-value" not in stored


async def test_a_command_that_reads_stdin_takes_a_prompt_of_any_size(host, repo):
    prompt = AWKWARD * ((1 << 20) // len(AWKWARD))
    verdict = classify(await finish(host, repo, prompt, kind="digest"), read_only=False)
    assert verdict.answer == hashlib.sha256(prompt.encode()).hexdigest()


async def test_a_flood_of_output_is_capped_and_the_closing_events_survive(host, repo):
    flood = r"head -c 10485760 /dev/zero | tr '\0' '\377'"
    events = """echo; echo '{"type": "item", "text": {"type": "error"}}'; echo '{"type": "turn.completed"}'"""
    script = f"echo first >&2; {flood} >&2; ({events}) >&2; {flood}; echo last"

    outcome = await finish(host, repo, script, log_cap=1 << 20)

    log = await host.read_log("d1", 0, 1 << 30)
    assert (outcome.exit_code, outcome.final_events) == (0, [{"type": "turn.completed"}])
    assert log.startswith(b"first\n") and log.endswith(b"last\n") and b" bytes cut ...]" in log
    assert len(log) < (1 << 20) + 100
    assert await host.read_log("d1", 1, 3) == b"irs"


@pytest.mark.long
async def test_thirty_start_at_once_while_the_configuration_is_locked(host, repo, tmp_path):
    git(repo, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(repo, "worktree", "add", "-q", "--detach", tmp_path / "unplugged")
    (tmp_path / "unplugged").rename(tmp_path / "elsewhere")
    config = (repo / ".git/config").read_bytes()
    (repo / ".git/config.lock").touch()
    base = git(repo, "rev-parse", "origin/main")

    async def see_through(name):
        outcome = await finish(host, repo, f"echo {name} > a", name, base=base)
        await host.retrieve(name, repo, f"dwp/plan/{name}")
        assert git(repo, "show", f"dwp/plan/{name}:a") == name, outcome
        assert await host.release(name)

    async with anyio.create_task_group() as tasks:
        for number in range(30):
            tasks.start_soon(see_through, f"d{number}")

    assert [entry.name for entry in repo.glob(".git/worktrees/*")] == ["unplugged"]
    assert (repo / ".git/config").read_bytes() == config


async def test_an_id_starts_at_most_once_and_never_after_a_stop(host, repo):
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(host.start, launch(repo, "echo started >> ../count"))
    outcome = await host.wait("d1")
    assert await finish(host, repo, "echo again >> ../count") == outcome

    assert await host.status("d2") is None
    await host.stop("d2", "changed my mind")
    forestalled = await finish(host, repo, "echo other >> ../count", "d2")

    assert (forestalled.ending, forestalled.detail) == ("never_started", "changed my mind")
    assert await host.release("d2")
    assert beside(host, "count").read_text() == "started\n"


async def test_what_cannot_run_says_why_and_harms_nothing(host, repo):
    tip = git(repo, "rev-parse", "main")
    taken = {"a": ({"branch": "main"}, "exists already")} if host.shares_repository else {}
    for name, (change, why) in {
        **taken,
        "b": ({"branch": "no..good"}, "not a valid branch name"),
        "c": ({"base": "1" * 40}, "has no commit"),
    }.items():
        outcome = await finish(host, repo, "touch new", name, **change)
        assert (outcome.ending, outcome.commit) == ("unprepared", None) and why in outcome.detail
        assert not Path(host.worktree_of(name)).exists()
    for refused, why in [
        (launch(repo, "true", "../up"), "not a run id"),
        (launch(repo, "true", base="--help"), "not a full commit id"),
        (launch(repo, "true", timeout_s=0), "positive"),
        (launch(repo, "x" * (17 << 20)), "16 MiB"),
    ]:
        with pytest.raises(HostError, match=why):
            await host.start(refused)
    with pytest.raises(HostError, match="no run"):
        await host.wait("d1")
    assert git(repo, "for-each-ref", "--format=%(objectname)") == tip


async def test_a_run_directory_of_another_format_is_refused(host):
    await host.stop("d1", "never mind")
    (run_folder(host) / "request.json").write_text('{"format": 99}')
    with pytest.raises(HostError, match="format 99"):
        await host.status("d1")


async def test_a_missing_launcher_is_named(new_host, repo):
    async with serving(new_host(ak="no-such-ak")) as host:
        with pytest.raises(ProbeFailed, match="no-such-ak not installed"):
            await host.probe(["ak", "--version"], timeout_s=10)
        outcome = await finish(host, repo, "true")
    assert outcome.exit_code == 127 and "no-such-ak not installed" in outcome.detail


async def test_a_host_that_cannot_be_set_up_says_why(new_host, machine):
    (machine.home / "file").touch()
    host = new_host(dir="~/file/state")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.serve)
        await eventually(lambda: "Not a directory" in (host.problem or ""))
        with pytest.raises(HostUnreachable):
            await host.status("d1")
        tasks.cancel_scope.cancel()


async def test_runs_outlive_the_runner_and_the_controller(new_host, repo):
    script = "echo $$ >> ../count; while [ ! -e ../go ]; do sleep 0.05; done; echo x > a"
    async with serving(new_host()) as host:
        await host.start(launch(repo, script))
        await pid_in(beside(host, "count"))

        async def hang():
            with pytest.raises(HostUnreachable):
                await host.probe(
                    ["sh", "-c", f"echo $$ > '{beside(host, 'probe')}'; sleep 600"], timeout_s=600
                )

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(hang)
            probe = await pid_in(beside(host, "probe"))
            doctor = await host.probe(["ak", "doctor", "--json"], timeout_s=60)  # Not held up by the other.
            assert json.loads(doctor.stdout)["interface"] == 1
            own_runner().kill()
        await eventually(lambda: not alive(probe))
        await host.ready()
        await host.start(launch(repo, script))
        assert (await host.status("d1")).state == "running"

    async with serving(new_host()) as host:
        with anyio.move_on_after(0.05):
            await host.wait("d1")
        beside(host, "go").touch()
        outcome = await host.wait("d1")

    assert (outcome.ending, outcome.exit_code, outcome.changed) == ("exited", 0, True)
    assert len(beside(host, "count").read_text().split()) == 1


async def test_a_lost_keepers_processes_are_ended_and_its_work_is_kept(host, repo):
    await host.start(launch(repo, "echo x > a\n" + STRAY.format(env="") + "sleep 600"))
    stray = await pid_in(beside(host, "stray"))
    [keeper] = own_keepers()
    processes = [each.pid for each in keeper.children(recursive=True)]
    keeper.kill()

    outcome = await host.wait("d1")

    assert stray in processes and not any(map(alive, processes))
    assert outcome.ending == "lost"
    await host.retrieve("d1", repo, BRANCH)
    assert files_of(repo, BRANCH)["a"] == "x"


async def test_an_agent_does_not_outlast_its_keeper_while_no_runner_is_there(new_host, repo):
    async with serving(new_host()) as host:
        await host.start(launch(repo, "echo x > a\n" + STRAY.format(env="") + "sleep 600", timeout_s=600))
        await pid_in(beside(host, "stray"))
        [keeper] = own_keepers()
        processes = [each.pid for each in keeper.children(recursive=True)]
    keeper.kill()
    await eventually(lambda: not any(map(alive, processes)))

    async with serving(new_host()) as host:
        assert (await host.wait("d1")).ending == "lost"
        await host.retrieve("d1", repo, BRANCH)
    assert files_of(repo, BRANCH)["a"] == "x"


@pytest.mark.parametrize("link", ["local"])
async def test_a_lost_keepers_agent_is_ended_though_it_cleared_its_environment(host, repo):
    await host.start(launch(repo, "echo ready; exec env -i /bin/sh -c 'echo $$ > ../agent; exec sleep 600'"))
    agent = await pid_in(beside(host, "agent"))
    with anyio.fail_after(60):  # Once the keeper reads the agent's output, it has finished starting it.
        while b"ready" not in await host.read_log("d1", 0, 1000):
            await anyio.sleep(0.01)
    own_keepers()[0].kill()

    assert (await host.wait("d1")).ending == "lost"

    if is_left := alive(agent):
        psutil.Process(agent).kill()
    assert not is_left


@pytest.mark.parametrize("link", ["local"])
@pytest.mark.parametrize(
    ("login", "script"),
    [
        ("trap '' INT", "! sh -c 'kill -INT $$'"),
        ("trap '' TERM", "! sh -c 'kill -TERM $$'"),
        ("exec 7</dev/null", "! (: <&7)"),
    ],
)
async def test_an_agent_inherits_no_ignored_signal_or_open_file_from_the_login(new_host, repo, login, script):
    async with serving(new_host(connect=["sh", "-c", f'{login}; exec "$@"', "login"])) as host:
        assert (await finish(host, repo, script)).exit_code == 0


@pytest.mark.parametrize("link", ["local"])  # The filter is set in the controller's own git directory.
@pytest.mark.parametrize(("step", "ending"), [("smudge", "lost"), ("clean", "exited")])
async def test_a_keeper_killed_during_a_git_step_leaves_no_git_behind(host, repo, tmp_path, step, ending):
    hung = tmp_path / "hung"
    (repo / ".git/info/attributes").write_text("kept.txt filter=slow\n")
    armed = f"[ {step} = smudge -o -e a ] && [ ! -e {hung} ]"
    git(repo, "config", f"filter.slow.{step}", f"{armed} && echo $$ > {hung} && exec sleep 600; cat")
    await host.start(launch(repo, "echo x > a; echo y > kept.txt"))
    filtering = await pid_in(hung)
    own_keepers()[0].kill()

    outcome = await host.wait("d1")

    assert not alive(filtering) and outcome.ending == ending
    if step == "clean":
        assert files_of(repo, BRANCH)["kept.txt"] == "y"
    else:
        assert not list(repo.glob(".git/worktrees/*")) and not Path(host.worktree_of("d1")).exists()


async def test_keepers_killed_at_any_moment_lose_nothing(host, repo):
    moments = random.Random(1)
    for name in (f"d{number}" for number in range(12)):
        await host.start(launch(repo, f"echo x > a; echo started >> ../{name}.count", name))
        await anyio.sleep(moments.uniform(0, 0.25))
        for keeper in own_keepers():
            with suppress(psutil.NoSuchProcess):
                keeper.kill()
        outcome = await host.wait(name)

        assert outcome.capture_error is None
        await host.retrieve(name, repo, f"dwp/plan/{name}")
        if (count := beside(host, f"{name}.count")).exists():
            assert count.read_text() in ("", "started\n")
            assert files_of(repo, f"dwp/plan/{name}")["a"] == "x"
        assert await host.release(name)
    assert not list(repo.glob(".git/worktrees/*"))
