"""The forges' HTTP client, against a server on loopback that answers from a script."""

import gzip
import json
import logging
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from dwp.errors import DwpError
from dwp.supervisor.forges import http
from dwp.supervisor.forges.forge import ForgeUnavailable
from dwp.supervisor.forges.token import TokenSource
from tests.support.tools import until

pytestmark = pytest.mark.anyio
TOKEN = "dummy-token-1"
THEIR_NOW = 1_000_000_000


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, body=sent))
        if (step := self.server.script.pop(0)) == "hang":
            self.rfile.read()
        if step in ("hang", "drop"):
            return
        status, body, headers = step
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = answer


@pytest.fixture
def serve():
    servers = []

    def start():
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.script, server.seen, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=int(time.time()))
    monkeypatch.setattr(http, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
async def client(server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("FORGE_TOKEN", f"{TOKEN}\r\n")
    client = http.Http(f"{server.url}/api", TokenSource("forge.test", "FORGE_TOKEN"))
    yield client
    await client.aclose()
    assert not server.script
    assert not any(TOKEN in record.getMessage() for record in caplog.get_records("call"))


def ok(body, **headers):
    return 200, body, headers


async def failure(client, kind=ForgeUnavailable):
    with pytest.raises(DwpError) as raised:
        await client.get_all("/list", int)
    assert type(raised.value) is kind and TOKEN not in str(raised.value)
    return raised.value


async def test_pages_and_redirects_are_followed_only_within_the_origin(client, server, serve):
    server.script += [ok([1], Link=f'<{server.url}/api/list?page=2>; rel="next"')]
    server.script += [(301, b"", {"Location": "/moved"}), ok([2], Link='</last>; rel="next"'), ok([3])]
    assert await client.get_all("/list", int) == [1, 2, 3]
    assert [each.path for each in server.seen] == ["/api/list", "/api/list?page=2", "/moved", "/last"]
    assert {each.headers["Authorization"] for each in server.seen} == {f"Bearer {TOKEN}"}

    other = serve()
    here = server.url.removeprefix("http://")
    for url in other.url, other.url.removeprefix("http:"), f"https://{here}", f"http://a:b@{here}":
        for answer in ok([1], Link=f'<{url}/list>; rel="next"'), (307, b"", {"Location": f"{url}/list"}):
            server.script.append(answer)
            assert "another address" in str(await failure(client, DwpError))
    assert other.seen == []

    server.script += [(302, b"", {"Location": "/again"})] * (http.MAX_REDIRECTS + 1)
    assert "redirects more than" in str(await failure(client, DwpError))
    server.script += [ok([1], Link='</again>; rel="next"')] * http.MAX_PAGES
    assert "more than 100 pages" in str(await failure(client, DwpError))

    server.script += [(307, b"", {"Location": "/moved"}), (303, b"", {"Location": "/made"})]
    with pytest.raises(DwpError, match="303"):
        await client.request("POST", "/list", {"text": "é \udcff"})
    assert [json.loads(each.body) for each in server.seen[-2:]] == [{"text": "é ?"}] * 2


async def test_reads_are_conditional_and_the_cache_is_bounded(client, server, monkeypatch):
    monkeypatch.setattr(http, "MAX_CACHE_ENTRIES", 2)
    monkeypatch.setattr(http, "MAX_CACHE_BYTES", 100)

    async def read(path, answer, **query):
        server.script.append(answer)
        return await client.get_all(path, int, query), server.seen[-1].headers["If-None-Match"]

    assert await read("/a", ok([1], ETag='"a"')) == ([1], None)
    assert await read("/b", ok([2], ETag='"b"')) == ([2], None)
    assert await read("/a", (304, b"", {})) == ([1], '"a"')
    assert await read("/c", ok([3], ETag='"c"')) == ([3], None)
    assert await read("/a", ok([4], ETag='"a2"')) == ([4], '"a"')
    assert await read("/b", ok([2])) == ([2], None)
    for _ in range(2):
        assert await read("/full", ok([1, 2], ETag='"f"'), per_page=2) == ([1, 2], None)
        assert await read("/large", ok([1] * 50, ETag='"l"')) == ([1] * 50, None)


async def test_a_rate_limit_is_waited_out_by_the_forges_clock(client, server, clock):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": THEIR_NOW + 900}
    for status, headers, wait_s in [
        (429, {"Retry-After": 30}, 30),
        (403, {"Retry-After": formatdate(THEIR_NOW + 45, usegmt=True)}, 45),
        (403, spent, 900),
        (403, {}, 60),
        (429, {"Retry-After": "soon"}, 60),
        (429, {"Retry-After": "9" * 400}, 3600),
        (503, {"Retry-After": 20}, 20),
    ]:
        date = {"Date": formatdate(THEIR_NOW, usegmt=True)}
        server.script.append((status, {"message": "A secondary rate limit"}, headers | date))
        assert (await failure(client)).retry_at == clock.now + wait_s
        clock.now += wait_s - 1
        asked = len(server.seen)
        assert (await failure(client)).retry_at == clock.now + 1 and len(server.seen) == asked
        clock.now += 1
        server.script.append(ok([1]))
        assert await client.get_all("/list", int) == [1]


async def test_a_forge_that_is_down_is_asked_ever_less_often(client, server, clock, monkeypatch):
    async def pause_after(answer):
        server.script.append(answer)
        pause = (await failure(client)).retry_at - clock.now
        clock.now += pause
        return pause

    faults = ["drop", (502, b"<html>", {}), ok(b"[1", **{"Content-Length": 9})] * 3
    assert [await pause_after(each) for each in faults] == [2, 4, 8, 16, 32, 64, 128, 256, 300]
    server.script.append(ok([]))
    assert await client.get_all("/list", int) == []
    monkeypatch.setattr(http, "TIMEOUT_S", 0.5)
    assert await pause_after("hang") == 2
    until(lambda: not server.script)  # The client may give up before the server has read its request.


async def test_a_refused_token_is_read_again_and_never_shown(client, server, clock, monkeypatch):
    refused = 401, {"message": f"No such token: {TOKEN}"}, {}
    server.script.append(refused)
    assert "refuses the token; put a valid token in $FORGE_TOKEN" in str(await failure(client))
    clock.now += 300
    server.script.append((403, {"message": f"{TOKEN}\x1b[2J may\nnot", "errors": [{"message": "No"}]}, {}))
    assert "(403): [token] [2J may not: No" in str(await failure(client, DwpError))

    for bad, complaint in ("", "there is no token"), (f"{TOKEN}\nmore", "stray character"):
        monkeypatch.setenv("FORGE_TOKEN", bad)
        server.script.append(refused)
        assert complaint in str(await failure(client))
        clock.now += 300
    monkeypatch.setenv("FORGE_TOKEN", "dummy-renewed")
    server.script += [refused, ok([1])]
    assert await client.get_all("/list", int) == [1]
    assert server.seen[-1].headers["Authorization"] == "Bearer dummy-renewed"


async def test_an_answer_that_cannot_be_used_is_named(client, server):
    packed = gzip.compress(b" " * (http.MAX_ANSWER_BYTES + 1))
    for answer, complaint in [
        (ok(b"<html>Sign in</html>"), "/api/list cannot be read: its body: Invalid JSON"),
        (ok(b"[" * 100_000), "Invalid JSON"),
        (ok([1, None]), "cannot be read: 1: Input should be a valid integer"),
        (ok(packed, **{"Content-Encoding": "gzip"}), "is over 8 MiB"),
        ((404, [], {}), "was refused (404)"),
        ((304, b"", {}), "was refused (304)"),
    ]:
        server.script.append(answer)
        assert complaint in str(await failure(client, DwpError))
