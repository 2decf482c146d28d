"""Choosing and leasing accounts through a host's `ak`."""

import json

import pytest

from dwp.supervisor.capacity import placement
from dwp_addons.config import read_config
from dwp_transports.errors import HostError
from dwp_transports.headless.accounts import Round
from tests.support import fake_ak
from tests.support.hosts import serving

pytestmark = pytest.mark.anyio


@pytest.fixture
def kit(new_host, home, tmp_path):
    """Makes a host with that release of `ak`, and with Codex accounts that have so much quota left."""

    def kit(release="1.5.2", **headroom):
        for name in headroom:
            (home / ".local/share/agentkit/profiles/codex" / name).mkdir(parents=True)
        readings = {f"codex@{name}": free for name, free in headroom.items()}
        fake_ak.state_file("headroom.json").write_text(json.dumps(readings))
        ak = fake_ak.install(tmp_path / "bin", release)
        (ak.parent / "codex").touch(0o755)
        return serving(new_host(ak=str(ak), path=[str(ak.parent)]))

    return kit


def calls():
    file = fake_ak.state_file("calls")
    return file.read_text().splitlines() if file.exists() else []


async def test_a_batch_picks_once_among_listed_profiles_and_leases_each_to_one_owner(kit):
    async with kit(a=20, b=60, spent=0, private=100) as host:
        batch, owners = Round(), ["one", "-plan é " * 20, "three"]
        usable = ["@spent", "@a", "@B"]
        chosen = [await batch.choose(host, "codex", usable, owner=owner) for owner in owners]

        assert [each and each.profile for each in chosen] == ["@B", "@a", None]
        with_a_key = await batch.choose(host, "codex", usable, owner="four", env_names=["CODEX_API_KEY"])
        assert with_a_key == ("@B", None)
        [pick] = [call for call in calls() if call.startswith("pick")]
        assert pick.endswith("--exclude @default --exclude @private")
        assert fake_ak.read_state("leases.json").keys() == {"codex@a", "codex@b"}
        for each in chosen[:2]:
            assert await each.lease.release()
        assert fake_ak.read_state("leases.json") == {}


@pytest.mark.parametrize(
    ("release", "free", "usable", "chosen", "asked"),
    [
        ("0.4.0", 50, ["@a", "@b"], "@a", []),
        ("0.5.0", 50, ["@a", "@b"], "@b", ["pick"]),
        ("1.5.2", 0, ["@a", "@b"], "@a", ["pick", "lease"]),
        ("1.5.2", 50, ["@a"], "@a", ["lease"]),
        ("1.5.2", 50, ["@default"], "@default", []),
    ],
)
async def test_only_what_a_release_has_and_a_choice_needs_is_asked(kit, release, free, usable, chosen, asked):
    async with kit(release, a=0, b=free) as host:
        assert (await Round().choose(host, "codex", usable, owner="me")).profile == chosen
    assert [call.split()[0] for call in calls()] == asked


@pytest.mark.parametrize("answer", ["{oops", '{"chosen": [{"profile": "@private"}]}'])
async def test_a_bad_answer_never_leads_to_an_unlisted_profile(kit, tmp_path, answer):
    async with kit(a=1, b=50, private=100) as host:
        ak = tmp_path / "bin/ak"
        ak.write_text(ak.read_text().replace("\n", f"\n[ $1 = pick ] && exec echo '{answer}'\n", 1))
        assert (await Round().choose(host, "codex", ["@a", "@b"], owner="me")).profile == "@a"


async def test_without_a_kit_or_a_link_the_first_profile_is_used(new_host):
    async with serving(new_host(ak="no-such-ak")) as without_kit:
        for host in without_kit, new_host(ak="ak"), new_host():
            assert await Round().choose(host, "codex", ["@a", "@b"], owner="me") == ("@a", None)


async def test_a_late_doctor_is_a_passing_fault_and_sees_only_what_a_run_does(
    kit, home, tmp_path, monkeypatch
):
    for name in "CODEX_HOME", "CODEX_API_KEY", "NAMED":
        monkeypatch.setenv(name, str(home))
    (home / ".dwp").mkdir()
    (home / ".dwp/config.json").write_text('{"addons": {"agentkit": {"enabled": true}}}')
    async with kit() as host:
        ak = tmp_path / "bin/ak"
        usual = ak.read_text()
        ak.write_text("#!/bin/sh\nexec sleep 1000\n")
        with monkeypatch.context() as patch, pytest.raises(HostError, match="will be asked again"):
            patch.setattr(placement, "DETECTION_TIMEOUT_S", 0.1)
            await placement.examine(host, read_config(None), ["headless"], [])
        ak.write_text(usual.replace("\n", "\nenv > ~/seen\n", 1))
        assert (await placement.examine(host, read_config(None), ["headless"], ["NAMED"])).inventory.has(
            "codex"
        )
    seen = {line.partition("=")[0] for line in (home / "seen").read_text().splitlines()}
    assert seen & {"CODEX_HOME", "CODEX_API_KEY", "NAMED"} == {"CODEX_HOME", "NAMED"}
