"""Starting scripted runs on a host, and looking at their processes."""

import os
import pwd
import re
import shutil
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import anyio
import psutil

from dwp_transports.runs import Launch
from tests.support.tools import git, run

AWKWARD = 'It\'s "quoted", `$(false)`, {prompt}, \\n\r\nи по-русски, 日本語 🙂\n'

# Writes its pid to ../stray: in a session of its own, orphaned, deaf to TERM.
STRAY = """(setsid {env} sh -c 'trap "" TERM; echo $$ > ../p; mv ../p ../stray; exec sleep 600' &)
while [ ! -e ../stray ]; do sleep 0.02; done
"""


def launch(repo, script, id="d1", kind="sh", **changes):
    fields = {"base": git(repo, "rev-parse", "HEAD"), "branch": f"dwp/plan/{id}", "timeout_s": 120, **changes}
    return Launch(id=id, repo=repo, prompt=script, kind=kind, message="Keep the work", **fields)


async def finish(host, repo, script, id="d1", **changes):
    await host.start(launch(repo, script, id, **changes))
    return await host.wait(id)


@asynccontextmanager
async def serving(host):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.serve)
        await host.ready()
        yield host
        tasks.cancel_scope.cancel()


async def eventually(condition):
    with anyio.fail_after(60):
        while not (found := condition()):
            await anyio.sleep(0.01)
    return found


async def pid_in(file):
    return int(await eventually(lambda: file.exists() and file.read_text().strip()))


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def own_runner():
    """The runner of this test's host. Its one child is the fork server, whose children are keepers."""
    # A parent is listed before its children.
    return next(filter(_is_runner, psutil.Process().children(recursive=True)))


def own_keepers():
    # Any other child looks the same until it starts its own program.
    fork_server = min(filter(_is_runner, own_runner().children()), key=psutil.Process.create_time)
    return fork_server.children()


def _is_runner(process):
    try:
        return re.search(r"/runner/(\w+/)?__main__\.py$", "".join(process.cmdline()))
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return False


@cache
def oldest_python():
    """A Python 3.9, the oldest that a host may have. None if there is none."""
    pyenv = Path(pwd.getpwuid(os.getuid()).pw_dir, ".pyenv/versions")
    for python in filter(None, [*pyenv.glob("3.9.*/bin/python3.9"), shutil.which("python3.9")]):
        # A version manager's shim may lead nowhere.
        if found := run(python, "-c", "import sys; print(sys.executable)").stdout.strip():
            return found
    return None
