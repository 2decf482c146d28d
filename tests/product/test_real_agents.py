"""`dwpd run` with the real agent CLIs, as an ordinary user, on a scripted model."""

import os
import shutil

import psutil
import pytest

from tests.support.agents.clis import CLAUDE, CLIS, CODEX, without_agent_clis
from tests.support.agents.user import agent_user
from tests.support.project import task
from tests.support.scripted_model import Answer, Error, Shell, Usage


def token_limit(tokens):
    limit = {"id": "cap", "limit": tokens, "unit": "tokens", "enforcement": "enforced"}
    return {"limits": [limit | {"metering_source": "dwpd"}]}


def tokens_counted(project):
    return project.events("resource_sample", limit_id="cap")[-1]["value"]


@pytest.mark.long
@pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name)
def test_a_task_lands_and_each_token_served_is_counted_once(project, cli):
    replies = [
        Shell("(echo right; id -u) > a.txt", Usage(input=1000, cached=300, output=7)),
        Shell("git add a.txt && git commit -qm Work", Usage(input=2000, cached=900, output=50)),
        Answer("Done", Usage(input=4000, cached=1900, output=600)),
    ]
    project.plan(task("a"), resource_envelope=token_limit(100_000))
    with agent_user(cli, lambda _, step: replies[step]) as user:
        project.configure(**user.settings())
        project.run()

    assert project.landed() == ["a"]
    assert project.git("show", "main:a.txt").split() == ["right", str(user.account.pw_uid)]
    assert user.account.pw_uid != 0
    assert "# T-a of" in user.model.requests[0].prompt
    assert tokens_counted(project) == user.model.tokens_served() == 7657
    project.assert_sound()


@pytest.mark.long
def test_claude_code_and_its_tools_end_when_the_tokens_run_out(project):
    first = Shell("echo half > a.txt; setsid sleep 1000 >/dev/null 2>&1 & echo $! > ~/pid")
    costly = Shell("sleep 1000", Usage(input=900))
    project.plan(task("a"), resource_envelope=token_limit(500))
    # Its tool may end a moment before it does, and it then asks once more.
    with agent_user(CLAUDE, lambda _, step: [first, costly, Error(400)][min(step, 2)]) as user:
        project.configure(**user.settings())
        project.run(expect=3)
        assert not psutil.pid_exists(int((user.home / "pid").read_text()))

    assert tokens_counted(project) == user.model.tokens_served() == 1040
    (cancelled,) = project.events("delegation", state="cancelled")
    assert project.work(cancelled["delegation_id"], "a.txt") == "half"
    assert project.landed() == []
    project.assert_sound()


def test_no_test_finds_an_agent_cli_on_the_path_that_it_inherits(tmp_path):
    assert [name for name in CLIS if shutil.which(name)] == []

    for name in *CLIS, "neighbour":
        (tmp_path / name).touch(mode=0o755)
    with without_agent_clis(f"{tmp_path}{os.pathsep}{os.defpath}") as path:
        found = [name for name in (*CLIS, "neighbour", "sh") if shutil.which(name, path=path)]
    assert found == ["neighbour", "sh"]
