"""What `dwpd doctor` finds amiss with worktrees. Each test then does what the remedy says."""

import re
import shutil
import subprocess

import pytest

from tests.support.doctor import WRITE, doctor, rehearsal
from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import missing_peer

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _willing_agent(project):
    rehearsal(project, WRITE)


def named(name, project, *arguments, expect=0):
    return [each for each in doctor(project, *arguments, expect=expect) if each["name"] == name]


def quoted(check):
    return re.findall("`([^`]+)`", check["remedy"])


def shell(project, command):
    subprocess.run(["sh", "-c", command], cwd=project.repo, check=True)


def write(project, files):
    for name, text in files.items():
        (project.repo / name).parent.mkdir(parents=True, exist_ok=True)
        (project.repo / name).write_text(text)


def commit(project, files):
    write(project, files)
    project.git("add", "-A")
    project.git("commit", "-qm", "Add files")


def need(program):
    if not shutil.which(program):
        missing_peer(f"no {program} is on PATH")


def test_ignored_agent_settings_are_named_until_worktrees_get_them(project):
    ignored = ".dwp/\n.claude/\n.codex/\n*.local.md\n.mcp.json\nopencode.json\n.env*\nnode_modules/\n"
    commit(project, {".gitignore": ignored, "AGENTS.md": "Tracked.\n", "app [1]/main.c": ""})
    settings = [".claude/settings.local.json", ".codex/config.toml", ".mcp.json"]
    settings += ["app [1]/CLAUDE.local.md", "opencode.json"]
    others = [".env", ".env.example", ".claude/todos.json", "node_modules/a/.env", "node_modules/a/CLAUDE.md"]
    write(project, dict.fromkeys([*settings, *others], "x\n"))

    found = {each["name"]: each for each in doctor(project, expect=0)}

    assert f"your {', '.join(settings)}, which" in found["agent settings"]["detail"]
    assert "your .env;" in found["env files"]["detail"]

    write(project, {".worktreeinclude": "\n".join(quoted(found["agent settings"]))})
    far_hosts(project, trusted={"include_files": True}, other={})
    rehearsal(project, f'{WRITE}; case $PWD in *trusted*) cat app*/*.md .mcp.json > "$SIGNALS/saw";; esac')

    (unsent,) = [each for each in doctor(project, expect=0) if each["state"] != "ok"]

    assert (project.signals / "saw").read_text() == "x\nx\n"
    assert "dwpd.hosts.other.include_files" in unsent["remedy"]


@pytest.mark.parametrize("has_own_commit", [False, True])
def test_a_branch_far_behind_its_upstream_is_named_with_no_fetch(project, has_own_commit):
    tips = [project.git("rev-parse", "HEAD")]
    for number in range(20):
        tips.append(project.git("commit-tree", "-p", tips[-1], "-m", f"Theirs {number}", "HEAD^{tree}"))
    project.git("remote", "add", "origin", str(project.signals / "no-such-repository"))
    project.git("update-ref", "refs/remotes/origin/main", tips[19])
    project.git("branch", "--set-upstream-to", "origin/main")
    if has_own_commit:
        project.commit("own.txt", "Mine.\n")
    else:
        assert not named("branch", project)
    project.git("update-ref", "refs/remotes/origin/main", tips[20])

    (behind,) = named("branch", project)

    assert "main is 20 commits behind origin/main" in behind["detail"]
    shell(project, *quoted(behind))
    assert project.git("rev-list", "--count", "main..origin/main") == "0"
    project.git("update-ref", "-d", "refs/remotes/origin/main")  # as when the upstream has been deleted
    assert not named("branch", project)


def test_git_crypt_works_in_worktrees_once_it_is_run_in_the_checkout(project):
    need("git-crypt")
    project.git("crypt", "init")
    commit(project, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "old.key": "right\n"})
    project.plan(task("a", surface="new.key", check="grep -x right new.key"))
    project.agent("a", "cp old.key new.key")

    on_the_host, in_the_plan = named("filter", project, "1", expect=1)

    assert "Unable to open key file" in on_the_host["detail"]
    assert on_the_host["remedy"] == in_the_plan["remedy"]
    shell(project, *quoted(on_the_host))
    project.run()
    assert (project.repo / "new.key").read_text() == "right\n"
    shell(project, "git cat-file blob main:new.key | grep -qa GITCRYPT")


@pytest.mark.parametrize(
    ("key", "command", "remedy"),
    [
        ("smudge", "no-such-filter -d", "install no-such-filter,"),
        ("process", "no-such-filter serve", "install no-such-filter,"),
        ("smudge", "false", "fails in your own checkout too"),
    ],
)
def test_a_filter_that_works_nowhere_is_not_blamed_on_worktrees(project, key, command, remedy):
    commit(project, {".gitattributes": "*.key filter=veil\n", "old.key": "right\n"})
    project.git("config", f"filter.veil.{key}", command)
    project.git("config", "filter.veil.clean", "cat")
    project.git("config", "filter.veil.required", "true")

    (failure,) = named("filter", project, expect=1)

    assert remedy in failure["remedy"]


def test_lfs_is_told_to_be_installed_and_then_to_be_fetched(project):
    need("git-lfs")
    origin = project.signals / "origin.git"
    project.git("init", "-q", "--bare", str(origin))
    project.git("remote", "add", "origin", origin.as_uri())
    project.git("lfs", "install")
    commit(project, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "right\n"})
    project.git("push", "-q", "origin", "main")
    project.git("lfs", "uninstall")

    (undefined,) = named("filter", project, expect=1)
    shell(project, *quoted(undefined))
    (project.repo / "old.bin").unlink()  # Git would make the object again from it.
    shutil.rmtree(project.repo / ".git/lfs/objects")
    origin.rename(away := origin.with_name("away"))
    (unfetched,) = named("filter", project, expect=1)
    away.rename(origin)
    shell(project, *quoted(unfetched))
    origin.rename(away)

    assert not named("filter", project)


@pytest.mark.parametrize(
    ("file", "text", "through"),
    [
        (".envrc", "export WORD=right\n", "direnv exec ."),
        ("my app/.envrc", "export WORD=right\n", "direnv exec 'my app'"),
        ("mise.toml", '[env]\nWORD = "right"\n', "mise exec --"),
    ],
)
def test_a_trust_tool_serves_agents_and_checks_once_the_set_up_trusts(
    project, monkeypatch, file, text, through
):
    need(through.split()[0])
    monkeypatch.delenv("CI", raising=False)  # Where it is set, mise trusts every file.
    monkeypatch.setenv("MISE_OFFLINE", "1")
    project.configure(agent={"kind": "script", "pass_env": ["MISE_OFFLINE"]})
    commit(project, {file: text})
    project.plan(task("a", check=f"{through} grep right a.txt"), task("b", after=["a"]))
    for name in "ab":  # The second has a used worktree.
        project.agent(name, f"{through} printenv WORD > $NAME.txt")
    rehearsal(project, f"{through} true && {WRITE}")

    of_the_agent, of_the_check = named("trust", project, "1", expect=1)
    project.configure(setup=[f"{through} true"])
    (of_the_set_up,) = named("trust", project, expect=1)

    assert f"{file} is not trusted" in of_the_check["detail"]
    assert of_the_agent["remedy"] == of_the_check["remedy"] == of_the_set_up["remedy"]
    project.configure(setup=[*quoted(of_the_check), f"{through} true"], setup_inputs=[file])
    project.run()
    assert project.landed() == ["a", "b"]


def test_the_refusal_of_an_unknown_tool_is_not_taken_for_work_to_be_done(project):
    project.plan(
        task("a", check="sh -c 'echo toolbox: this folder is not trusted; exit 1'"),
        task("b", check="sh -c 'echo the certificate is not trusted; exit 1'"),
    )

    (suspect,) = named("trust", project, "1")

    assert suspect["detail"].startswith("T-a") and "dwpd.setup" in suspect["remedy"]


def test_any_litter_is_seen_and_its_rules_spare_what_is_tracked(project):
    make = "mkdir -p src/out; touch src/out/x src/a.o run-$$$$.log '#notes [1]'"
    commit(
        project, {".gitignore": ".dwp/\n", "src/a.c": "", "src/b.py": "", "docs/out/kept": "", "make": make}
    )
    project.configure(setup=["mkdir -p deps/a && touch deps/a/b"])
    project.plan(
        task("a", check="sh -c 'sh make; grep right a.txt'"),
        task("b", check="python3 -c 'import src.b; open(\"b.txt\")'"),
        task("c"),
    )
    project.agent("a", "echo right > a.txt; sh make")
    far_hosts(project, far={"gate_slots": 1})

    found = named("litter", project, "1")

    assert {re.split("[: ]", each["detail"].removeprefix("on far, "))[0]: quoted(each) for each in found} == {
        "the": ["deps/"],
        "T-a": [r"\#notes \[1]", "run-*.log", "*.o", "/src/out/"],
        "T-b": ["__pycache__/"],
    }
    commit(project, {".gitignore": "\n".join([".dwp/", *(rule for each in found for rule in quoted(each))])})
    assert not named("litter", project, "1")
    project.run()
    assert sorted(project.landed()) == ["a", "b", "c"]
