"""Starting scripted runs on a host, and looking at their processes."""

from contextlib import asynccontextmanager

import anyio
import psutil

from dwp_transports.runs import Launch
from tests.support.tools import git

# Writes its pid to ../stray: in a session of its own, orphaned, deaf to TERM.
STRAY = """(setsid {env} sh -c 'trap "" TERM; echo $$ > ../p; mv ../p ../stray; exec sleep 600' &)
while [ ! -e ../stray ]; do sleep 0.02; done
"""


def launch(repo, script, id="d1", **changes):
    fields = {"base": git(repo, "rev-parse", "HEAD"), "branch": f"dwp/plan/{id}", "timeout_s": 120, **changes}
    return Launch(id=id, repo=repo, prompt=script, kind="sh", message="Keep the work", **fields)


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
    """The runner that this test started. Its one child is the spawner, whose children are keepers."""
    [runner] = [
        each for each in psutil.Process().children() if "runner/__main__.py" in "".join(each.cmdline())
    ]
    return runner


def own_keepers():
    [spawner] = [each for each in own_runner().children() if "runner/__main__.py" in "".join(each.cmdline())]
    return spawner.children()
