"""Ending many runs at once, and the processes that a keeper's own descendants do not include."""

import subprocess

import pytest

from tests.support.hosts import alive, launch, pid_in, serving

pytestmark = pytest.mark.anyio


async def test_one_stop_ends_those_it_names_and_each_keeps_its_first_reason(new_host, repo, tmp_path):
    async with serving(new_host()) as host:
        pids = {}
        for name in "early", "a", "b", "spared":
            await host.start(launch(repo, f"echo $$ > {tmp_path}/{name}; exec sleep 600", name))
            pids[name] = await pid_in(tmp_path / name)

        await host.stop("early", "first")
        await host.stop_many(["early", "unknown", "a", "b"], "second")
        await host.start(launch(repo, "true", "unknown"))

        outcomes = [await host.wait(name) for name in ("early", "unknown", "a", "b")]
        assert [(each.ending, each.detail) for each in outcomes] == [
            ("stopped", "first"),
            ("never_started", "second"),
            ("stopped", "second"),
            ("stopped", "second"),
        ]
        assert [name for name, pid in pids.items() if alive(pid)] == ["spared"]


async def test_what_a_server_started_with_the_runs_marker_ends_with_it(new_host, repo, tmp_path):
    async with serving(new_host()) as host:
        tell = f"echo $DWP_RUN > {tmp_path}/marker; echo $$ > {tmp_path}/up; exec sleep 600"
        await host.start(launch(repo, tell))
        await pid_in(tmp_path / "up")
        marker = (tmp_path / "marker").read_text().strip()
        outsider = subprocess.Popen(["/bin/sleep", "600"], env={"DWP_RUN": marker}, start_new_session=True)
        try:
            await host.stop("d1", "enough")
            await host.wait("d1")
            assert outsider.poll() is not None
        finally:
            outsider.kill()
            outsider.wait()
