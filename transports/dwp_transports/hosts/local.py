"""The link to a runner on this machine."""

import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from anyio.abc import ByteStream

from dwp_transports import runner
from dwp_transports.hosts.pipes import process_pipes
from dwp_transports.hosts.settings import HostSettings


def local_link(settings: HostSettings) -> AbstractAsyncContextManager[ByteStream]:
    argv = [sys.executable, "-I", "-S", str(Path(runner.__file__).with_name("__main__.py"))]
    return process_pipes(argv, silence_s=settings.silence_s)
