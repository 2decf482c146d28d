import anyio
import pytest

from dwp.abilities import host_probe
from dwp_addons.abilities import effective_abilities
from dwp_addons.config import read_config
from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts import open_host
from dwp_transports.hosts.settings import HostSettings
from tests.addons.support import enable, install


@pytest.mark.anyio
async def test_a_host_is_asked_through_its_runner_and_its_silence_is_no_verdict(repo, tmp_path, programs):
    install(programs, "dailybot", "exit 4")
    enable(repo, "agentkit", "dailybot", "herdr", "vim")
    config = read_config(repo / ".dwp")
    host = open_host("local", HostSettings(ak="builtin"), home=tmp_path / "state", commands={})
    probe = host_probe(host)

    async with anyio.create_task_group() as group:
        group.start_soon(host.serve)
        await host.ready()
        found = await effective_abilities(
            config, probe, only=["agentkit", "dailybot", "herdr", "devcontainer"]
        )
        group.cancel_scope.cancel()

    assert found.transports == {"agentkit": "headless"}
    assert {key: verdict.reason for key, verdict in found.addons.items()} == {
        "agentkit": None,
        "dailybot": "detect exited 4",
        "herdr": "herdr-peers not installed",
    }
    with pytest.raises(HostUnreachable):
        await effective_abilities(config, probe)
