"""Fetching and pushing single branches, with the person's git credentials. All of it blocks."""

import os
import threading

from dwp.supervisor.git import Repository
from dwp_transports.runner.util import own_refs

# Any other git command of dwpd's runs without these.
_CREDENTIALS = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_")
_ONLY_THIS_REF = (
    "--no-tags",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-gc",
    "--refmap=",
)


class RemoteBranches:
    def __init__(self, repo: Repository, remote: str) -> None:
        self._repo = repo
        self._remote = remote
        self._env = {name: value for name, value in os.environ.items() if name.startswith(_CREDENTIALS)}
        self._fetching = threading.Lock()  # Of two fetches into one ref, git fails one.

    def fetch(self, branch: str, *, into: str) -> str:
        """Have one of dwpd's own refs follow a branch, and return its commit."""
        with self._fetching:
            own_refs.unlock(self._repo.common_dir, into)
            wanted = f"+refs/heads/{branch}:{into}"
            self._repo.git("fetch", "-q", *_ONLY_THIS_REF, "--", self._remote, wanted, env=self._env)
            self._repo.sync_ref(into)
            return self._repo.git("rev-parse", into)

    def has(self, branch: str) -> bool:
        return bool(self._repo.git("ls-remote", "--", self._remote, f"refs/heads/{branch}", env=self._env))

    def push(self, commit: str, branch: str) -> None:
        """It is never forced, so nobody's commit is overwritten."""
        only = ("--no-follow-tags", "--no-recurse-submodules")
        self._repo.git(
            "push", "-q", *only, "--", self._remote, f"{commit}:refs/heads/{branch}", env=self._env
        )
