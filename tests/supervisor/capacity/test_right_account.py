"""Agents work under the account that the person meant, and never share a login that is leased."""

import json

import pytest

from tests.support import codex, fake_ak
from tests.support.agents.clis import CLAUDE
from tests.support.agents.user import agent_user
from tests.support.project import task
from tests.support.scripted_model import Answer, Shell
from tests.support.tools import until

pytestmark = pytest.mark.long


def does_the_task(_, step):
    return Answer("Done") if step else Shell("echo right > a.txt")


def test_plain_variables_pass_and_a_proxys_password_is_recorded_nowhere(project, home):
    plain = {"NO_PROXY": "localhost", "AGENTKIT_STATE_DIR": "/x", "CLAUDE_CODE_USE_BEDROCK": "1"}
    plain |= {"MY_HOST": "localhost", "https_proxy": "http://me:hunter2@127.0.0.1:9"}
    kept_back = {"CODEX_API_KEY": "dummy-key", "AGENTKIT_ACTIVE_PROFILE": "@outer", "OTHER": "1"}
    script = project.settings["commands"]["script"]
    project.configure(agent={"kind": "codex", "pass_env": ["MY_HOST"]}, commands={"codex": script})
    project.plan(task("a", check="echo localhost $https_proxy; grep right a.txt"))
    project.agent("a", 'env > "$SIGNALS/env"; echo "no route by $https_proxy"; echo right > a.txt')

    project.run(env=plain | kept_back)

    seen = dict(line.partition("=")[::2] for line in (project.signals / "env").read_text().splitlines())
    assert plain.items() <= seen.items() and not seen.keys() & kept_back
    assert "no route by http://**********@127.0.0.1:9" in project.dwpd("logs", *project.starts("a")).stdout
    until(lambda: not project.processes())  # A runner may still be deleting worktrees there.
    stored = [each for folder in (project.folder, home) for each in folder.rglob("*") if each.is_file()]
    assert [each for each in stored if b"hunter2" in each.read_bytes()] == []
    assert "CODEX_API_KEY is set, but agents do not get it" in project.dwpd("doctor", env=kept_back).stdout


def test_runs_take_turns_on_one_codex_login_even_across_a_kill(project, home, tmp_path):
    (home / ".local/share/agentkit/profiles/codex/work").mkdir(parents=True)
    (home / ".local/share/agentkit/profiles/codex/work/auth.json").write_text("{}")
    ak = fake_ak.install(tmp_path / "bin", "1.5.2")
    (ak.parent / "codex").write_text(f"#!/bin/sh\nexec sh {project.signals / 'agent.sh'}\n")
    (ak.parent / "codex").chmod(0o755)
    host = {"ak": str(ak), "path": [str(ak.parent)]}
    project.configure(agent={"kind": "codex", "profiles": ["@work"]}, hosts={"local": host})
    project.plan(task("a"), task("b"))
    project.agent("a", "tell up; await go; echo right > a.txt; tell done")
    project.agent("b", 'test -e "$SIGNALS/done" && echo right > b.txt')

    def b_waits():
        return "leased codex@work on local" in (project.tasks()["b"]["reason"] or "")

    daemon = project.serve()
    project.dwpd("submit")
    project.wait_for("up")
    until(b_waits)
    assert fake_ak.read_state("leases.json") == {"codex@work": [f"dwpd:{project.starts('a')[0]}"]}

    daemon.kill()
    daemon.wait()
    project.serve()
    until(b_waits)
    project.tell("go")
    project.reaches("completed")

    assert [len(project.starts(name)) for name in "ab"] == [1, 1]
    assert fake_ak.read_state("leases.json") == {}


def test_the_real_codex_uses_codex_home_and_signs_in_with_codex_api_key(project, home, monkeypatch):
    project.plan(task("a"))
    project.configure(agent={"kind": "codex", "env": ["OPENAI_API_KEY", "CODEX_API_KEY"]})
    with codex.real_codex(does_the_task, monkeypatch) as model:
        work = (home / ".codex").rename(home / "work")
        # Like the built-in provider, this one names no key of its own.
        config = (work / "config.toml").read_text()
        (work / "config.toml").write_text(
            config.replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")
        )
        project.run(env={"CODEX_HOME": str(work), "CODEX_API_KEY": "dummy-for-codex"})
    assert {each.headers["authorization"] for each in model.requests} == {"Bearer dummy-for-codex"}
    assert list(work.glob("sessions/**/*.jsonl")) and not (home / ".codex").exists()
    assert project.status()["plans"][0]["used"]["tokens"] == model.tokens_served()


def test_the_real_claude_code_uses_the_login_in_claude_config_dir(project):
    project.plan(task("a"))
    with agent_user(CLAUDE, does_the_task) as user:
        for folder in ".claude", "work":
            (user.home / folder).mkdir()
            login = {"env": {"ANTHROPIC_AUTH_TOKEN": f"dummy-of-{folder}"}}
            (user.home / folder / "settings.json").write_text(json.dumps(login))
        user.hand_over()
        named = [name for name in user.variables if not name.startswith("ANTHROPIC_")]
        user.variables["CLAUDE_CONFIG_DIR"] = str(user.home / "work")
        project.configure(**user.settings(env=[], pass_env=named))
        project.run()
    assert {each.headers["authorization"] for each in user.model.requests} == {"Bearer dummy-of-work"}
    assert not any("x-api-key" in each.headers for each in user.model.requests)
    assert project.status()["plans"][0]["used"]["tokens"] == user.model.tokens_served()
