"""Killing a command between any two of its writes."""

import itertools
import os
import shutil
import signal
import sys
from functools import partial

from dwp.record import statements
from dwp.record.files.journal import Journal
from dwp.supervisor.landing.local_branch import LocalBranch
from tests.support import warm

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.truncate"}


def _arm(step, folder):
    steps = itertools.count(1)

    def count():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (opens_to_write or event in _CHANGES) and str(arguments[0]).startswith(folder):
            count()

    real_fsync = os.fsync
    os.fsync = lambda descriptor: (count(), real_fsync(descriptor))[1]  # which has no audit event
    sys.addaudithook(audit)


def crashes(folder, *argv, cwd=None):
    """Yield once for each point at which the command can die, with `folder` as that death left it.

    `folder` is put back before each try, and is left as a whole run makes it.
    """
    pristine = folder.with_name(f"{folder.name}.pristine")
    shutil.copytree(folder, pristine, symlinks=True)
    for step in itertools.count(1):
        arm = partial(_arm, step, str(folder))
        done = warm.run(list(map(str, argv)), cwd=cwd, env=dict(os.environ), stdin="", prepare=arm)
        if done.returncode != -signal.SIGKILL:
            assert step > 1 and done.returncode == 0, done.stderr
            shutil.rmtree(pristine)
            return
        yield step
        shutil.rmtree(folder)
        shutil.copytree(pristine, folder, symlinks=True)


def _arm_events(met):
    append, land = Journal.append, LocalBranch.land

    def die_once(point):
        if not (met / point).exists():
            (met / point).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def append_between_deaths(journal, event):
        word = getattr(statements.read_statement(event), "word", event.get("state", ""))
        if word == "said":  # The message's file has been written by now.
            die_once("before said")
        append(journal, event)
        die_once(f"{event['type']} {word}")

    async def land_between_deaths(target, commit, *, onto):
        die_once("before the move")
        result = await land(target, commit, onto=onto)
        die_once("after the move")
        return result

    Journal.append, LocalBranch.land = append_between_deaths, land_between_deaths


def dying_at_each_new_event(met, *argv, cwd):
    """Run a command that dies after any kind of event, and around any move of a branch, that is new to it.

    The folder `met` remembers those from one call to the next. Returns the exit status.
    """
    met.mkdir(exist_ok=True)
    arm = partial(_arm_events, met)
    return warm.run(list(map(str, argv)), cwd=cwd, env=dict(os.environ), stdin="", prepare=arm).returncode
