"""What one run's worktree hands to the next, and what it must not."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dwp_transports.hosts import sweeping
from dwp_transports.runner.checks import store
from dwp_transports.runner.unused_worktrees import UnusedWorktrees
from dwp_transports.runner.util.file_bundle import File
from dwp_transports.runner.util.git import Git
from dwp_transports.runner.worktree import git_worktree
from dwp_transports.runs import WorktreeInputs
from tests.support.hosts import alive, eventually, finish, launch, own_keepers, own_runner, serving
from tests.support.tools import git, make_repo

pytestmark = pytest.mark.anyio


@pytest.fixture
def repo(tmp_path):
    files = {".gitignore": "cache\n.env\n.dwp\n__pycache__\n", "lock": "1\n", "src/a.py": "print(1)\n"}
    return make_repo(tmp_path / "my répo", files)


@pytest.fixture
def turn(host, repo):
    """Takes a script through a whole run. Returns the worktree's real path, or fails with the script."""
    ids = (f"d{number}" for number in range(100))

    async def turn(script, **provisions):
        id = next(ids)
        outcome = await finish(
            host, repo, f"set -e\n{script}", id, worktree_inputs=WorktreeInputs(**provisions)
        )
        assert (outcome.exit_code, outcome.capture_error) == (0, None), (script, outcome)
        path = Path(host.worktree_of(id)).resolve()
        await host.retrieve(id, repo, f"dwp/plan/{id}")
        assert await host.release(id)
        return path

    return turn


def spares(host):
    return list(Path(host.worktree_of("any")).parents[1].glob("spares/*/*"))


def commit(repo, name, text):
    (repo / name).write_text(text)
    git(repo, "commit", "-qam", f"Change {name}")


@pytest.mark.parametrize("link", ["local", "connect"])
async def test_only_ignored_files_reach_the_next_run(host, repo, turn):
    mess = 'echo "$PWD" > cache; echo 2 > lock; git commit -qam mine; touch new; mkdir .dwp; touch .dwp/note'
    first = await turn(f"test -s .env; {mess}", files={".env": File(b"dummy secret")})

    (spare,) = spares(host)
    assert not any(b"dummy secret" in each.read_bytes() for each in spare.rglob("*") if each.is_file())
    assert git(repo, "worktree", "list").count("\n") == 0

    commit(repo, "src/a.py", "print(22)\n")
    check = """
        test "$(cat cache)" = "$PWD"
        test "$(git status --porcelain --ignored)" = '!! cache'
        test "$(git branch --show-current)" = dwp/plan/d1
        test "$(cat lock src/a.py | xargs)" = 1\\ print\\(22\\)
        test -z "$(git reflog | grep mine)"
    """
    assert await turn(check) == first
    await sweeping.sweep_leftovers(host, older_than_s=0, dry_run=False)
    assert not spares(host)


async def test_releasing_again_leaves_the_next_run_alone(host, repo, turn):
    path = await turn("true")
    await finish(host, repo, "touch cache", "next")
    assert await host.release("d0")
    assert (path / "cache").exists()


async def test_a_doubtful_worktree_is_not_used_again(turn):
    for doubt in (
        "echo junk > .git",
        "git bisect start",
        "git config extensions.worktreeConfig true; git config --worktree core.fileMode false",
        "git update-index --skip-worktree lock; rm lock",
        "git config core.autocrlf true",
        "git init -q src",
        "echo '* eol=crlf' > .gitattributes",
    ):
        await turn(f"test ! -e cache; test -e lock; touch cache; {doubt}")
    await turn("test ! -e cache")


async def test_a_worktree_that_a_process_may_still_use_is_not_kept(host, repo):
    await finish(host, repo, "true")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=host.worktree_of("d1")):
        assert await host.release("d1")
    assert not spares(host)

    await host.start(launch(repo, "touch cache; sleep 600", "lost"))
    await eventually(Path(host.worktree_of("lost"), "cache").exists)
    own_keepers()[-1].kill()
    await host.wait("lost")
    assert await host.release("lost")
    assert not spares(host) and not os.path.lexists(host.worktree_of("lost"))


async def test_bytecode_of_an_earlier_version_is_not_run(repo, turn):
    imports = f"cd src; test $({sys.executable} -S -c 'import a') ="
    # At the start of a second, so that the next checkout is likely to fall within it.
    wait = f"{sys.executable} -S -c 'import time; time.sleep(1.02 - time.time() % 1)'"
    await turn(f"{wait}; echo 'print(2)' > src/a.py; {imports} 2")
    await turn(f"test -d src/__pycache__; {imports} 1")


async def test_set_up_runs_again_when_it_must(repo, turn, tmp_path):
    count = tmp_path / "count"
    given = {"setup": [f"touch cache; echo >> {count}"], "setup_inputs": ["lock", "*.deps"]}

    async def sets_up(script="true", **changes):
        count.write_text("")
        given.update(changes)
        await turn(script, **given)
        return bool(count.read_text())

    assert await sets_up(files={".env": File(b"one")})
    commit(repo, "src/a.py", "print(22)\n")
    assert not await sets_up("test -s .env; echo 22 > lock; git checkout lock")
    assert await sets_up("touch new.deps")
    assert await sets_up("echo more >> .env")
    assert await sets_up("rm cache")
    assert await sets_up()
    assert await sets_up(files={".env": File(b"two")})
    commit(repo, "lock", "333\n")
    assert await sets_up()
    assert await sets_up(setup=[f"git config set.up yes; echo >> {count}"])
    assert await sets_up("git config set.up")
    assert await sets_up(setup_inputs=[]) and await sets_up()


async def test_a_set_up_that_fails_in_a_used_worktree_gets_a_fresh_one(turn):
    await turn("touch cache/old", setup=["mkdir cache"])
    await turn("test ! -e cache/old", setup=["mkdir cache"])


@pytest.mark.parametrize("is_tracked", [True, False])
async def test_a_used_worktree_is_refused_a_new_file_whose_filter_is_missing(
    host, repo, turn, home, is_tracked
):
    attributes = repo / "src/.gitattributes" if is_tracked else home / "attributes"
    attributes.write_text("*.bin filter=lfs\n")
    git(repo, "config", "core.attributesFile", str(home / "attributes"))
    git(repo, "add", "src")
    commit(repo, "lock", "2\n")
    await turn("true")
    (repo / "src/new.bin").write_text("A pointer.\n")
    git(repo, "add", "src")
    commit(repo, "lock", "3\n")

    assert "the git filter lfs of 'src/new.bin'" in (await finish(host, repo, "true", "next")).detail


async def test_unused_worktrees_are_kept_within_a_size(host, repo):
    for id in "abc":
        await finish(host, repo, "head -c 2000000 /dev/urandom > cache", id)
    paths = {id: Path(host.worktree_of(id)).resolve() for id in "abc"}
    root = paths["a"].parents[1]
    old, new, busy = (root / "check-worktrees" / f"owner-{name}" for name in ("old", "new", "busy"))
    for path in old, new, busy:
        git_worktree.add(Git(repo), path, git(repo, "rev-parse", "HEAD"))
    for since, path in enumerate([old, new], 1):
        store.offer_worktree(path, None)
        os.utime(path.with_suffix(".free"), (since, since))
    for id in "abc":
        assert await host.release(id)

    def left(most_mib, unused_since):
        UnusedWorktrees(root).trim(most_mib, unused_since=unused_since)
        names = {each.name for each in spares(host)}
        return "".join(id for id in "abc" if paths[id].name in names), [
            *filter(Path.exists, [old, new, busy])
        ]

    assert left(1, unused_since=0) == ("abc", [old, new, busy])
    assert left(5, time.time()) == ("bc", [new, busy])
    assert left(1, time.time()) == ("c", [new, busy])
    assert left(0, time.time()) == ("", [busy])
    assert len(git(repo, "for-each-ref", "refs/dwp/borrowed").splitlines()) == 1


async def test_spares_go_with_the_runner(new_host, repo):
    async with serving(new_host()) as host:
        await finish(host, repo, "true")
        assert await host.release("d1") and spares(host)
    await eventually(lambda: not spares(host))


@pytest.mark.parametrize("emptied_by", ["gc", "the runner's end"])
async def test_a_worktree_that_is_no_spare_leaves_its_place_at_once_and_the_disk_later(
    new_host, repo, emptied_by
):
    async with serving(new_host()) as host:
        await finish(host, repo, "mkdir -p cache/in; touch cache/in/f; chmod 500 cache/in; git bisect start")
        root = Path(host.worktree_of("d1")).parents[1]
        assert await host.release("d1")
        assert not [*root.glob("worktrees/*"), *spares(host)]
        assert not git(repo, "for-each-ref", "refs/dwp")
        if emptied_by == "gc":
            await sweeping.sweep_leftovers(host, older_than_s=0, dry_run=False)
            assert not list(root.glob("trash/*"))
    await eventually(lambda: not list(root.glob("trash/*")))


async def test_a_runner_empties_the_trash_that_a_killed_one_left(new_host, repo, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").touch()
    async with serving(new_host()) as host:
        await finish(host, repo, "true")
        root = Path(host.worktree_of("d1")).parents[1]
        [fork_server] = own_runner().children()
    await eventually(lambda: not alive(fork_server.pid))  # It empties the trash as it goes.
    (root / "trash/left/in").mkdir(parents=True)
    (root / "trash/link").symlink_to(kept)

    async with serving(new_host()) as host:
        await host.wait("d1")
        await eventually(lambda: not list(root.glob("trash/*")))
    assert (kept / "file").exists()


def test_a_cleared_worktree_leaves_no_ref_for_a_crash_to_orphan(repo, tmp_path):
    git_worktree.add(Git(repo), tmp_path / "used", git(repo, "rev-parse", "HEAD"))
    assert git(repo, "for-each-ref", "refs/dwp")

    git_worktree.clear(Git(repo), tmp_path / "used")

    assert not git(repo, "for-each-ref", "refs/dwp")
