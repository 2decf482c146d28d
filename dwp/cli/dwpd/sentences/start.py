"""What `dwpd do` and `dwpd plan` see to before they start an agent."""

import fcntl
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from dwp.cli.dwpd.init import ensure_set_up
from dwp.cli.terminal import complain
from dwp.supervisor.git import Repository
from dwp.wording import listed


def set_up_first(repo: Repository, *, yes: bool, as_json: bool, check: Sequence[str] = ()) -> bool:
    """False if the repository needs setting up, and the person declines."""
    with _one_at_a_time(repo), redirect_stdout(sys.stderr if as_json else sys.stdout):
        return ensure_set_up(repo, yes=yes, check=check)


def unseen_changes(repo: Repository) -> Iterator[str]:
    # The first set-up has just changed these two, and no agent needs them.
    paths = [
        each for each in repo.uncommitted(untracked=False) if each not in (".gitignore", ".dwp/config.json")
    ]
    if paths:
        yield f"the agent starts from your last commit, and will not see your changes to {listed(paths)}"


@contextmanager
def _one_at_a_time(repo: Repository) -> Iterator[None]:
    """Of several first commands, one sets the repository up. Locking its folder leaves no file behind."""
    folder = os.open(repo.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            complain("waiting: another dwpd is looking at this repository's set-up")
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
