"""Commits and their LFS objects, to and from a host that has repositories of its own."""

import hashlib
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Annotated, NamedTuple

import anyio
from anyio.to_thread import run_sync
from pydantic import BaseModel, Field

from dwp_transports.errors import HostError, HostUnreachable, WorkRefused
from dwp_transports.hosts import quarantine
from dwp_transports.hosts.channel import Channel
from dwp_transports.hosts.quarantine import Tip
from dwp_transports.runner.sync import lfs, packs
from dwp_transports.runner.util.frames import Frame
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.util.pruning import write_despite_gc
from dwp_transports.runs import CommitId, parse_report

MAX_PACK_BYTES = 256 << 20
MAX_LFS_BYTES = 8 << 30
MAX_LFS_OBJECTS = 50_000
_OIDS_AT_ONCE = 10_000
_INLINE_BYTES = 64 << 10  # Most work is this small, and comes with the answer that announces it.
_BASES_REMEMBERED = 16


class _Bases(BaseModel):
    bases: Annotated[list[CommitId], Field(max_length=256)]


class _Snapshot(BaseModel):
    commit: CommitId | None


class _Offer(BaseModel):
    size: int = Field(ge=0, lt=1 << 63)
    base: CommitId
    read_only: bool
    has_lfs: bool = False


class _Lacking(BaseModel):
    lacking: set[str] = Field(max_length=_OIDS_AT_ONCE)


class _LfsOffer(BaseModel):
    size: int | None


class _Source(NamedTuple):
    """What a host's repository must have in common with the controller's."""

    git_dir: Path
    object_format: str
    shallow: str

    @property
    def key(self) -> str:
        # A history cut at another depth gets another repository, so what a host has is always whole.
        return hashlib.sha256(os.fsencode("\0".join(map(str, self)))).hexdigest()[:16]


@dataclass
class _Replica:
    sending: anyio.Lock = field(default_factory=anyio.Lock)
    bases: deque[str] = field(default_factory=lambda: deque(maxlen=_BASES_REMEMBERED))
    """Commits that the host has whole. Empty until it has been asked."""


class Transfer:
    """Lasts as long as one link, and so does what it remembers of the host."""

    def __init__(self, host: str, channel: Channel) -> None:
        self._host = host
        self._channel = channel
        self._layouts: dict[Path, tuple[Path, str]] = {}
        self._lfs_stores: dict[Path, lfs.Store] = {}
        self._replicas: defaultdict[str, _Replica] = defaultdict(_Replica)
        self._one_chunk_home = anyio.Lock()

    async def send(self, repo: Path, base: str, *, force_resend: bool = False) -> str:
        """See that the host has `base`, if `repo` does, and return the key of its repository.

        With `force_resend`, what is remembered of the host does not count.
        """
        with explained(f"cannot send {base} to host {self._host}"):
            source = await run_sync(self._describe, repo)
            replica = self._replicas[source.key]
            if force_resend or base not in replica.bases:
                async with replica.sending:
                    if force_resend:
                        replica.bases.clear()
                    await self._supply(source, replica, base)
            await self._send_lfs(source, replica, base)
            return source.key

    async def snapshot(self, run_id: str, tip: Tip) -> str | None:
        reply = await self._ask("snapshot", run=run_id, known=_checkpoints(tip))
        return parse_report(self._host, _Snapshot, reply.header).commit

    async def fetch(
        self, run_id: str, repo: Git, branch: str, old: Tip, new: Tip, *, base: str | None
    ) -> bool:
        """Bring `new` into `repo`, on `branch`. False if it needs no branch, being a reader's own base."""
        assert new.commit
        commit, known = new.commit, _checkpoints(old)
        async with _scratch_file() as pack:
            with self._pack_on_host() as name:
                reply = await self._ask(
                    "pack_work", run=run_id, commit=commit, known=known, pack=name, inline=_INLINE_BYTES
                )
                offer = _check_offer(self._host, reply)
                await self._download(name, offer.size, reply.payload, pack)
            start = base or offer.base
            needs_branch = bool(old.commit) or not (offer.read_only and commit == start)

            def find_lfs() -> dict[str, int]:
                quarantine.admit(repo, pack, commit, base=start, known=known)
                return lfs.added(repo, commit, start)

            def put_on_branch() -> None:
                # This repeats the admission in `find_lfs`, since a `git gc` may have undone it by now.
                quarantine.admit(repo, pack, commit, base=start, known=known)
                if needs_branch:
                    quarantine.move(repo, branch, old, new)

            # The branch comes last, since it says that all of the work is here.
            common_dir = await run_sync(repo.common_dir)
            if offer.has_lfs:
                # An agent may write only a pointer, and then there is nothing to lose.
                await self.fetch_lfs(run_id, repo, await run_sync(write_despite_gc, common_dir, find_lfs))
            await run_sync(write_despite_gc, common_dir, put_on_branch)
        return needs_branch

    def _describe(self, repo: Path) -> _Source:
        if repo not in self._layouts:
            self._layouts[repo] = Git(repo).common_dir(), Git(repo)("rev-parse", "--show-object-format")
        git_dir, object_format = self._layouts[repo]
        shallow = git_dir / "shallow"
        return _Source(git_dir, object_format, shallow.read_text("ascii") if shallow.exists() else "")

    async def _supply(self, source: _Source, replica: _Replica, base: str) -> None:
        repo = Git(source.git_dir, {"GIT_DIR": "."})
        if replica.bases:
            try:
                await self._upload(repo, source.key, replica, base)
                return
            except (GitError, HostError):
                replica.bases.clear()  # One end has lost a commit that both had.
        reply = await self._ask(
            "list_bases", repository=source.key, object_format=source.object_format, shallow=source.shallow
        )
        theirs = parse_report(self._host, _Bases, reply.header).bases
        ours = await run_sync(packs.present, repo, [base, *theirs])
        replica.bases.extend(commit for commit in theirs if commit in ours)
        if base in ours:  # If not, the keeper reports the missing base, as on any host.
            await self._upload(repo, source.key, replica, base)

    async def _upload(self, repo: Git, key: str, replica: _Replica, base: str) -> None:
        if base in replica.bases:
            return
        async with _scratch_file() as pack:
            # A cancel closes `pack` while the thread goes on, and the next file may get its descriptor.
            own = os.fdopen(os.dup(pack.fileno()), "r+b")
            size = await run_sync(_pack_base, repo, own, base, list(replica.bases), abandon_on_cancel=True)
            await self._put("put_base", pack, size, repository=key, base=base)
        replica.bases.append(base)

    async def _send_lfs(self, source: _Source, replica: _Replica, base: str) -> None:
        """The host is asked each time, since a link may have been cut between a commit and its objects."""
        store, sizes = await run_sync(self._lfs_to_offer, source, base)
        oids = list(sizes)
        for start in range(0, len(oids), _OIDS_AT_ONCE):
            asked = {oid: sizes[oid] for oid in oids[start : start + _OIDS_AT_ONCE]}
            async with replica.sending:
                reply = await self._ask("lacking_lfs", repository=source.key, sizes=asked)
                for oid in asked.keys() & parse_report(self._host, _Lacking, reply.header).lacking:
                    with await run_sync(_open_object, store, oid) as content:
                        await self._put("put_lfs", content, sizes[oid], repository=source.key, oid=oid)

    def _lfs_to_offer(self, source: _Source, base: str) -> tuple[lfs.Store, dict[str, int]]:
        """If an object is missing here too, the checkout says so, as on any host."""
        repo = Git(source.git_dir, {"GIT_DIR": "."})
        if source.git_dir not in self._lfs_stores:
            self._lfs_stores[source.git_dir] = lfs.Store(repo)
        store = self._lfs_stores[source.git_dir]
        sizes = lfs.in_tree(repo, base) if store.folder.is_dir() and repo.commit_at(base) else {}
        lacking = store.lacking(sizes)
        return store, {oid: size for oid, size in sizes.items() if oid not in lacking}

    async def fetch_lfs(self, run_id: str, repo: Git, wanted: Mapping[str, int]) -> dict[str, int]:
        """Bring the objects of these sizes into `repo`. Returns those that the host lacks too."""
        store = await run_sync(lfs.Store, repo)
        sizes = await run_sync(store.lacking, wanted)
        if len(sizes) > MAX_LFS_OBJECTS or sum(sizes.values()) > MAX_LFS_BYTES:
            raise WorkRefused(
                f"it has {len(sizes)} new LFS objects of {sum(sizes.values())} bytes, "
                f"over the limit of {MAX_LFS_OBJECTS} objects or {MAX_LFS_BYTES >> 30} GiB"
            )
        for oid, size in sizes.items():
            with self._pack_on_host() as name:
                reply = await self._ask("open_lfs", run=run_id, oid=oid, pack=name)
                offered = parse_report(self._host, _LfsOffer, reply.header).size
                if offered is None:
                    continue
                if offered != size:
                    raise WorkRefused(
                        f"the LFS object {oid} is not of the {size} bytes that its pointer says"
                    )
                async with _scratch_file(repo.common_dir()) as content:  # It may be too large for /tmp.
                    await self._download(name, size, None, content)
                    try:
                        await run_sync(store.add, oid, content)
                    except lfs.Damaged as error:
                        raise WorkRefused(str(error)) from error
        return await run_sync(store.lacking, sizes)

    async def _put(self, operation: str, file: IO[bytes], size: int, **arguments: object) -> None:
        with self._pack_on_host() as name:
            for offset in range(0, size, packs.CHUNK):
                chunk = await run_sync(packs.read_chunk, file, offset)
                await self._ask(operation, chunk, pack=name, offset=offset, size=size, **arguments)

    async def _download(self, name: str, size: int, inline: bytes | None, pack: IO[bytes]) -> None:
        chunk = inline or b""
        for offset in range(0, size, packs.CHUNK):
            if inline is None or size > _INLINE_BYTES:
                async with self._one_chunk_home:
                    chunk = (await self._ask("read_pack", pack=name, offset=offset)).payload
            if len(chunk) != min(packs.CHUNK, size - offset):
                raise WorkRefused(f"its pack is not of the {size} bytes that were announced")
            await run_sync(packs.write_chunk, pack, offset, chunk)

    @contextmanager
    def _pack_on_host(self) -> Iterator[str]:
        name = os.urandom(8).hex()
        try:
            yield name
        finally:
            with suppress(HostUnreachable):  # It then went with the runner.
                self._channel.ask({"op": "drop_pack", "pack": name})

    async def _ask(self, operation: str, payload: bytes = b"", **arguments: object) -> Frame:
        return await self._channel.ask({"op": operation, **arguments}, payload).get()


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a failure of git or the disk on this side into a `HostError`."""
    try:
        yield
    except (GitError, OSError) as error:
        raise HostError(f"{action}: {error}") from error


@asynccontextmanager
async def _scratch_file(folder: Path | None = None) -> AsyncIterator[IO[bytes]]:
    def make() -> IO[bytes]:
        return tempfile.TemporaryFile(dir=folder)

    file = await run_sync(make)
    try:
        yield file
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(file.close)


def _open_object(store: lfs.Store, oid: str) -> IO[bytes]:
    return store.path_of(oid).open("rb")


def _pack_base(repo: Git, pack: IO[bytes], base: str, known: list[str]) -> int:
    with pack:
        packs.write(repo, pack, base, known=known)
        return packs.size(pack)


def _checkpoints(tip: Tip) -> list[str]:
    return [tip.commit] if tip.commit and tip.is_checkpoint else []


def _check_offer(host: str, reply: Frame) -> _Offer:
    try:
        offer = parse_report(host, _Offer, reply.header)
    except HostError as error:
        raise WorkRefused(error.message) from error
    if offer.size > MAX_PACK_BYTES:
        raise WorkRefused(f"it packs to {offer.size} bytes, over the limit of {MAX_PACK_BYTES >> 20} MiB")
    return offer
