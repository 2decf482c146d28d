"""`dwpd init`."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.terminal import Terminal
from tests.support.tools import git, make_repo, run


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "a répo", {".gitignore": "build/\r\n*.o", "src/a.c": ""})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A PATH with no agent of this machine's, and a way to put programs there. None of them is run."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    (folder / "dwpd").symlink_to(Path(sys.executable).with_name("dwpd"))
    monkeypatch.setenv("PATH", str(folder))
    return lambda *names: [(folder / name).touch(0o755) for name in names]


def settings(place):
    return json.loads((place / ".dwp/config.json").read_text())


def test_nothing_is_enabled_without_consent(repo, home, install):
    install("claude")

    unasked = run("dwpd", "init", cwd=repo, stdin="y\n", expect=3)
    with Terminal("dwpd", "init", cwd=repo) as terminal:
        assert terminal.converse(lambda _: "") == 3
    from_a_delegate = run("dwpd", "init", "--yes", cwd=repo, env={"DWP_DELEGATION": "a-1-abc"}, expect=1)

    assert 'dwpd.agent.kind = "claude"' in unasked.stdout and "--yes" in unasked.stderr
    assert "a delegate" in from_a_delegate.stderr
    assert git(repo, "status", "--porcelain", "--ignored") == "" and not (home / ".dwp").exists()


def test_the_answers_become_settings_and_a_key_goes_by_name_only(repo, home, install):
    install("codex", "claude", "ak")
    answers = {"Which agent": "claude", "through ak": "n", "npm ci": "make deps", "review": "n"}

    with Terminal("dwpd", "init", cwd=repo / "src", env={"ANTHROPIC_API_KEY": "dummy-value"}) as terminal:
        status = terminal.converse(lambda question: next((answers[q] for q in answers if q in question), "y"))
        assert status == 0 and "dummy-value" not in terminal.shown

    chosen = {"agent": {"kind": "claude"}, "setup": ["make deps"]}
    assert settings(repo) == {"addons": {"agentkit": {"enabled": True}}, "dwpd": chosen}
    assert settings(home) == {
        "dwpd": {"agent": {"env": ["ANTHROPIC_API_KEY"]}, "hosts": {"local": {"ak": "builtin"}}}
    }
    assert (repo / ".gitignore").read_bytes() == b"build/\r\n*.o\r\n.dwp/*\r\n!.dwp/config.json\r\n"
    assert json.loads(run("dwpd", "init", "--json", cwd=repo, expect=0).stdout)["changes"] == {}


def test_what_the_user_has_stays_and_no_key_is_passed_on_unasked(repo, home, install):
    install("codex")
    own = {"benchmark": {"enabled": False}, "dwpd": {"hosts": {"here": {"slots": 2}, "far": {"ssh": "far"}}}}
    (home / "dotfiles.json").write_text(json.dumps(own))
    (home / ".dwp").mkdir()
    (home / ".dwp/config.json").symlink_to(home / "dotfiles.json")
    (repo / "tasks.toml").touch()

    said = run("dwpd", "init", "--yes", cwd=repo, env={"CODEX_API_KEY": "dummy"}, expect=0).stdout

    own["dwpd"]["hosts"]["here"]["ak"] = "builtin"
    assert json.loads((home / "dotfiles.json").read_text()) == own
    assert settings(repo)["dwpd"] == {"agent": {"kind": "codex"}, "parent": {}}
    assert "dwpd init --env CODEX_API_KEY" in said and "> tasks.toml" not in said
    said = run("dwpd", "init", "--yes", cwd=repo, env={"OPENAI_API_KEY": "dummy"}, expect=0).stdout
    assert "codex ignores OPENAI_API_KEY" in said and "set CODEX_API_KEY" in said


def test_each_mistake_is_named_and_nothing_is_written(repo, home, install):
    assert "found none of codex, claude" in run("dwpd", "init", "-y", cwd=repo, expect=1).stderr
    install("codex")
    assert "not in a git repository" in run("dwpd", "init", "-y", cwd=home, expect=1).stderr
    with_a_value = run("dwpd", "init", "-y", "--env", "KEY=dummy-value", cwd=repo, expect=2).stderr
    assert "only the variable's name" in with_a_value and "dummy-value" not in with_a_value
    (home / ".dwp").mkdir()
    (home / ".dwp/config.json").write_text("{,}")
    assert "config.json: unreadable" in run("dwpd", "init", "-y", cwd=repo, expect=1).stderr
    assert git(repo, "status", "--porcelain", "--ignored") == ""
