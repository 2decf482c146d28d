"""`dwp` and `dwpd` in a process of their own, forked from one that has done their imports.

Importing takes most of a short command's time, and the suite runs hundreds of them.
"""

import importlib
import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = ("dwp", "dwpd")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "pytest",  # as the main module, which each fork imports
        "anyio._backends._asyncio",
        "typer._adapters",
        "dwp.cli.dwp.ledger",
        "dwp.cli.dwpd.run",
        "dwp.control.server",
    ]
)


def start():
    """Before any test, so that the process is never taken for one that a test left behind."""
    multiprocessing.forkserver.ensure_running()


def run(argv, *, cwd, env, stdin, prepare=None):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        process = _context.Process(target=_become, args=(argv, cwd or Path.cwd(), env, streams, prepare))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        out, err = (stream.read_text(errors="backslashreplace") for stream in streams[1:])
    return subprocess.CompletedProcess(argv, process.exitcode, out, err)


def _become(argv, cwd, env, streams, prepare):
    for descriptor, stream in enumerate(streams):
        with stream.open("w" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv = argv
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if prepare:
        prepare()
    importlib.import_module(f"dwp.cli.{argv[0]}").main()
