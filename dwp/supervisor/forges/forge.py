"""The forge: the seam that hides which server holds a repository's pull requests and issues."""

import hashlib
from dataclasses import dataclass
from typing import Literal, Protocol

from dwp.errors import DwpError
from dwp.record.format.options import MergeMethod

StatusState = Literal["pending", "success", "failure"]

MAX_ISSUES = 200


class ForgeUnavailable(DwpError):
    """The forge is down, limits our requests, or refuses the token. A write may still have happened."""

    def __init__(self, message: str, *, retry_at: float, remedy: str | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.retry_at = retry_at  # Seconds since the epoch. Until then, calls fail without a request.


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    head: str  # the commit; once it is merged, the last one that the merge included
    is_draft: bool
    has_conflict: bool  # Ask git too: Gitea says so while it is still checking, and never of a draft.
    merge_commit: str | None  # what the base branch moved to, once it is merged


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    body: str
    author: str | None


@dataclass(frozen=True)
class Status:
    """The latest verdict of one CI job on a commit."""

    name: str
    state: StatusState
    description: str = ""
    url: str = ""


@dataclass(frozen=True)
class LineComment:
    path: str
    line: int | None
    text: str


@dataclass(frozen=True)
class Review:
    id: int
    author: str
    verdict: Literal["approved", "changes_requested"]
    commit: str
    text: str
    comments: tuple[LineComment, ...]


@dataclass(frozen=True)
class Rules:
    """What the token may do, and what a branch asks of a pull request, as far as the token can read."""

    account: str
    may_push: bool
    is_protected: bool
    required_statuses: tuple[str, ...]
    required_approvals: int
    merge_methods: tuple[MergeMethod, ...]


@dataclass(frozen=True)
class MergeRefused:
    reason: str  # the forge's words
    is_behind: bool = False  # A rule wants the base merged in first.


def comment_mark(key: str) -> str:
    """What ends a comment unseen, so that `comment_once` finds it again."""
    return f"<!-- dwpd {hashlib.sha256(key.encode()).hexdigest()[:32]} -->"


class Forge(Protocol):
    """One repository on a forge. Any method may raise `ForgeUnavailable`, or `DwpError` for a refusal."""

    async def find(self, *, branch: str, base: str) -> PullRequest | None:
        """Return the latest pull request from this branch of the repository itself, in any state."""

    async def open(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        """Open a pull request. If the branch has an open one already, return that."""

    async def read(self, number: int) -> PullRequest: ...

    async def edit(self, number: int, *, title: str, body: str, draft: bool) -> None: ...

    async def close(self, number: int) -> None:
        """Close it unmerged. Closing again changes nothing."""

    async def comment_once(self, number: int, text: str, *, key: str) -> None:
        """Add a comment, unless the token's account has already made one with this key."""

    async def set_status(self, commit: str, status: Status) -> None: ...

    async def statuses(self, commit: str) -> list[Status]:
        """Return the latest of each name, with GitHub's check runs among them."""

    async def reviews(self, number: int) -> list[Review]:
        """Return the standing verdict of each person who may write to the repository, oldest first."""

    async def merge(self, number: int, *, head: str, method: MergeMethod) -> MergeRefused | None:
        """Merge if the head is still this commit and every rule allows. Merging again changes nothing."""

    async def rules(self, branch: str) -> Rules: ...

    async def issues(self, label: str) -> list[Issue]:
        """Return the open ones that have the label in any case, oldest first. Refuses over `MAX_ISSUES`."""

    async def aclose(self) -> None: ...
