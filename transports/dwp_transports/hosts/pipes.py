"""The standard streams of a process on a host, however they are carried."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts.channel import BROKEN, LinkAttribute
from dwp_transports.runner.util import own_tokens

_LAST_ERROR_WAIT_S = 1
_PARTING_S = 2
_KEPT_BYTES = 4000
_LONGEST_LINE = 1000


class Pipes(ByteStream):
    """Sends to a process's input and receives its output. Of its errors, only the end is kept."""

    def __init__(self, stdin: ByteSendStream, stdout: ByteReceiveStream, *, silence_s: float) -> None:
        self._stdin = stdin
        self.stdout = BufferedByteReceiveStream(stdout)
        self.has_answered = False
        """Whether the shell at the far end has, which shows that the carrier works."""
        self._silence_s = silence_s
        self._errors = b""
        self._errors_ended = anyio.Event()

    async def receive(self, max_bytes: int = 65536) -> bytes:
        return await self.stdout.receive(max_bytes)

    async def send(self, item: bytes) -> None:
        await self._stdin.send(item)

    async def send_eof(self) -> None:
        await self._stdin.aclose()

    async def aclose(self) -> None:
        await self._stdin.aclose()
        await self.stdout.aclose()

    @property
    def extra_attributes(self) -> Mapping[Any, Callable[[], Any]]:
        return {LinkAttribute.silence_s: lambda: self._silence_s}

    def forget_errors(self) -> None:
        self._errors = b""

    @asynccontextmanager
    async def explaining_failure(self, stderr: ByteReceiveStream) -> AsyncIterator[None]:
        """Keep `stderr` from filling up, and add its last line to a failure that has no remedy yet."""
        failure: HostUnreachable | None = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._drain, stderr)
            try:
                yield
            except HostUnreachable as error:  # Raised in here, it would come out in a group.
                failure = error
                if not error.remedy and (errors := await self.last_errors()):
                    words = errors.rpartition("\n")[2][-_LONGEST_LINE:]
                    failure = HostUnreachable(f"{error.message}: {words}")
            tasks.cancel_scope.cancel()
        if failure:
            raise failure

    async def _drain(self, stderr: ByteReceiveStream) -> None:
        with suppress(*BROKEN):
            async for chunk in stderr:
                self._errors = (self._errors + chunk)[-_KEPT_BYTES:]
        self._errors_ended.set()

    async def last_errors(self) -> str:
        with anyio.move_on_after(_LAST_ERROR_WAIT_S):
            await self._errors_ended.wait()
        return self._errors.decode(errors="replace").strip()


@asynccontextmanager
async def process_pipes(
    argv: Sequence[str], *, silence_s: float, is_local: bool = False
) -> AsyncIterator[Pipes]:
    """Start a process in a session of its own, out of reach of the terminal's Ctrl-C.

    One that leads to another host may forward its variables, so it gets no forge's token.
    """
    env = None if is_local else own_tokens.environment_without()
    process = await anyio.open_process(argv, env=env, start_new_session=True)
    assert process.stdin and process.stdout and process.stderr
    pipes = Pipes(process.stdin, process.stdout, silence_s=silence_s)
    try:
        async with pipes.explaining_failure(process.stderr):
            yield pipes
    finally:
        # A runner leaves when its input is closed. If it does not in time, `aclose` kills it.
        with anyio.move_on_after(_PARTING_S, shield=True):
            await process.aclose()
