"""Choosing and leasing accounts through a host's `ak`."""

import json

import pytest

from dwp_transports.headless.accounts import Round, release_lease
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
        chosen = [await batch.choose_profile(host, "codex", usable, owner=owner) for owner in owners]

        assert chosen == ["@B", "@a", "@B"]
        [pick] = [call for call in calls() if call.startswith("pick")]
        assert pick.endswith("--exclude @default --exclude @private")
        assert fake_ak.read_state("leases.json").keys() == {"codex@a", "codex@b"}
        for profile, owner in reversed(list(zip(chosen, owners, strict=True))):
            await release_lease(host, "codex", profile, owner=owner)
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
        assert await Round().choose_profile(host, "codex", usable, owner="me") == chosen
    assert [call.split()[0] for call in calls()] == asked


@pytest.mark.parametrize("answer", ["{oops", '{"chosen": [{"profile": "@private"}]}'])
async def test_a_bad_answer_never_leads_to_an_unlisted_profile(kit, tmp_path, answer):
    async with kit(a=1, b=50, private=100) as host:
        ak = tmp_path / "bin/ak"
        ak.write_text(ak.read_text().replace("\n", f"\n[ $1 = pick ] && exec echo '{answer}'\n", 1))
        assert await Round().choose_profile(host, "codex", ["@a", "@b"], owner="me") == "@a"


async def test_without_a_kit_or_a_link_the_first_profile_is_used(new_host):
    async with serving(new_host(ak="no-such-ak")) as without_kit:
        for host in without_kit, new_host(ak="ak"), new_host():
            assert await Round().choose_profile(host, "codex", ["@a", "@b"], owner="me") == "@a"
            await release_lease(host, "codex", "@a", owner="me")
