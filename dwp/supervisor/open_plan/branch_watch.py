"""Notices landings that leave a plan's branch. It runs no git while the tip and the landings stand still."""

import threading
from collections.abc import Hashable
from contextlib import suppress

from dwp.record.evidence.dropped_landings import Dropped, Landing, are_ancestors, find_dropped, landings_of
from dwp.record.state import PlanState
from dwp.supervisor.git import Repository, RepositoryError
from dwp.supervisor.interrupted_git import RepeatingGit
from dwp.supervisor.state.missing_work import MissingWork, held_by, is_reopened
from dwp_transports.runner.util.git import Git, GitError


class BranchWatch:
    def __init__(self, repo: Repository, branch: str) -> None:
        self.latest = MissingWork()
        """The last answer of `read`."""
        self.tip: str | None = None
        """The commit that it was about. None without a landing or a branch."""
        self._repo = repo
        self._branch = branch
        self._reading = threading.Lock()
        self._state: PlanState | None = None
        self._seen = 0
        self._landings: dict[str, list[Landing]] = {}
        self._unasked: set[str] = set()
        self._stamp: object = None
        self._dropped: list[Dropped] = []
        self._missing: set[str] | None = None

    def read(self, state: PlanState) -> MissingWork:
        """Blocks."""
        with self._reading:
            # The journal comes first, since a landing is on the branch before it is recorded.
            self._follow(state)
            try:
                self._ask_git()
            except GitError as error:
                raise RepositoryError(f"in {self._repo.path}, {error}") from error
            dropped = {
                each.landing.task: each
                for each in reversed(self._dropped)
                if each.landing in self._landings.get(each.landing.task, ())
            }
            missing = {*dropped, *state.tasks_where(is_reopened)}
            held = self.latest.held if missing == self._missing else held_by(state.contract, missing)
            self._missing, self.latest = missing, MissingWork(dropped, held)
            return self.latest

    def _follow(self, state: PlanState) -> None:
        if state is not self._state:
            self._state, self._seen, self._landings, self._missing = state, 0, {}, None
        news = state.touched[self._seen :]
        self._seen += len(news)
        for task in dict.fromkeys(news):
            known = self._landings.pop(task, ())
            if landings := landings_of(state, task):
                self._landings[task] = landings
                self._unasked.update(each.commit for each in landings if each not in known)

    def _ask_git(self) -> None:
        if not self._landings:
            return
        if (stamp := ref_stamp(self._repo, self._branch)) == self._stamp and not self._unasked:
            return
        git = RepeatingGit(self._repo.path, timeout_s=self._repo.timeout_s)
        tip = self._repo.find(self._branch)
        if tip is None:  # Deleting a branch once it is merged drops nothing, and nothing can land without it.
            self._dropped = []
        elif self._dropped or not self._has_only_grown(git, tip):
            self._dropped = find_dropped(
                git, tip, [each for some in self._landings.values() for each in some]
            )
        self._stamp, self.tip, self._unasked = stamp, tip, set()

    def _has_only_grown(self, git: Git, tip: str) -> bool:
        if self.tip is None:
            return False
        unknown = {self.tip, *self._unasked} - self._repo.known_history(tip)
        return not unknown or are_ancestors(git, unknown, of=tip)


def ref_stamp(repo: Repository, branch: str) -> Hashable:
    """It changes whenever the branch moves, however git stores its refs."""
    common, stamp = repo.common_dir, list[Hashable]()
    for name in f"refs/heads/{branch}", "packed-refs", "reftable/tables.list":
        with suppress(OSError):
            file = (common / name).stat()
            # Git reuses inodes, and two moves can fall within one tick of the file system's clock.
            content = b"" if name == "packed-refs" else (common / name).read_bytes()
            stamp.append((file.st_ino, file.st_mtime_ns, file.st_size, content))
    return tuple(stamp)
