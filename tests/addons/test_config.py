import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from dwp_addons import config_writer
from dwp_addons.config import read_config
from dwp_addons.config_file import MAX_BYTES
from dwp_addons.errors import AddonError
from dwp_addons.vocabulary import ABILITIES, ADDON_KEYS
from tests.addons.support import ON, install, save
from tests.support.tools import run

BROKEN = {
    "cut short": b'{"addons": {"vim": {"enabled": true}',
    "empty": b"",
    "not an object": b"[]",
    "not UTF-8": '{"addons": {}}'.encode("utf-16"),
    "repeated key": b'{"dwpd": 1, "dwpd": 2}',
    "not a number": b'{"dwpd": NaN}',
    "infinite": b'{"dwpd": 1e999}',
    "deep": b"[" * 100_000,
    "huge": b"{}" + b" " * MAX_BYTES,
}


def config(*arguments, expect=0, **options):
    return run("dwp", "config", *arguments, expect=expect, **options)


def test_with_neither_file_everything_is_off_and_nothing_is_said_or_made(repo):
    shown = config("show", cwd=repo)
    assert shown.stderr == ""
    assert json.loads(shown.stdout) == {
        "addons": {key: {"enabled": False, "source": None, "version": None} for key in ADDON_KEYS},
        "benchmark": {"enabled": False, "learnings": False},
        "decisions": {"debate": "auto", "source": None},
        "host": {},
    }
    assert list(repo.iterdir()) == []


def test_the_repository_decides_addons_and_the_user_decides_the_host(repo, home, plan):
    herdr = {"enabled": True, "version": "v1.2.2", "note": "bientôt"}
    ours = {"addons": {"vim": {"enabled": False}, "herdr": herdr}, "host": {"subagents": True}}
    theirs = {"addons": {"vim": ON, "agentkit": ON}, "host": {"subagents": False}}
    save(repo, ours | {"benchmark": ON, "unknown": 1})
    save(home, theirs | {"benchmark": ON | {"learnings": True}, "decisions": {"debate": "off"}})

    shown = config("show", "--repo", repo)
    view = json.loads(shown.stdout)
    assert shown.stderr == ""
    assert view["addons"]["herdr"] == herdr | {"source": ".dwp/config.json"}
    assert view["host"] == {"subagents": {"value": False, "source": "~/.dwp/config.json"}}
    assert view["benchmark"] == {"enabled": True, "learnings": False}
    assert view["decisions"] == {"debate": "off", "source": "~/.dwp/config.json"}
    assert config("enabled", "--plan", plan).stdout == "agentkit\nherdr\n"

    for path in (repo / ".dwp/config.json", home / ".dwp/config.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    with_bom_and_crlf = config("show", "--repo", repo)
    assert (with_bom_and_crlf.stdout, with_bom_and_crlf.stderr) == (shown.stdout, "")


def test_a_named_file_takes_the_place_of_the_users(repo, home, tmp_path):
    save(home, {"addons": {"vim": ON}})
    named = save(tmp_path, {"addons": {"herdr": ON}})
    addons = json.loads(config("show", cwd=repo, env={"DWPD_CONFIG": str(named)}).stdout)["addons"]
    assert {key: entry["source"] for key, entry in addons.items() if entry["enabled"]} == {
        "herdr": str(named)
    }


def test_a_broken_file_gives_one_warning_and_the_other_file_still_applies(repo, home):
    save(home, {"addons": {"vim": ON}, "benchmark": ON, "decisions": {"debate": "auto"}})
    path = save(repo, BROKEN["cut short"])
    shown = config("show", "--repo", repo)
    view = json.loads(shown.stdout)
    [warning] = shown.stderr.splitlines()
    assert warning.startswith(f"WARNING: addons: {path} unreadable (")
    assert view["addons"]["vim"]["source"] == "~/.dwp/config.json"
    assert view["benchmark"]["enabled"]
    assert view["decisions"] == {"debate": "off", "source": ".dwp/config.json"}
    assert config("enable", "vim", "--repo", repo, expect=2).stderr.startswith(f"ERROR: {path} unreadable")


@pytest.mark.parametrize("content", BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_read_alike_in_both_places_and_never_overwritten(repo, home, content):
    paths = [save(repo, content), save(home, content)]
    read = read_config(repo / ".dwp")
    assert read.repository.problem == read.user.problem is not None
    assert read.repository.data == read.user.data == {}
    assert all(str(path) in warning for path, warning in zip(paths, read.warnings, strict=True))
    assert len(read_config(home / ".dwp").warnings) == 1
    with pytest.raises(AddonError, match="fix or remove it"):
        config_writer.set_addon(repo / ".dwp", "vim", ON)
    assert paths[0].read_bytes() == content


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        ({"addons": []}, 'addons: .dwp/config.json "addons" is not an object'),
        ({"addons": {"emacs": ON}}, "addons: .dwp/config.json key 'emacs' "),
        ({"addons": {"vim": True}}, "addons: .dwp/config.json key 'vim' is not an object"),
        ({"addons": {"vim": {}}}, 'needs "enabled"'),
        ({"addons": {"vim": {"enabled": "true", "version": 1}}}, 'needs "enabled"'),
        ({"addons": {"vim": {"enabled": 1}}}, 'needs "enabled"'),
        ({"addons": {"vim": ON | {"why": ""}}}, "unknown field 'why'"),
        ({"addons": {"vim": ON | {"version": "v1.0.0\n"}}}, 'needs "version"'),
        ({"addons": {"vim": ON | {"note": "a\rb"}}}, 'needs "note"'),
        ({"addons": {"vim": ON | {"note": "n" * 201}}}, 'needs "note"'),
        ({"host": True}, 'host: .dwp/config.json "host" is not an object'),
        ({"host": {"flying": True}}, "host: .dwp/config.json capability 'flying' "),
        ({"host": {"subagents": "true"}}, "host: .dwp/config.json capability 'subagents' "),
        ({"benchmark": {"enabled": 1}}, "benchmark: .dwp/config.json"),
        ({"benchmark": ON | {"learnings": "yes"}}, 'benchmark: "benchmark.learnings" '),
        ({"decisions": {"debate": ["auto"]}}, "decisions: .dwp/config.json "),
    ],
)
def test_a_bad_value_adds_nothing_and_gives_one_warning(repo, document, warning):
    save(repo, document)
    read = read_config(repo / ".dwp")
    [given] = read.warnings
    assert warning in given
    assert (read.enabled_addons, read.host, read.benchmark.learnings) == ([], {}, False)


def test_a_malformed_entry_does_not_fall_through_to_the_users(repo, home):
    save(repo, {"addons": {"vim": {"enabled": "no"}, "\x1b[2J": ON}, "host": 1})
    save(home, {"addons": {"vim": ON}})
    listed = config("enabled", "--repo", repo)
    unknown, malformed = listed.stderr.splitlines()
    assert listed.stdout == ""
    assert r"'\x1b[2J'" in unknown
    assert malformed.endswith("; not enabled")


def test_each_writing_verb_changes_one_item_and_keeps_the_rest(repo, home):
    path = save(repo, b'\xef\xbb\xbf{"dwpd": {"fan_out": 2},\r\n"addons": null}\r\n')
    path.chmod(0o600)
    for arguments, said in [
        (
            ["enable", "herdr", "--version", "v1.2.2", "--note", "é"],
            r'addons.herdr = {"enabled": true, "note": "\u00e9", "version": "v1.2.2"}',
        ),
        (["disable", "vim"], 'addons.vim = {"enabled": false}'),
        (["host", "subagents", "false"], 'host = {"subagents": false}'),
        (["benchmark", "learnings", "true"], 'benchmark = {"enabled": false, "learnings": true}'),
        (["decisions", "debate", "off"], 'decisions = {"debate": "off"}'),
    ]:
        assert config(*arguments, "--repo", repo).stdout == f"OK: {said}\n"

    expected = {
        "dwpd": {"fan_out": 2},
        "addons": {"herdr": {"enabled": True, "note": "é", "version": "v1.2.2"}, "vim": {"enabled": False}},
        "host": {"subagents": False},
        "benchmark": {"enabled": False, "learnings": True},
        "decisions": {"debate": "off"},
    }
    assert path.read_bytes().decode() == json.dumps(expected, indent=2, sort_keys=True) + "\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert not (home / ".dwp").exists()


def test_a_refused_change_exits_2_and_makes_nothing(repo):
    for arguments, env, cause in [
        (["enable", "emacs", "--repo", repo], {}, "unknown addon 'emacs'"),
        (["enable", "vim", "--version", "1.0", "--repo", repo], {}, '"version"'),
        (["host", "flying", "true", "--repo", repo], {}, "unknown ability 'flying'"),
        (["enable", "vim", "--repo", repo / "typo"], {}, "cannot write"),
        (["enable", "vim", "--repo", repo], {"DWP_DELEGATION": "d1"}, "a delegate changes no configuration"),
        ([], {}, "Usage:"),
    ]:
        assert cause in config(*arguments, env=env, expect=2).stderr
    assert list(repo.iterdir()) == []


@pytest.mark.parametrize("link", [".dwp", ".dwp/config.json"])
def test_the_writer_follows_no_symbolic_link(repo, home, link):
    target = save(home, b"{}")
    (repo / link).parent.mkdir(exist_ok=True)
    (repo / link).symlink_to(home / link)
    with pytest.raises(AddonError, match="symbolic link"):
        config_writer.set_addon(repo / ".dwp", "vim", ON)
    assert target.read_bytes() == b"{}"


def test_a_write_that_fails_leaves_the_old_file_and_no_litter(repo, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = save(repo, b"{}")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(AddonError, match="No space left"):
        config_writer.set_addon(repo / ".dwp", "vim", ON)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"{}"}


def test_writers_at_once_lose_no_update(repo):
    with ThreadPoolExecutor(16) as pool:
        writes = [pool.submit(config_writer.set_addon, repo / ".dwp", key, ON) for key in ADDON_KEYS]
        writes += [pool.submit(config_writer.set_host, repo / ".dwp", name, True) for name in ABILITIES]
    assert not any(write.exception() for write in writes)
    read = read_config(repo / ".dwp")
    assert (read.enabled_addons, set(read.host)) == (list(ADDON_KEYS), set(ABILITIES))


def test_backfill_enables_what_the_repository_holds_and_never_what_the_machine_has(repo, programs):
    path = save(repo, {"addons": {"design-system": {"enabled": False}}})
    before = path.read_bytes()
    (repo / "DESIGN.md").touch()
    skill = repo / ".agents/skills/ai-diff-reviewer/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_bytes(b'\xef\xbb\xbfversion: "3.3.16"\r\n')
    install(programs, "dailybot", "echo 3.0.0")

    would, skip, dry_run = config("backfill", "--repo", repo).stdout.splitlines()
    assert would == "WOULD addons.ai-diff-reviewer = enabled v3.3.16"
    assert skip.startswith("SKIP  addons.dailybot: ")
    assert dry_run.startswith("dry run")
    assert path.read_bytes() == before

    assert config("backfill", "--repo", repo, "--write").stdout.startswith("WROTE addons.ai-diff-reviewer")
    read = read_config(repo / ".dwp")
    assert read.enabled_addons == ["ai-diff-reviewer"]
    assert read.addons["ai-diff-reviewer"].note.startswith("back-filled on upgrade:")
    assert config("backfill", "--repo", repo, "--write").stdout.endswith("OK: nothing to back-fill\n")
