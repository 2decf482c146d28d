"""The forges' fixtures. Gitea is started once in each test process, when it is first needed."""

import pytest

from tests.support.forges.gitea import gitea_server
from tests.support.forges.github import github_server
from tests.support.forges.server import TOKEN_ENV


@pytest.fixture(scope="session")
def gitea():
    with gitea_server() as server:
        yield server


@pytest.fixture
def github(tmp_path_factory):
    """Each test has its own, so that a call which GitHub does not describe fails that test."""
    with github_server(tmp_path_factory.mktemp("github")) as server:
        yield server


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.long) for name in ("gitea", "github")])
def forge_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def put_on_forge(project, monkeypatch):
    """Call it with a `ForgeServer` and the rules of `host`, to give `project` its origin and settings."""

    def put(server, **rules):
        hosted = server.host(project.repo, **rules)
        project.configure(forges=hosted.settings, forge_poll_s=0.2)
        monkeypatch.setenv(TOKEN_ENV, hosted.token)
        return hosted

    return put
