import os
from pathlib import Path
from typing import NamedTuple

import anyio
import pytest

from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.runner.util.processes import end_marked
from tests.support.hosts import oldest_python
from tests.support.nomad import Cluster
from tests.support.sshd import Sshd
from tests.support.tools import make_repo

DIGEST = "import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())"
COMMANDS = {"sh": ["sh", "-c", "{prompt}"], "digest": ["python3", "-c", DIGEST]}


class Machine(NamedTuple):
    """Where a test's host is: its user's HOME, the settings that reach it, and its server if any."""

    home: Path
    settings: dict
    sshd: Sshd | None = None
    nomad: Cluster | None = None


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "my répo", {"kept.txt": "base\n", "other.txt": "base\n"})


@pytest.fixture
def link():
    """How `new_host` reaches its host. A module overrides this to run on other links."""
    return "local"


@pytest.fixture
def sshd():
    with Sshd() as sshd:
        yield sshd


@pytest.fixture
def machine(link, home, tmp_path, request):
    if link == "local":
        return Machine(home, {})
    if link == "ssh":
        sshd = request.getfixturevalue("sshd")
        return Machine(sshd.home, sshd.entry(dir="~/stäte dir"), sshd)
    if link == "nomad":
        return Machine(home, {"dir": str(tmp_path / "stäte dir")}, nomad=request.getfixturevalue("nomad"))
    # Like kubectl, `env` passes its arguments on without a shell. This host has the oldest Python.
    path = os.environ["PATH"]
    if python := oldest_python():
        (tmp_path / "old").mkdir()
        (tmp_path / "old/python3").symlink_to(python)
        path = f"{tmp_path}/old:{path}"
    return Machine(home, {"connect": ["env", f"PATH={path}"], "dir": str(tmp_path / "stäte dir")})


@pytest.fixture
def new_host(machine, tmp_path, monkeypatch):
    """Makes clients of one host, on which the kind `sh` runs its prompt and `digest` hashes it."""
    # Inherited by each runner and so each keeper, which a failed test would otherwise leave behind.
    monkeypatch.setenv("TEST_HOST", str(tmp_path))

    def new_host(**settings):
        if machine.sshd:  # Its user gets the variables that a runner started from here would inherit.
            own = {"HOME", "PATH", "TMPDIR"}
            machine.sshd.on_login(**{name: os.environ[name] for name in os.environ.keys() - own})
        if machine.nomad and "connect" not in machine.settings:  # So does a worker, through its job.
            machine.settings["connect"] = machine.nomad.hire(machine.nomad.job(tmp_path / "worker.nomad.hcl"))
        settings = HostSettings(**{"ak": "builtin", **machine.settings, **settings})
        return open_host("here", settings, home=tmp_path / "stäte dir", commands=COMMANDS)

    yield new_host
    end_marked("TEST_HOST", str(tmp_path), grace_s=0)


@pytest.fixture
async def host(new_host):
    """A host that is up."""
    host = new_host()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.serve)
        with anyio.move_on_after(60):
            await host.ready()
        assert host.state == "up", host.problem
        yield host
        tasks.cancel_scope.cancel()
