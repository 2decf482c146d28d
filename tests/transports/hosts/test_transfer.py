"""Commits to and from a host with a repository of its own, also when the link breaks or the host lies."""

import os
import random
import shlex
import shutil
import subprocess
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from dwp_transports.errors import HostError, HostUnreachable, WorkRefused
from dwp_transports.hosts import Host, HostSettings, quarantine, transfer
from dwp_transports.hosts.local import local_link
from dwp_transports.runner.sync import packs
from dwp_transports.runner.util import frames
from dwp_transports.runner.util.frames import Frame
from dwp_transports.runner.util.processes import end_marked
from dwp_transports.runs import RunStatus, parse_report
from tests.support.hosts import eventually, finish, launch, serving
from tests.support.tools import git

pytestmark = [pytest.mark.anyio, pytest.mark.long]

BRANCH = "dwp/plan/d1"


class Wire(anyio.TypedAttributeProvider):
    """A link to a real runner that records frames, and can hold one, rewrite answers or break midway."""

    def __init__(self):
        self.asked = {}
        self.received = 0
        self.lies = {}
        self.held_until = {}
        self.cut_after = None

    def sent(self, operation):
        return [frame for frame in self.asked.values() if frame.header.get("op") == operation]

    @asynccontextmanager
    async def link(self):
        async with local_link(HostSettings()) as self.stream:
            self.incoming = BufferedByteReceiveStream(self.stream)
            self.asked, self.unread = {}, b""
            yield self

    async def send(self, encoded):
        if self.cut_after is not None:
            if self.cut_after < len(encoded):
                encoded, self.cut_after = encoded[: self.cut_after], None
                await self.stream.send(encoded)
                await self.stream.send_eof()
                return
            self.cut_after -= len(encoded)
        size = frames.PREFIX.size
        frame = frames.decode(encoded[size:], frames.decode_prefix(encoded[:size])[0])
        self.asked[frame.header["id"]] = frame
        if event := self.held_until.get(frame.header.get("op")):
            await event.wait()
        await self.stream.send(encoded)

    async def receive(self, max_bytes):
        self.unread = self.unread or await self.next_answer()
        chunk, self.unread = self.unread[:max_bytes], self.unread[max_bytes:]
        return chunk

    async def next_answer(self):
        sizes = frames.decode_prefix(await self.incoming.receive_exactly(frames.PREFIX.size))
        frame = frames.decode(await self.incoming.receive_exactly(sum(sizes)), sizes[0])
        self.received += len(frame.payload)
        request = self.asked.get(frame.header["id"])
        lie = request and self.lies.get(request.header.get("op"))
        return frames.encode(lie(frame) if lie else frame)


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def far(tmp_path):
    return tmp_path / "fär dir"


@pytest.fixture
def new_host(wire, far, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_HOST", str(tmp_path))
    yield lambda: Host(
        "far",
        HostSettings(ak="builtin"),
        link=wire.link,
        directory=str(far),
        commands={"sh": ["sh", "-c", "{prompt}"]},
        shares_repository=False,
    )
    end_marked("TEST_HOST", str(tmp_path), grace_s=0)


@pytest.fixture
async def host(new_host):
    async with serving(new_host()) as host:
        yield host


def add_commit(repo, name, size=10):
    (repo / name).write_bytes(random.Random(name).randbytes(size))
    git(repo, "add", name)
    git(repo, "commit", "-qm", f"Add {name}")


def refs_of(repo):
    return git(repo, "for-each-ref", "--format=%(refname)").split()


def objects_of(repo):
    return sorted((repo / ".git/objects").rglob("*"))


def plumb(repo, *arguments, stdin):
    return subprocess.run(["git", *arguments], cwd=repo, input=stdin, capture_output=True, check=True).stdout


async def round_trip(host, repo, name):
    outcome = await finish(host, repo, f"echo {name} > a; git add a; git commit -qm Mine", name)
    assert await host.retrieve(name, repo, f"dwp/plan/{name}") == outcome.commit, outcome
    assert git(repo, "log", "-1", "--format=%s", outcome.commit) == "Mine"


async def test_a_base_is_sent_once_and_then_only_what_is_new(new_host, wire, repo):
    add_commit(repo, "big", 3 * packs.CHUNK)
    async with serving(new_host()) as host, anyio.create_task_group() as tasks:
        for number in range(8):
            tasks.start_soon(round_trip, host, repo, f"d{number}")
    assert len(wire.sent("put_base")) == 4 and wire.received < 8000

    async with serving(new_host()) as host:
        for name in "second", "third":
            add_commit(repo, name)
            await round_trip(host, repo, name)
    assert [len(frame.payload) < 1000 for frame in wire.sent("put_base")] == [True, True]
    assert len(wire.sent("list_bases")) == 1


async def test_a_start_can_be_repeated_after_a_cut_and_after_a_wipe(host, wire, repo, far):
    add_commit(repo, "big", 2 * packs.CHUNK)
    for wire.cut_after in 5, 300, packs.CHUNK + 5000, 2 * packs.CHUNK + 1000:
        with pytest.raises(HostUnreachable):
            await host.start(launch(repo, "true"))
        await host.ready()
    await round_trip(host, repo, "d1")
    shutil.rmtree(far)
    await round_trip(host, repo, "same-base")
    shutil.rmtree(far)
    add_commit(repo, "new")
    await round_trip(host, repo, "new-base")


async def test_a_stop_overtakes_a_transfer(host, wire, repo):
    add_commit(repo, "big", 16 * packs.CHUNK)
    begun, stopped = anyio.Event(), anyio.Event()
    wire.held_until["start"] = stopped  # A runner may answer its requests in any order.
    wire.lies["put_base"] = lambda frame: begun.set() or frame
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.start, launch(repo, "true"))
        await begun.wait()
        await host.stop("d1", "never mind")
        stopped.set()
    assert wire.sent("stop")[0].header["id"] < wire.sent("put_base")[-1].header["id"]
    assert (await host.wait("d1")).ending == "never_started"


async def test_shallow_and_sha256_repositories_work_with_no_identity_on_the_host(host, repo, home, tmp_path):
    add_commit(repo, "second")
    shallow, modern = tmp_path / "shallow", tmp_path / "modern"
    git(tmp_path, "clone", "-q", "--depth=1", repo.as_uri(), shallow)
    git(tmp_path, "init", "-q", "--object-format=sha256", modern)
    add_commit(modern, "first")
    (home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")

    await round_trip(host, shallow, "cut")
    git(shallow, "fetch", "-q", "--unshallow")
    await round_trip(host, shallow, "deepened")
    await round_trip(host, modern, "modern")


async def test_the_host_keeps_work_until_it_is_home_and_then_keeps_no_ref(host, repo, far):
    script = "git checkout -qb mine; head -c 1500000 /dev/urandom > a; git add a; git commit -qm a; git tag v"
    outcome = await finish(host, repo, script)
    [replica] = far.glob("repositories/*")
    assert not await host.release("d1") and f"refs/heads/{BRANCH}" in refs_of(replica)

    assert await host.retrieve("d1", repo, BRANCH) == outcome.commit
    assert await host.release("d1")

    assert refs_of(repo) == [f"refs/heads/{BRANCH}", "refs/heads/main"]
    assert [ref.rpartition("/")[0] for ref in refs_of(replica)] == ["refs/dwp/bases"]
    assert await host.retrieve("d1", repo, BRANCH) == outcome.commit
    git(repo, "branch", "-D", BRANCH)
    assert await host.retrieve("d1", repo, BRANCH) == git(repo, "rev-parse", BRANCH)
    git(repo, "fsck", "--strict")


async def test_work_comes_home_past_the_lock_of_a_git_that_was_killed(host, repo):
    outcome = await finish(host, repo, "echo x > a")
    (lock := repo / f".git/refs/heads/{BRANCH}.lock").parent.mkdir(parents=True)
    lock.write_text(f"{outcome.commit}\n")

    assert await host.retrieve("d1", repo, BRANCH) == outcome.commit == git(repo, "rev-parse", BRANCH)


@pytest.mark.parametrize("moment", ["before index-pack", "before update-ref", "around update-ref"])
async def test_work_comes_home_whole_although_the_person_prunes(host, repo, tmp_path, monkeypatch, moment):
    outcome = await finish(host, repo, "echo x > a")
    when, command = moment.split()
    real = shlex.quote(shutil.which("git"))
    gc = f"env -i PATH=/usr/bin:/bin {real} gc -q --prune=now"
    # A gc that has read the refs deletes the objects even if the branch is made meanwhile.
    file = f".git/objects/{outcome.commit[:2]}/{outcome.commit[2:]}"
    late = f'{real} pack-refs --all; {real} "$@"; rm -f {file}; exit'
    (shim := tmp_path / "bin" / "git").parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\ncase " $* " in *" {command} "*)\n'
        f'    if mkdir "$0.once" 2> /dev/null; then {gc if when == "before" else late}; fi\n'
        f'esac\nexec {real} "$@"\n'
    )
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}:{os.environ['PATH']}")

    assert await host.retrieve("d1", repo, BRANCH) == outcome.commit

    assert shim.with_suffix(".once").exists() and git(repo, "show", f"{BRANCH}:a") == "x"
    git(repo, "fsck", "--strict")


async def test_a_branch_that_has_lost_an_object_is_fetched_again(host, repo):
    await finish(host, repo, "echo x > a")
    await host.retrieve("d1", repo, BRANCH)
    blob = git(repo, "rev-parse", f"{BRANCH}:a")
    (repo / ".git/objects" / blob[:2] / blob[2:]).unlink()

    await host.retrieve("d1", repo, BRANCH)

    assert git(repo, "show", f"{BRANCH}:a") == "x"


async def test_a_pack_whose_start_was_cancelled_goes_into_no_other_file(host, repo, tmp_path, monkeypatch):
    began, go_on, ended = (threading.Event() for _ in range(3))

    def write_late(_repo, pack, *_, **__):
        descriptor = pack.fileno()  # As when git is about to be started.
        began.set()
        go_on.wait()
        try:
            os.write(descriptor, b"PACK")
        finally:
            ended.set()

    monkeypatch.setattr(packs, "write", write_late)
    async with anyio.create_task_group() as group:
        group.start_soon(host.start, launch(repo, "true"))
        await eventually(began.is_set)
        group.cancel_scope.cancel()
    with (other := tmp_path / "other").open("wb"):
        go_on.set()
        await eventually(ended.is_set)

    assert other.read_bytes() == b""


async def test_checkpoints_replace_each_other_but_not_a_persons_commit(new_host, wire, repo):
    async with serving(new_host()) as host:
        await host.start(launch(repo, "touch ../ready; sleep 600"))
        worktree = Path(host.worktree_of("d1"))
        await eventually(worktree.with_name("ready").exists)
        assert await host.checkpoint("d1", repo, BRANCH) is None
        (worktree / "big").write_bytes(random.Random(1).randbytes(200_000))
        # As if the agent were in the middle of `git commit`.
        lock = Path(git(worktree, "rev-parse", "--absolute-git-dir"), "index.lock")
        lock.touch()
        assert await host.checkpoint("d1", repo, BRANCH) == git(repo, "rev-parse", BRANCH)
        lock.unlink()
        assert git(worktree, "status", "--porcelain") == "?? big"
        assert await host.checkpoint("d1", repo, BRANCH) is None

    async with serving(new_host()) as host:
        (worktree / "a").write_text("second")
        second = await host.checkpoint("d1", repo, BRANCH)
        assert git(repo, "show", f"{BRANCH}:a") == "second"
        (worktree / "a").write_text("final")
        git(repo, "branch", "theirs", second)
        with pytest.raises(HostError, match="moved away"):
            await host.checkpoint("d1", repo, "theirs")
        await host.stop("d1", "enough")
        await host.wait("d1")
        with pytest.raises(HostError, match="moved away"):
            await host.retrieve("d1", repo, "theirs")
        await host.retrieve("d1", repo, BRANCH)
        assert await host.checkpoint("d1", repo, BRANCH) is None

    assert git(repo, "show", f"{BRANCH}:a") == "final" and git(repo, "rev-parse", "theirs") == second
    assert wire.received < 210_000


async def test_nothing_of_a_lying_hosts_enters_the_repository(host, wire, repo, far, monkeypatch):
    base, honest = git(repo, "rev-parse", "HEAD"), (await finish(host, repo, "echo x > a")).commit
    [replica] = far.glob("repositories/*")
    blob, tree = git(replica, "rev-parse", f"{honest}:a", f"{honest}^{{tree}}").split()
    entry = b"100644 .GIT\0" + bytes.fromhex(blob)
    bad_tree = plumb(replica, "hash-object", "-w", "-t", "tree", "--literally", "--stdin", stdin=entry)
    dot_git = git(replica, "commit-tree", "-p", base, "-m", "Trick", bad_tree.decode().strip())
    orphan = git(replica, "commit-tree", "-m", "Orphan", tree)

    def pack_of(*objects):
        return plumb(replica, "pack-objects", "--stdout", stdin="\n".join([*objects, ""]).encode())

    def claim(commit, pack, **offer):
        def status(frame):
            frame.header["status"]["outcome"]["commit"] = commit
            return frame

        offer = {"size": len(pack), "base": base, "read_only": False, **offer}
        wire.lies = {"status": status, "pack_work": lambda f: Frame({"id": f.header["id"], **offer}, pack)}

    whole, before = pack_of(honest, tree, blob), objects_of(repo)
    for commit, pack, offer, why in [
        ("1" * 40, whole, {}, "not sent"),
        (tree, whole, {}, "not sent"),
        (orphan, pack_of(orphan, tree, blob), {"base": orphan}, "does not contain the base"),
        (dot_git, pack_of(dot_git, bad_tree.decode().strip(), blob), {}, "hasDotgit"),
        (honest, pack_of(honest, tree), {}, "not sound"),
        (honest, whole[:-30], {}, "not sound"),
        (honest, b"", {}, "not sound"),
        (honest, whole, {"size": 20}, "were announced"),
        (honest, whole, {"size": transfer.MAX_PACK_BYTES + 1}, "limit of 256 MiB"),
        (honest, whole, {"base": "--all"}, "invalid answer"),
        (honest, whole[:8] + b"\xff" * 4 + whole[12:], {}, "objects, over the limit"),
    ]:
        claim(commit, pack, **offer)
        with pytest.raises(WorkRefused, match=f"{why}.*kept there"):
            await host.retrieve("d1", repo, BRANCH)
    claim(honest, pack_of(honest, tree, blob, orphan), refs={"refs/heads/main": orphan})
    with monkeypatch.context() as patch, pytest.raises(WorkRefused, match="unpacks to"):
        patch.setattr(quarantine, "MAX_UNPACKED_BYTES", 10)
        await host.retrieve("d1", repo, BRANCH)
    assert objects_of(repo) == before and not wire.sent("read_pack") and not await host.release("d1")

    assert await host.retrieve("d1", repo, BRANCH) == honest
    assert refs_of(repo) == [f"refs/heads/{BRANCH}", "refs/heads/main"]
    assert git(repo, "rev-parse", "main") == base
    assert orphan not in git(repo, "cat-file", "--batch-all-objects", "--batch-check")


async def test_a_greeting_with_a_strange_path_is_refused(new_host, wire):
    wire.lies["hello"] = lambda frame: Frame({**frame.header, "worktrees": "/a\nb"})
    host = new_host()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.serve)
        await eventually(lambda: "invalid answer: worktrees" in (host.problem or ""))
        tasks.cancel_scope.cancel()
    assert not host.has_been_up


def test_reports_are_bounded():
    def outcome(**fields):
        status = {"id": "d1", "state": "ended", "started_at": 0, "last_activity": 0}
        return parse_report("far", RunStatus, {**status, "outcome": {"ending": "exited", **fields}}).outcome

    for fields in {"ended_at": 1e300}, {"exit_code": 1 << 70}, {"final_events": [{}] * 9}:
        with pytest.raises(HostError, match="invalid answer"):
            outcome(**fields)
    cut = outcome(detail="x" * 9000, final_events=[{"a": [0] * (1 << 19)}, {}], usage={"tokens": 10**400})
    assert (len(cut.detail), cut.final_events, cut.usage.tokens) == (8000, [{}], 10**15)
