import anyio
import pytest

from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.runner.processes import end_marked
from tests.support.tools import make_repo


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "my répo", {"kept.txt": "base\n", "other.txt": "base\n"})


@pytest.fixture(params=["local"])
def new_host(tmp_path, monkeypatch):
    """Makes clients of one host, on which the kind `sh` runs its prompt as a script."""
    # Inherited by each runner and so each keeper, which a failed test would otherwise leave behind.
    monkeypatch.setenv("TEST_HOST", str(tmp_path))

    def new_host(**settings):
        settings = HostSettings(**{"ak": "builtin", **settings})
        return open_host(
            "here", settings, home=tmp_path / "stäte dir", commands={"sh": ["sh", "-c", "{prompt}"]}
        )

    yield new_host
    end_marked("TEST_HOST", str(tmp_path), grace_s=0)


@pytest.fixture
async def host(new_host):
    """A host that is up."""
    host = new_host()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.serve)
        with anyio.fail_after(60):
            await host.ready()
        yield host
        tasks.cancel_scope.cancel()
