"""Where a forge's token does not go, and what `dwpd doctor` says of it, through the commands."""

import json

import pytest

from tests.support.forges.server import TOKEN_ENV
from tests.support.project import task
from tests.support.sandbox import need_bubblewrap
from tests.support.task_files import entry, plan_from
from tests.support.tools import until

pytestmark = pytest.mark.long
SECRET = "dummy-value-of-no-known-shape"


def test_a_named_token_reaches_nothing_that_dwpd_starts_or_writes(project, monkeypatch):
    monkeypatch.setenv("FORGE_PAT", SECRET)
    monkeypatch.setenv("GH_TOKEN", "dummy-for-checks")
    seen, stolen = project.signals, project.signals / "stolen"
    stolen.write_text(SECRET)
    project.configure(
        forges={"forge.test": {"kind": "gitea", "token_env": "FORGE_PAT"}},
        setup=[f"env >> {seen}/setup.env"],
        notify=[["sh", "-c", f"env > {seen}/notifier.tmp; mv {seen}/notifier.tmp {seen}/notifier.env"]],
    )
    for name in "pre-commit", "post-merge", "reference-transaction":
        (hook := project.repo / ".git/hooks" / name).write_text(f"#!/bin/sh\nenv >> {seen}/hook.env\n")
        hook.chmod(0o755)
    project.agent("a", f"env > {seen}/agent.env; cat {stolen}; echo right > a.txt")
    project.plan(task("a", check=f"grep right a.txt && env > {seen}/check.env && cat {stolen}"))
    daemon = project.serve()
    project.dwpd("submit", project.folder)
    until((seen / "notifier.env").exists)

    assert project.landed() == ["a"]
    for name in "agent", "setup", "check", "hook", "notifier":
        assert SECRET not in (seen / f"{name}.env").read_text(), name
    assert "GH_TOKEN=dummy-for-checks" in (seen / "check.env").read_text()  # This plan uses no forge.
    written = [each.read_text() for each in project.folder.rglob("*") if each.is_file()]
    written += [daemon.output.read_text(), project.git("log")]
    assert SECRET not in "".join(written)
    assert "[redacted: FORGE_PAT]" in "".join(written)


def test_the_sandbox_hides_the_login_of_gh(project, home, monkeypatch):
    need_bubblewrap()
    monkeypatch.setenv("GH_CONFIG_DIR", str(home / ".config/other-gh"))
    for name in "gh", "other-gh", "tool":
        (home / ".config" / name).mkdir(parents=True)
        (home / ".config" / name / "hosts.yml").write_text(f"{name}\n")
    project.configure(sandbox={"enabled": True, "read": ["~/.config"], "write": [str(project.signals)]})
    project.agent("a", "echo right $(cat ~/.config/*/hosts.yml) > a.txt")
    project.plan(task("a", check='grep right a.txt && test "$(cat ~/.config/*/hosts.yml)" = tool'))
    project.run()
    assert project.git("show", "main:a.txt") == "right tool"


def test_doctor_tries_the_token_of_gh_and_the_rules(project, github, put_on_forge, monkeypatch, tmp_path):
    hosted = put_on_forge(github, statuses=["ci"], approvals=2)
    (gh := tmp_path / "bin/gh").parent.mkdir()
    gh.write_text('#!/bin/sh\necho "$GH_ENTERPRISE_TOKEN"\n')
    gh.chmod(0o755)
    monkeypatch.setenv("PATH", str(gh.parent), prepend=":")
    monkeypatch.delenv(TOKEN_ENV)
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", hosted.token)
    project.configure(
        forges={github.address: {"url": github.http.url}}, setup=[f"env > {project.signals}/check.env"]
    )
    plan_from(project, 'land = "pull-requests"\nmerge = "rebase"', entry("a"))
    project.serve()

    def doctor():
        found = project.ask("doctor", part="plan", repo=str(project.repo), plan=str(project.folder))["checks"]
        assert hosted.token not in json.dumps(found)
        return {each["name"]: (each["state"], f"{each['detail']}; {each['remedy']}") for each in found}

    found = doctor()
    assert {found[name][0] for name in ("forge", "remote", "rules", "statuses", "approvals", "merge")} == {
        "ok"
    }
    assert "ci" in found["statuses"][1] and "2" in found["approvals"][1]
    assert hosted.token not in (project.signals / "check.env").read_text()

    hosted.repository.roles["me"] = "read"
    hosted.repository.settings["allow_rebase_merge"] = False
    project.configure(gate_env=["GH_ENTERPRISE_TOKEN"])
    del github.http.users["git-me"]
    found = doctor()
    assert [found[name][0] for name in ("forge", "merge", "remote", "token")] == [*["failed"] * 3, "warning"]
    assert 'to "merge" or "squash"' in found["merge"][1]

    del github.http.users[hosted.token]
    assert "gh auth login" in project.dwpd("doctor", project.folder, expect=1).stdout
