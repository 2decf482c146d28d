"""Commits to and from a host that has repositories of its own."""

import hashlib
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Annotated, NamedTuple

import anyio
from anyio.to_thread import run_sync
from pydantic import BaseModel, Field

from dwp_transports.errors import HostError, HostUnreachable, WorkRefused
from dwp_transports.hosts import quarantine
from dwp_transports.hosts.channel import Channel
from dwp_transports.hosts.quarantine import Tip
from dwp_transports.runner.sync import packs
from dwp_transports.runner.util.frames import Frame
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runs import CommitId, parse_report

MAX_PACK_BYTES = 256 << 20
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
            return source.key

    async def snapshot(self, run_id: str, tip: Tip) -> str | None:
        reply = await self._ask("snapshot", run=run_id, known=_checkpoints(tip))
        return parse_report(self._host, _Snapshot, reply.header).commit

    async def fetch(self, run_id: str, repo: Git, commit: str, *, base: str | None, tip: Tip) -> bool:
        """Bring `commit` into `repo`. False if it needs no branch, being a reader's untouched base."""
        known = _checkpoints(tip)
        async with _scratch_file() as pack:
            with self._pack_on_host() as name:
                reply = await self._ask(
                    "pack_work", run=run_id, commit=commit, known=known, pack=name, inline=_INLINE_BYTES
                )
                offer = _check_offer(self._host, reply)
                await self._download(name, offer.size, reply.payload, pack)
            base = base or offer.base
            await run_sync(partial(quarantine.admit, repo, pack, commit, base=base, known=known))
        return not (offer.read_only and commit == base)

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
            size = await run_sync(_pack_base, repo, pack, base, list(replica.bases), abandon_on_cancel=True)
            with self._pack_on_host() as name:
                for offset in range(0, size, packs.CHUNK):
                    chunk = await run_sync(packs.read_chunk, pack, offset)
                    await self._ask(
                        "put_base", chunk, repository=key, base=base, pack=name, offset=offset, size=size
                    )
        replica.bases.append(base)

    async def _download(self, name: str, size: int, chunk: bytes, pack: IO[bytes]) -> None:
        for offset in range(0, size, packs.CHUNK):
            if size > _INLINE_BYTES:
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
async def _scratch_file() -> AsyncIterator[IO[bytes]]:
    file: IO[bytes] = await run_sync(tempfile.TemporaryFile)
    try:
        yield file
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(file.close)


def _pack_base(repo: Git, pack: IO[bytes], base: str, known: list[str]) -> int:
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
