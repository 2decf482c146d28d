"""Who may use `dwpd web`, over real sockets."""

import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import httpx
import pytest

from dwp.cli.dwpd.web.access import parse_origin
from dwp.errors import DwpError
from tests.support.project import task
from tests.support.tools import run, until
from tests.support.web import signed_in, start_web, version_of

PROXY = "https://dwpd.example.com"


def test_every_request_needs_its_token_and_our_host_and_origin(project):
    _, addresses = start_web(project, "--origin", "HTTPS://Dwpd.Example.com:443/")
    owner, reader = signed_in(addresses["owner"]), signed_in(addresses["read_only"])
    home, token = addresses["owner"].split("?token=")
    local = home.rsplit("/", 2)[0]
    get = partial(httpx.get, timeout=60)

    for path in "", "review", "static/live.js", "absent", "?token=wrong", "?token=%C3%A9%FF", "?since=1":
        assert get(home + path).status_code == 403
    assert get(f"{local}/?token={token}").status_code == 403
    assert get(f"{home}?{urlsplit(addresses['read_only']).query}").status_code == 403
    assert reader.get(home).status_code == 403
    refusal = get(local, headers={"Accept": "text/html"})
    assert "<h1>No access</h1>" in refusal.text
    assert urlsplit(home).path not in refusal.text

    page = owner.get("")
    assert page.status_code == owner.get("static/live.js").status_code == 200
    assert "default-src 'none'; script-src 'self'" in page.headers["content-security-policy"]
    assert token not in page.text
    assert urlsplit(home).path not in reader.get("").text

    hosts = {"localhost:9": 200, "[::1]:9": 200, "dwpd.example.com": 200, "dwpd.example.com:443": 200}
    hosts |= dict.fromkeys(["example.org", "localhost.example.org", "dwpd.example.com:9", ""], 403)
    assert {host: owner.get("", headers={"Host": host}).status_code for host in hosts} == hosts
    for origin in "http://127.0.0.1:9", "null", PROXY:
        assert owner.get("", headers={"Origin": origin}).status_code == 403
        assert owner.post("", headers={"Origin": origin}).status_code == 403
    assert owner.post("").status_code == 403
    assert owner.post("", headers={"Origin": local}).status_code == 405
    assert reader.post("", headers={"Origin": local}).text == "This view is read-only."

    proxied = {"Host": "dwpd.example.com"}
    assert addresses["proxied"][0]["owner"] == addresses["owner"].replace(local, PROXY)
    entry = get(addresses["owner"], headers=proxied)
    assert entry.headers["location"] == urlsplit(home).path
    assert {"HttpOnly", "Secure"} <= set(entry.headers["set-cookie"].split("; "))
    assert owner.get("review/", headers=proxied).headers["location"] == f"{home}review".replace(local, PROXY)


@pytest.mark.parametrize(
    "origin", ["example.com", "https://example.com/dwpd", "https://a@b", "http://a:70000"]
)
def test_an_origin_is_a_scheme_and_a_host(origin):
    with pytest.raises(DwpError, match="is not an origin"):
        parse_origin(origin)


def test_a_busy_port_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        said = project.dwpd("web", "--port", port, expect=1).stderr
    assert f"cannot listen on port {port}: address already in use" in said


def test_only_the_page_needs_the_extra(project):
    without = (
        "import sys; sys.modules.update(starlette=None, uvicorn=None); import dwp.cli.dwpd as d; d.main()"
    )
    run(sys.executable, "-c", without, "status", cwd=project.repo, expect=0)
    assert "install dwpd[web]" in run(sys.executable, "-c", without, "web", expect=1).stderr


@pytest.mark.long
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_while_a_page_waits(project, ending):
    server, addresses = start_web(project)
    owner, printed = signed_in(addresses["owner"]), server.output.read_text()
    asked = []
    trace = {"trace": lambda step, _: asked.append(step)}
    with ThreadPoolExecutor() as pool:
        held = pool.submit(owner.get, "", params={"since": version_of(owner.get(""))}, extensions=trace)
        until(lambda: "http11.receive_response_headers.started" in asked)
        owner.get("")
        server.send_signal(ending)
        assert held.result().status_code == 204
    assert server.wait() == 0
    assert server.output.read_text() == printed


@pytest.mark.long
def test_agents_and_checks_get_no_token_and_cannot_serve_a_page(project, home):
    server, addresses = start_web(project)
    owner = signed_in(addresses["owner"])
    look = f"env; env -u DWP_DELEGATION {sys.prefix}/bin/dwpd web 2>&1"
    project.plan(task("a", check=f"({look}) > {project.signals}/check; grep right a.txt"))
    project.agent("a", f"({look}) > $SIGNALS/agent; echo right > a.txt")
    project.run()
    # The run's helpers end after it, and they and their files would vanish during the search.
    until(lambda: [each.pid for each in project.processes()] == [server.pid])
    assert project.folder.name in owner.get("").text

    assert "a delegate steers and launches nothing" in (project.signals / "agent").read_text()
    assert "a check runs an agent's code" in (project.signals / "check").read_text()
    files = [each for top in (home, project.repo.parent) for each in top.rglob("*") if each.is_file()]
    seen = b"".join(each.read_bytes() for each in files if each != server.output).decode(errors="replace")
    seen += json.dumps([[each.cmdline(), each.environ()] for each in project.processes()])
    for address in addresses["owner"], addresses["read_only"]:
        assert address.partition("token=")[2] not in seen
        assert urlsplit(address).path not in seen
    assert json.loads(server.output.read_text()) == addresses
