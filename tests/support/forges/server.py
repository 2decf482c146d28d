"""What a test can do on a forge besides what dwpd does. Each server implements this."""

import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from tests.support.tools import git

TOKEN_ENV = "TEST_FORGE_TOKEN"
# dwpd is `me`. Like `writer`, it may write but not administer. `outsider` may only read.
ACCOUNTS = ("owner", "me", "writer", "outsider")


class ForgeServer(ABC):
    @abstractmethod
    def host(self, local, *, statuses=(), approvals=0):
        """Copy a repository's `main` to a new `HostedRepository`, protect it, and make it the `origin`.

        Nobody may push to `main`. A merge needs those statuses, and that many approvals.
        """


class HostedRepository(ABC):
    settings: dict  # the value of dwpd's setting `forges`
    token: str  # of `me`, for $TEST_FORGE_TOKEN
    git_url: str  # with which a writer fetches and pushes

    @abstractmethod
    def call(self, by, method, path, body=None):
        """Send a request below the repository's address in the API, as the account `by`."""

    @abstractmethod
    def pulls(self):
        """Oldest first, as dicts of number, branch, head, title, body, draft and state (as in `Forge`)."""

    @abstractmethod
    def comments(self, number):
        """The texts of a pull request's conversation."""

    @abstractmethod
    def statuses(self, commit):
        """The latest state of each name."""

    @abstractmethod
    def review(self, number, verdict, text="", *, comments=(), by="writer"):
        """`verdict` is `approved`, `changes_requested` or `commented`. A comment is (path, line, text)."""

    @abstractmethod
    def merge(self, number, method="merge"):
        """Merge, squash or rebase as `writer`, once the rules allow."""

    @abstractmethod
    def open_issue(self, title, body="", *, labels=()):
        """Open it as `outsider`, have a writer label it, and return its number."""

    @abstractmethod
    def update_issue(self, number, *, labels=(), state="open"):
        """Label or close an issue or a pull request."""

    @abstractmethod
    def change_main(self, files):
        """Put somebody else's commit on the protected branch, and return it."""

    def post_status(self, commit, name, state, description=""):
        status = {"context": name, "state": state, "description": description}
        self.call("writer", "POST", f"/statuses/{commit}", status)

    def comment(self, number, text, *, by="writer"):
        self.call(by, "POST", f"/issues/{number}/comments", {"body": text})

    def close(self, number):
        self.call("writer", "PATCH", f"/pulls/{number}", {"state": "closed"})

    def tip(self, branch):
        return git(None, "ls-remote", self.git_url, f"refs/heads/{branch}").partition("\t")[0] or None

    def push(self, branch, files, *, url=None):
        """Push a person's commit to a branch, which starts at `main` if it is new. Return the commit."""
        with tempfile.TemporaryDirectory() as folder:
            git(folder, "clone", "-q", url or self.git_url, ".")
            exists = git(folder, "for-each-ref", f"refs/remotes/origin/{branch}")
            git(folder, "checkout", "-q", "--detach", f"origin/{branch if exists else 'main'}")
            for name, text in files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
            git(folder, "add", "-A")
            git(folder, "commit", "-qm", f"Change {', '.join(files)} by hand")
            git(folder, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
            return git(folder, "rev-parse", "HEAD")
