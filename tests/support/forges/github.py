"""The stand-in for GitHub, as the tests drive it. What they do is checked against the description too."""

import itertools
from contextlib import contextmanager

from tests.support.forges.github_http import Server
from tests.support.forges.github_repository import Repository
from tests.support.forges.server import ACCOUNTS, TOKEN_ENV, ForgeServer, HostedRepository
from tests.support.tools import git

EVENTS = {"approved": "APPROVE", "changes_requested": "REQUEST_CHANGES", "commented": "COMMENT"}
ROLES = {"owner": "admin", "me": "write", "writer": "write", "outsider": "read"}


@contextmanager
def github_server(folder):
    with Server(folder) as server:
        try:
            yield GitHubServer(server)
        finally:
            server.shutdown()
    assert not server.violations, "\n".join(server.violations)


class GitHubServer(ForgeServer):
    def __init__(self, server):
        self.http, self.address = server, server.url.removeprefix("http://")
        self.tokens = {name: f"dummy-token-of-{name}" for name in ACCOUNTS}
        server.users = {token: name for name, token in self.tokens.items()}
        self._numbers = itertools.count(1)

    def host(self, local, *, statuses=(), approvals=0):
        name = f"owner/repo{next(self._numbers)}"
        repository = Repository(self.http.root / name, name, f"{self.http.url}/{name}", dict(ROLES))
        self.http.repositories[name] = repository
        hosted = GitHubRepository(self, repository)
        git(local, "remote", "add", "origin", hosted.url_for("me"))
        git(local, "push", "-qu", "origin", "main")
        repository.protect("main", statuses=statuses, approvals=approvals)
        # A writer can read the number of approvals only from a ruleset.
        switches = (
            "dismiss_stale_reviews_on_push",
            "require_code_owner_review",
            "require_last_push_approval",
        )
        parameters = dict.fromkeys([*switches, "required_review_thread_resolution"], False)
        hosted.add_rule("pull_request", **parameters, required_approving_review_count=approvals)
        return hosted


class GitHubRepository(HostedRepository):
    def __init__(self, server, repository):
        self._server, self.repository, self.name = server, repository, repository.name
        self.settings = {server.address: {"kind": "github", "url": server.http.url, "token_env": TOKEN_ENV}}
        self.token = server.tokens["me"]
        self.git_url = self.url_for("writer")

    def url_for(self, account):
        """Git signs in with a token of its own, so a test can tell where dwpd's goes."""
        self._server.http.users[f"git-{account}"] = account
        return f"http://{account}:git-{account}@{self._server.address}/{self.name}.git"

    def call(self, by, method, path, body=None, **query):
        status, answer = self._server.http.rest(by, method, f"/repos/{self.name}{path}", query, body)
        assert status < 300, answer
        return answer

    def add_rule(self, kind, **parameters):
        rule = {"type": kind} | ({"parameters": parameters} if parameters else {})
        self.repository.rulesets.setdefault("main", []).append(rule)

    def pulls(self):
        return [
            {key: each[key] for key in ("number", "title", "body", "draft")}
            | {"branch": each["head"]["ref"], "head": each["head"]["sha"]}
            | {"state": "merged" if each["merged_at"] else each["state"]}
            for each in self.call("writer", "GET", "/pulls", state="all", direction="asc")
        ]

    def comments(self, number):
        return [each["body"] for each in self.call("writer", "GET", f"/issues/{number}/comments")]

    def statuses(self, commit):
        latest = self.call("writer", "GET", f"/commits/{commit}/status")["statuses"]
        return {each["context"]: each["state"] for each in latest}

    def review(self, number, verdict, text="", *, comments=(), by="writer"):
        lines = [{"path": path, "line": line, "body": body} for path, line, body in comments]
        review = {"event": EVENTS[verdict], "body": text, "comments": lines}
        self.call(by, "POST", f"/pulls/{number}/reviews", review)

    def merge(self, number, method="merge"):
        self.call("writer", "PUT", f"/pulls/{number}/merge", {"merge_method": method})

    def open_issue(self, title, body="", *, labels=()):
        number = self.call("outsider", "POST", "/issues", {"title": title, "body": body})["number"]
        self.update_issue(number, labels=labels)
        return number

    def update_issue(self, number, *, labels=(), state="open"):
        (self.repository.issues | self.repository.pulls)[number].update(labels=labels, state=state)

    def change_main(self, files):
        commit = self.push("by-the-owner", files)
        with self._server.http.lock:
            self.repository.git("update-ref", "refs/heads/main", commit, f"{commit}^")
            self.repository.git("update-ref", "-d", "refs/heads/by-the-owner")
        return commit
