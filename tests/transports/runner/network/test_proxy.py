"""The proxy of a private network, against servers on loopback. No name here is ever really looked up."""

import http.client
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dwp_transports.runner.network import proxy, requests
from dwp_transports.runner.network.allow_list import AllowList, parse_destination, parse_entry


class Site(BaseHTTPRequestHandler):
    """Also plays the host's proxy, whose tunnels lead to itself."""

    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, dict(self.headers)))
        self.wfile.write(b"HTTP/1.1 %d X\r\n\r\n" % (407 if "closed" in self.path else 200))

    def do_POST(self):
        self.server.seen.append((self.requestline, dict(self.headers)))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if "Transfer-Encoding" in self.headers:
            self.rfile.readline()  # To close with the last line unread would reset the connection.
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n<" % (len(body) + 1))
        self.server.may_finish.wait()
        self.wfile.write(body)
        self.close_connection = "Transfer-Encoding" in self.headers


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def site():
    with Server(("127.0.0.1", 0), Site) as server:
        server.seen, server.may_finish = [], threading.Event()
        server.may_finish.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def looked_up(monkeypatch):
    names = []

    def getaddrinfo(host, port, *_, **__):
        names.append(host)
        if host != "127.0.0.1" and not host.endswith("local.test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


@pytest.fixture
def start(tmp_path, looked_up):
    listeners = []

    def start(allow_hosts, **environ):
        refused = []
        listeners.append(listener := socket.create_server(("127.0.0.1", 0)))
        proxy.Proxy(tmp_path / "proxy", allow_hosts, environ, refused.append).serve(listener)
        return listener.getsockname(), refused

    yield start
    for listener in listeners:
        listener.shutdown(socket.SHUT_RDWR)


def post(address, target, body=b"", *, tunnel=False):
    connection = http.client.HTTPConnection(*address, timeout=20)
    if tunnel:
        connection.set_tunnel(target)
    connection.request("POST", "/x" if tunnel else f"http://{target}/x", body, {"Connection": "close"})
    response = connection.getresponse()
    connection.sock and connection.sock.close()
    return response


def raw(address, data):
    with socket.create_connection(address, 20) as client, client.makefile("rb") as answer:
        client.sendall(data)
        return answer.read().decode()


def test_entries_match_names_patterns_and_ports_and_no_pattern_matches_a_local_address():
    listed = AllowList(["A.test", "*.b.test", "c.test:8443", "localhost:5432", "*:22"])
    allowed = "a.test:80 a.TEST.:443 x.y.b.test:443 c.test:8443 127.0.0.1:5432 [::1]:5432 d.test:22"
    refused = "a.test:81 x.a.test:80 b.test:80 xb.test:80 c.test:443 localhost:22 127.0.0.2:5432 0.0.0.0:22"
    refused += " 169.254.0.9:22 [fe80::9]:22 [::ffff:127.0.0.1]:22 x.localhost:22"
    both = f"{allowed} {refused}".split()
    assert [each for each in both if listed.permits(parse_destination(each))] == allowed.split()
    for bad in "", "https://a.test", "a.test/x", "a*.test", "a.test:0", "a b", "localhost", "localhost:80":
        with pytest.raises(ValueError, match=r"example\.com|port"):
            parse_entry(bad)


@pytest.mark.parametrize("tunnel", [False, True])
def test_many_answers_stream_at_once_and_large_bodies_arrive_whole(site, start, tunnel):
    target = f"local.test:{site.server_port}"
    address, refused = start([target, f"localhost:{site.server_port}"])
    site.may_finish.clear()
    with ExitStack() as stack:
        answers = [stack.enter_context(post(address, target, b"%d" % n, tunnel=tunnel)) for n in range(40)]
        assert {answer.read(1) for answer in answers} == {b"<"}
        site.may_finish.set()
        assert [int(answer.read()) for answer in answers] == list(range(40))
    large = bytes(range(256)) * 8000
    for body in large, iter([large[:70_000], large[70_000:]]):
        with post(address, target, body, tunnel=tunnel) as answer:
            assert answer.read() == b"<" + large
    assert not refused


def test_what_is_not_listed_is_refused_and_a_bad_request_is_answered(site, start, looked_up, monkeypatch):
    port = site.server_port
    address, refused = start([f"*.local.test:{port}", "unknown.test"])
    for request, status, words in [
        (b"CONNECT no.test:443 HTTP/1.1\r\n\r\n", 403, 'add "no.test" to sandbox.allow_hosts'),
        (b"GET http://no.test:81/ HTTP/1.0\n\n", 403, '"no.test:81"'),
        (b"CONNECT a.local.test:%d HTTP/1.1\r\n\r\n" % port, 403, "the local address that a.local.test"),
        (b"GET http://unknown.test HTTP/1.1\r\n\r\n", 502, "could not connect to unknown.test:80"),
        (b"GET / HTTP/1.1\r\n\r\n", 400, "whole http:// URL"),
        (b"CONNECT a$(b).test:443 HTTP/1.1\r\n\r\n", 400, "no valid host"),
        (b"CONNECT \x1b[2J.test:443 HTTP/1.1\r\n\r\n", 400, "not an HTTP/1 request"),
        (b"PUT http://unknown.test HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, "Content-Length"),
        (b"\x05\x01\x00", 400, "not HTTP"),
        (b"GET " + b"a" * 100_000, 400, "64 KiB"),
    ]:
        answer = raw(address, request)
        assert answer.startswith(f"HTTP/1.1 {status} ") and words in answer
    monkeypatch.setattr(requests, "HEAD_TIMEOUT_S", 0.5)  # Only now, as a whole request may be this late too.
    answer = raw(address, b"GET ")
    assert answer.startswith("HTTP/1.1 408 ") and "no complete request" in answer
    assert refused == ["no.test", "no.test:81", f"127.0.0.1:{port}"]
    assert not site.seen and "no.test" not in looked_up

    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 1)
    address, _ = start([])
    monkeypatch.setattr(requests, "HEAD_TIMEOUT_S", 30)
    with socket.create_connection(address):
        assert raw(address, b"").startswith("HTTP/1.1 503 ")


def test_the_hosts_own_proxy_is_the_way_out_and_gets_only_what_is_listed(site, start):
    url = f"http://me:p%40ss@127.0.0.1:{site.server_port}"
    address, refused = start(["*.test"], HTTPS_PROXY=url, http_proxy=url, NO_PROXY="x, .direct.test")
    with post(address, "far.test:443", b"hi", tunnel=True) as answer:
        assert answer.read() == b"<hi"
    second = b"POST http://no.invalid/ HTTP/1.1\r\n\r\n"
    with socket.create_connection(address, 20) as client, client.makefile("rb") as answer:
        client.sendall(b"POST http://far.test/x HTTP/1.1\r\nHost: no.invalid\r\n\r\n" + second)
        client.shutdown(socket.SHUT_WR)
        assert answer.read().endswith(b"Connection: close\r\n\r\n<")
    login = "Basic bWU6cEBzcw=="
    assert [(line, sent["Host"], sent.get("Proxy-Authorization")) for line, sent in site.seen] == [
        ("CONNECT far.test:443 HTTP/1.1", "far.test:443", login),
        ("POST /x HTTP/1.1", "far.test:443", None),
        ("POST http://far.test/x HTTP/1.1", "far.test", login),
    ]
    for host, words in [
        ("closed.test", "it answered 'HTTP/1.1 407"),
        ("a.direct.test", "could not connect to a.direct.test:443"),
        ("local.test", "refused 127.0.0.1:443"),
    ]:
        assert words in raw(address, b"CONNECT %s:443 HTTP/1.1\r\n\r\n" % host.encode())
    assert refused == ["127.0.0.1:443"]
