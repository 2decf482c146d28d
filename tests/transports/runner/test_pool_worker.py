"""The main process of a pool's worker, beside a runner and with no cluster."""

import shlex
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

from dwp_transports.hosts.bootstrap import worker_script
from tests.support.hosts import eventually, finish, launch

pytestmark = pytest.mark.anyio

EVICTED = ("stopped", "worker: the cluster stopped its worker")


@pytest.fixture
def link():
    return "connect"


@pytest.fixture
def start_worker(host, tmp_path):
    """Returns its shell, at the moment when that has started Python. The shell runs `first` first."""
    root, started = Path(host.worktree_of("d1")).parents[1], tmp_path / "python-started"
    (python := tmp_path / "bin/python3").parent.mkdir()

    async def start_worker(*, slowly=False, first=":"):
        pause = 'case "$*" in *" stay "*) exec sleep 600;; esac' * slowly
        real = shlex.quote(shutil.which("python3"))
        python.write_text(f'#!/bin/sh\ntouch {started}\n{pause}\nexec {real} "$@"\n')
        python.chmod(0o755)
        started.unlink(missing_ok=True)
        settings = host.settings.model_copy(update={"path": [str(python.parent)]})
        script = worker_script(settings, str(root.parent), shlex.quote(root.name), 600)
        shell = subprocess.Popen(["sh", "-c", f"{first}; {script}"])
        await eventually(started.exists)
        return shell

    return start_worker


async def end_of(shell):
    await eventually(lambda: shell.poll() is not None)
    return shell.returncode


async def assert_leaves_in_good_order(shell, host, repo):
    outcome = await host.wait("d1")
    assert (outcome.ending, outcome.detail) == EVICTED
    await host.retrieve("d1", repo, "dwp/plan/d1")
    assert await host.release("d1")
    assert await end_of(shell) == 0


async def test_a_signal_while_python_starts_still_stops_the_runs_and_waits_for_their_collection(
    host, repo, start_worker
):
    await host.start(launch(repo, "sleep 600"))
    shell = await start_worker(slowly=True)

    shell.terminate()

    await assert_leaves_in_good_order(shell, host, repo)


@pytest.mark.parametrize("command", ["test", "wait"])
async def test_a_signal_just_before_any_of_the_shells_own_commands_is_not_lost(
    host, repo, start_worker, command
):
    await host.start(launch(repo, "sleep 600", timeout_s=30))

    shell = await start_worker(first=f'{command}() {{ kill $$; command {command} "$@"; }}')

    await assert_leaves_in_good_order(shell, host, repo)


async def test_a_worker_that_has_left_starts_no_agent_until_it_is_restarted(
    host, repo, start_worker, tmp_path
):
    shell = await start_worker()
    shell.terminate()
    await end_of(shell)

    outcome = await finish(host, repo, f"touch {tmp_path}/agent-started")

    assert (await host.conditions()).is_leaving
    assert (outcome.ending, outcome.detail) == EVICTED
    assert not (tmp_path / "agent-started").exists()

    await start_worker()
    with anyio.fail_after(60):
        while (await host.conditions()).is_leaving:
            await anyio.sleep(0.01)
    assert (await finish(host, repo, "true", "d2")).ending == "exited"
