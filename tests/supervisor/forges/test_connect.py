"""Finding a repository's forge and its token. No request is made."""

import json
import os
import sys

import pytest

from dwp.errors import DwpError
from dwp.supervisor.forges.connect import locate
from dwp.supervisor.forges.token import TokenSource
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import load_settings
from tests.support.tools import git, run

GITEA = {"kind": "gitea", "token_env": "TOKEN"}
FORGES = {
    "Code.test": GITEA,
    "code.test:8443": {"kind": "github"},
    "alias": GITEA | {"url": "http://inner.test:3000/git/"},
    "[::1]": GITEA,
    "bare.test": {"kind": "gitea"},
}


@pytest.fixture
def located(project):
    project.configure(forges=FORGES)
    git(project.repo, "remote", "add", "origin", "unset")

    def located(url, branch=None):
        git(project.repo, "remote", "set-url", "origin", url)
        return locate(Repository(project.repo), load_settings(project.repo / ".dwp")[0], branch)

    return located


def test_every_form_of_a_remotes_url_is_understood(project, located):
    git(project.repo, "config", "url.git@code.test:.insteadOf", "short:")
    git(project.repo, "config", "url./srv/mirror/.insteadOf", "https://code.test/mirrored/")
    for url, expected in {
        "https://github.com/o/r.js": "github https://github.com",
        "https://me:secret@GitHub.com/o/r.js.git/": "github https://github.com",
        "git@github.com:o/r.js.git": "github https://github.com",
        "ssh://git@ssh.github.com:443/o/r.js.git": "github https://github.com",
        "ssh://git@code.test:2222/o/r.js.git": "gitea https://code.test",
        "code.test:/o/r.js": "gitea https://code.test",
        "https://code.test:3000/sub/path/o/r.js.git": "gitea https://code.test:3000/sub/path",
        "https://code.test:8443/o/r.js": "github https://code.test:8443",
        "git@[::1]:o/r.js": "gitea https://[::1]",
        "alias:o/r.js": "gitea http://inner.test:3000/git",
        "short:o/r.js": "gitea https://code.test",
        "https://code.test/mirrored/o/r.js": "gitea https://code.test/mirrored",
    }.items():
        at = located(url)
        assert (f"{at.kind} {at.url}", at.repository, at.remote) == (expected, "o/r.js", "origin"), url

    git(project.repo, "remote", "add", "team", "git@github.com:team/r")
    git(project.repo, "config", "branch.main.remote", "team")
    git(project.repo, "config", "branch.local.remote", ".")
    assert [located("alias:o/r", branch).remote for branch in (None, "local")] == ["team", "origin"]


def test_a_remote_that_leads_to_no_forge_is_explained(project, located):
    (project.repo / ".dwp").mkdir()
    (project.repo / ".dwp/config.json").write_text(json.dumps({"dwpd": {"forges": {"other.test": GITEA}}}))
    assert "forges is ignored" in load_settings(project.repo / ".dwp")[1][0]
    for url, complaint in {
        "https://me:secret@other.test/o/r": "other.test, which is not among your forges",
        "https://github.com@other.test/o/r": "other.test, which is not among your forges",
        "http://me:secret@code.test/o/r": "plain HTTP",
        "git@bare.test:o/r": "forges.bare.test names no token",
        "/srv/git/o/r": "names no host",
        "https://me:secret@code.test/r": "names no host",
        "https://code.test/../r": "names no host",
        "https://code.test:port/o/r": "names no host",
    }.items():
        with pytest.raises(DwpError, match=complaint) as raised:
            located(url)
        assert "secret" not in str(raised.value)
    git(project.repo, "remote", "remove", "origin")
    with pytest.raises(DwpError, match="has no remote"):
        locate(Repository(project.repo), load_settings(None)[0])


@pytest.mark.anyio
async def test_without_a_variable_the_token_comes_from_gh(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    source = TokenSource("code.test", None)
    with pytest.raises(DwpError, match=r"gh auth login --hostname code\.test"):
        await source.read()
    gh = tmp_path / "gh"
    gh.write_text('#!/bin/sh\n[ "$*" = "auth token --hostname code.test" ] && echo dummy')
    gh.chmod(0o755)
    assert await source.read() == "dummy"


def test_the_daemon_starts_without_the_http_library():
    modules = "dwp.cli.dwpd, dwp.control.handlers, dwp.supervisor.daemon, dwp.supervisor.forges.connect"
    run(sys.executable, "-c", f"import sys, {modules}; sys.exit('httpx' in sys.modules)", expect=0)
