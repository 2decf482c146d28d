"""The stand-in's server on loopback, laid out as GitHub Enterprise: REST, GraphQL and git over HTTP."""

import base64
import hashlib
import json
import os
import subprocess
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.forges import github_description
from tests.support.forges.github_repository import ROUTES, refusal

_MOST_PER_PAGE = 100
_DRAFT_MUTATIONS = {"markPullRequestReadyForReview": False, "convertPullRequestToDraft": True}


class Server(ThreadingHTTPServer):
    def __init__(self, root):
        self.description = github_description.load()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.users, self.repositories = {}, {}  # By token, and by `owner/name`.
        self.is_down = False
        self.violations, self.lock = [], threading.RLock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that is killed breaks its connection."""

    def rest(self, user, method, path, query, body):
        """The status and the answer. Raises if the request or the answer is not as GitHub describes it."""
        if (method, path) == ("GET", "/user"):
            return 200, self.description.answer(method, path, 200, {"login": user})
        template, operation, named = next(
            (template, operation, named)
            for verb, template, operation in ROUTES
            if verb == method and (named := github_description.matches(template, path))
        )
        self.description.check_request(method, template, named | query, body)
        repository = self.repositories.get(f"{named.pop('owner')}/{named.pop('repo')}")
        numbers = {name: int(value) for name, value in named.items() if name.endswith("_number")}
        filters = {name: value for name, value in query.items() if name not in ("page", "per_page")}
        with self.lock:
            if repository and user in repository.roles and set(numbers.values()) <= repository.pulls.keys():
                status, values = operation(repository, user, **named | numbers, **filters, **body or {})
            else:
                status, values = refusal(404, "Not Found")
            return status, self.description.answer(method, template, status, values)

    def graphql(self, body):
        (mutation,) = (each for each in _DRAFT_MUTATIONS if each in body["query"])
        name, _, number = body["variables"]["id"].partition("#")
        pull = self.repositories[name].pulls[int(number)]
        if pull["state"] != "open":
            return {"data": {mutation: None}, "errors": [{"message": "The pull request is closed"}]}
        pull["draft"] = _DRAFT_MUTATIONS[mutation]
        return {"data": {mutation: {"clientMutationId": None}}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url, content = urlsplit(self.path), self._content()
        if self.server.is_down:
            return self._send(503, b"", {})
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            token = base64.b64decode(token).decode().partition(":")[2]
        if not (user := self.server.users.get(token)):
            headers = {"WWW-Authenticate": 'Basic realm="GitHub"'}
            return self._send(401, json.dumps({"message": "Bad credentials"}).encode(), headers)
        try:
            answer = (
                self._api(user, url, content) if url.path.startswith("/api/") else self._git(url, content)
            )
        except Exception:
            self.server.violations.append(f"{self.command} {self.path}\n{traceback.format_exc()}")
            answer = 400, json.dumps({"message": self.server.violations[-1]}).encode(), {}
        return self._send(*answer)

    do_POST = do_PATCH = do_PUT = do_GET

    def _api(self, user, url, content):
        query, body = dict(parse_qsl(url.query)), json.loads(content) if content else None
        headers = {"Content-Type": "application/json"}
        if url.path == "/api/graphql":
            return 200, json.dumps(self.server.graphql(body)).encode(), headers
        assert url.path.startswith("/api/v3/")
        status, answer = self.server.rest(user, self.command, url.path.removeprefix("/api/v3"), query, body)
        rows = (
            answer if isinstance(answer, list) else answer.get("statuses") or answer.get("check_runs") or []
        )
        page, size = int(query.get("page", 1)), min(int(query.get("per_page", 30)), _MOST_PER_PAGE)
        if len(rows) > page * size:
            headers["Link"] = (
                f'<{self.server.url}{url.path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
            )
        rows[:] = rows[(page - 1) * size : page * size]
        content = json.dumps(answer).encode()
        if (self.command, status) == ("GET", 200):
            headers["ETag"] = f'W/"{hashlib.sha256(content).hexdigest()}"'  # It covers this page alone.
            if self.headers.get("If-None-Match") == headers["ETag"]:
                return 304, b"", headers
        return status, content, headers

    def _git(self, url, content):
        name, _, rest = url.path[1:].replace(".git/", "/", 1).partition("/")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{name}/{rest}",
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        with self.server.lock:
            output = subprocess.run(
                ["git", "http-backend"], env=env, input=content, capture_output=True
            ).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), content, headers

    def _content(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def _send(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
