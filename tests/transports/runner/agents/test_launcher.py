"""What the built-in launcher promises beyond `ak`. What they share is in test_headless.py."""

import json
import os
import signal
import subprocess
import sys
import tomllib

import psutil
import pytest

from dwp_transports.runner.run.command_line import program_argv
from tests.support import fake_ak
from tests.support.tools import run, until

AK = program_argv("launcher")


def ak_run(command, *options, prompt="hello", kind="mine", **env):
    env["DWP_COMMANDS"] = json.dumps({kind: command})
    done = run(*AK, "run", kind, *options, "--", "-", stdin=prompt, env=env)
    envelope = json.loads(done.stdout)
    assert envelope["exit"] == done.returncode
    return envelope


def test_a_command_gets_the_prompt_inside_an_argument_or_else_on_stdin():
    prompt = "it's $(false) {prompt} \\1\n日本語"
    inside = ak_run(["sh", "-c", 'cat; printf %s "$0"', "--say={prompt}!"], prompt=prompt)
    assert inside["result_text"] == f"--say={prompt}!"
    assert ak_run(["cat"], prompt=prompt)["result_text"] == prompt
    assert ak_run(["true"], prompt="unread " * 200_000)["exit"] == 0


def test_the_argument_limit_counts_bytes():
    command = ["true", "x{prompt}"]
    assert ak_run(command, prompt="é" * 65_535)["exit"] == 0
    refused = ak_run(command, prompt="é" * 65_535 + "x")
    assert refused["exit"] == 3
    assert "131,072 bytes, and the limit is 131,071" in refused["error"]


@pytest.mark.parametrize(
    ("words", "env", "complaint"),
    [
        ("", {}, "expected"),
        ("nobody -- hi", {}, "claude, codex, opencode"),
        ("codex -- --help", {}, "prompt"),
        ("codex --", {}, "prompt"),
        ("codex @../x -- hi", {}, "profile name"),
        ("codex --cwd /no/such -- hi", {}, "not a directory"),
        ("codex --timeout nan -- hi", {}, "seconds"),
        ("codex --timeout -- hi", {}, "--timeout"),
        ("codex -- hi", {"AGENTKIT_PERMISSIONS": "ASK"}, "AGENTKIT_PERMISSIONS"),
    ],
)
def test_bad_usage_starts_nothing_and_still_gives_an_envelope(words, env, complaint):
    envelope = json.loads(run(*AK, "run", *words.split(), env={"PATH": "/no/such", **env}, expect=2).stdout)
    assert complaint in envelope["error"]
    assert envelope["cli_exit"] is None


def test_a_named_profile_gets_its_own_home_and_never_another_key(home):
    profile = home / ".local/share/agentkit/profiles/opencode/client-x"
    profile.mkdir(parents=True)
    keys = {"XAI_API_KEY": "a", "XAI_API_KEY_CLIENT_X": "b", "XAI_API_KEY_2": "c", "GEMINI_API_KEY": "d"}
    lines = ak_run(["env"], "@Client-X", kind="opencode", **keys)["result_text"].splitlines()
    assert f"XDG_DATA_HOME={profile}/data" in lines
    assert [line for line in lines if "API_KEY" in line or "DWP_COMMANDS" in line] == ["XAI_API_KEY=b"]


def test_a_grandchild_that_holds_the_pipe_is_not_waited_for():
    script = """if True:
        import subprocess as s
        print(s.Popen(["sleep", "600"], stderr=s.DEVNULL, start_new_session=True).pid)
    """
    grandchild = psutil.Process(int(ak_run([sys.executable, "-c", script])["result_text"]))
    assert until(grandchild.cmdline) == ["sleep", "600"]  # It is empty until the exec is done.
    grandchild.kill()


def test_an_agent_that_ignores_sigterm_is_killed(tmp_path):
    command = ["sh", "-c", "trap '' TERM; touch started; sleep 600"]
    env = os.environ | {"DWP_COMMANDS": json.dumps({"deaf": command})}
    with subprocess.Popen(
        [*AK, "run", "deaf", "--", "hi"], cwd=tmp_path, env=env, stdout=subprocess.PIPE
    ) as ak:
        until((tmp_path / "started").exists)
        ak.terminate()
        envelope = json.load(ak.stdout)
    assert (ak.returncode, envelope["cli_exit"]) == (5, -signal.SIGKILL)


def test_memory_stays_bounded_when_the_agent_floods(tmp_path):
    flood = "head -c 400000000 /dev/zero | tr '\\0' x; ps -o rss= -p $PPID > kilobytes"
    env = os.environ | {"DWP_COMMANDS": json.dumps({"loud": ["sh", "-c", flood]})}
    stdout = subprocess.check_output(
        [*AK, "run", "loud", "--", "hi"], cwd=tmp_path, env=env, stderr=subprocess.DEVNULL
    )
    envelope = json.loads(stdout)
    assert (envelope["result_text"], envelope["truncated"]) == ("x" * 65_536, True)
    assert int((tmp_path / "kilobytes").read_text()) < 100_000


def test_doctor_reports_what_is_present_and_runs_none_of_it(tmp_path, home):
    (home / ".local/share/agentkit/profiles/codex/work").mkdir(parents=True)
    (tmp_path / "codex").write_text('#!/bin/sh\n: > "$0.ran"\n')
    (tmp_path / "codex").chmod(0o755)
    env = {
        "PATH": str(tmp_path),
        "DWP_COMMANDS": json.dumps({"mine": [sys.executable]}),
        "XAI_API_KEY": "hush",
    }
    stdout = run(*AK, "doctor", "--json", env=env, expect=0).stdout
    report = json.loads(stdout)
    assert [kind for kind, found in report["kinds"].items() if found["installed"]] == ["codex", "mine"]
    assert (report["interface"], report["profiles"]["codex"], report["keys"]) == (
        1,
        ["work"],
        ["XAI_API_KEY"],
    )
    assert "hush" not in stdout
    assert not (tmp_path / "codex.ran").exists()
    assert "(interface 1)" in run(*AK, "--version", expect=0).stdout


@pytest.fixture
def codex_that_shows_its_start(tmp_path, monkeypatch):
    (tmp_path / "codex").write_text('#!/bin/sh\nprintf "%s\\n" $$ "$@"; exit 9\n')
    (tmp_path / "codex").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")


@pytest.mark.usefixtures("codex_that_shows_its_start")
@pytest.mark.parametrize("builtin", [True, False])
def test_the_interactive_form_becomes_the_cli(builtin, tmp_path):
    ak = AK if builtin else [fake_ak.install(tmp_path)]
    argv = [*ak, "codex", "@default", "--ask", "--", "--no-daemon", "a b"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as cli:
        shown = cli.stdout.read().splitlines()
    asking = ["--sandbox", "workspace-write"] if builtin else ["--ask-for-approval", "on-request"]
    assert shown == [str(cli.pid), *asking, "--no-daemon", "a b"]
    assert cli.returncode == 9


@pytest.mark.usefixtures("codex_that_shows_its_start")
def test_codex_is_told_to_trust_exactly_its_folder(tmp_path):
    (cwd := tmp_path.resolve() / 'v1.2 "é" \\ 🙂').mkdir()
    *_, flag, setting = run(*AK, "codex", "--trust-cwd", cwd=cwd).stdout.splitlines()
    assert (flag, tomllib.loads(setting)) == ("-c", {"projects": {str(cwd): {"trust_level": "trusted"}}})


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("plain --trust-cwd -- more", 0, "own more\n"),
        ("prompted", 2, "without {prompt}"),
        ("nobody", 2, "unknown kind"),
        ("plain --verbose", 2, "after --"),
        ("plain @absent", 3, "no profile @absent"),
        ("absent", 3, "failed to start"),
    ],
)
def test_the_interactive_form_of_a_command(words, status, said):
    commands = {"plain": ["echo", "own"], "prompted": ["echo", "{prompt}"], "absent": ["/no/such"]}
    done = run(*AK, *words.split(), env={"DWP_COMMANDS": json.dumps(commands)}, expect=status)
    assert said in done.stdout + done.stderr
