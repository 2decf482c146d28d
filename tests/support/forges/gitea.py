"""A real Gitea on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support.forges.server import ACCOUNTS, TOKEN_ENV, ForgeServer, HostedRepository
from tests.support.sshd import CI_ACCOUNT, as_account, ordinary_account
from tests.support.tools import free_port, git, missing_peer, until

PASSWORD = "dummy-password"
CONFIG = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$50
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
; A channel can lose an entry here, and that pull request can then never be merged.
[queue.pr_patch_checker]
TYPE = level
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
EVENTS = {"approved": "APPROVED", "changes_requested": "REQUEST_CHANGES", "commented": "COMMENT"}


@contextmanager
def gitea_server():
    if not (program := shutil.which("gitea")):
        missing_peer("gitea is not on PATH; .ci/run installs it")
    if not (account := ordinary_account()):
        missing_peer(f"root needs the account {CI_ACCOUNT}; .ci/run makes it")
    with tempfile.TemporaryDirectory(prefix="gitea-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        port = free_port()
        (config := folder / "app.ini").write_text(CONFIG.format(port=port))
        copy = shutil.copy(program, folder / "gitea")  # The account may not be able to enter the checkout.
        for path in folder, config:
            os.chown(path, account.pw_uid, account.pw_gid)
        argv = [*as_account(account), copy, "-w", folder, "-c", config, "web"]
        environ = {"PATH": os.environ["PATH"], "HOME": name, "TMPDIR": name, "USER": account.pw_name}
        with (folder / "output").open("w") as log:
            process = psutil.Popen(
                argv, cwd=folder, env=environ, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:

                def answers():
                    assert process.poll() is None, (folder / "output").read_text()
                    with suppress(httpx.TransportError):
                        return client.get("/api/v1/version").is_success

                until(answers, timeout=120)
                yield GiteaServer(client, f"127.0.0.1:{port}")
        finally:
            for each in [process, *process.children(recursive=True)] if process.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


class GiteaServer(ForgeServer):
    def __init__(self, client, address):
        self._client, self.address = client, address
        self._numbers = itertools.count(1)
        self.tokens = {name: self._sign_up(name) for name in ACCOUNTS}

    def _sign_up(self, name):
        """The form is much quicker than `gitea admin`, which starts the whole program each time."""
        form = {"user_name": name, "email": f"{name}@example.com", "password": PASSWORD, "retype": PASSWORD}
        self._client.post("/user/sign_up", data=form)
        self._client.cookies.clear()
        asked = {"name": "test", "scopes": ["write:repository", "write:issue", "write:user"]}
        made = self._client.post(f"/api/v1/users/{name}/tokens", json=asked, auth=(name, PASSWORD))
        return made.raise_for_status().json()["sha1"]

    def call(self, by, method, path, body=None, *, allow=()):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        answer = self._client.request(method, f"/api/v1{path}", json=body, headers=headers)
        assert answer.is_success or answer.status_code in allow, f"{path}: {answer.status_code} {answer.text}"
        return answer

    def host(self, local, *, statuses=(), approvals=0):
        name = f"repo{next(self._numbers)}"
        self.call("owner", "POST", "/user/repos", {"name": name, "default_branch": "main"})
        hosted = GiteaRepository(self, f"owner/{name}")
        for account in "me", "writer":
            hosted.call("owner", "PUT", f"/collaborators/{account}", {"permission": "write"})
        git(local, "remote", "add", "origin", hosted.url_for("me"))
        git(local, "push", "-qu", "origin", "main")
        until(lambda: not hosted.call("owner", "GET", "").json()["empty"])
        rule = {
            "rule_name": "main",
            "enable_push": True,
            "enable_push_whitelist": True,
            "push_whitelist_usernames": ["owner"],  # for `change_main`
            "enable_status_check": bool(statuses),
            "status_check_contexts": list(statuses),
            "required_approvals": approvals,
            "block_on_rejected_reviews": True,
        }
        hosted.call("owner", "POST", "/branch_protections", rule)
        return hosted


class GiteaRepository(HostedRepository):
    def __init__(self, server, name):
        self._server, self.name = server, name
        forge = {"kind": "gitea", "url": f"http://{server.address}", "token_env": TOKEN_ENV}
        self.settings = {server.address: forge}
        self.token = server.tokens["me"]
        self.git_url = self.url_for("writer")
        self._labels = {}  # Their ids, by name.

    def url_for(self, account):
        return f"http://{account}:{PASSWORD}@{self._server.address}/{self.name}.git"

    def call(self, by, method, path, body=None, *, allow=()):
        return self._server.call(by, method, f"/repos/{self.name}{path}", body, allow=allow)

    def pulls(self):
        listed = self.call("writer", "GET", "/pulls?state=all&limit=50").json()
        return [
            {key: each[key] for key in ("number", "title", "body", "draft")}
            | {"branch": each["head"]["label"], "head": each["head"]["sha"]}
            | {"state": "merged" if each["merged"] else each["state"]}
            for each in sorted(listed, key=lambda each: each["number"])
        ]

    def comments(self, number):
        return [each["body"] for each in self.call("writer", "GET", f"/issues/{number}/comments").json()]

    def statuses(self, commit):
        latest = self.call("writer", "GET", f"/commits/{commit}/status?limit=50").json()["statuses"]
        return {each["context"]: each["status"] for each in latest or ()}

    def review(self, number, verdict, text="", *, comments=(), by="writer"):
        lines = [{"path": path, "new_position": line, "body": body} for path, line, body in comments]
        head = self.call(by, "GET", f"/pulls/{number}").json()["head"]["sha"]
        review = {"event": EVENTS[verdict], "body": text, "commit_id": head, "comments": lines}
        self.call(by, "POST", f"/pulls/{number}/reviews", review)

    def merge(self, number, method="merge"):
        # Gitea refuses while it looks for conflicts after a push.
        path = f"/pulls/{number}/merge"
        until(lambda: self.call("writer", "POST", path, {"Do": method}, allow=[405, 409]).is_success)

    def open_issue(self, title, body="", *, labels=()):
        number = self.call("outsider", "POST", "/issues", {"title": title, "body": body}).json()["number"]
        self.update_issue(number, labels=labels)
        return number

    def update_issue(self, number, *, labels=(), state="open"):
        for name in set(labels) - self._labels.keys():
            made = self.call("writer", "POST", "/labels", {"name": name, "color": "#ffffff"})
            self._labels[name] = made.json()["id"]
        self.call(
            "writer", "PUT", f"/issues/{number}/labels", {"labels": [self._labels[each] for each in labels]}
        )
        if state != "open":
            self.call("writer", "PATCH", f"/issues/{number}", {"state": state})

    def change_main(self, files):
        return self.push("main", files, url=self.url_for("owner"))
