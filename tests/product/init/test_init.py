"""`dwpd init`."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.sandbox import need_bubblewrap
from tests.support.terminal import Terminal
from tests.support.tools import git, make_repo, run, until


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
    answers = {"Which agent": "claude", "through ak": "n", "npm ci": "echo ready", "review": "n"}

    with Terminal("dwpd", "init", cwd=repo / "src", env={"ANTHROPIC_API_KEY": "dummy-value"}) as terminal:
        status = terminal.converse(lambda question: next((answers[q] for q in answers if q in question), "y"))
        assert status == 0 and "dummy-value" not in terminal.shown

    chosen = {"agent": {"kind": "claude"}, "setup": ["echo ready"]}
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

    said = run("dwpd", "init", "--yes", cwd=repo, env={"CODEX_API_KEY": "dummy"}, expect=0).stdout

    own["dwpd"]["hosts"]["here"]["ak"] = "builtin"
    assert json.loads((home / "dotfiles.json").read_text()) == own
    assert settings(repo)["dwpd"] == {"agent": {"kind": "codex"}, "parent": {}}
    assert "dwpd init --env CODEX_API_KEY" in said and "codex mcp add dwpd -- dwpd mcp" in said
    assert "required = true" in said and "env_vars" in said
    said = run("dwpd", "init", "--yes", cwd=repo, env={"OPENAI_API_KEY": "dummy"}, expect=0).stdout
    assert "codex ignores OPENAI_API_KEY" in said and "set CODEX_API_KEY" in said
    assert "dwpd init --env NAME" in said
    flags = "--yes", "--env", "OPENAI_API_KEY"
    said = run("dwpd", "init", *flags, cwd=repo, env={"OPENAI_API_KEY": "dummy"}, expect=0).stdout
    assert "codex ignores" not in said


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


def init(repo, *flags, expect=0, env=None):
    return run("dwpd", "init", "--agent", "codex", *flags, cwd=repo, expect=expect, env=env).stdout


def test_plans_stay_ignored_when_the_new_rules_are_stashed(repo):
    assert "commit .dwp/config.json, .gitignore." in init(repo, "--yes")
    (journal := repo / ".dwp/plans/PLAN_001_a/journal.ndjson").parent.mkdir(parents=True)
    journal.touch()

    git(repo, "stash", "--include-untracked")

    assert journal.exists() and git(repo, "status", "--porcelain") == ""


def test_commands_are_shown_first_and_tried_on_the_commit_alone(tmp_path, home):
    ran = tmp_path / "ran"
    repo = make_repo(tmp_path / "repo", {"Makefile": f"test:\n\ttouch {ran} built; test ! -e loose\n"})
    (repo / "loose").touch()

    assert 'dwpd.check = ["make test"]' in init(repo, expect=3) and not ran.exists()
    (trial,) = json.loads(init(repo, "--yes", "--json"))["trials"]

    assert (trial["name"], trial["command"], trial["state"]) == ("check", "make test", "ok") and ran.exists()
    assert settings(repo)["dwpd"]["check"] == ["make test"]
    assert not (repo / "built").exists() and list((home / ".local/state/dwpd").iterdir()) == []
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert git(repo, "check-ignore", "built") == "built" and "set up already" in init(repo)


@pytest.mark.long
def test_a_proposal_that_fails_is_explained_and_not_saved(tmp_path):
    repo = make_repo(tmp_path / "repo", {"Makefile": "check:\n\t@echo broken $$KEY; false\n", "a.txt": ""})

    said = init(repo, "--yes", "--setup", "true", "--env", "KEY", env={"KEY": "dummy-value"})
    assert "| broken" in said and "dummy-value" not in said and "dwpd init --check COMMAND" in said
    assert """dwpd do "TEXT" --check 'make check'""" in said
    assert settings(repo)["dwpd"] == {"agent": {"kind": "codex"}, "parent": {}, "setup": ["true"]}

    assert "Trying" not in init(repo, "--yes", "--no-try", "--check", "false")
    assert settings(repo)["dwpd"]["check"] == ["false"]


@pytest.mark.long
def test_a_command_that_the_person_gave_is_saved_even_if_it_fails(tmp_path):
    repo = make_repo(tmp_path / "repo", {"Makefile": "test:\n", "a.txt": ""})
    setup, check = "echo no luck; exit 7", "echo more > a.txt"

    done = run("dwpd", "init", "--agent", "codex", "--yes", "--setup", setup, cwd=repo, expect=0)
    assert "| no luck" in done.stdout and "your setup is saved, but the set-up failed (exit 7)" in done.stderr
    assert settings(repo)["dwpd"]["setup"] == [setup] and "check" not in settings(repo)["dwpd"]

    assert "it changes a.txt" in init(repo, "--yes", "--setup", "true", "--check", check)
    assert settings(repo)["dwpd"]["check"] == [check]


def test_what_was_given_is_saved_where_no_trial_can_be_made(tmp_path):
    repo = make_repo(tmp_path / "repo", {"Makefile": "test:\n"})
    (tmp_path / "file").touch()

    said = init(repo, "--yes", "--json", "--setup", "true", env={"DWPD_HOME": str(tmp_path / "file/state")})

    assert "no command could be tried" in json.loads(said)["notes"][0]
    assert settings(repo)["dwpd"] == {"agent": {"kind": "codex"}, "parent": {}, "setup": ["true"]}


def test_a_registry_that_the_set_up_would_lack_is_named_but_not_passed_on(repo, home):
    env = {"PIP_INDEX_URL": "dummy-value", "GOPROXY": "dummy-value"}

    said = init(repo, "--yes", "--no-try", "--setup", "pip install .", env=env)

    assert "dwpd init --env PIP_INDEX_URL" in said and "GOPROXY" not in said and "dummy-value" not in said
    assert "agent" not in settings(home)["dwpd"]
    assert "does not get" not in init(repo, "--yes", "--env", "PIP_INDEX_URL", env=env)


@pytest.mark.long
def test_a_trial_that_seems_to_hang_says_so(project):
    project.configure(stall_s=1)
    go = project.signals / "go"
    command = project.spawn("init", "--yes", "--check", f"until [ -e {go} ]; do sleep 1; done")

    until(lambda: "no sign of life" in command.output.read_text())
    project.tell("go")

    assert command.wait() == 0 and command.output.read_text().count("no sign of life") == 1


def test_changing_another_setting_later_runs_and_proposes_nothing(tmp_path, home):
    own = json.dumps({"dwpd": {"agent": {"kind": "codex"}}})
    files = {".gitignore": "", ".dwp/config.json": own, "Makefile": f"test:\n\ttouch {tmp_path}/ran\n"}
    repo = make_repo(tmp_path / "repo", files)

    init(repo, "--yes", "--env", "KEY")

    assert settings(home)["dwpd"]["agent"]["env"] == ["KEY"]
    assert "check" not in settings(repo)["dwpd"] and not (tmp_path / "ran").exists()
    assert "make test" in run("dwpd", "init", cwd=repo, expect=3).stdout


@pytest.mark.long
def test_what_a_set_up_leaves_does_not_land_but_an_agent_s_file_of_that_kind_does(project):
    (project.repo / "local.example").touch()
    project.git("add", "local.example")
    project.git("commit", "-qm", "Add an example")
    project.agent("greet", "echo hello > hello.ini; git add -A")

    setup = "mkdir -p deps; touch deps/a; cp local.example local.ini"
    project.dwpd("init", "--yes", "--setup", setup, "--check", "test -e local.ini")
    project.dwpd("do", "Greet")

    assert project.git("show", "--format=", "--name-only") == "hello.ini"
    assert "will not see" not in run("dwpd", "doctor", cwd=project.repo).stdout


@pytest.mark.long
def test_an_interrupted_trial_leaves_no_process_and_no_file(repo, home, tmp_path):
    pid = tmp_path / "pid"
    check = f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 1000"
    with subprocess.Popen(["dwpd", "init", "-y", "--agent", "codex", "--check", check], cwd=repo) as command:
        until(pid.exists)
        command.send_signal(signal.SIGTERM)

    assert command.returncode == 1 and not psutil.pid_exists(int(pid.read_text()))
    assert git(repo, "status", "--porcelain") == "" and list((home / ".local/state/dwpd").iterdir()) == []


@pytest.mark.long
def test_the_trial_is_in_the_sandbox_that_is_being_turned_on(repo, home):
    need_bubblewrap()
    (home / "private").touch()
    said = init(repo, "--yes", "--sandbox", "--check", f"cat {home}/private")
    assert "No such file" in said and "dwpd.sandbox.read" in said


@pytest.mark.long
def test_an_env_file_is_included_only_on_a_yes_to_that_file(tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": ".env\nCLAUDE.local.md\n"})
    (repo / ".env").write_text("KEY=dummy")
    (repo / "CLAUDE.local.md").touch()

    assert "add the line /.env to .worktreeinclude" in init(repo, "--yes")
    assert (repo / ".worktreeinclude").read_text() == "/CLAUDE.local.md\n"
    flags = "--agent", "codex", "--no-sandbox", "--check", "grep KEY .env"
    with Terminal("dwpd", "init", *flags, cwd=repo) as terminal:
        assert terminal.converse(lambda _: "y") == 0
    assert (repo / ".worktreeinclude").read_text() == "/CLAUDE.local.md\n/.env\n"
