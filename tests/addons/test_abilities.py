import json
import os
from contextlib import suppress

import anyio
import psutil
import pytest

from dwp.abilities import local_abilities, local_probe
from dwp_addons.detection import MAX_OUTPUT_BYTES
from dwp_addons.vocabulary import ABILITIES
from tests.addons.support import ON, enable, install, save
from tests.support.tools import run

AK = """echo '{"interface": 1, "version": "1.5.2", "python": "3.9.0"}'"""
PEERS = "echo 'herdr-peers 2.2.0 (protocol 2)'"
NONE = dict.fromkeys(ABILITIES, False)


def abilities(plan, *flags, **options):
    done = run("dwp", "resources", "--plan", plan, "abilities", *flags, expect=0, **options)
    report = json.loads(done.stdout)
    assert done.stderr == "".join(f"WARNING: {warning}\n" for warning in report["warnings"])
    return report


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_capabilities_are_a_closed_set_in_which_unstated_means_false(repo):
    save(repo, {"host": {"telemetry": True}})
    stated = run("dwp", "resources", "--caps", '{"subagents": true}', "capabilities", cwd=repo, expect=0)
    assert json.loads(stated.stdout) == NONE | {"subagents": True}
    for caps, cause in [
        ('{"flying": true}', "unknown ability 'flying'"),
        ('{"subagents": "false"}', "give true or false"),
        ("{subagents}", "not JSON"),
        ("[]", "not a JSON object"),
    ]:
        refused = run("dwp", "resources", "capabilities", "--caps", caps, expect=1)
        assert refused.stderr.startswith("ERROR: --caps")
        assert cause in refused.stderr


def test_abilities_need_a_plan(repo):
    assert "--plan" in run("dwp", "resources", "abilities", expect=2).stderr
    assert run("dwp", "resources", "abilities", "--plan", repo, expect=1).stderr.startswith("ERROR: ")


def test_abilities_are_the_union_of_the_hosts_and_the_addons(repo, home, plan, programs):
    install(programs, "ak", AK)
    install(programs, "herdr-peers", PEERS)
    save(repo, {"addons": {"agentkit": ON, "herdr": ON}, "host": {"stop_agent": True, "meter_spend": True}})
    save(home, {"host": {"model_routing": False}})
    caps = '{"subagents": true, "meter_spend": false}'

    report = abilities(plan, "--caps", caps)
    sources = {
        "stop_agent": ["host"],
        "subagents": ["host", "addon:agentkit", "addon:herdr"],
        "cancel_children": ["addon:agentkit", "addon:herdr"],
        "model_routing": ["addon:agentkit"],
    }
    assert report["sources"] == {name: sources.get(name, []) for name in ABILITIES}
    assert report["abilities"] == NONE | dict.fromkeys(sources, True)
    assert report["host_declared"] == {
        "stop_agent": "record:.dwp/config.json",
        "model_routing": "record:~/.dwp/config.json",
        "subagents": "declared",
        "meter_spend": "declared",
    }
    assert report["addons"]["agentkit"] == {
        "descriptor_ok": True,
        "detected": True,
        "compatible": True,
        "interface": 1,
        "version": "v1.5.2",
        "provides": ["subagents", "cancel_children", "model_routing"],
        "reason": None,
    }
    assert local_abilities(repo / ".dwp").transports == {"agentkit": "headless", "herdr": "interactive"}
    assert local_abilities(repo / ".dwp", caps={"subagents": True}, host_only=True).transports == {}


def test_only_an_enabled_addon_is_run_and_each_call_asks_again_and_writes_nothing(repo, home, plan, programs):
    def files():
        return {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()}

    install(programs, "dailybot", 'echo ran >> "$HOME/runs"')
    assert abilities(plan)["abilities"] == NONE
    enable(repo, "dailybot")
    before = files()
    assert abilities(plan, "--host-only")["abilities"] == NONE
    assert not (home / "runs").exists()

    report = abilities(plan)
    assert (report["abilities"], report["persisted"]) == (NONE | {"telemetry": True}, False)
    (programs / "dailybot").unlink()
    report = abilities(plan)
    assert report["abilities"] == NONE
    assert report["warnings"] == ["addon dailybot: enabled but contributes nothing — dailybot not installed"]
    assert files() == before


def test_an_absent_addon_with_a_note_is_deferred_but_an_incompatible_one_is_not(repo, home, plan, programs):
    install(programs, "herdr-peers", "echo 'herdr-peers 3.0.0 (protocol 3)'")
    (home / ".config/nvim/lua").mkdir(parents=True)
    (home / ".config/nvim/install.lua").touch()
    (home / ".config/nvim/lua/plugins.lua").touch()
    later = ON | {"note": "later"}
    save(repo, {"addons": {"agentkit": later, "herdr": later, "vim": ON, "design-system": ON}})

    report = abilities(plan)
    herdr, vim = report["warnings"]
    assert (report["deferred"], report["abilities"]) == ({"agentkit": "later"}, NONE)
    assert "unknown interface major 3 (pinned 1, 2)" in herdr
    assert vim.startswith("addon vim: installed without its interface surface")
    assert report["addons"]["vim"]["state"] == "installed-without-surface"
    assert report["addons"]["design-system"]["reason"] == "none of docs/DESIGN.md, DESIGN.md present"

    (home / ".config/nvim/addon").mkdir()
    (home / ".config/nvim/addon/surface.json").write_bytes(b'\xef\xbb\xbf{"interface": 1}\r\n')
    assert local_abilities(repo / ".dwp").addons["vim"].compatible


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (r"""printf '\357\273\277{"interface": "1"}\r\n'""", None),
        (f"{AK}; exit 3", "detect exited 3"),
        ("""echo '{"interface": 2}'""", "unknown interface major 2 (pinned 1); treated as not available"),
        ("""echo '{"interface": true}'""", "interface unreadable; treated as not available"),
        ("""echo '{"interface": 1e999}'""", "interface unreadable; treated as not available"),
        (r"printf '\377'", "interface unreadable; treated as not available"),
    ],
)
def test_a_product_contributes_only_on_a_known_interface(repo, programs, script, reason):
    install(programs, "ak", script)
    enable(repo, "agentkit")
    found = local_abilities(repo / ".dwp")
    assert found.addons["agentkit"].reason == reason
    assert found.abilities["subagents"] == bool(found.transports) == (reason is None)


def test_detection_gives_no_input_runs_no_output_and_takes_no_program_from_the_repository(
    repo, plan, programs
):
    install(programs, "ak", f"read -r line && exit 9; {AK}")
    install(programs, "dailybot", "echo '$(touch ran)'; echo touch ran")
    install(repo, "herdr-peers", f"touch ran; {PEERS}")
    enable(repo, "agentkit", "dailybot", "herdr")

    addons = abilities(plan, cwd=repo, stdin="typed\n", env={"PATH": f".:{os.environ['PATH']}"})["addons"]
    assert addons["agentkit"]["compatible"] and addons["dailybot"]["compatible"]
    assert addons["herdr"]["reason"] == "herdr-peers resolved through a relative PATH entry; refused"
    assert not (repo / "ran").exists()


def test_commands_are_detected_side_by_side(repo, plan, programs):
    # Each answers only once the other has started: one after another, the first would time out.
    meet = 'touch "$HOME/{}"; until [ -e "$HOME/{}" ]; do sleep 0.02; done; {}'
    install(programs, "ak", meet.format("ak", "peers", AK))
    install(programs, "herdr-peers", meet.format("peers", "ak", PEERS))
    enable(repo, "agentkit", "herdr")
    assert abilities(plan)["sources"]["subagents"] == ["addon:agentkit", "addon:herdr"]


def test_a_hung_command_times_out_and_its_whole_tree_ends(repo, home, plan, programs):
    in_new_session = "python -c 'import os, time; os.setsid(); time.sleep(100)'"
    install(
        programs, "ak", f'sleep 100 & child=$!; {in_new_session} & echo $$ $child $! > "$HOME/pids"; wait'
    )
    install(programs, "herdr-peers", PEERS)
    enable(repo, "agentkit", "herdr")

    report = abilities(plan)
    assert report["addons"]["agentkit"]["reason"] == "detect timed out after 10s"
    assert report["sources"]["subagents"] == ["addon:herdr"]
    assert [alive(int(pid)) for pid in (home / "pids").read_text().split()] == [False] * 3


def test_a_flood_of_output_is_capped(repo, plan, programs):
    install(programs, "herdr-peers", f"{PEERS}; head -c {8 * MAX_OUTPUT_BYTES} /dev/zero")
    enable(repo, "herdr")
    assert abilities(plan)["addons"]["herdr"]["compatible"]
    assert len(anyio.run(local_probe, ["herdr-peers"], 10).stdout) < MAX_OUTPUT_BYTES + 100
