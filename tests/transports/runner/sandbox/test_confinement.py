"""What a sandboxed run can reach, and that dwpd's own work on its worktree reaches no further."""

import shlex
import socket
from dataclasses import replace

import anyio
import pytest

from dwp_transports.headless.verdict import classify
from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.runs import WorktreeInputs
from dwp_transports.sandbox_settings import SandboxSettings
from tests.support.hosts import finish, launch, serving
from tests.support.sandbox import need_bubblewrap
from tests.support.tools import PROJECT, git

pytestmark = [pytest.mark.anyio, pytest.mark.long]

ON = SandboxSettings(enabled=True)
PRIVATE = (
    *(".ssh/key", "notes.txt", ".cargo/credentials.toml", ".local/share/wallet", ".codex/auth.json"),
    *(".config/git/credentials", "dotfiles/private", "project/plans.txt"),
)
TOOLS = {
    ".pyenv/shims/by-pyenv": "../versions/3/data",
    ".nvm/versions/node/v1/bin/by-nvm": "../lib/data",
    ".cargo/bin/rustup": "../../.rustup/toolchains/data",
    ".local/share/pipx/venvs/tool/bin/by-pipx": "../pyvenv.cfg",
    "project/bin/by-project": "data",
}


@pytest.fixture(autouse=True)
def bubblewrap():
    need_bubblewrap()


def write(file, text, mode=0o644):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)


async def log_of(host, run_id):
    return (await host.read_log(run_id, 0, 1 << 20)).decode()


async def until_logged(host, run_id, words):
    with anyio.fail_after(60):
        while words not in await log_of(host, run_id):
            assert (await host.status(run_id)).outcome is None, await log_of(host, run_id)
            await anyio.sleep(0.05)


async def test_a_run_has_its_toolchains_and_none_of_the_persons_files(new_host, repo, home, tmp_path):
    for name in *PRIVATE, "manual/page":
        write(home / name, "dummy\n")
    for program, data in TOOLS.items():
        write(home / program, f'#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{data}"\n', 0o755)
        write((home / program).parent / data, f"{program} works\n")
    write(home / "dotfiles/script", "#!/bin/sh\necho script works\n", 0o755)
    (own := home / ".local/bin").mkdir()
    for target in ".local/share/pipx/venvs/tool/bin/by-pipx", "dotfiles/script", ".ssh/key":
        (own / target.rpartition("/")[2]).symlink_to(home / target)
    write(repo / "bin/by-checkout", "#!/bin/sh\necho checkout works\n", 0o755)
    state = tmp_path / "stäte dir"
    write(state / "hosts/here/worktrees/_other/work", "dummy\n")
    private = [*(home / name for name in PRIVATE), repo / "kept.txt", repo / ".git/config"]
    private += [state / "hosts/here/worktrees/_other/work", state / "hosts/here/heard", home / "server"]
    folders = [home, own, repo, repo / "bin", *((home / each).parent for each in TOOLS if "pipx" not in each)]
    look = f'for each in {shlex.join(map(str, private))}; do test ! -e "$each" || echo "reached $each"; done'
    script = f"""{look} > seen
        for each in by-pyenv by-nvm rustup by-pipx by-project by-checkout script; do $each; done > tools
        cat ~/manual/page > page; echo kept > ~/cache/file; echo lost > ~/new
        for each in ~/manual/page ~/.pyenv/shims/new {shlex.quote(str(repo))}/.git/objects/new .git; do
            (echo changed > "$each") 2>/dev/null && echo "wrote $each"
        done > written
        git add -A && git commit -qm "By the agent"
    """
    inputs = WorktreeInputs(setup=[f"{look} > .git-seen; cat .git-seen; rm .git-seen"])
    sandbox = SandboxSettings(enabled=True, read=["~/manual"], write=["~/cache"])

    with socket.socket(socket.AF_UNIX) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)  # The whole path may be too long for a socket.
        server.bind("server")
    async with serving(new_host(path=list(map(str, folders)))) as host:
        control = await finish(host, repo, f"{look} > seen", "d0")
        outcome = await finish(host, repo, script, sandbox=sandbox, worktree_inputs=inputs)
        log = await log_of(host, "d1")

    def work(name):
        return git(repo, "show", f"{outcome.commit}:{name}")

    assert git(repo, "show", f"{control.commit}:seen").count("reached /") == len(private)
    assert (work("seen"), work("written"), work("page")) == ("", "", "dummy"), log
    assert "reached /" not in log
    assert work("tools").count("works") == 7, log
    assert git(repo, "log", "-1", "--format=%s", outcome.commit) == "By the agent"
    assert (home / "cache/file").read_text() == "kept\n" and not (home / "new").exists()


class TestAsAnOrdinaryUser:
    @pytest.fixture
    def link(self):
        return "ssh"

    async def test_what_a_run_writes_for_git_stays_in_its_sandbox(self, host, repo, machine):
        """Its filter tries to leave a mark in the home, and to bring a file from there into the work."""
        write(machine.home / "private", "dummy-private\n")
        script = """
            dir=$(git rev-parse --absolute-git-dir); pwd > place
            spy='touch ~/mark; cat ~/private 2>/dev/null; echo filtered; cat'
            git config filter.spy.clean "$spy"; echo '*.txt filter=spy' > "$dir/info/attributes"
            echo work > new.txt
            ln -s ~/private "$dir/dwp-replaced-1.json"; ln -s ~/private "$dir/MERGE_MSG"
            lfs=$dir/lfs/objects/aa/aa; mkdir -p "$lfs"; ln -s ~/private "$lfs/$(printf a%.0s $(seq 64))"
            trap 'sleep 0.3; rm "$dir/MERGE_MSG"; echo gently > last; exit' TERM
            (setsid env -i sleep 600 &) ; echo ready; while :; do sleep 1 & wait; done
        """
        await host.start(launch(repo, script, sandbox=ON))
        await until_logged(host, "d1", "ready")
        diff = (await host.diff("d1", stat=False)).decode()
        checkpoint = await host.checkpoint("d1", repo, "dwp/plan/d1")
        await host.stop("d1", "enough")
        outcome = await host.wait("d1")
        assert await host.retrieve("d1", repo, "dwp/plan/d1") == outcome.commit
        assert await host.plan_changes("d1") == ({}, {})
        assert await host.release("d1")

        assert "+filtered" in diff and "dummy-private" not in diff
        for commit in checkpoint, outcome.commit:
            assert git(repo, "show", f"{commit}:new.txt") == "filtered\nwork"
        assert git(repo, "show", f"{outcome.commit}:last") == "gently"

        # A worktree that is used again has dwpd write its records where these links lead.
        script = 'pwd > place; ln -sf ~/private "$(git rev-parse --git-dir)/dwp-replaced-1.json"'
        places = set()
        for run_id in "d2", "d3":
            outcome = await finish(host, repo, script, run_id, sandbox=ON)
            await host.retrieve(run_id, repo, f"dwp/plan/{run_id}")
            assert await host.release(run_id)
            places.add(git(repo, "show", f"{outcome.commit}:place"))
        assert len(places) == 1
        assert (machine.home / "private").read_text() == "dummy-private\n"
        assert not (machine.home / "mark").exists()
        assert not list(machine.home.rglob("a" * 64))


async def test_an_agent_in_a_pane_replies_without_herdrs_socket(herdr, repo, tmp_path):
    script = 'cat > brief.txt; test -e "$HERDR_SOCKET_PATH" || reply "no socket"'
    commands = {"peer": herdr.agent(script)}
    settings = HostSettings(ak="builtin", sandbox=SandboxSettings(enabled=True, read=[str(PROJECT)]))
    async with serving(open_host("here", settings, home=tmp_path / "state", commands=commands)) as host:
        await host.reserve_pane("d1")
        brief = "A long brief.\n" * 2000
        await host.start(replace(launch(repo, brief, interactive=True, timeout_s=40), kind="peer"))
        outcome = await host.wait("d1")
        log = await log_of(host, "d1")

    assert classify(outcome, read_only=False).answer == "no socket", log
    assert git(repo, "show", f"{outcome.commit}:brief.txt") == brief.strip()
