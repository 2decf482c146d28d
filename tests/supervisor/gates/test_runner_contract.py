"""What every check runner promises, on a host that shares the repository, and on one that does not."""

import shlex
import shutil
from dataclasses import replace
from functools import partial

import anyio
import psutil
import pytest
from anyio.to_thread import run_sync

from dwp.supervisor.gates.check_runner import CheckRequest, CouldNotRun, Failed, Hooks, Passed, TrialCommit
from dwp.supervisor.gates.hosts import OneHost
from dwp.supervisor.gates.keeper_runner import KeeperCheckRunner
from dwp.supervisor.git import Repository
from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.runner.util import activity
from dwp_transports.runner.util.file_bundle import File
from dwp_transports.runs import WorktreeInputs
from tests.support.hosts import serving
from tests.support.tools import git, make_repo, missing_peer, until

pytestmark = pytest.mark.anyio

HOSTS = {"local": {}, "apart": {"connect": ["env"]}}


class Checks:
    """A repository, a runner for it, and a folder through which a test and its commands signal."""

    def __init__(self, root, name):
        self.repo = make_repo(root / "repo", {".gitignore": "built\n.env\n", "a.txt": "first"})
        self.state, self.signals = root / "state", root
        settings = HostSettings(dir=str(self.state), **HOSTS[name])
        self.host = open_host(name, settings, home=root, commands={})
        self.runner = self.new_runner()
        self.quiet_s = []

    def new_runner(self):
        return KeeperCheckRunner("me", Repository(self.repo), "main", OneHost(self.host))

    def commit_on_no_branch(self, text):
        (self.repo / "a.txt").write_text(text)
        git(self.repo, "commit", "-qam", text)
        commit = git(self.repo, "rev-parse", "HEAD")
        git(self.repo, "reset", "-q", "--hard", "HEAD~")
        return commit

    async def run(self, *commands, commit=None, slots=1, timeout_s=60, **inputs):
        commit = commit or git(self.repo, "rev-parse", "main")
        request = CheckRequest(commit, commands, WorktreeInputs(**inputs), timeout_s)
        return await self.runner.run(request, slots=slots, on_quiet=self.quiet_s.append)

    def signal(self, name):
        return shlex.quote(str(self.signals / name))

    def pause(self, name, *, until="go"):
        return f"touch {self.signal(name)}; until [ -e {self.signal(until)} ]; do sleep 0.05; done"

    async def wait_for(self, name):
        await run_sync(until, (self.signals / name).exists)

    def is_alive(self, pid_file):
        try:
            return psutil.Process(int((self.signals / pid_file).read_text())).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


@pytest.fixture(params=["local", pytest.param("apart", marks=pytest.mark.long)])
async def checks(request, tmp_path, monkeypatch):
    monkeypatch.setenv("NOMAD_TOKEN", "dummy")
    monkeypatch.setenv("COLOUR", "blue")
    checks = Checks(tmp_path, request.param)
    async with serving(checks.host):
        yield checks
        await checks.runner.close()


async def test_commands_see_the_commit_and_leave_the_checkout_alone(checks):
    commit = checks.commit_on_no_branch("second")
    (checks.repo / "a.txt").write_text("mine")
    (checks.repo / "loose").touch()

    result = await checks.run("cat a.txt", "test ! -e loose && touch made", commit=commit)

    assert isinstance(result, Passed)
    assert result.runs["cat a.txt"].stdout == "second"
    assert git(checks.repo, "status", "--porcelain").split() == ["M", "a.txt", "??", "loose"]


async def test_each_distinct_command_runs_once_in_order_even_after_a_failure(checks):
    first, second = (
        f"echo 1 >> {checks.signal('order')}; echo why >&2; exit 7",
        f"echo 2 >> {checks.signal('order')}",
    )

    result = await checks.run(first, second, first)

    assert isinstance(result, Failed)
    assert [(run.exit_code, run.stderr) for run in result.runs.values()] == [(7, "why\n"), (0, "")]
    assert result.changed_files == []
    assert (checks.signals / "order").read_text() == "1\n2\n"


async def test_a_command_that_changes_a_tracked_file_fails_and_is_the_last(checks):
    result = await checks.run("echo more >> a.txt", "true")
    assert isinstance(result, Failed)
    assert (list(result.runs), result.changed_files) == (["echo more >> a.txt"], ["a.txt"])
    assert (await checks.run("cat a.txt")).runs["cat a.txt"].stdout == "first"


async def test_a_command_that_runs_out_of_time_has_failed(checks):
    result = await checks.run("sleep 1000", timeout_s=0.2)
    assert isinstance(result, Failed)
    assert result.runs["sleep 1000"].exit_code == 124


async def test_the_worktree_inputs_are_there_before_the_first_command(checks):
    result = await checks.run("cat built", files={".env": File(b"lent")}, setup=["cp .env built"])
    assert isinstance(result, Passed)
    assert result.runs["cat built"].stdout == "lent"


async def test_a_failed_set_up_is_no_failed_check_and_spoils_no_later_request(checks):
    result = await checks.run(f"touch {checks.signal('ran')}", setup=["echo no compiler; exit 9"])
    assert isinstance(result, CouldNotRun)
    assert (result.step.command, result.step.exit_code) == ("echo no compiler; exit 9", 9)
    assert "\nno compiler" in result.step.stdout
    assert not (checks.signals / "ran").exists()
    assert isinstance(await checks.run("true"), Passed)


async def test_a_commit_that_cannot_be_checked_out_is_no_failed_check(checks):
    result = await checks.run("true", commit="1" * 40)
    assert isinstance(result, CouldNotRun)
    assert "1" * 40 in result.step.stderr


async def test_what_one_command_made_decides_neither_the_next_nor_an_unrelated_commit(checks):
    one, other = checks.commit_on_no_branch("one"), checks.commit_on_no_branch("other")
    assert isinstance(await checks.run("touch built stray", "test ! -e stray", commit=one), Passed)
    assert isinstance(await checks.run("test ! -e built", commit=other), Passed)


@pytest.mark.parametrize("edit", ["true", "printf other > a.txt"])
async def test_a_rewritten_file_of_the_same_size_never_has_the_same_second(checks, edit):
    first = git(checks.repo, "rev-parse", "main")
    later = checks.commit_on_no_branch("later") if edit == "true" else first
    note = f"date -r a.txt +%s >> {checks.signal('seconds')}"
    # From the start of a second, so that the next checkout is likely to fall within it.
    wait = 'now=$(date +%s); while [ "$(date +%s)" = "$now" ]; do sleep 0.02; done'
    await checks.run(f"{wait}; {edit}; touch a.txt; {note}", commit=first)
    assert isinstance(await checks.run(note, commit=later), Passed)
    assert len(set((checks.signals / "seconds").read_text().split())) == 2


async def test_no_process_outlives_a_request(checks):
    assert isinstance(await checks.run(f"sleep 1000 & echo $! > {checks.signal('pid')}"), Passed)
    assert not checks.is_alive("pid")


async def test_a_cancelled_request_has_no_result_and_leaves_no_process(checks):
    results = []

    async def run():
        results.append(
            await checks.run(f"sleep 1000 & echo $! > {checks.signal('pid')}; {checks.pause('up')}")
        )

    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await checks.wait_for("up")
        assert checks.is_alive("pid")
        group.cancel_scope.cancel()

    assert results == []
    assert not checks.is_alive("pid")


async def test_as_many_requests_run_at_once_as_there_are_slots(checks):
    results = []

    async def run(command):
        results.append(await checks.run(command, slots=2, timeout_s=30))

    async with anyio.create_task_group() as group:
        for name in "ab":
            group.start_soon(run, f"{checks.pause(name)}; touch {checks.signal('freed')}")
            await checks.wait_for(name)
        group.start_soon(run, f"test -e {checks.signal('freed')}")
        await anyio.sleep(0.5)  # A runner that ignored the limit would start the third meanwhile.
        (checks.signals / "go").touch()

    assert [type(each) for each in results] == [Passed] * 3


async def test_a_silent_command_is_reported_while_it_runs(checks, monkeypatch):
    monkeypatch.setattr(activity, "SAMPLE_EVERY_S", 0.05)
    async with anyio.create_task_group() as group:
        group.start_soon(checks.run, "sleep 1000")
        await run_sync(until, lambda: any(seconds > 0.2 for seconds in checks.quiet_s))
        group.cancel_scope.cancel()


async def test_the_disk_is_given_back_but_never_under_a_running_request(checks):
    results = []

    async def run():
        results.append(await checks.run(f"{checks.pause('up')}; test -e a.txt"))

    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await checks.wait_for("up")
        await checks.runner.free_disk()
        (checks.signals / "go").touch()
    assert isinstance(results[0], Passed)

    await checks.runner.free_disk()
    assert not list(checks.state.rglob("a.txt"))
    assert isinstance(await checks.run("true"), Passed)


async def test_closing_removes_what_an_earlier_runner_left(checks):
    await checks.run("true")

    successor = checks.new_runner()
    await successor.close()
    await successor.close()

    assert not list(checks.state.rglob("a.txt"))
    assert not git(checks.repo, "for-each-ref", "refs/dwp")


async def test_the_next_runner_takes_over_the_same_check_once_and_stops_the_others(checks):
    wanted = f"echo ran >> {checks.signal('count')}; {checks.pause('up')}"
    unwanted = f"echo $$ > {checks.signal('pid')}; {checks.pause('too', until='never')}"
    async with anyio.create_task_group() as group:
        for command, signal in (wanted, "up"), (unwanted, "too"):
            group.start_soon(partial(checks.run, command, slots=2))
            await checks.wait_for(signal)
        await checks.runner.close()
        group.cancel_scope.cancel()
    assert checks.is_alive("pid")

    checks.runner = checks.new_runner()
    (checks.signals / "go").touch()
    git(checks.repo, "commit", "-q", "--amend", "-m", "The same tree")
    run = (await checks.run(wanted)).runs[wanted]
    assert (checks.signals / "count").read_text() == "ran\n"
    assert (
        f"on host {checks.host.name}, tree {git(checks.repo, 'rev-parse', 'main^{tree}')}" in run.log_text()
    )

    await checks.runner.free_disk()
    assert not checks.is_alive("pid")
    assert not list(checks.state.glob("check*/*"))
    await checks.run(wanted)
    assert (checks.signals / "count").read_text() == "ran\nran\n"


@pytest.mark.long
@pytest.mark.parametrize("change", [{"stall_s": 0}, {"agents_secrets": ["COLOUR"]}])
async def test_a_check_that_stalled_or_had_other_terms_is_run_anew(checks, change):
    command = f"test -e {checks.signal('mended')} || {{ {checks.pause('up', until='never')}; }}"
    request = CheckRequest(git(checks.repo, "rev-parse", "main"), [command], WorktreeInputs(), 20)
    async with anyio.create_task_group() as group:
        group.start_soon(partial(checks.runner.run, request, slots=2, on_quiet=checks.quiet_s.append))
        await checks.wait_for("up")
        await checks.runner.close()
        group.cancel_scope.cancel()

    (checks.signals / "mended").touch()
    checks.runner = checks.new_runner()
    result = await checks.runner.run(replace(request, **change), slots=2, on_quiet=checks.quiet_s.append)
    await checks.runner.free_disk()

    assert isinstance(result, Passed)
    assert not list(checks.state.glob("checks/*"))


@pytest.mark.long
async def test_lfs_files_that_commands_and_hooks_rewrite_come_with_their_objects(checks):
    if not shutil.which("git-lfs"):
        missing_peer("no git-lfs is on PATH")
    git(checks.repo, "lfs", "install")
    (checks.repo / ".gitattributes").write_text("*.bin filter=lfs -text\n")
    (checks.repo / "a.bin").write_text("old")
    git(checks.repo, "add", ".")
    git(checks.repo, "commit", "-qm", "Use LFS")
    commit, parent = git(checks.repo, "rev-parse", "main", "main~").split()
    repo, run = Repository(checks.repo), partial(checks.runner.run, slots=1, on_quiet=checks.quiet_s.append)
    hooks = Hooks(
        "hooks", ["pre-commit"], {"hooks/pre-commit": File(b"printf fixed > a.bin", executable=True)}
    )
    request = CheckRequest(commit, [], WorktreeInputs(), 60)

    made = await run(replace(request, commands=["printf made > a.bin"], outputs=["a.bin"]))
    fixed = await run(replace(request, trial=TrialCommit(hooks, parent, ["Fix"])))

    for patch, content in (made.made, "made"), (fixed.committed.patch, "fixed"):
        assert "oid sha256:" in patch
        assert repo.git("cat-file", "--filters", f"{repo.patched(commit, patch)}:a.bin") == content

    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 5\n"
    bare = await run(replace(request, commands=[f"printf '{pointer}' > a.bin"], outputs=["a.bin"]))
    assert "which is missing" in bare.step.stderr


async def test_commands_get_no_token_of_dwpd_and_only_what_gate_env_names(checks):
    command = "echo $DWP_CHECK,$COLOUR,$NOMAD_TOKEN"
    for gate_env, seen in (None, "1,blue,\n"), (["NOMAD_TOKEN"], "1,,dummy\n"):
        commit = git(checks.repo, "rev-parse", "main")
        request = CheckRequest(commit, [command], WorktreeInputs(), 60, gate_env=gate_env)
        result = await checks.runner.run(request, slots=1, on_quiet=checks.quiet_s.append)
        assert result.runs[command].stdout == seen


async def test_hooks_see_the_commit_staged_after_the_set_up_and_hand_back_what_they_made(checks):
    commit, parent = checks.commit_on_no_branch("second"), git(checks.repo, "rev-parse", "main")
    scripts = {
        "hooks/pre-commit": File(b"git diff --cached --name-only; cp built a.txt", executable=True),
        "hooks/commit-msg": File(b'grep -q good "$1" && echo Added >> "$1"', executable=True),
    }
    trial = TrialCommit(Hooks("hooks", ["pre-commit", "commit-msg"], scripts), parent, ["bad", "good"])
    request = CheckRequest(commit, [], WorktreeInputs(setup=["printf 'fixed\\r\\n\\377' > built"]), 60, trial)
    result = await checks.runner.run(request, slots=1, on_quiet=checks.quiet_s.append)
    assert result.runs["pre-commit"].stdout == "a.txt\n"
    assert result.committed.message == "good\nAdded\n"
    repo = Repository(checks.repo)
    assert repo.git("show", f"{repo.patched(commit, result.committed.patch)}:a.txt") == "fixed\r\n\udcff"
    assert (checks.repo / "a.txt").read_text() == "first"
    assert isinstance(await checks.run("grep second a.txt && test ! -e hooks", commit=commit), Passed)


@pytest.mark.parametrize(("setup", "made"), [("echo set up > built", "set up"), ("false", "bare")])
async def test_commands_hand_back_only_their_outputs_and_do_without_a_set_up_that_fails(checks, setup, made):
    commit = git(checks.repo, "rev-parse", "main")
    commands = ["cat built > step || echo bare > step", "mkdir out; cp step out/new; rm a.txt; git add step"]
    request = CheckRequest(commit, commands, WorktreeInputs(setup=[setup]), 60, outputs=["out", "a.txt"])
    result = await checks.runner.run(request, slots=1, on_quiet=checks.quiet_s.append)
    repo = Repository(checks.repo)
    tree = repo.patched(commit, result.made)
    assert repo.changed(commit, tree) == ["a.txt", "out/new"]
    assert repo.git("show", f"{tree}:out/new") == made
    assert isinstance(await checks.run("grep first a.txt && test ! -e out"), Passed)
