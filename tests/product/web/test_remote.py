"""The guide's two ways in from elsewhere, with its own commands, on the real OpenSSH and Caddy."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.project import task
from tests.support.sshd import Sshd, need_openssh
from tests.support.tools import PROJECT, free_port, missing_peer, until
from tests.support.web import start_web

pytestmark = pytest.mark.long

GUIDE = (PROJECT / "docs/guides/web.md").read_text()
# The test's Caddy opens no other port, and leaves the machine's trusted certificates alone.
CADDY_OPTIONS = """{
    admin off
    auto_https disable_redirects
    default_bind 127.0.0.1
    local_certs
    skip_install_trust
}
"""
POST = "fetch(location.href, {method: 'POST'}).then((response) => response.status)"


@contextmanager
def listening(port, argv):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as process:
        try:
            until(lambda: answers() or process.poll() is not None)
            yield process
        finally:
            process.kill()


def speaks_https(port):
    """Caddy listens before it has a certificate, and stores that before it uses it."""
    with suppress(httpx.TransportError):
        return httpx.get(f"https://localhost:{port}/", verify=False)


def assert_it_works(project, page):
    project.plan(task("a"))
    expect(page.locator("main")).to_contain_text(project.folder.name)
    assert page.evaluate(POST) == 405  # The guard let it through, and the overview takes no POST.


def test_a_tunnel_to_another_port_and_its_loss(project, addresses, chromium):
    need_openssh()
    far, near = urlsplit(addresses["owner"]).port, free_port()
    command = re.search("^ssh .*", GUIDE, re.M)[0].replace("8377", str(near), 1).replace("8377", str(far))
    with Sshd("workstation") as sshd, chromium.new_context() as context:
        argv, page = ["ssh", "-F", sshd.config, *command.split()[1:]], context.new_page()
        with listening(near, argv):
            page.goto(addresses["owner"].replace(f"127.0.0.1:{far}", f"localhost:{near}"))
        expect(page.locator("#connection")).to_contain_text("does not answer")
        with listening(near, argv):
            assert_it_works(project, page)
            expect(page.locator("#connection")).to_be_empty()


def test_a_reverse_proxy_with_https(project, chromium, tmp_path):
    if not shutil.which("caddy"):
        missing_peer("Caddy is not installed")
    site = f"localhost:{(port := free_port())}"
    _, addresses = start_web(project, "--origin", f"https://{site}")
    settings = re.search("```caddyfile\n(.*?)```", GUIDE, re.S)[1].replace("dwpd.example.com", site)
    file = tmp_path / "Caddyfile"
    file.write_text(CADDY_OPTIONS + settings.replace("8377", str(urlsplit(addresses["owner"]).port)))
    with (
        listening(port, ["caddy", "run", "--config", file]),
        chromium.new_context(ignore_https_errors=True) as context,
    ):
        until(lambda: speaks_https(port))
        page = context.new_page()
        page.goto(addresses["proxied"][0]["owner"])
        assert_it_works(project, page)
        review = f"{page.url}review"
        page.goto(f"{review}/")
        assert page.url == review
        assert [each["secure"] for each in context.cookies()] == [True]
