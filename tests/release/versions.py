"""The release and the current code, each reached only through its commands and its socket."""

import json
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import chdir, contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.support.tools import PROJECT, missing_peer, run, until

COMMIT = "62eebab"
PACKAGES = ("dwp", "dwp_transports", "dwp_addons")


class Version:
    def __init__(self, programs):
        self.programs = programs

    def run(self, project, command, *arguments, expect=0):
        return run(self.program(command), *arguments, cwd=project.repo, expect=expect)

    def program(self, command):
        """A bare name starts warm, from the current code."""
        return command

    def serve(self, project):
        """Start the daemon in a process group of its own, and return it once it listens."""
        log = project.signals / f"daemon{len(project.children)}.log"
        with log.open("w") as file:
            argv = [self.programs / "dwpd", "serve"]
            daemon = subprocess.Popen(argv, cwd="/", stdout=file, stderr=file, start_new_session=True)
        daemon.output = log
        project.children.append(daemon)
        until(lambda: '"serving"' in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()
        return daemon


CURRENT = Version(Path(sys.executable).parent)


class Release(Version):
    """The released commit, in an environment that has our libraries and none of our code."""

    def __init__(self, folder):
        super().__init__(folder / "venv" / "bin")
        archive = folder / "source.tar"
        if run("git", "archive", "--prefix=source/", "-o", archive, COMMIT, cwd=PROJECT).returncode:
            missing_peer(f"needs the released commit {COMMIT}; in a shallow clone, `git fetch --unshallow`")
        assert find_spec("hatchling"), "the release is built with hatchling: pip install -e '.[dev]'"
        venv.create(folder / "venv", symlinks=True)
        (self.packages,) = folder.glob("venv/lib/*/site-packages")
        # Python reads no .pth file in a folder that is added so, and one of those names this checkout.
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib") + "\n")
        offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
        self.python("-m", "pip", "install", "--ignore-installed", *offline, archive)
        for package in PACKAGES:
            found = self.python("-c", f"import {package}; print({package}.__path__[0])")
            assert Path(found.strip()) == self.packages / package

    def program(self, command):
        return self.programs / command

    def python(self, *arguments):
        return run(self.programs / "python", "-I", *arguments, expect=0).stdout

    @contextmanager
    def uninstalled(self):
        """An upgrade takes the old files away from under the processes that still run."""
        aside = self.packages.rename(self.packages.with_name("aside"))
        try:
            yield
        finally:
            aside.rename(self.packages)


def converse(project, op, **fields):
    """The greeting and the reply, as a client of version 1 of the socket gets them."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
        with chdir(project.state / "control"):  # The whole path may be too long for an address.
            connection.connect("dwpd.sock")
        greeting = json.loads(lines.readline())
        connection.sendall(json.dumps({"version": 1, "op": op, **fields}, default=str).encode() + b"\n")
        return greeting, json.loads(lines.readline())


def ask(project, op, **fields):
    _, reply = converse(project, op, **fields)
    assert "result" in reply, reply
    return reply["result"]


def reaches(project, plan, state):
    """Wait until the daemon has nothing more to do for the plan, and it is in `state`."""
    seen = {}

    def is_settled():
        seen.update(ask(project, "progress", plan=plan))
        return seen["idle"] and seen["state"] == state

    try:
        until(is_settled)
    except AssertionError as error:
        error.add_note(json.dumps(seen, indent=2))
        raise
