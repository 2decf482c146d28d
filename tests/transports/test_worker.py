"""The main process of a pool's worker, beside a local runner and with no cluster."""

import sys
from pathlib import Path

import anyio
import pytest

from dwp_transports import runner
from tests.support.hosts import finish

pytestmark = pytest.mark.anyio


def worker_of(host):
    root = Path(host.worktree_of("d1")).parents[1]
    return [sys.executable, "-I", "-S", Path(runner.__file__).with_name("__main__.py"), "worker", root, "600"]


async def test_a_run_that_reaches_a_leaving_worker_starts_no_agent(host, repo, tmp_path):
    assert not (await host.survey()).is_leaving
    await anyio.run_process([*worker_of(host), "evicted"])

    outcome = await finish(host, repo, f"touch {tmp_path}/started")

    assert (await host.survey()).is_leaving
    assert (outcome.ending, outcome.detail) == ("stopped", "worker: the cluster stopped its worker")
    assert not (tmp_path / "started").exists()


async def test_a_worker_that_is_restarted_in_its_folder_takes_runs_again(host, repo):
    await anyio.run_process([*worker_of(host), "evicted"])

    async with await anyio.open_process(worker_of(host)) as restarted:
        try:
            with anyio.fail_after(60):
                while (await host.survey()).is_leaving:
                    await anyio.sleep(0.01)
            assert (await finish(host, repo, "true")).ending == "exited"
        finally:
            restarted.kill()
