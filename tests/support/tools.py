"""Running commands and waiting for conditions."""

import itertools
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import warm

PROJECT = Path(__file__).parents[2]
SAMPLES = PROJECT.parent / "shared" / "interfaces" / "samples"
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "0").removeprefix("gw"))
# Linux gives out no port from 61,000 up by itself. Each worker of a test run has a hundred of its own.
_FIRST_PORT = 61_000 + (os.getppid() + _WORKER) % 45 * 100
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 100))


def run(*argv, cwd=None, env=None, stdin="", expect=None, cold=False):
    """Run a command to its end. `env` adds to the test's environment; `expect` is its exit status.

    Our own commands start warm, unless `cold` is set.
    """
    words, env = [str(word) for word in argv], os.environ | (env or {})
    if words[0] in warm.COMMANDS and not cold:
        done = warm.run(words, cwd=cwd, env=env, stdin=stdin)
    else:
        done = subprocess.run(
            words, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, errors="backslashreplace"
        )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def patched_by(code):
    """A prefix for the command `dwpd`, which runs this Python code first in the same process."""
    start = "import runpy, shutil, sys; del sys.argv[0]; runpy.run_path(shutil.which('dwpd'), {}, '__main__')"
    return [sys.executable, "-c", f"{code}\n{start}"]


def git(repo, *arguments):
    return run("git", *arguments, cwd=repo, expect=0).stdout.strip()


class GitCommands:
    """For a class whose `repo` is the path of a repository."""

    def git(self, *arguments):
        return git(self.repo, *arguments)

    def commit(self, name, text):
        (self.repo / name).write_text(text)
        self.git("add", name)
        self.git("commit", "-qm", f"Change {name}")


def make_repo(path, files=None):
    """A repository with one commit on `main`, which ignores `.dwp/`."""
    for name, text in {".gitignore": ".dwp/\n", **(files or {})}.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    git(path, "init", "-q")
    git(path, "add", "-A")
    git(path, "commit", "-qm", "Begin")
    return path


def until(condition, timeout=60):
    """Poll `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.02)
    return found


def is_listening(path):
    """Whether a Unix socket takes connections. Its file exists a moment before it does."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def free_port(address="127.0.0.1"):
    """A port that no other test takes before a server binds it, or while that server restarts."""
    for port in itertools.islice(_PORTS, 100):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with suppress(OSError), socket.socket(family) as probe:
            probe.bind((address, port))
            return port
    raise OSError(f"no free port on {address}")


def sample(name):
    """A file of the reference material, which is not part of this project."""
    if not (SAMPLES / name).exists():
        pytest.skip(f"the reference sample {name} is not beside this checkout")
    return SAMPLES / name


def missing_peer(reason):
    """Skip a test whose real peer is absent. CI installs every peer, so there it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
