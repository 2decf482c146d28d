import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import warm
from tests.support.agents.clis import without_agent_clis
from tests.support.forges.fixtures import forge_server as forge_server
from tests.support.forges.fixtures import gitea as gitea
from tests.support.forges.fixtures import github as github
from tests.support.forges.fixtures import put_on_forge as put_on_forge
from tests.support.herdr import herdr as herdr
from tests.support.nomad import cluster
from tests.support.project import Project

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

KEPT = {"PATH", "LANG", "CI", "TMPDIR"}


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=30, help="how many kills and commands the chaos test makes")


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def hidden_agent_clis():
    with without_agent_clis(os.environ["PATH"]) as path, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path)
        yield


@pytest.fixture(autouse=True, scope="session")
def warm_commands():
    warm.start()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A scratch HOME, and an environment with nothing of the developer's but PATH."""
    scratch = tmp_path_factory.mktemp("home")
    (scratch / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
    )
    for name in os.environ.keys() - KEPT:
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return scratch


@pytest.fixture
def project(tmp_path, home):
    project = Project(tmp_path, home)
    yield project
    project.close()


@pytest.fixture(scope="session")
def nomad_cluster():
    with cluster() as running:
        yield running


@pytest.fixture
def nomad(nomad_cluster, home, monkeypatch):
    nomad_cluster.enter(monkeypatch)
    yield nomad_cluster
    nomad_cluster.clear()


@pytest.fixture
def anyio_backend():
    return "asyncio"
