"""The link to a runner on this machine."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import ByteStream, Process
from anyio.streams.stapled import StapledByteStream

from dwp_transports import runner
from dwp_transports.errors import HostUnreachable

_PARTING_S = 2


@asynccontextmanager
async def local_link() -> AsyncIterator[ByteStream]:
    """A runner in a session of its own, out of reach of the terminal's Ctrl-C."""
    argv = [sys.executable, "-I", "-S", str(Path(runner.__file__).with_name("__main__.py"))]
    process = await anyio.open_process(argv, start_new_session=True)
    assert process.stdin and process.stdout
    try:
        yield StapledByteStream(process.stdin, process.stdout)
    except HostUnreachable as error:
        raise HostUnreachable(await _last_words(process) or error.message) from error
    finally:
        # A runner leaves when its input is closed. If it does not in time, `aclose` kills it.
        with anyio.move_on_after(_PARTING_S, shield=True):
            await process.aclose()


async def _last_words(process: Process) -> str:
    assert process.stderr
    with anyio.move_on_after(_PARTING_S), suppress(anyio.EndOfStream):
        return (await process.stderr.receive()).decode(errors="replace").strip().rpartition("\n")[2]
    return ""
