"""The landing target: the seam that hides how a checked commit reaches its branch."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Landed:
    """The commit is on the branch."""


@dataclass(frozen=True)
class BranchMoved:
    """The branch is no longer where the commit was built, so the work must be built and checked again."""


@dataclass(frozen=True)
class Pending:
    """The commit cannot land yet. Asking again may succeed, and needs no new checks."""

    reason: str  # for a person, who may have to act on it


@dataclass(frozen=True)
class Proposed:
    """Others decide whether the commit lands, and in which form."""


LandingResult = Landed | BranchMoved | Pending | Proposed


class LandingTarget(Protocol):
    """One branch that work lands on. Any method raises `DwpError` if the branch cannot be read."""

    lands_in_order: bool
    """Whether a commit that passes is the next tip, so that others may be built on it beforehand."""

    async def tip(self) -> str:
        """Return the commit to build the next candidate on. It is in the local repository."""

    async def has_landed(self, commit: str) -> bool:
        """Return whether the commit is on the branch, even if others have followed it."""

    async def land(self, commit: str, *, onto: str) -> LandingResult:
        """Put exactly this commit on the branch, if the branch is still at `onto`.

        `commit` is a child of `onto`, or is `onto` itself when the work changes nothing. Unless the
        answer is `Landed`, the branch is as it was. A person's commits and edits are never overwritten.
        Asking again for a child that has landed changes nothing, and answers `Landed`.

        It may take long, so do not hold the plan's lock. Once the branch may be moving, a cancellation
        waits for the answer, so that the caller always learns of a landing.
        """
